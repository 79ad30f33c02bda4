use schemars::JsonSchema;
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use serde::Deserialize;

use crate::apply::Store;
use crate::format::{Decoding, Format};
use crate::kafka::Subscription;
use crate::model::{Bounded, Failure, Partition, Period, Size, SourceTable};
use crate::policy::{BadTransaction, ErrorSettings, Mode, Policy, Resolved};
use crate::rules::{Columns, Expression, Reference};

type Count = Bounded<1, 1_000_000>;

/// The topology's `apply`.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ApplySettings {
    pub mode: Mode,
    pub optimize_inserts: bool,
    pub batch_size: Count,
    pub batch_bytes: Size,
    /// How long a batch waits for more records when there are none to be read.
    pub batch_wait: Period,
    pub bulk_size: Option<Count>,
    /// Threads that decode.
    pub decoders: Bounded<1, 64>,
}

impl Default for ApplySettings {
    fn default() -> Self {
        Self {
            mode: Mode::default(),
            optimize_inserts: false,
            batch_size: Bounded(10_000),
            batch_bytes: Size(8 << 20),
            batch_wait: Period(Duration::from_millis(20)),
            bulk_size: None,
            // One core is the writer's, and more than four decode faster than it can write.
            decoders: Bounded(
                std::thread::available_parallelism().map_or(1, |cores| cores.get() as u64 - 1).clamp(1, 4),
            ),
        }
    }
}

/// One entry of the topology's `tables`.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TableSettings {
    pub into: Option<String>,
    pub key: Vec<String>,
    pub skip: bool,
    pub store: Store,
    #[serde(rename = "where")]
    pub filter: Option<Expression>,
    pub columns: Columns,
    /// Named conditions, over the target's columns.
    pub assert: IndexMap<String, Expression>,
    pub references: IndexMap<String, Reference>,
    pub errors: ErrorSettings,
    pub follow_up: Option<FollowUp>,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub struct FollowUp {
    pub statement: String,
    #[serde(default)]
    pub every: Period,
}

#[derive(Debug, Clone)]
pub struct TableRules {
    /// As the topology spells it. Empty for the rules of unlisted tables.
    pub name: String,
    pub settings: TableSettings,
    pub errors: Resolved,
}

impl TableRules {
    pub fn policy(&self) -> &Policy {
        &self.errors.policy
    }

    /// The table that the name alone suggests, for when no record of it has been seen.
    pub fn source(&self) -> SourceTable {
        SourceTable::guess(&self.name)
    }
}

/// What tells where a source transaction ends.
#[derive(Clone)]
pub enum Framing {
    /// Debezium's transaction topic, with the other topics that the task reads.
    Topic { topic: Arc<str>, read: Subscription },
    /// Its last change says so.
    Marks,
}

impl Framing {
    pub fn check(&self, partitions: &[Partition]) -> Result<(), Failure> {
        match self {
            Self::Topic { topic, .. }
                if partitions.iter().any(|partition| partition.topic == *topic && partition.index > 0) =>
            {
                Err(Failure::Misconfigured(format!(
                    "`{topic}` has several partitions, which loses the order of commits; make it with one"
                )))
            }
            _ => Ok(()),
        }
    }
}

/// All that the topology says about applying, checked.
#[derive(Clone)]
pub struct Rulebook {
    pub apply: ApplySettings,
    pub decoding: Decoding,
    /// `None` unless source transactions are kept whole.
    pub framing: Option<Framing>,
    pub same_types: bool,
    /// `target.schema` is `extend`.
    pub extends: bool,
    pub table_name: String,
    pub unlisted: Arc<TableRules>,
    pub tables: Vec<Arc<TableRules>>,
}

impl Rulebook {
    pub fn task_policy(&self) -> &Policy {
        self.unlisted.policy()
    }

    /// Source transactions span partitions and put them in order, so none can be left unread for a while.
    pub fn orders_partitions(&self) -> bool {
        self.framing.is_some() && self.decoding.format != Format::Maxwell
    }

    pub fn rejects_transactions(&self) -> bool {
        self.task_policy().on_bad_transaction == BadTransaction::RejectAll
    }

    /// Members then need each other's counts of errors at once.
    pub fn has_thresholds(&self) -> bool {
        self.policies().any(|policy| {
            policy.escalate_data.is_some()
                || policy.escalate_conflicts.is_some()
                || policy.stop_after.is_some()
        })
    }

    pub fn policies(&self) -> impl Iterator<Item = &Policy> {
        self.tables.iter().chain([&self.unlisted]).map(|rules| rules.policy())
    }

    pub fn rules_for(&self, source: &SourceTable) -> &Arc<TableRules> {
        let spellings = source.spellings();
        let find = |is: &dyn Fn(&str, &str) -> bool| {
            spellings.iter().find_map(|spelling| self.tables.iter().find(|rules| is(&rules.name, spelling)))
        };
        let last_part = |name: &'_ str| name.rsplit('.').next().unwrap_or_default().to_owned();
        find(&|name, spelling| name == spelling)
            .or_else(|| find(&|name, spelling| name.to_lowercase() == spelling.to_lowercase()))
            .or_else(|| find(&|name, _| source.guessed && source.answers_to(&last_part(name))))
            .unwrap_or(&self.unlisted)
    }
}
