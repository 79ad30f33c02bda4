//! Which of a source transaction's tables have changes that this task will see. The others must not hold it up.

use foldhash::HashMap;

use crate::apply::{Framing, Rulebook};
use crate::model::{Change, Partition, SourceTable};

pub struct Expected {
    rulebook: Rulebook,
    /// Some topic is not named after a table, so any table may be on it.
    has_shared_topic: bool,
    /// By `schema.table`, as the transaction topic names them.
    known: HashMap<String, bool>,
    last_seen: Option<std::sync::Arc<SourceTable>>,
}

impl Expected {
    pub fn new(rulebook: &Rulebook, partitions: &[Partition]) -> Self {
        let is_shared = |partition: &Partition| match &rulebook.framing {
            Some(Framing::Topic { topic, .. }) if partition.topic != *topic => {
                !partition.topic.strip_prefix(prefix(topic)).is_some_and(|rest| rest.contains('.'))
            }
            _ => false,
        };
        Self {
            rulebook: rulebook.clone(),
            has_shared_topic: partitions.iter().any(is_shared),
            known: HashMap::default(),
            last_seen: None,
        }
    }

    pub fn note(&mut self, change: &Change) {
        if change.table != self.last_seen {
            self.known
                .extend(change.table.iter().flat_map(|table| table.spellings()).map(|name| (name, true)));
            self.last_seen.clone_from(&change.table);
        }
    }

    pub fn may_carry(&self, topic: &str, table: &str) -> bool {
        self.has_shared_topic || topic.ends_with(&in_a_topic(table))
    }

    /// Whether or not its topic exists yet.
    pub fn includes(&mut self, table: &str) -> bool {
        if let Some(is_known) = self.known.get(table) {
            return *is_known;
        }
        let Some(Framing::Topic { topic, read }) = &self.rulebook.framing else { return true };
        *self.known.entry(table.into()).or_insert_with(|| {
            let own_topic = prefix(topic).to_owned() + &in_a_topic(table);
            // A dump has whatever it has.
            let is_dump = read.names.is_empty() && read.patterns.is_empty();
            read.matches(&own_topic)
                || ((self.has_shared_topic || is_dump)
                    && !self.rulebook.rules_for(&SourceTable::guess(table)).settings.skip)
        })
    }
}

/// The connector's `topic.prefix`, with its dot.
fn prefix(transaction_topic: &str) -> &str {
    &transaction_topic[..transaction_topic.rfind('.').map_or(0, |dot| dot + 1)]
}

fn in_a_topic(table: &str) -> String {
    table.replace(|c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c), "_")
}
