//! A broker, a target and three members of the run's own, with a supervisor that starts members again.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use serde_json::Value;

use super::operator::Deed;
use super::workload;
use crate::servers::support::full_disk::Disk;
use crate::servers::support::kafka;
use crate::servers::support::mongodb::MongoDb;
use crate::servers::support::mysql::{MARIADB, MYSQL, MySql};
use crate::servers::support::own::{OwnServer, quiet_port};
use crate::servers::support::postgres::Postgres;
use crate::servers::support::proxy::Proxy;
use crate::servers::support::rig::Member;
use crate::support::assert_says;
use crate::support::database::Database;
use crate::support::sqlite::Sqlite;
use crate::support::task::Task;

pub const DEAD_LETTERS: [&str; 2] = ["dlq", "dlq.opaque"];
const PATIENCE: Duration = Duration::from_secs(600);
/// At any moment. A member that catches up has two readers, and those of its last assignment may still be closing.
const MOST_MIB: usize = 400;

/// The offsets of each dead-letter topic that were written while letters could come again.
#[derive(Clone)]
pub struct Rewind {
    pub windows: [Range<i64>; 2],
    /// A reload repeats this table's earlier letters. A restore repeats any, but only from its own window.
    pub table: Option<&'static str>,
}

pub struct Site {
    /// The first is the elder, which is never killed, so that its memory can be followed.
    pub members: Vec<Member>,
    pub database: Box<dyn Database>,
    /// None for SQLite.
    pub server: Option<(OwnServer, Arc<Proxy>)>,
    pub broker: (OwnServer, Arc<Proxy>),
    /// The members'.
    pub disk: Disk,
    pub task: Task,
    /// The workload waits while this is set.
    pub is_quiet: Arc<AtomicBool>,
    pub rewinds: Vec<Rewind>,
    pub deeds: Vec<Deed>,
}

impl Site {
    pub fn new(target: &'static str) -> Self {
        let (broker, broker_proxy, address) = OwnServer::kafka();
        let server = (target != "sqlite").then(|| OwnServer::new(target, vec![quiet_port()]));
        let mut database: Box<dyn Database> = match target {
            "postgres" => Box::new(Postgres::new()),
            "mysql" => Box::new(MySql::new(MYSQL)),
            "mariadb" => Box::new(MySql::new(MARIADB)),
            "mongodb" => Box::new(MongoDb::new()),
            _ => Box::new(Sqlite::new()),
        };
        workload::tables().iter().for_each(|table| database.create(table));
        let mut task = Task::new(&*database, "");
        let server = server.map(|server| {
            let proxy;
            (proxy, task.url) = Proxy::start(&task.url);
            (server, proxy)
        });
        let (name, disk) = (&task.name, Disk::new(task.folder.path()));
        let session = "session.timeout.ms: 3000, heartbeat.interval.ms: 500";
        task.configure(&format!("source: {{ brokers: '{address}', topics: ['^{name}\\.cdc'], kafka: {{ {session} }} }}\nstate_dir: state"));
        task.variables = disk.variables().into();
        Self {
            members: Vec::new(),
            database,
            server,
            broker: (broker, broker_proxy),
            disk,
            task,
            is_quiet: Arc::default(),
            rewinds: Vec::new(),
            deeds: Vec::new(),
        }
    }

    /// The first name leads, and only the leader publishes. The elder's is the last, so that publishers can be killed.
    pub fn begin(&mut self) {
        let folder = self.task.path("state").join(&self.task.name).join("member-1");
        std::fs::create_dir_all(&folder).unwrap();
        std::fs::write(folder.join("name"), "member-ffffffff").unwrap();
        for _ in 0..3 {
            self.members.push(self.member());
            self.members[self.members.len() - 1].wait_for_log("reading");
        }
        self.wait_for_progress();
    }

    fn member(&self) -> Member {
        Member::start(&self.task, &["--on-stop", "wait"])
    }

    /// `meanwhile` is given the member's name.
    pub fn kill(&mut self, index: usize, meanwhile: impl FnOnce(&Self, &str)) {
        let line = self.members[index].wait_for_log("starts");
        self.assert_lean();
        self.members[index].signal("KILL");
        while self.members[index].is_alive() {}
        meanwhile(self, line.split(' ').find(|word| word.starts_with("member-")).unwrap());
        assert_sound(&self.members[index]);
        self.members[index] = self.member();
    }

    pub fn assert_lean(&self) {
        let peaks = Vec::from_iter(self.members.iter().map(Member::peak_mib));
        assert!(peaks.iter().all(|peak| *peak <= MOST_MIB), "the members have taken {peaks:?} MiB");
    }

    #[track_caller]
    pub fn wait(&mut self, what: &str, mut is_so: impl FnMut(&mut Self) -> bool) {
        let began = Instant::now();
        while !is_so(self) {
            assert!(
                began.elapsed() < PATIENCE,
                "it never came true that {what}: {}",
                self.task.call("status").stdout
            );
            assert!(self.members[0].is_alive(), "the elder has ended");
            for index in 1..self.members.len() {
                // Only one that starts on a full disk may give up.
                if !self.members[index].is_alive() {
                    assert_says(self.members[index].log().lines().last().unwrap(), &["No space left"]);
                    self.members[index] = self.member();
                }
            }
            // Most questions start a process, which a long wait should not pay for often.
            std::thread::sleep(
                (began.elapsed() / 3).clamp(Duration::from_millis(250), Duration::from_secs(2)),
            );
        }
    }

    /// No fault is a reason to halt anything.
    fn status(&self) -> Value {
        let status: Value = serde_json::from_str(&self.task.call("status --json").stdout).unwrap_or_default();
        let mut tables = status["tables"].as_object().into_iter().flat_map(|tables| tables.values());
        assert!(status["stop"].is_null() && tables.all(|table| table["state"] != "suspended"), "{status:#}");
        status
    }

    fn positions(&self) -> BTreeMap<String, i64> {
        let position =
            |of: &Value| (format!("{}:{}", of["topic"], of["partition"]), of["offset"].as_i64().unwrap());
        self.status()["partitions"].as_array().into_iter().flatten().map(position).collect()
    }

    /// On every partition.
    pub fn wait_for_progress(&mut self) {
        let mut before = BTreeMap::new();
        self.wait("every partition moves", |site| {
            let now = site.positions();
            let has_moved = |(partition, offset): (&String, &i64)| {
                offset > before.entry(partition.clone()).or_insert(*offset)
            };
            !now.is_empty() && now.iter().map(has_moved).filter(|has_moved| *has_moved).count() == now.len()
        });
    }

    /// A long backlog may take any time, as long as it shrinks.
    fn catch_up(&mut self) {
        let (mut least, mut is_done) = (u64::MAX, false);
        while !is_done {
            self.wait("all is applied and published", |site| {
                let status = site.status();
                let lag = status["partitions"]
                    .as_array()
                    .and_then(|all| all.iter().map(|of| of["lag"].as_u64()).sum::<Option<u64>>());
                let tables = status["tables"].as_object();
                is_done = status["state"] == "running"
                    && status["unpublished"] == 0
                    && lag == Some(0)
                    && tables.is_some_and(|all| all.values().all(|table| table["waiting"] == 0));
                let halved = lag.filter(|lag| *lag < least / 2);
                least = halved.unwrap_or(least);
                is_done || halved.is_some()
            });
        }
    }

    pub fn settle(&mut self) {
        self.catch_up();
        self.members.iter().for_each(assert_sound);
        self.members.drain(..).for_each(Member::shut_down);
        self.task.call("run --until-idle").exits(0);
    }

    /// The workload rests until no letter from before it, or none that it repeats, can be on its way.
    pub fn rewind(&mut self, table: Option<&'static str>, work: impl FnOnce(&mut Self)) {
        let ends = |site: &mut Self| {
            DEAD_LETTERS.map(|topic| {
                let mut end = None;
                site.wait("the broker answers", |site| {
                    end = kafka::end(&format!("{}.{topic}", site.task.name), 0);
                    end.is_some()
                });
                end.unwrap()
            })
        };
        let rest = |site: &mut Self| {
            site.is_quiet.store(true, SeqCst);
            site.catch_up();
            site.is_quiet.store(false, SeqCst);
        };
        let starts = ends(self);
        if table.is_none() {
            rest(self);
        }
        work(self);
        rest(self);
        let ends = ends(self);
        self.rewinds.push(Rewind { windows: [0, 1].map(|topic| starts[topic]..ends[topic]), table });
    }
}

/// A member gets over these, and no fault should cause them. sled may panic on a damaged store.
fn assert_sound(member: &Member) {
    let log = member.log();
    let is_ours = |line: &str| line.contains("panicked at") && !line.contains("/sled-");
    assert!(!log.lines().any(is_ours));
    // On a busy machine the broker can take over a minute to start, and only then may publishing stand still.
    for (stuck_at, _) in log.match_indices("has not moved") {
        let last_said = |what| log[..stuck_at].rfind(what);
        assert!(last_said("WARN kafka: ") > last_said("INFO kafka: working again"));
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        self.members.clear();
        // The database would clean up on a server that is thrown away, and may be down.
        if self.server.is_some() {
            std::mem::forget(std::mem::replace(&mut self.database, Box::new(Sqlite::new())));
        }
    }
}
