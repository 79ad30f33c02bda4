//! How the task and its tables stand: the run, the stop latch, and what is held back.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Class, Counts, Origin, Partition, named_enum};

/// The ledger keeps it as one document, so that a change to it is one compare-and-set.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Standing {
    /// The number of changes so far.
    #[serde(skip)]
    pub revision: i64,
    /// When the run began, in microseconds. Unlike a count, it is not used twice after a restore.
    pub run: i64,
    pub stop: Option<Halt>,
    /// The tables that have had a new run of their own since, and when.
    pub table_runs: BTreeMap<String, i64>,
    pub holds: BTreeMap<String, Hold>,
    pub waivers: Vec<Waiver>,
    /// `source.start` has been acted on, so any other partition is one that has appeared since.
    pub has_begun: bool,
    /// The last reload. When it changes, members take their cursors again.
    pub reload: Option<Reload>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Reload {
    pub began: Timestamp,
    /// How many offsets were to be read again.
    pub total: i64,
}

/// Why the task or a table does not go on.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Halt {
    pub reason: String,
    pub at: Timestamp,
    /// The records that are to blame.
    pub faults: Vec<Finding>,
    /// The run's counts at that moment, by table.
    pub counts: BTreeMap<String, Counts>,
}

impl Halt {
    pub fn new(reason: impl Into<String>, faults: Vec<Finding>) -> Self {
        Self { reason: reason.into(), at: Timestamp::now(), faults, counts: BTreeMap::new() }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    #[serde(flatten)]
    pub origin: Origin,
    pub table: Option<String>,
    pub class: Class,
    pub column: Option<String>,
    pub message: String,
}

named_enum! {
    HoldKind {
        Suspended = "suspended",
        Unreleased = "unreleased",
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Hold {
    pub kind: HoldKind,
    pub halt: Halt,
    /// What `release` will grant: the batch that is waiting.
    pub batch: Vec<Waiver>,
}

/// A person's word that the faults of some records are to be logged, and to halt nothing.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Waiver {
    Skip(Origin),
    /// It lifts `await_release` only.
    Release {
        table: String,
        partition: Partition,
        end: i64,
    },
}

impl Standing {
    /// The run in which a table's errors are counted.
    pub fn run_of(&self, table: &str) -> i64 {
        self.table_runs.get(table).copied().unwrap_or(self.run)
    }

    /// Sets every counter to zero and lifts every suspension.
    pub fn start_run(&mut self) {
        self.run = self.next_run();
        self.table_runs.clear();
        self.holds.retain(|_, hold| hold.kind == HoldKind::Unreleased);
    }

    pub fn start_table_run(&mut self, table: &str) {
        self.table_runs.insert(table.into(), self.next_run());
        self.holds.retain(|name, hold| name != table || hold.kind == HoldKind::Unreleased);
    }

    fn next_run(&self) -> i64 {
        let latest = self.table_runs.values().fold(self.run, |latest, run| latest.max(*run));
        Timestamp::now().as_microsecond().max(latest + 1)
    }
}
