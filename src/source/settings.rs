use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::format::Format;
use crate::model::Binary;
use crate::source::registry::RegistrySettings;

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SourceSettings {
    pub brokers: Vec<String>,
    /// Names, and patterns that start with `^`.
    pub topics: Vec<String>,
    pub start: Option<Start>,
    pub format: Format,
    /// How a format with no schemas writes bytes, if not in its usual way.
    pub binary: Option<Binary>,
    /// Debezium's, for keeping source transactions whole.
    pub transaction_topic: Option<String>,
    pub schema_registry: Option<RegistrySettings>,
    pub same_types_as_target: bool,
    pub kafka: BTreeMap<String, String>,
}

/// Where a task with no position begins.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String", inline)]
pub enum Start {
    Earliest,
    Latest,
    At(Timestamp),
    /// Where another consumer group has got to.
    Group(String),
}

impl TryFrom<String> for Start {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match (text.to_lowercase().as_str(), text.strip_prefix("group:").map(str::trim)) {
            ("earliest", _) => Ok(Self::Earliest),
            ("latest", _) => Ok(Self::Latest),
            (_, Some(group)) if !group.is_empty() => Ok(Self::Group(group.into())),
            _ => text.parse().map(Self::At).map_err(|_| {
                format!("expected earliest, latest, group:NAME or a time with its zone such as 2027-01-31T09:00:00Z, not `{text}`")
            }),
        }
    }
}
