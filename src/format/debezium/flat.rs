//! Records whose value is the row, as after Debezium's `ExtractNewRecordState`. Fields that start with `__` may say more.

use std::sync::Arc;

use super::{Debezium, Heading};
use crate::format::{Format, Unreadable, Wire, likeness, recall, source_table};
use crate::model::{Cell, Change, Content, Failure, Image, Record, Shape, SourceTable, Stamp};

const ADDED: [&str; 10] = [
    "__op",
    "__deleted",
    "__table",
    "__source_table",
    "__schema",
    "__source_schema",
    "__db",
    "__source_db",
    "__source_ts_ms",
    "__ts_ms",
];

/// Fields that tell a transaction's boundary and a schema change from any table's row.
const BOOKKEEPING: [&[&str]; 2] = [
    &["status", "id", "event_count", "data_collections"],
    &["source", "databaseName", "ddl", "tableChanges"],
];

pub struct Flat {
    debezium: Debezium,
    layouts: Vec<Layout>,
}

/// Where a value has its row and the added fields.
struct Layout {
    sent: Arc<Shape>,
    row: Arc<Shape>,
    columns: Vec<usize>,
    added: [Option<usize>; ADDED.len()],
    is_bookkeeping: bool,
}

impl Flat {
    pub fn new(debezium: Debezium) -> Self {
        Self { debezium, layouts: Vec::new() }
    }
}

impl Wire for Flat {
    fn known_start(&self, topic: &str, value: &[u8]) -> Option<Arc<str>> {
        self.debezium.known_start(topic, value)
    }

    fn read(&mut self, record: &Record, more: &mut Vec<Change>) -> Result<Content, Failure> {
        let (topic, Debezium { plans, topics, wants_stamps }) =
            (&record.origin.partition.topic, &mut self.debezium);
        let memory = match topics.get_mut(topic) {
            Some(memory) => memory,
            None => topics.entry(topic.clone()).or_default(),
        };
        let sent =
            match record.value.as_ref().map(|value| memory.fields(value, plans)).transpose()?.transpose() {
                Ok(None | Some(None)) => return self.debezium.read(record, more),
                sent => sent.map(|sent| sent.flatten().expect("it has a value")),
            };
        let key = memory.key(record, plans)?.ok().flatten();
        let opened = sent.and_then(|sent| {
            let layout = recall(
                &mut self.layouts,
                |layout| Arc::ptr_eq(&layout.sent, &sent.shape),
                || Layout::new(&sent.shape),
            )?;
            layout.open(sent, record, &mut memory.tables, *wants_stamps)
        });
        Ok(match opened {
            Ok(Some((heading, row))) => {
                let twin_key = memory.twin_key(record, heading.operation, plans);
                let images = if heading.operation.removes() { [Some(row), None] } else { [None, Some(row)] };
                Content::Change(heading.change(key, images, twin_key))
            }
            Ok(None) => Content::Nothing,
            Err(unreadable) => unreadable.into_content("value", key),
        })
    }
}

impl Layout {
    fn new(sent: &Arc<Shape>) -> Result<Self, Unreadable> {
        let names = Vec::from_iter(sent.fields.iter().map(|field| &*field.name));
        // A table may well have columns called `data` and `metadata`.
        let is_envelope = likeness::by_names(&names)
            .is_some_and(|format| format != Format::Flat && (format != Format::Dms || names.len() == 2));
        if is_envelope || names == [""] {
            return Err("is not a row".into());
        }
        let columns = Vec::from_iter((0..names.len()).filter(|index| !ADDED.contains(&names[*index])));
        Ok(Self {
            sent: sent.clone(),
            row: Shape {
                fields: columns.iter().map(|index| sent.fields[*index].clone()).collect(),
                others: Cell::Absent,
                notation: sent.notation,
            }
            .into(),
            added: ADDED.map(|added| names.iter().position(|name| *name == added)),
            is_bookkeeping: BOOKKEEPING.iter().any(|signs| signs.iter().all(|sign| names.contains(sign)))
                || names == ["ts_ms"],
            columns,
        })
    }

    fn open(
        &self,
        mut sent: Image,
        record: &Record,
        tables: &mut Vec<Arc<SourceTable>>,
        wants_stamps: bool,
    ) -> Result<Option<(Heading, Image)>, Unreadable> {
        let [op, deleted, table, its_table, schema, source_schema, db, source_db, time, _] =
            self.added.map(|place| place.map(|index| &sent.cells[index]));
        let names = [db.or(source_db), schema.or(source_schema), table.or(its_table), None]
            .map(|cell| cell.and_then(Cell::as_str).unwrap_or_default());
        let is_deleted =
            deleted.is_some_and(|cell| *cell == Cell::Bool(true) || cell.as_str() == Some("true"));
        let op = if is_deleted { "d" } else { op.and_then(Cell::as_str).unwrap_or("r") };
        let Some(mut heading) =
            Heading::new(Some(op), names, "", tables, || false)?.filter(|_| !self.is_bookkeeping)
        else {
            return Ok(None);
        };
        if heading.table.is_none() {
            heading.table = Some(source_table(tables, &record.origin.partition.topic, [""; 3], false)?);
        }
        heading.stamp = wants_stamps.then(|| Stamp::at(record, time.and_then(Cell::as_int), None));
        let all = Arc::make_mut(&mut sent.cells);
        let cells = self.columns.iter().map(|index| std::mem::take(&mut all[*index])).collect();
        Ok(Some((heading, Image { shape: self.row.clone(), cells })))
    }
}
