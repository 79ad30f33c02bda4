//! Debezium's records, made small.

use std::collections::HashMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;

pub const PLACEHOLDER: &str = "__debezium_unavailable_value";

#[derive(Debug, Clone)]
pub struct Sent {
    pub topic: String,
    pub partition: i32,
    pub key: Option<String>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(String, String)>,
}

/// The images are JSON, as text so that numbers keep their digits. `table` may have a schema before a slash.
pub fn envelope(op: &str, table: &str, before: &str, after: &str) -> String {
    let (schema, table) = table.split_once('/').unwrap_or(("public", table));
    format!(
        r#"{{"before":{before},"after":{after},"source":{},"op":"{op}"}}"#,
        json!({"db": "app", "schema": schema, "table": table})
    )
}

impl Sent {
    /// On the topic that Debezium would choose.
    pub fn new(table: &str, key: Option<String>, value: Option<Vec<u8>>) -> Self {
        let (schema, table) = table.split_once('/').unwrap_or(("public", table));
        let topic = format!("cdc.{schema}.{}", table.replace(|c: char| !c.is_ascii_alphanumeric(), "_"));
        Self { topic, partition: 0, key, value, headers: Vec::new() }
    }

    /// A change of a row whose key is its `id`, if it has one.
    pub fn change(op: &str, table: &str, row: serde_json::Value) -> Self {
        let (key, image) = (row.get("id").map(|id| json!({"id": id}).to_string()), row.to_string());
        let value =
            if op == "d" { envelope(op, table, &image, "null") } else { envelope(op, table, "null", &image) };
        Self::new(table, key, Some(value.into()))
    }
}

/// In the format of `kcat -J`, each partition counting from 0.
pub fn dump(records: &[Sent]) -> String {
    let mut offsets = HashMap::new();
    let line = |record: &Sent| {
        let offset = offsets
            .entry((record.topic.clone(), record.partition))
            .and_modify(|offset| *offset += 1)
            .or_insert(0);
        let headers: Vec<_> = record.headers.iter().flat_map(|(name, value)| [name, value]).collect();
        let mut line = json!({"topic": record.topic, "partition": record.partition, "offset": offset, "key": record.key, "headers": headers});
        match record.value.as_deref().map(|value| str::from_utf8(value).map_err(|_| value)).transpose() {
            Ok(text) => line["payload"] = text.into(),
            Err(bytes) => line["payload_base64"] = BASE64_STANDARD.encode(bytes).into(),
        }
        format!("{line}\n")
    };
    records.iter().map(line).collect()
}
