//! What members and commands tell each other on the control topic. Events hold no row values.

use std::collections::BTreeMap;
use std::ops::{AddAssign, SubAssign};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Halt, Origin, named_enum};

/// A table's errors in one run.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    /// Towards `escalate.data`.
    pub data: u64,
    /// Towards `escalate.conflicts`.
    pub conflicts: u64,
    /// Towards `stop_after`.
    pub errors: u64,
}

impl Counts {
    pub fn is_zero(&self) -> bool {
        *self == Self::default()
    }

    pub fn max(self, other: Self) -> Self {
        self.combine(other, u64::max)
    }

    fn combine(self, other: Self, each: fn(u64, u64) -> u64) -> Self {
        Self {
            data: each(self.data, other.data),
            conflicts: each(self.conflicts, other.conflicts),
            errors: each(self.errors, other.errors),
        }
    }
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        *self = self.combine(other, u64::saturating_add);
    }
}

impl SubAssign for Counts {
    fn sub_assign(&mut self, other: Self) {
        *self = self.combine(other, u64::saturating_sub);
    }
}

named_enum! {
    EventKind {
        StopTask = "stop_task",
        SuspendTable = "suspend_table",
        AwaitRelease = "await_release",
        Resume = "resume",
        Release = "release",
        Reload = "reload",
        NewRun = "new_run",
        /// One writer's totals so far, so that seeing it twice or late does no harm.
        Counts = "counts",
        Outage = "outage",
        Recovered = "recovered",
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Event {
    #[serde(rename = "type")]
    pub kind: EventKind,
    pub time: Timestamp,
    pub run: i64,
    pub member: String,
    pub table: Option<String>,
    pub reason: Option<String>,
    pub position: Option<Origin>,
    /// The part of the member that speaks: one of its writers, or whatever has an outage.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub part: String,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub counts: BTreeMap<String, Counts>,
}

impl Event {
    pub fn new(kind: EventKind, run: i64, member: &str) -> Self {
        let (table, reason, position, part, counts) = Default::default();
        Self {
            kind,
            time: Timestamp::now(),
            run,
            member: member.into(),
            table,
            reason,
            position,
            part,
            counts,
        }
    }

    pub fn of_table(self, table: Option<&str>) -> Self {
        Self { table: table.map(String::from), ..self }
    }

    pub fn because(self, halt: &Halt) -> Self {
        let first = halt.faults.first();
        Self {
            table: first.and_then(|fault| fault.table.clone()),
            reason: Some(halt.reason.clone()),
            position: first.map(|fault| fault.origin.clone()),
            counts: halt.counts.clone(),
            ..self
        }
    }

    /// An event outdates earlier ones with its key, so compaction may drop those.
    pub fn key(&self) -> String {
        let (member, part, table) = (&self.member, &self.part, self.table.as_deref().unwrap_or_default());
        match self.kind {
            EventKind::Counts => format!("counts/{member}/{part}/{table}"),
            EventKind::Outage | EventKind::Recovered => format!("outage/{member}/{part}"),
            EventKind::StopTask => "stop_task".into(),
            kind => format!("{kind}/{table}"),
        }
    }
}
