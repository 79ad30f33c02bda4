//! A scenario's line as a Debezium record.

use std::collections::HashMap;

use serde::de::IgnoredAny;
use serde_json::Value;

use crate::support::records::{PLACEHOLDER, Sent, envelope};
use crate::support::table::{TableSpec, words};

#[derive(Default)]
pub struct Source {
    pub tables: HashMap<String, TableSpec>,
    /// By table, the Kafka Connect fields of records that carry their schema.
    pub schemas: HashMap<String, Vec<String>>,
}

impl Source {
    pub fn record(&self, line: &str) -> Sent {
        let mut words = words(line);
        let (op, table) = (words.remove(0), words.remove(0));
        let mut take = |mark| {
            words
                .extract_if(.., |word| word.starts_with(mark))
                .map(|word| word[1..].to_owned())
                .collect::<Vec<_>>()
        };
        let (place, headers) = (take('@'), take('+'));
        let (row, before) = words
            .iter()
            .position(|word| word == "<-")
            .map_or((&words[..], None), |at| (&words[..at], Some(&words[at + 1..])));
        let image = object(row.iter());
        let value = match &*op {
            "tombstone" => None,
            "raw" => Some(percent_encoding::percent_decode_str(&row.join(" ")).collect()),
            "t" => Some(self.value(&op, &table, "null", "null")),
            "d" => Some(self.value(&op, &table, &image, "null")),
            _ => Some(self.value(
                &op,
                &table,
                &before.map_or("null".into(), |before| object(before.iter())),
                &image,
            )),
        };
        let mut sent = Sent::new(&table, self.key(&table, row).filter(|_| op != "raw" && op != "t"), value);
        if let Some((topic, partition)) =
            place.first().map(|place| place.split_once(':').unwrap_or((place, "0")))
        {
            (sent.topic, sent.partition) =
                (if topic.is_empty() { sent.topic } else { topic.into() }, partition.parse().unwrap());
        }
        sent.headers = headers
            .iter()
            .map(|header| header.split_once('=').unwrap())
            .map(|(name, value)| (name.into(), value.into()))
            .collect();
        sent
    }

    /// A table that is not declared has the key `id`.
    fn key(&self, table: &str, row: &[String]) -> Option<String> {
        let names = self.tables.get(table).map_or(vec!["id"], |spec| {
            let flag = if spec.flagged("source-key").is_empty() { "key" } else { "source-key" };
            spec.flagged(flag).into_iter().map(|index| &*spec.columns[index].name).collect()
        });
        let fields: Vec<_> = row
            .iter()
            .filter(|field| field.split_once('=').is_some_and(|(name, _)| names.contains(&name)))
            .collect();
        (!fields.is_empty()).then(|| object(fields.into_iter()))
    }

    fn value(&self, op: &str, table: &str, before: &str, after: &str) -> Vec<u8> {
        let payload = envelope(op, table, before, after);
        let Some(fields) = self.schemas.get(table).map(|fields| fields.join(",")) else {
            return payload.into();
        };
        let [before, after] = ["before", "after"]
            .map(|name| format!(r#"{{"type":"struct","fields":[{fields}],"field":"{name}"}}"#));
        format!(r#"{{"schema":{{"type":"struct","fields":[{before},{after}]}},"payload":{payload}}}"#).into()
    }
}

/// From `name=value`s. A value that is not JSON is a string, and `~` is the placeholder.
fn object<'a>(fields: impl Iterator<Item = &'a String>) -> String {
    let member = |field: &String| {
        let (name, value) = field.split_once('=').unwrap_or((field, ""));
        let value = value.replace('~', PLACEHOLDER);
        let value = if serde_json::from_str::<IgnoredAny>(&value).is_ok() {
            value
        } else {
            Value::from(value).to_string()
        };
        format!("{}:{value}", Value::from(name))
    };
    format!("{{{}}}", fields.map(member).collect::<Vec<_>>().join(","))
}
