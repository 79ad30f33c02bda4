//! The topics that a task reads, and its own.

use schemars::JsonSchema;
use std::time::Duration;

use regex::Regex;
use serde::Deserialize;

use crate::model::{Period, named_enum};

const MAX_NAME: usize = 249;
const TABLE: &str = "{table}";

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(default)]
pub struct DeadLetterSettings {
    pub topic: Option<String>,
    pub opaque_topic: Option<String>,
    pub retention: Period,
    pub payload: Payload,
}

impl Default for DeadLetterSettings {
    fn default() -> Self {
        Self {
            topic: None,
            opaque_topic: None,
            retention: Period(Duration::from_secs(30 * 86_400)),
            payload: Payload::Full,
        }
    }
}

named_enum! {
    Payload {
        Full = "full",
        /// Row data stays out of Kafka.
        None = "none",
    }
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
pub struct ControlSettings {
    pub topic: Option<String>,
}

#[derive(Debug, Clone)]
pub struct OwnTopics {
    /// It may hold `{table}`.
    pub letters: String,
    pub opaque: String,
    pub control: String,
    /// With its retention, if any table is traced.
    pub trace: Option<(String, Duration)>,
    /// Left from an earlier run, it is still no source.
    trace_name: String,
    pub retention: Duration,
    pub payload: Payload,
}

impl OwnTopics {
    pub fn new(
        task: &str,
        letters: DeadLetterSettings,
        control: ControlSettings,
        trace: Option<Duration>,
    ) -> Self {
        Self {
            trace: trace.map(|keep| (format!("{task}.trace"), keep)),
            trace_name: format!("{task}.trace"),
            letters: letters.topic.unwrap_or_else(|| format!("{task}.dlq")),
            opaque: letters.opaque_topic.unwrap_or_else(|| format!("{task}.dlq.opaque")),
            control: control.topic.unwrap_or_else(|| format!("{task}.control")),
            retention: letters.retention.0,
            payload: letters.payload,
        }
    }

    /// A table's name is cut down to what a topic's name may hold.
    pub fn letters_of(&self, table: &str) -> String {
        let room = MAX_NAME.saturating_sub(self.letters.len());
        let table: String = table.chars().map(|c| if is_legal(c) { c } else { '_' }).take(room).collect();
        self.letters.replace(TABLE, &table)
    }

    /// Those whose names do not depend on a table.
    pub fn fixed(&self) -> impl Iterator<Item = &str> {
        [&self.control, &self.opaque, &self.letters]
            .into_iter()
            .map(String::as_str)
            .filter(|name| !name.contains(TABLE))
    }

    pub fn holds_letters(&self, topic: &str) -> bool {
        let is_of_table =
            |(start, end): (&str, &str)| topic.starts_with(start) && topic[start.len()..].ends_with(end);
        topic != self.control
            && (topic == self.opaque
                || topic == self.letters
                || self.letters.split_once(TABLE).is_some_and(is_of_table))
    }

    pub fn includes(&self, topic: &str) -> bool {
        topic == self.control || topic == self.trace_name || self.holds_letters(topic)
    }

    pub fn configuration(&self, topic: &str) -> Vec<(&'static str, String)> {
        if topic == self.control {
            let hour = || "3600000".to_string();
            return vec![
                ("cleanup.policy", "compact".into()),
                ("segment.ms", hour()),
                ("min.compaction.lag.ms", hour()),
            ];
        }
        let retention =
            self.trace.as_ref().filter(|(name, _)| name == topic).map_or(self.retention, |(_, keep)| *keep);
        // With its added headers, a letter is larger than the record that it is about.
        vec![
            ("retention.ms", retention.as_millis().to_string()),
            ("max.message.bytes", (8 << 20).to_string()),
        ]
    }
}

/// `source.topics`.
#[derive(Debug, Clone, Default)]
pub struct Subscription {
    pub names: Vec<String>,
    pub patterns: Vec<Regex>,
}

impl Subscription {
    pub fn matches(&self, topic: &str) -> bool {
        self.names.iter().any(|name| name == topic)
            || self.patterns.iter().any(|pattern| pattern.is_match(topic))
    }

    /// A pattern never takes the task's own topics, nor Kafka's.
    pub fn takes(&self, topic: &str, own: &OwnTopics) -> bool {
        self.names.iter().any(|name| name == topic)
            || (!topic.starts_with("__") && !own.includes(topic) && self.matches(topic))
    }
}

pub fn is_topic_name(name: &str) -> bool {
    (1..=MAX_NAME).contains(&name.len()) && name.chars().all(is_legal) && name != "." && name != ".."
}

fn is_legal(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '.' | '_' | '-')
}
