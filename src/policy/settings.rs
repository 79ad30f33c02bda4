//! One layer of the policy as it is written: the global file, or the `errors` of a task or a table.

use schemars::JsonSchema;
use std::path::PathBuf;

use serde::Deserialize;

use super::{Action, BadBatch, LaterChanges, NotNullCheck, StopCounts};
use crate::model::{Bounded, Class, Period, Step, named_enum};
use crate::policy::BadTransaction;

pub const NEVER: u64 = i32::MAX as u64;

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ErrorSettings {
    pub preset: Option<Preset>,
    pub truncation: Option<Action>,
    pub not_null: Option<Action>,
    pub data: Option<Action>,
    pub null_key: Option<Action>,
    pub undecodable: Option<Action>,
    pub duplicate_insert: Option<Action>,
    pub missing_update: Option<Action>,
    pub missing_delete: Option<Action>,
    pub table: Option<Action>,
    pub check_not_null: Option<NotNullCheck>,
    pub escalate: Escalate,
    pub on_bad_batch: Option<BadBatch>,
    pub stack: Stack,
    pub wait: Option<Period>,
    pub no_aggregation: Option<bool>,
    pub trace: Option<Trace>,
    pub replay_every: Option<Period>,
    pub stop_after: Option<Bounded<0, NEVER>>,
    pub stop_counts: Option<StopCounts>,
    pub on_bad_transaction: Option<BadTransaction>,
    pub max_per_batch: Option<Bounded<0, NEVER>>,
    pub retry: Retry,
    pub file: Option<ErrorFile>,
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Escalate {
    pub data: Threshold,
    pub conflicts: Threshold,
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
pub struct Threshold {
    pub after: Option<Bounded<1, 10_000>>,
    pub action: Option<Action>,
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
pub struct Stack {
    pub later_changes: Option<LaterChanges>,
    pub key: Option<Vec<String>>,
    pub limit: Option<Bounded<1, NEVER>>,
    pub keep: Option<Period>,
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Trace {
    /// All of them if none is named.
    pub steps: Vec<Step>,
    pub records: Option<Traced>,
    pub keep: Option<Period>,
}

named_enum! {
    #[derive(Default)]
    Traced {
        #[default]
        Errors = "errors",
        All = "all",
    }
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
pub struct Retry {
    pub attempts: Option<Bounded<0, NEVER>>,
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
pub struct ErrorFile {
    /// Naming the file turns it on; `false` turns off one that an earlier layer names.
    pub enabled: Option<bool>,
    pub directory: Option<PathBuf>,
    pub name: Option<String>,
}

named_enum! {
    Preset {
        Qlik = "qlik",
        Informatica = "informatica",
        Tibco = "tibco",
        Sap = "sap",
    }
}

impl Preset {
    pub(super) fn settings(self) -> ErrorSettings {
        let none = ErrorSettings::default();
        match self {
            Self::Qlik => none,
            Self::Informatica => ErrorSettings {
                stop_counts: Some(StopCounts::Load),
                null_key: Some(Action::Ignore),
                file: Some(ErrorFile::default()),
                ..none
            },
            Self::Tibco => ErrorSettings { on_bad_batch: Some(BadBatch::RejectBulk), ..none },
            Self::Sap => ErrorSettings {
                on_bad_batch: Some(BadBatch::Cancel),
                stack: Stack { later_changes: Some(LaterChanges::Hold), ..Stack::default() },
                ..none
            },
        }
    }
}

impl ErrorSettings {
    pub(super) fn action(&self, class: Class) -> Option<Action> {
        match class {
            Class::Truncation => self.truncation,
            Class::NotNull => self.not_null,
            Class::Data => self.data,
            Class::NullKey => self.null_key,
            Class::Undecodable => self.undecodable,
            Class::DuplicateInsert => self.duplicate_insert,
            Class::MissingUpdate => self.missing_update,
            Class::MissingDelete => self.missing_delete,
            Class::Table => self.table,
            Class::Collateral => None,
        }
    }
}

/// The actions that a class allows, its default first.
pub(super) fn actions_of(class: Class) -> &'static [Action] {
    use Action::*;
    match class {
        Class::Truncation | Class::Data | Class::NullKey => &[Log, Ignore, Suspend, Stop],
        Class::NotNull => &[Suspend, Ignore, Log, Stop],
        Class::Undecodable => &[Log, Ignore, Stop],
        Class::DuplicateInsert => &[Log, Ignore, Update, Allow, Suspend, Stop],
        Class::MissingUpdate => &[Log, Ignore, Insert, Suspend, Stop],
        Class::MissingDelete => &[Ignore, Log, Suspend, Stop],
        Class::Table => &[Suspend, Stop],
        Class::Collateral => &[Log],
    }
}
