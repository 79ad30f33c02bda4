//! One value of one row, and its text.

use std::fmt::Write;
use std::sync::Arc;

use bytes::Bytes;
use bytestring::ByteString;

use super::document::{self, Patch};
use super::time;

pub type Row = Vec<Cell>;
/// A row that goes from the decoder to the target without a copy, unless a cell has to change.
pub type SharedRow = Arc<[Cell]>;

/// Times count nanoseconds, from 1970 or from midnight.
#[derive(Debug, Clone, Default, PartialEq)]
pub enum Cell {
    /// The record has no such field. An insert leaves it to the column's default.
    #[default]
    Absent,
    /// The source has a value, and did not send it because it has not changed.
    Unchanged,
    Null,
    /// A document does not have the field. Where there is no such thing, it is NULL.
    Removed,
    /// The field does not hold what its schema promises. This says what that was.
    Invalid(&'static str),
    Bool(bool),
    Int(i64),
    Float(f64),
    /// Digits with no exponent, or `NaN`, `Infinity` or `-Infinity`.
    Decimal(ByteString),
    Text(ByteString),
    Json(ByteString),
    Bytes(Bytes),
    /// Zeros and ones, the most significant first.
    Bits(ByteString),
    /// Days from 1970.
    Date(i32),
    Time(i64),
    Timestamp(i128),
    Instant(i128),
    Interval(i128),
    Array(Box<[Cell]>),
    Bson(Arc<bson::Bson>),
    /// Changes within the value that the column has.
    Patch(Arc<[Patch]>),
}

impl Cell {
    pub fn text(text: impl Into<ByteString>) -> Self {
        Self::Text(text.into())
    }

    /// Whether writing the row sets this column.
    pub fn is_given(&self) -> bool {
        !matches!(self, Self::Absent | Self::Unchanged)
    }

    pub fn is_value(&self) -> bool {
        self.is_given() && !matches!(self, Self::Null | Self::Removed)
    }

    pub fn as_int(&self) -> Option<i64> {
        if let Self::Int(value) = self { Some(*value) } else { None }
    }

    /// The text of the kinds that are held as text.
    pub fn as_str(&self) -> Option<&str> {
        match self {
            Self::Decimal(text) | Self::Text(text) | Self::Json(text) | Self::Bits(text) => Some(text),
            _ => None,
        }
    }

    /// Appends the value in the notation of SQL and ISO 8601. What is no value appends nothing.
    pub fn write_text(&self, out: &mut String) {
        match self {
            Self::Absent | Self::Unchanged | Self::Null | Self::Removed | Self::Invalid(_) => {}
            Self::Bool(value) => out.push_str(if *value { "true" } else { "false" }),
            Self::Int(value) => out.push_str(itoa::Buffer::new().format(*value)),
            Self::Float(value) if value.is_infinite() => {
                out.push_str(if *value > 0.0 { "Infinity" } else { "-Infinity" });
            }
            Self::Float(value) => _ = write!(out, "{value:?}"),
            Self::Decimal(text) | Self::Text(text) | Self::Json(text) | Self::Bits(text) => {
                out.push_str(text)
            }
            Self::Bytes(bytes) => {
                out.push_str("\\x");
                let digit = |nibble: u8| char::from(b"0123456789abcdef"[usize::from(nibble)]);
                out.extend(bytes.iter().flat_map(|byte| [digit(byte >> 4), digit(byte & 15)]));
            }
            Self::Date(days) => time::write_date(*days, out),
            Self::Time(nanos) => time::write_duration(i128::from(*nanos), out),
            Self::Timestamp(nanos) => time::write_timestamp(*nanos, "", out),
            Self::Instant(nanos) => time::write_timestamp(*nanos, "+00:00", out),
            Self::Interval(nanos) => time::write_duration(*nanos, out),
            Self::Array(_) => self.write_json(out),
            Self::Bson(value) => out.push_str(&document::to_json(value)),
            Self::Patch(patches) => _ = write!(out, "{patches:?}"),
        }
    }

    pub fn to_text(&self) -> String {
        let mut text = String::new();
        self.write_text(&mut text);
        text
    }

    /// A JSON object of the cells that are given.
    pub fn object<'a>(members: impl Iterator<Item = (&'a str, &'a Cell)>) -> String {
        let mut out = String::from("{");
        for (name, cell) in members.filter(|(_, cell)| cell.is_given() && **cell != Self::Removed) {
            _ = write!(out, "{}{}:", if out.len() > 1 { "," } else { "" }, serde_json::Value::from(name));
            cell.write_json(&mut out);
        }
        out + "}"
    }

    /// Appends the value as JSON. Numbers keep all their digits.
    pub fn write_json(&self, out: &mut String) {
        match self {
            Self::Absent | Self::Unchanged | Self::Null | Self::Removed | Self::Invalid(_) => {
                out.push_str("null")
            }
            Self::Bool(_) | Self::Int(_) | Self::Json(_) | Self::Bson(_) => self.write_text(out),
            Self::Float(value) if value.is_finite() => self.write_text(out),
            Self::Decimal(text) if super::decimal::is_finite(text) => self.write_text(out),
            Self::Array(items) => {
                out.push('[');
                for (index, item) in items.iter().enumerate() {
                    out.push_str(if index == 0 { "" } else { "," });
                    item.write_json(out);
                }
                out.push(']');
            }
            _ => _ = write!(out, "{}", serde_json::Value::String(self.to_text())),
        }
    }
}
