//! How a task stands, from the ledger and from Kafka. Either may be out of reach: that is when it is needed most.

mod watcher;

pub use watcher::{Watcher, reload_progress, status};

use crate::ledger::MemberReport;
use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;

use crate::ledger::Log;
use crate::model::{Finding, Halt, Origin, named_enum};
use crate::policy::Action;

named_enum! {
    #[derive(Default)]
    TaskState {
        Running = "running",
        /// Its members wait for an outage to end.
        Retrying = "retrying",
        Stopped = "stopped",
        /// No member is running.
        Idle = "idle",
        /// The ledger is out of reach, and no member has said anything.
        #[default]
        Unknown = "unknown",
    }
}

named_enum! {
    #[derive(Default)]
    TableState {
        #[default]
        Active = "active",
        Suspended = "suspended",
        CatchingUp = "catching_up",
        Unreleased = "unreleased",
    }
}

#[derive(Default, Serialize)]
pub struct Status {
    pub task: String,
    pub state: TaskState,
    pub stop: Option<Halt>,
    pub members: Vec<String>,
    /// Where source transactions are kept whole, one member is active. These are the others.
    pub standing_by: Option<Vec<String>>,
    pub member_reports: BTreeMap<String, MemberReport>,
    pub outages: Vec<Outage>,
    /// The run's errors against `stop_after`.
    pub errors: Counter,
    pub open_exceptions: u64,
    /// Dead letters and events that are in the outbox.
    pub unpublished: u64,
    pub reload: Option<Progress>,
    pub tables: BTreeMap<String, TableStatus>,
    pub partitions: Vec<PartitionStatus>,
    /// What this command could not reach.
    pub unreachable: Vec<String>,
}

/// Of a reload, in offsets.
#[derive(Serialize)]
pub struct Progress {
    pub done: i64,
    pub total: i64,
    pub seconds_left: Option<u64>,
}

#[derive(Serialize)]
pub struct Outage {
    pub member: String,
    pub part: String,
    pub cause: String,
}

#[derive(Default, Serialize)]
pub struct Counter {
    pub count: u64,
    pub threshold: Option<u64>,
    pub action: Option<Action>,
}

#[derive(Default, Serialize)]
pub struct TableStatus {
    pub state: TableState,
    /// Of the partitions that carry it.
    pub lag: Option<i64>,
    pub open_exceptions: u64,
    /// Changes behind an open exception of their key.
    pub held: u64,
    /// Changes that are early.
    pub waiting: u64,
    pub data_errors: Counter,
    pub conflicts: Counter,
    pub reason: Option<String>,
    pub faults: Vec<Finding>,
    pub behind: Vec<Backlog>,
    pub follow_up_error: Option<String>,
}

/// A table's records that are still only in the source.
#[derive(Serialize)]
pub struct Backlog {
    #[serde(flatten)]
    pub position: Origin,
    /// How many older records Kafka would delete first. Negative if it has deleted some of these.
    pub records_before_loss: Option<i64>,
    /// The earliest that retention by time can delete the first of them.
    pub expires_at: Option<Timestamp>,
}

#[derive(Serialize)]
pub struct PartitionStatus {
    /// The next offset to read.
    #[serde(flatten)]
    pub position: Origin,
    pub source: Log,
    /// From the lowest offset that some table still needs.
    pub lag: Option<i64>,
    /// The member that last took it.
    pub owner: String,
}

impl Status {
    pub fn lag(&self) -> Option<i64> {
        self.partitions.iter().filter_map(|partition| partition.lag).reduce(|sum, lag| sum + lag)
    }

    /// How many different ones the members have.
    pub fn topologies(&self) -> usize {
        self.members_by_topology().len()
    }

    /// What is wrong beside the halts and the exceptions, a sentence for each.
    pub fn warnings(&self) -> Vec<String> {
        let unreachable = self.unreachable.iter().map(|cause| format!("Out of reach: {cause}"));
        let outages = self
            .outages
            .iter()
            .map(|Outage { member, part, cause }| format!("Outage in {part} ({member}): {cause}"));
        let groups: Vec<_> = self
            .members_by_topology()
            .iter()
            .map(|(topology, members)| format!("{} ({topology})", members.join(", ")))
            .collect();
        let differing = (groups.len() > 1).then(|| {
            format!(
                "The members' topologies differ: {}. Give them the same, and send SIGHUP.",
                groups.join(" against ")
            )
        });
        let follow_ups = self.tables.iter().filter_map(|(name, table)| {
            Some(format!("The follow-up of `{name}` fails: {}", table.follow_up_error.as_ref()?))
        });
        unreachable.chain(outages).chain(differing).chain(follow_ups).collect()
    }

    fn members_by_topology(&self) -> BTreeMap<&str, Vec<&str>> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        self.member_reports
            .iter()
            .for_each(|(member, report)| groups.entry(&*report.topology).or_default().push(&**member));
        groups
    }
}
