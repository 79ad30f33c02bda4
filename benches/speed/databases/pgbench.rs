//! pgbench's own tables, and a reader who holds their balances against each other.

use std::cell::Cell;
use std::process::Command;
use std::time::{Duration, Instant};

use super::{Database, Postgres, Prepared};
use crate::model::{Statement, Workload};

const READ_EVERY: Duration = Duration::from_secs(1);
const ARE_UNEQUAL: &str = "
    SELECT (count(DISTINCT sum) > 1)::int::bigint FROM (
        SELECT sum(abalance) FROM pgbench_accounts UNION ALL SELECT sum(tbalance) FROM pgbench_tellers UNION ALL
        SELECT sum(bbalance) FROM pgbench_branches UNION ALL SELECT coalesce(sum(delta), 0) FROM pgbench_history) AS sums";

pub struct Pgbench {
    pub postgres: Postgres,
    scale: usize,
    read_at: Cell<Instant>,
    pub reads: Cell<Reads>,
}

#[derive(Clone, Copy, Default)]
pub struct Reads {
    pub all: i64,
    pub unequal: i64,
}

impl Pgbench {
    pub fn new(scale: usize) -> Self {
        let postgres = Postgres::new();
        postgres.execute("SET jit = off; SET max_parallel_workers_per_gather = 0");
        Self { postgres, scale, read_at: Instant::now().into(), reads: Cell::default() }
    }

    pub fn pgbench(&self, arguments: &str) {
        let mut command = Command::new("pgbench");
        command
            .args(arguments.split(' '))
            .arg(&self.postgres.url)
            .env("PGOPTIONS", "-c synchronous_commit=off");
        let output = command.output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
}

impl Database for Pgbench {
    fn url(&self) -> String {
        self.postgres.url()
    }

    fn create(&self, _: &Workload) {
        self.postgres.create(&Workload::default());
        self.pgbench("--initialize --init-steps=tp");
    }

    fn begins_filled(&self, _: &Workload) -> bool {
        true
    }

    fn fill(&self, _: &Workload) {
        self.pgbench(&format!("--initialize --init-steps=G --scale={}", self.scale));
        self.postgres.settle();
    }

    fn prepare(&self, batch: &[Statement]) -> Prepared {
        self.postgres.prepare(batch)
    }

    fn digest(&self, workload: &Workload) -> String {
        self.postgres.digest(workload)
    }

    fn watch(&self) {
        if self.read_at.get().elapsed() >= READ_EVERY {
            self.read_at.set(Instant::now());
            let unequal = self.postgres.number(ARE_UNEQUAL);
            self.reads.update(|reads| Reads { all: reads.all + 1, unequal: reads.unequal + unequal });
        }
    }
}
