//! What a record means, whichever format it came in.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::{Cell, Fault, Position, Record, SharedRow, Type, fingerprint, named_enum};
use crate::model::Origin;

named_enum! {
    Operation {
        Insert = "insert",
        Update = "update",
        /// An insert that may find its row, such as a snapshot read.
        Upsert = "upsert",
        Delete = "delete",
        /// A delete that may find no row.
        Tombstone = "tombstone",
        Truncate = "truncate",
    }
}

impl Operation {
    pub fn removes(self) -> bool {
        matches!(self, Self::Delete | Self::Tombstone)
    }
}

/// A table as the source names it. The parts that it does not have are empty.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SourceTable {
    pub database: String,
    pub schema: String,
    pub name: String,
    /// No envelope named it, so the name is its topic's, in which some characters have been replaced.
    pub guessed: bool,
    /// It is MongoDB's, so its records' keys hold extended JSON.
    pub is_collection: bool,
}

impl SourceTable {
    /// From a topic named as Debezium does it, `prefix.schema.table`.
    pub fn guess(topic: &str) -> Self {
        let mut parts = topic.rsplit('.').map(String::from);
        let (name, schema) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
        Self { schema, name, guessed: true, ..Self::default() }
    }

    /// Whether `name` could be this table's own.
    pub fn answers_to(&self, name: &str) -> bool {
        let plain = |c: char| if c.is_ascii_alphanumeric() { c } else { '_' };
        self.name == name || (self.guessed && self.name.chars().map(plain).eq(name.chars().map(plain)))
    }

    pub fn is(&self, other: &Self) -> bool {
        self == other
            || (self.guessed && self.answers_to(&other.name))
            || (other.guessed && other.answers_to(&self.name))
    }

    /// The ways in which a topology may name this table, the most specific first.
    pub fn spellings(&self) -> Vec<String> {
        let parts = [&self.database, &self.schema, &self.name];
        let parts: Vec<&str> = parts.into_iter().map(String::as_str).filter(|p| !p.is_empty()).collect();
        (0..parts.len()).map(|skipped| parts[skipped..].join(".")).collect()
    }
}

impl fmt::Display for SourceTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.spellings().first().map_or("", String::as_str))
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Field {
    pub name: String,
    /// `None` without a schema: the cells are then only what JSON can tell.
    pub kind: Option<Type>,
}

/// The fields of an image. Images with the same fields share one, so work on names is done once.
#[derive(Debug, PartialEq)]
pub struct Shape {
    pub fields: Vec<Field>,
    /// What any other field is: absent from a row, removed from a whole document, or unchanged in a part of one.
    pub others: Cell,
    pub notation: Notation,
}

/// How the values of fields with no schema are written.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Notation {
    /// By Kafka Connect's converter: decimals in base64, times as numbers.
    Connect,
    /// As SQL would have them.
    Literal(Literals),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Literals {
    /// `None` where its producer's documentation does not say.
    pub binary: Option<Binary>,
    /// An instant is written in UTC, with or without saying so.
    pub is_utc: bool,
    /// MySQL's SET is an array, and its JSON is nested as it is.
    pub has_sets: bool,
}

named_enum! {
    /// How bytes are written as text.
    Binary { Base64 = "base64", Hex = "hex", Latin1 = "latin1", }
}

/// Where and when a change happened. It is read only for a task that needs it.
#[derive(Debug, Clone)]
pub struct Stamp {
    pub origin: Origin,
    /// At the source, in milliseconds from 1970.
    pub time: Option<i64>,
    pub transaction: Option<Seat>,
}

impl Stamp {
    pub fn at(record: &Record, time: Option<i64>, transaction: Option<Seat>) -> Box<Self> {
        Box::new(Self { origin: record.origin.clone(), time, transaction })
    }
}

/// A change's place in its source transaction.
#[derive(Debug, Clone, PartialEq)]
pub struct Seat {
    pub id: SmolStr,
    /// From 1, where the format tells.
    pub order: Option<u64>,
    pub is_last: bool,
}

/// A record of Debezium's transaction topic.
#[derive(Debug, Clone)]
pub struct Boundary {
    pub id: SmolStr,
    pub time: Option<i64>,
    /// At the transaction's end: how many changes each table has had.
    pub counts: Option<Vec<(SmolStr, u64)>>,
}

/// A row or a key, in the source's terms.
#[derive(Debug, Clone)]
pub struct Image {
    pub shape: Arc<Shape>,
    pub cells: SharedRow,
}

impl Image {
    pub fn to_json(&self) -> String {
        Cell::object(self.shape.fields.iter().map(|field| field.name.as_str()).zip(&*self.cells))
    }
}

#[derive(Debug, Clone)]
pub struct Change {
    /// `None` for a tombstone, which has no envelope to name it.
    pub table: Option<Arc<SourceTable>>,
    pub operation: Operation,
    pub key: Option<Image>,
    pub before: Option<Image>,
    pub after: Option<Image>,
    /// For either half of a key change, the key of the other half.
    pub twin_key: Option<Box<Image>>,
    /// More of the source's snapshot is to come.
    pub is_amid_snapshot: bool,
    pub stamp: Option<Box<Stamp>>,
    /// The memory that its arrays and nested values take.
    pub swelling: u32,
}

impl Change {
    pub fn tombstone(key: Option<Image>) -> Self {
        Self {
            table: None,
            operation: Operation::Tombstone,
            key,
            before: None,
            after: None,
            twin_key: None,
            is_amid_snapshot: false,
            stamp: None,
            swelling: 0,
        }
    }

    pub fn seat(&self) -> Option<&Seat> {
        self.stamp.as_ref()?.transaction.as_ref()
    }

    pub fn source_time(&self) -> Option<i64> {
        self.stamp.as_ref()?.time
    }

    /// The fullest picture of the row that it has.
    pub fn image(&self) -> Option<&Image> {
        self.after.as_ref().or(self.before.as_ref()).or(self.key.as_ref())
    }
}

#[derive(Debug, Clone)]
pub enum Content {
    Change(Change),
    /// Neither a change nor an error: a heartbeat, or the tombstone of the delete just before it.
    Nothing,
    Boundary(Box<Boundary>),
    /// Its key, if that can be read, still tells which row it was about.
    Undecodable {
        fault: Box<Fault>,
        key: Option<Image>,
    },
}

#[derive(Debug, Clone)]
pub struct Entry {
    pub record: Record,
    pub content: Content,
    /// Its message has another row after it.
    pub has_more_rows: bool,
    /// Its source transaction has more to come, so no commit may follow it.
    pub is_amid_transaction: bool,
}

impl Entry {
    pub fn new(record: Record, content: Content) -> Self {
        Self { record, content, has_more_rows: false, is_amid_transaction: false }
    }

    pub fn change(&self) -> Option<&Change> {
        match &self.content {
            Content::Change(change) => Some(change),
            _ => None,
        }
    }

    pub fn key(&self) -> Option<&Image> {
        match &self.content {
            Content::Change(Change { key, .. }) | Content::Undecodable { key, .. } => key.as_ref(),
            Content::Nothing | Content::Boundary(_) => None,
        }
    }

    /// The memory that this entry holds on to.
    pub fn size(&self) -> usize {
        let images =
            self.change().into_iter().flat_map(|change| [&change.key, &change.before, &change.after]);
        let cells: usize = images.flatten().map(|image| image.cells.len()).sum();
        // The rows of a message share its bytes.
        size_of::<Self>()
            + if self.record.origin.row == 0 { self.record.size() } else { 0 }
            + cells * size_of::<Cell>()
            + self.change().map_or(0, |change| change.swelling as usize)
    }

    /// The fingerprint of this record's key, if it is a delete.
    pub fn deleted_key(&self) -> Option<i64> {
        let is_delete = self.change().is_some_and(|change| change.operation == Operation::Delete);
        is_delete.then(|| fingerprint(self.record.key.as_deref()))
    }

    pub fn position_after(&self) -> Position {
        let Origin { offset, row, .. } = self.record.origin;
        let (offset, row) = if self.has_more_rows { (offset, row + 1) } else { (offset + 1, 0) };
        Position {
            offset,
            row,
            last_delete: self.deleted_key(),
            last_record: Some(self.record.fingerprint()),
        }
    }
}
