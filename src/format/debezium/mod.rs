//! Debezium's change events. The first byte of a key or a value tells JSON from Avro.

mod avro;
mod flat;
mod json;
pub mod mongodb;
mod transaction;

pub use flat::Flat;

use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;

use super::avro::Plans;
use super::connect::Schema;
use super::{Unreadable, source_table};
use crate::format::Wire;
use crate::model::{Boundary, Change, Content, Failure, Image, Operation, Record, SourceTable, Stamp, Value};

pub struct Debezium {
    plans: Plans,
    wants_stamps: bool,
    topics: HashMap<Arc<str>, TopicMemory>,
}

#[derive(Default)]
struct TopicMemory {
    json: json::Memory,
    tables: Vec<Arc<SourceTable>>,
    documents: mongodb::Documents,
}

enum Envelope {
    Null,
    /// A heartbeat, a transaction's boundary or a schema change.
    Bookkeeping,
    /// A transaction's boundary that has been read already.
    Boundary(Box<Boundary>),
    Change(Heading, Rows),
}

/// What an envelope says beside its rows.
#[derive(Clone)]
struct Heading {
    operation: Operation,
    table: Option<Arc<SourceTable>>,
    is_amid_snapshot: bool,
    stamp: Option<Box<Stamp>>,
}

enum Rows {
    Images {
        before: Option<Image>,
        after: Option<Image>,
    },
    /// From MongoDB, as text.
    Document {
        after: Option<String>,
        description: Option<String>,
    },
}

impl Debezium {
    pub fn new(plans: Plans, wants_stamps: bool) -> Self {
        Self { plans, wants_stamps, topics: HashMap::default() }
    }
}

impl Wire for Debezium {
    fn known_start(&self, topic: &str, value: &[u8]) -> Option<Arc<str>> {
        self.topics.get(topic)?.json.values.opening_of(value)
    }

    fn read(&mut self, record: &Record, _: &mut Vec<Change>) -> Result<Content, Failure> {
        let (topic, plans) = (&record.origin.partition.topic, &mut self.plans);
        let memory = match self.topics.get_mut(topic) {
            Some(memory) => memory,
            None => self.topics.entry(topic.clone()).or_default(),
        };
        let (key, stamped) = (memory.key(record, plans)?, self.wants_stamps.then_some(record));
        let envelope = match &record.value {
            Some(value)
                if value.shared.is_none()
                    && let Some(opened) = plans.open(&value.own)? =>
            {
                opened.and_then(|(plan, data)| avro::envelope(&plan, &data, &mut memory.tables, stamped))
            }
            Some(value) => memory.json.envelope(value, &mut memory.tables, stamped),
            None => Ok(Envelope::Null),
        };
        Ok(match (envelope, key) {
            (Err(unreadable), key) => unreadable.into_content("value", key.ok().flatten()),
            // The images hold the key too, so a key in another notation does no harm here.
            (Ok(Envelope::Change(heading, rows)), key) => {
                let (key, twin_key) = (key.ok().flatten(), memory.twin_key(record, heading.operation, plans));
                match memory.images(heading.operation, rows) {
                    Ok((before, after)) => Content::Change(heading.change(key, [before, after], twin_key)),
                    Err(unreadable) => unreadable.into_content("value", key),
                }
            }
            (Ok(Envelope::Boundary(boundary)), _) => Content::Boundary(boundary),
            (Ok(Envelope::Bookkeeping), _)
                if self.wants_stamps
                    && let Some(value) = &record.value =>
            {
                memory
                    .fields(value, plans)?
                    .ok()
                    .flatten()
                    .and_then(|fields| transaction::boundary(&fields.to_json()))
                    .map_or(Content::Nothing, Content::Boundary)
            }
            (Ok(Envelope::Bookkeeping), _) | (Ok(Envelope::Null), Ok(None)) => Content::Nothing,
            (Ok(Envelope::Null), Err(unreadable)) => unreadable.into_content("key", None),
            (Ok(Envelope::Null), Ok(key)) => Content::Change(Change::tombstone(key)),
        })
    }
}

impl TopicMemory {
    fn key(
        &mut self,
        record: &Record,
        plans: &mut Plans,
    ) -> Result<Result<Option<Image>, Unreadable>, Failure> {
        Ok(match &record.key {
            Some(key) if let Some(opened) = plans.open(key)? => {
                opened.and_then(|(plan, data)| avro::key(&plan, &data))
            }
            Some(key) => self.json.keys.image(&key.clone().into()),
            None => Ok(None),
        })
    }

    /// The value's top-level fields, with what is nested as JSON.
    fn fields(
        &mut self,
        value: &Value,
        plans: &mut Plans,
    ) -> Result<Result<Option<Image>, Unreadable>, Failure> {
        Ok(match plans.open(&value.own)?.filter(|_| value.shared.is_none()) {
            Some(opened) => opened.and_then(|(plan, data)| avro::key(&plan, &data)),
            None => self.json.values.image(value),
        })
    }

    fn images(
        &mut self,
        operation: Operation,
        rows: Rows,
    ) -> Result<(Option<Image>, Option<Image>), Unreadable> {
        let (before, after) = match rows {
            Rows::Images { before, after } => (before, after),
            Rows::Document { after, description } => {
                (None, self.documents.after(operation, after.as_deref(), description.as_deref())?)
            }
        };
        if after.is_none() && !operation.removes() && operation != Operation::Truncate {
            return Err("has no `after` row".into());
        }
        Ok((before, after))
    }

    /// A key change comes as a delete and an insert, each with the other's key in a header.
    fn twin_key(&mut self, record: &Record, operation: Operation, plans: &mut Plans) -> Option<Image> {
        let header: Bytes = match operation {
            _ if record.headers.0.is_empty() => return None,
            Operation::Delete => record.headers.get("__debezium.newkey")?,
            Operation::Insert => record.headers.get("__debezium.oldkey")?,
            _ => return None,
        };
        let (twin, _) = self.json.keys.open(&header.into()).ok()??;
        // A header seldom has a schema, and the record's own key has the one that it needs.
        let (key, members) = (record.key.clone()?, serde_json::from_str(&twin).ok()?);
        match plans.open(&key).ok()? {
            Some(opened) => Schema::new(opened.ok()?.0.encodings()).image(&twin, &members).ok(),
            None => self.json.keys.open(&key.into()).ok()??.1.image(&twin, &members).ok(),
        }
    }
}

impl Heading {
    /// The names are those of the database, the schema, the table and the collection. `None` for what is not a change.
    fn new(
        op: Option<&str>,
        [database, schema, table, collection]: [&str; 4],
        snapshot: &str,
        known: &mut Vec<Arc<SourceTable>>,
        is_bookkeeping: impl Fn() -> bool,
    ) -> Result<Option<Self>, Unreadable> {
        let operation = match op {
            Some("c") => Operation::Insert,
            Some("u") => Operation::Update,
            Some("r") => Operation::Upsert,
            Some("d") => Operation::Delete,
            Some("t") => Operation::Truncate,
            Some("m") => return Ok(None),
            Some(_) => return Err("has an `op` that is none of r, c, u, d, t and m".into()),
            None if is_bookkeeping() => return Ok(None),
            None => return Err("has no `op`, so it is not a Debezium change event".into()),
        };
        let (name, is_collection) = if table.is_empty() { (collection, true) } else { (table, false) };
        let table = (!name.is_empty())
            .then(|| source_table(known, "", [database, schema, name], is_collection))
            .transpose()?;
        let is_amid_snapshot =
            matches!(snapshot, "true" | "first" | "first_in_data_collection" | "last_in_data_collection");
        Ok(Some(Self { operation, table, is_amid_snapshot, stamp: None }))
    }

    fn is_of_collection(&self) -> bool {
        self.table.as_ref().is_some_and(|table| table.is_collection)
    }

    fn change(
        self,
        key: Option<Image>,
        [before, after]: [Option<Image>; 2],
        twin_key: Option<Image>,
    ) -> Change {
        let Self { operation, table, is_amid_snapshot, stamp } = self;
        Change {
            table,
            operation,
            key,
            before,
            after,
            twin_key: twin_key.map(Box::new),
            is_amid_snapshot,
            stamp,
            swelling: 0,
        }
    }
}

/// By the names of a value's fields.
fn is_bookkeeping(fields: Vec<&str>) -> bool {
    let has = |names: &[&str]| names.iter().all(|name| fields.contains(name));
    fields == ["ts_ms"] || has(&["status", "id", "event_count"]) || has(&["source", "ddl"])
}
