//! What the formats share whose records are a JSON envelope around rows with no schema.

use std::sync::Arc;

use bytestring::ByteString;
use foldhash::HashMap;

use super::json::{self, Members, Text};
use super::{Decoding, Unreadable, Wire, check_names, literal, recall, source_table};
use crate::model::{
    Cell, Change, Content, Failure, Field, Image, Literals, Notation, Operation, Record, Seat, Shape,
    SourceTable, Stamp,
};

pub type Result<T> = std::result::Result<T, Unreadable>;

/// Each topic has its own.
pub trait Envelope: Default + Send + Sync {
    const LITERALS: Literals;

    /// Adds a change for each of its rows, and none if it is bookkeeping.
    fn read(&mut self, text: &str, rows: &mut Rows, changes: &mut Vec<Change>) -> Result<()>;
}

pub struct Envelopes<E> {
    notation: Notation,
    wants_stamps: bool,
    topics: HashMap<Arc<str>, (E, Memory)>,
}

#[derive(Default)]
struct Memory {
    shapes: Vec<Arc<Shape>>,
    keys: Vec<Arc<Shape>>,
    tables: Vec<Arc<SourceTable>>,
}

/// Makes the parts of one record's changes.
pub struct Rows<'a> {
    record: &'a Record,
    text: &'a ByteString,
    memory: &'a mut Memory,
    notation: Notation,
    wants_stamps: bool,
}

impl<E: Envelope> Envelopes<E> {
    pub fn new(decoding: &Decoding) -> Self {
        let notation =
            Notation::Literal(Literals { binary: decoding.binary.or(E::LITERALS.binary), ..E::LITERALS });
        Self { notation, wants_stamps: decoding.wants_stamps, topics: HashMap::default() }
    }
}

impl<E: Envelope> Wire for Envelopes<E> {
    fn read(&mut self, record: &Record, more: &mut Vec<Change>) -> std::result::Result<Content, Failure> {
        let Some(value) = record.whole_value() else { return Ok(Content::Nothing) };
        let ((format, memory), notation, wants_stamps) = (
            self.topics.entry(record.origin.partition.topic.clone()).or_default(),
            self.notation,
            self.wants_stamps,
        );
        let read = json::as_text(value).and_then(|text| {
            format.read(&text, &mut Rows { record, text: &text, memory, notation, wants_stamps }, more)
        });
        Ok(match read {
            Ok(()) if more.is_empty() => Content::Nothing,
            Ok(()) => Content::Change(more.remove(0)),
            Err(unreadable) => {
                more.clear();
                unreadable.into_content("value", None)
            }
        })
    }
}

impl Rows<'_> {
    /// `others` is what a column with no field is.
    pub fn image(&mut self, members: &Members, others: Cell) -> Result<Image> {
        self.image_with(members, others, |_, cell| cell)
    }

    /// `adjust` is given each field's index and its cell.
    pub fn image_with(
        &mut self,
        Members(members): &Members,
        others: Cell,
        adjust: impl Fn(usize, Cell) -> Cell,
    ) -> Result<Image> {
        let shape =
            shape(&mut self.memory.shapes, members.iter().map(|(name, _)| &*name.0), others, self.notation)?;
        Ok(Image {
            shape,
            cells: members
                .iter()
                .enumerate()
                .map(|(index, (_, value))| adjust(index, json::cell(self.text, value)))
                .collect(),
        })
    }

    /// With no name, it is the topic's.
    pub fn table(&mut self, database: &str, schema: &str, name: &str) -> Result<Arc<SourceTable>> {
        source_table(
            &mut self.memory.tables,
            &self.record.origin.partition.topic,
            [database, schema, name],
            false,
        )
    }

    /// `key` names the fields of the source's key, where the envelope does.
    pub fn change(
        &mut self,
        table: Arc<SourceTable>,
        operation: Operation,
        [before, after]: [Option<Image>; 2],
        key: &[Text],
    ) -> Result<Change> {
        let row = match if operation.removes() { &before } else { &after } {
            None if operation != Operation::Truncate => return Err("has no row".into()),
            row => row.as_ref().filter(|_| !key.is_empty()),
        };
        let cell = |row: &Image, name: &Text| {
            row.shape
                .fields
                .iter()
                .position(|field| field.name == name.0)
                .map_or(Cell::Absent, |index| row.cells[index].clone())
        };
        let key = match row {
            Some(row) => Some(Image {
                shape: shape(
                    &mut self.memory.keys,
                    key.iter().map(|name| &*name.0),
                    Cell::Absent,
                    self.notation,
                )?,
                cells: key.iter().map(|name| cell(row, name)).collect(),
            }),
            None => None,
        };
        Ok(Change { table: Some(table), operation, before, after, ..Change::tombstone(key) })
    }

    /// `read` gives the change's time and its place in its transaction.
    pub fn stamped(&self, change: Change, read: impl FnOnce() -> (Option<i64>, Option<Seat>)) -> Change {
        Change {
            stamp: self.wants_stamps.then(read).map(|(time, seat)| Stamp::at(self.record, time, seat)),
            ..change
        }
    }
}

fn shape<'n>(
    known: &mut Vec<Arc<Shape>>,
    names: impl Iterator<Item = &'n str> + Clone,
    others: Cell,
    notation: Notation,
) -> Result<Arc<Shape>> {
    let is_it = |shape: &Arc<Shape>| {
        shape.others == others && shape.fields.iter().map(|field| &*field.name).eq(names.clone())
    };
    let new = || {
        let fields = Vec::from_iter(names.clone().map(|name| Field { name: name.into(), kind: None }));
        check_names(names.clone())?;
        Ok(Shape { fields, others: others.clone(), notation }.into())
    };
    recall(known, is_it, new).cloned()
}

/// The members of `base`, with the values of those in `over`, and then the rest of `over`.
pub fn overlaid<'a>(base: &Members<'a>, over: &Members<'a>) -> Members<'a> {
    let mut members = base.0.clone();
    let mut next = 0;
    for member in &over.0 {
        // They are in the same order as a rule.
        match (next..base.0.len()).chain(0..next).find(|index| base.0[*index].0 == member.0) {
            Some(index) => (members[index].1, next) = (member.1, index + 1),
            None => members.push(member.clone()),
        }
    }
    Members(members)
}

/// Milliseconds from 1970, of a time in UTC.
pub fn millis(text: &str) -> Option<i64> {
    match literal::moment(text)? {
        Cell::Timestamp(nanos) | Cell::Instant(nanos) => (nanos / 1_000_000).try_into().ok(),
        _ => None,
    }
}

pub fn word<'a>(text: &'a Option<Text>) -> &'a str {
    text.as_ref().map_or("", |text| &text.0)
}
