//! What every case uses: which cases are wanted, and runs that count only if the rows end right.

use std::cell::RefCell;

use crate::databases::{Database, Postgres};
use crate::measure::Run;
use crate::model::Workload;
use crate::peer::Peer;
use crate::product::Task;
use crate::stream::Stream;
use crate::wire::Form;

pub struct Bench {
    pub rows: usize,
    pub rounds: usize,
    pub has_peer: bool,
    pub postgres: Postgres,
    wanted: Vec<String>,
    peer: RefCell<Option<Peer>>,
}

/// A workload in Kafka, and the digest of the rows that it must leave.
pub struct Case<'a> {
    pub database: &'a dyn Database,
    pub workload: &'a Workload,
    pub stream: Stream,
    digest: String,
    /// The run that gave the digest.
    pub first_limit: Run,
}

impl Bench {
    pub fn new() -> Self {
        let setting = |name, usual| std::env::var(name).map_or(usual, |text: String| text.parse().unwrap());
        Self {
            rows: setting("ROWS", 1_000_000),
            rounds: setting("ROUNDS", 3),
            has_peer: setting("PEER", 1) == 1,
            postgres: Postgres::new(),
            wanted: std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect(),
            peer: None.into(),
        }
    }

    pub fn wants(&self, name: &str) -> bool {
        self.wanted.is_empty() || self.wanted.iter().any(|part| name.contains(part))
    }

    pub fn peer(&self, case: &Case) -> Run {
        case.checked(self.peer.borrow_mut().get_or_insert_with(Peer::start).apply(
            case.database,
            case.workload,
            &case.stream,
        ))
    }
}

impl<'a> Case<'a> {
    pub fn new(database: &'a dyn Database, workload: &'a Workload, form: Form) -> Self {
        let stream = Stream::of(workload, &workload.changes, form);
        let mut case =
            Self { database, workload, stream, digest: String::new(), first_limit: Run::default() };
        case.first_limit = case.limit();
        case.digest = database.digest(workload);
        case
    }

    /// Of a stream that comes from a real source, whose rows it must leave.
    pub fn mirroring(
        source: &dyn Database,
        database: &'a dyn Database,
        workload: &'a Workload,
        stream: Stream,
    ) -> Self {
        Self { database, workload, stream, digest: source.digest(workload), first_limit: Run::default() }
    }

    /// The database's own bulk path, fed only the sound changes.
    pub fn limit(&self) -> Run {
        let Self { database, workload, stream, .. } = self;
        database.create(workload);
        let batches =
            workload.folded(&workload.changes).iter().map(|batch| database.prepare(batch)).collect();
        database.fill(workload);
        Run { rate: stream.records as f64 / stream.pace(batches, |write| write()), ..Run::default() }
    }

    pub fn task(&self) -> Task {
        Task::new(self.database, self.workload, &self.stream)
    }

    pub fn sluicegate(&self) -> Run {
        self.checked(self.task().apply(1, self.stream.records, self.workload.bad(), self.database))
    }

    pub fn checked(&self, run: Run) -> Run {
        assert_eq!(self.database.digest(self.workload), self.digest, "the rows are not right");
        run
    }
}
