//! Debezium's change events, from Kafka Connect's JSON converter with or without schemas.

mod encoding;
mod placeholder;
mod schema;
mod wrapper;

use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;
use serde::Deserialize;
use serde::de::IgnoredAny;

pub use encoding::{Encoding, Reading};

use super::json::{Members, Text};
use super::{Decoder, Unreadable};
use crate::model::{Change, Content, Image, Operation, Record, SourceTable};
use wrapper::Wrappers;

#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(borrow)]
    before: Option<Members<'a>>,
    #[serde(borrow)]
    after: Option<Members<'a>>,
    #[serde(borrow)]
    source: Option<Source<'a>>,
    #[serde(borrow)]
    op: Option<Text<'a>>,
}

#[derive(Deserialize)]
struct Source<'a> {
    #[serde(borrow, alias = "keyspace")]
    db: Option<Text<'a>>,
    #[serde(borrow)]
    schema: Option<Text<'a>>,
    #[serde(borrow)]
    table: Option<Text<'a>>,
}

#[derive(Default)]
pub struct Debezium {
    topics: HashMap<Arc<str>, TopicMemory>,
}

#[derive(Default)]
struct TopicMemory {
    keys: Wrappers,
    values: Wrappers,
    tables: Vec<Arc<SourceTable>>,
}

impl Decoder for Debezium {
    fn decode(&mut self, record: &Record) -> Content {
        let topic = &record.origin.partition.topic;
        let memory = match self.topics.get_mut(topic) {
            Some(memory) => memory,
            None => self.topics.entry(topic.clone()).or_default(),
        };
        let key = record.key.as_ref().map_or(Ok(None), |key| memory.key(key));
        match (record.value.as_ref().map_or(Ok(None), |value| memory.value(value)), key) {
            (Err(unreadable), _) => unreadable.into_content("value"),
            // The images hold the key too, so a key in another notation does no harm here.
            (Ok(Some(Content::Change(change))), key) => {
                Content::Change(Change { key: key.ok().flatten(), ..change })
            }
            (Ok(Some(content)), _) => content,
            (Ok(None), Err(unreadable)) => unreadable.into_content("key"),
            (Ok(None), Ok(None)) => Content::Nothing,
            (Ok(None), Ok(key)) => Content::Change(Change {
                table: None,
                operation: Operation::Tombstone,
                key,
                before: None,
                after: None,
            }),
        }
    }
}

impl TopicMemory {
    fn key(&mut self, bytes: &Bytes) -> Result<Option<Image>, Unreadable> {
        let Some((payload, schema)) = self.keys.open(bytes)? else { return Ok(None) };
        let members = match payload.trim_start().starts_with('{') {
            true => serde_json::from_str(&payload)?,
            // A key of one column, unwrapped from its struct.
            false => Members(vec![(Text::default(), serde_json::from_str(&payload)?)]),
        };
        schema.image(&payload, &members).map(Some)
    }

    /// `None` when the value is null.
    fn value(&mut self, bytes: &Bytes) -> Result<Option<Content>, Unreadable> {
        let Some((payload, schema)) = self.values.open(bytes)? else { return Ok(None) };
        let envelope: Envelope = serde_json::from_str(&payload)?;
        let operation = match envelope.op.as_ref().map(|op| &*op.0) {
            Some("c") => Operation::Insert,
            Some("u") => Operation::Update,
            Some("r") => Operation::Upsert,
            Some("d") => Operation::Delete,
            Some("t") => Operation::Truncate,
            Some("m") => return Ok(Some(Content::Nothing)),
            Some(_) => return Err("has an `op` that is none of r, c, u, d, t and m".into()),
            None if is_bookkeeping(&payload) => return Ok(Some(Content::Nothing)),
            None => return Err("has no `op`, so it is not a Debezium change event".into()),
        };
        let mut image = |members: Option<Members>| members.map(|m| schema.image(&payload, &m)).transpose();
        let (before, after) = (image(envelope.before)?, image(envelope.after)?);
        if after.is_none() && !operation.removes() && operation != Operation::Truncate {
            return Err("has no `after` row".into());
        }
        let table = envelope.source.and_then(|source| self.table(&source));
        Ok(Some(Content::Change(Change { table, operation, key: None, before, after })))
    }

    fn table(&mut self, source: &Source) -> Option<Arc<SourceTable>> {
        let [database, schema, name] =
            [&source.db, &source.schema, &source.table].map(|part| part.as_ref().map_or("", |text| &text.0));
        if name.is_empty() {
            return None;
        }
        let is_it = |t: &Arc<SourceTable>| t.name == name && t.schema == schema && t.database == database;
        let new = || {
            Ok(SourceTable {
                database: database.into(),
                schema: schema.into(),
                name: name.into(),
                guessed: false,
            }
            .into())
        };
        recall(&mut self.tables, is_it, new).ok().cloned()
    }
}

/// Heartbeats, transaction boundaries and schema changes.
fn is_bookkeeping(payload: &str) -> bool {
    let Ok(members) = serde_json::from_str::<HashMap<String, IgnoredAny>>(payload) else { return false };
    let has = |names: &[&str]| names.iter().all(|name| members.contains_key(*name));
    (has(&["ts_ms"]) && members.len() == 1)
        || has(&["status", "id", "event_count"])
        || has(&["source", "ddl"])
}

/// Finds or makes an item in a bounded list that has the last one used at its end.
fn recall<T>(
    known: &mut Vec<T>,
    is_it: impl Fn(&T) -> bool,
    make: impl FnOnce() -> Result<T, Unreadable>,
) -> Result<&mut T, Unreadable> {
    const MOST: usize = 1024;
    match known.iter().rposition(is_it) {
        Some(index) => known[index..].rotate_left(1),
        None => {
            known.push(make()?);
            known.drain(..known.len().saturating_sub(MOST));
        }
    }
    Ok(known.last_mut().expect("just found or made"))
}
