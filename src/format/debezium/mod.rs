//! Debezium's change events, from Kafka Connect's JSON converter with or without schemas.

mod encoding;
mod placeholder;
mod schema;
mod trailer;
mod wrapper;

use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

pub use encoding::{Encoding, Reading};

use super::json::{Members, Text};
use super::{Decoder, Unreadable};
use crate::model::{Change, Content, Image, Operation, Record, SourceTable, Value};
use trailer::Trailers;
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
    #[serde(borrow)]
    snapshot: Option<&'a RawValue>,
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
    trailers: Trailers<Heading>,
}

/// What an envelope says beside its rows.
#[derive(Clone)]
struct Heading {
    operation: Operation,
    table: Option<Arc<SourceTable>>,
    is_amid_snapshot: bool,
}

impl Decoder for Debezium {
    fn known_start(&self, topic: &str, value: &[u8]) -> Option<Arc<str>> {
        self.topics.get(topic)?.values.opening_of(value)
    }

    fn decode(&mut self, record: &Record) -> Content {
        let topic = &record.origin.partition.topic;
        let memory = match self.topics.get_mut(topic) {
            Some(memory) => memory,
            None => self.topics.entry(topic.clone()).or_default(),
        };
        let key = record.key.as_ref().map_or(Ok(None), |key| memory.key(key));
        match (record.value.as_ref().map_or(Ok(None), |value| memory.value(value)), key) {
            (Err(unreadable), key) => unreadable.into_content("value", key.ok().flatten()),
            // The images hold the key too, so a key in another notation does no harm here.
            (Ok(Some(Content::Change(change))), key) => {
                let twin_key = memory.twin_key(record, change.operation).map(Box::new);
                Content::Change(Change { key: key.ok().flatten(), twin_key, ..change })
            }
            (Ok(Some(content)), _) => content,
            (Ok(None), Err(unreadable)) => unreadable.into_content("key", None),
            (Ok(None), Ok(None)) => Content::Nothing,
            (Ok(None), Ok(key)) => Content::Change(Change::tombstone(key)),
        }
    }
}

impl TopicMemory {
    fn key(&mut self, bytes: &Bytes) -> Result<Option<Image>, Unreadable> {
        let Some((payload, schema)) = self.keys.open(&bytes.clone().into())? else { return Ok(None) };
        let members = match payload.trim_start().starts_with('{') {
            true => serde_json::from_str(&payload)?,
            // A key of one column, unwrapped from its struct.
            false => Members(vec![(Text::default(), serde_json::from_str(&payload)?)]),
        };
        schema.image(&payload, &members).map(Some)
    }

    /// A key change comes as a delete and an insert, each with the other's key in a header.
    fn twin_key(&mut self, record: &Record, operation: Operation) -> Option<Image> {
        let header = match operation {
            _ if record.headers.0.is_empty() => return None,
            Operation::Delete => record.headers.get("__debezium.newkey")?,
            Operation::Insert => record.headers.get("__debezium.oldkey")?,
            _ => return None,
        };
        let (twin, _) = self.keys.open(&header.into()).ok()??;
        // A header seldom has a schema, and the record's own key has the one that it needs.
        let (_, schema) = self.keys.open(&record.key.clone()?.into()).ok()??;
        schema.image(&twin, &serde_json::from_str(&twin).ok()?).ok()
    }

    /// `None` when the value is null.
    fn value(&mut self, value: &Value) -> Result<Option<Content>, Unreadable> {
        let Some((payload, schema)) = self.values.open(value)? else { return Ok(None) };
        let split = split(&payload);
        let trailer = split.as_ref().map(|(.., trailer)| *trailer);
        let known = trailer.and_then(|trailer| self.trailers.recognise(trailer).cloned());
        let (before, after, Heading { operation, table, is_amid_snapshot }) = match split.zip(known) {
            Some(((before, after, _), heading)) => (before, after, heading),
            None => {
                let envelope: Envelope = serde_json::from_str(&payload)?;
                let Some(operation) = operation(&envelope, &payload)? else {
                    return Ok(Some(Content::Nothing));
                };
                let names = envelope.source.as_ref().map_or([""; 3], Source::names);
                let snapshot = envelope
                    .source
                    .as_ref()
                    .and_then(|source| source.snapshot)
                    .map(|flag| flag.get().trim_matches('"'));
                let is_amid_snapshot = matches!(
                    snapshot,
                    Some("true" | "first" | "first_in_data_collection" | "last_in_data_collection")
                );
                let heading = Heading { operation, table: table(&mut self.tables, names), is_amid_snapshot };
                trailer.inspect(|trailer| self.trailers.learn(trailer, &names, heading.clone()));
                (envelope.before, envelope.after, heading)
            }
        };
        let mut image = |members: Option<Members>| members.map(|m| schema.image(&payload, &m)).transpose();
        let (before, after) = (image(before)?, image(after)?);
        if after.is_none() && !operation.removes() && operation != Operation::Truncate {
            return Err("has no `after` row".into());
        }
        Ok(Some(Content::Change(Change {
            table,
            operation,
            key: None,
            before,
            after,
            twin_key: None,
            is_amid_snapshot,
        })))
    }
}

impl Source<'_> {
    /// Of the database, the schema and the table.
    fn names(&self) -> [&str; 3] {
        [&self.db, &self.schema, &self.table].map(|part| part.as_ref().map_or("", |text| &text.0))
    }
}

/// The two rows and the trailer, if the envelope is laid out as Debezium does it.
fn split(payload: &str) -> Option<(Option<Members<'_>>, Option<Members<'_>>, &str)> {
    fn row<'a>(text: &'a str, opening: &str) -> Option<(Option<Members<'a>>, &'a str)> {
        let text = text.strip_prefix(opening)?;
        let mut values = serde_json::Deserializer::from_str(text).into_iter();
        Some((values.next()?.ok()?, &text[values.byte_offset()..]))
    }
    let (before, rest) = row(payload, r#"{"before":"#)?;
    let (after, trailer) = row(rest, r#","after":"#)?;
    Some((before, after, trailer))
}

/// `None` for what is not a change.
fn operation(envelope: &Envelope, payload: &str) -> Result<Option<Operation>, Unreadable> {
    Ok(match envelope.op.as_ref().map(|op| &*op.0) {
        Some("c") => Some(Operation::Insert),
        Some("u") => Some(Operation::Update),
        Some("r") => Some(Operation::Upsert),
        Some("d") => Some(Operation::Delete),
        Some("t") => Some(Operation::Truncate),
        Some("m") => None,
        Some(_) => return Err("has an `op` that is none of r, c, u, d, t and m".into()),
        None if is_bookkeeping(payload) => None,
        None => return Err("has no `op`, so it is not a Debezium change event".into()),
    })
}

fn table(known: &mut Vec<Arc<SourceTable>>, [database, schema, name]: [&str; 3]) -> Option<Arc<SourceTable>> {
    if name.is_empty() {
        return None;
    }
    let is_it = |t: &Arc<SourceTable>| t.name == name && t.schema == schema && t.database == database;
    let new =
        SourceTable { database: database.into(), schema: schema.into(), name: name.into(), guessed: false };
    recall(known, is_it, || Ok(new.into())).ok().cloned()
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
