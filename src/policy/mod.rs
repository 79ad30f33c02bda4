//! What to do about an error. No I/O: settings go in, decisions come out.

mod decide;
mod resolve;
mod settings;

pub use decide::{Decision, Error};
pub use resolve::{Layer, Layers, Objection, Resolved, Setting};
pub use settings::{ErrorFile, ErrorSettings, Preset, Trace, Traced};

use std::time::Duration;

use crate::model::{Class, named_enum};

named_enum! {
    Action {
        Ignore = "ignore",
        /// For a duplicate insert: update the row.
        Update = "update",
        /// For a missing update: insert the row.
        Insert = "insert",
        /// For a duplicate insert: add a second row.
        Allow = "allow",
        Log = "log",
        Suspend = "suspend",
        Stop = "stop",
    }
}

impl Action {
    /// Whether the change is written after all.
    pub fn resolves(self) -> bool {
        matches!(self, Self::Update | Self::Insert | Self::Allow)
    }

    fn severity(self) -> Self {
        if self.resolves() { Self::Ignore } else { self }
    }
}

named_enum! {
    #[derive(Default)]
    Mode {
        #[default]
        Batch = "batch",
        Merge = "merge",
        Transactional = "transactional",
    }
}

named_enum! {
    NotNullCheck {
        Endpoint = "endpoint",
        Always = "always",
        Never = "never",
    }
}

named_enum! {
    BadBatch {
        ApplyValid = "apply_valid",
        RejectBulk = "reject_bulk",
        AwaitRelease = "await_release",
        Cancel = "cancel",
    }
}

named_enum! {
    BadTransaction {
        ApplyValid = "apply_valid",
        RejectAll = "reject_all",
    }
}

named_enum! {
    StopCounts {
        All = "all",
        /// Not what the target refuses on an update, a delete or a merge.
        Load = "load",
    }
}

named_enum! {
    LaterChanges {
        Supersede = "supersede",
        Hold = "hold",
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Escalation {
    pub after: u64,
    pub action: Action,
}

/// Every setting as it holds for one table. The task's own are the same in every table's.
#[derive(Debug, Clone)]
pub struct Policy {
    pub mode: Mode,
    /// By `Class`.
    actions: Vec<Action>,
    pub check_not_null: NotNullCheck,
    pub escalate_data: Option<Escalation>,
    pub escalate_conflicts: Option<Escalation>,
    pub on_bad_batch: BadBatch,
    pub later_changes: LaterChanges,
    /// Columns by which exceptions hold later changes, beside the row's own key.
    pub stack_key: Vec<String>,
    pub stack_limit: u64,
    pub stack_keep: Duration,
    pub wait: Duration,
    pub no_aggregation: bool,
    pub trace: Option<Trace>,
    pub replay_every: Option<Duration>,
    pub stop_after: Option<u64>,
    pub stop_counts: StopCounts,
    pub on_bad_transaction: BadTransaction,
    pub max_per_batch: Option<u64>,
    pub retry_attempts: Option<u64>,
    pub file: Option<ErrorFile>,
}

impl Policy {
    /// The class's own action, before any threshold.
    pub fn action(&self, class: Class) -> Action {
        self.actions[class as usize]
    }

    /// Whether a version of a row that a later one replaces may go unwritten. The target may have
    /// refused it, and that must make no difference beyond an exception that is superseded at once.
    pub fn skips_versions(&self) -> bool {
        self.mode != Mode::Transactional
            && !self.no_aggregation
            && self.action(Class::Data) == Action::Log
            && self.later_changes == LaterChanges::Supersede
            && self.on_bad_batch == BadBatch::ApplyValid
            && self.escalate_data.is_none_or(|escalation| escalation.action == Action::Log)
            && self.stop_after.is_none_or(|limit| limit > 1)
    }

    /// Whether the records before a fault may commit before the rest of the batch has been tried.
    pub fn may_commit_part(&self) -> bool {
        self.on_bad_batch == BadBatch::ApplyValid
            && !self.no_aggregation
            && self.max_per_batch.is_none()
            && self.stop_after.is_none()
    }

    pub fn checks_not_null(&self, target_wants_it: bool) -> bool {
        match self.check_not_null {
            NotNullCheck::Endpoint => target_wants_it,
            setting => setting == NotNullCheck::Always,
        }
    }
}
