//! JSON into cells, sharing the record's bytes and keeping every digit.

use std::borrow::Cow;
use std::fmt;

use base64::prelude::*;
use bytes::Bytes;
use bytestring::ByteString;
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::{TOO_WIDE, Unreadable};
use crate::model::limits::COLUMNS;
use crate::model::{Cell, decimal};

/// Arrays nested deeper than this stay JSON text.
const MAX_ARRAY_DEPTH: usize = 8;

pub fn as_text(bytes: Bytes) -> Result<ByteString, Unreadable> {
    let first = bytes.first().copied();
    match (first, ByteString::try_from(bytes)) {
        (None, _) => Err("is empty".into()),
        (_, Err(error)) => Err(Unreadable(format!("is not UTF-8 (at byte {})", error.valid_up_to()))),
        (_, Ok(text)) => Ok(text),
    }
}

/// A string that is borrowed unless it has escapes.
#[derive(serde::Deserialize, Default, PartialEq, Clone)]
pub struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

/// An object's members in order, their values not yet read.
pub struct Members<'a>(pub Vec<(Text<'a>, &'a RawValue)>);

impl<'de: 'a, 'a> Deserialize<'de> for Members<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Collect;

        impl<'de> Visitor<'de> for Collect {
            type Value = Members<'de>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                let mut members = Vec::with_capacity(16);
                while let Some(member) = map.next_entry()? {
                    members.push(member);
                    if members.len() > COLUMNS {
                        return Err(serde::de::Error::custom(TOO_WIDE));
                    }
                }
                Ok(Members(members))
            }
        }

        deserializer.deserialize_map(Collect)
    }
}

/// The cell that JSON alone makes of `value`, which lies within `document`.
pub fn cell(document: &ByteString, value: &RawValue) -> Cell {
    nested_cell(document, value.get(), 0)
}

fn nested_cell(document: &ByteString, text: &str, depth: usize) -> Cell {
    match text.as_bytes()[0] {
        b'n' => Cell::Null,
        b't' => Cell::Bool(true),
        b'f' => Cell::Bool(false),
        b'"' if memchr::memchr(b'\\', text.as_bytes()).is_none() => {
            Cell::Text(document.slice_ref(&text[1..text.len() - 1]))
        }
        b'"' => serde_json::from_str::<String>(text).map_or(Cell::Invalid("valid Unicode"), Cell::text),
        b'[' if depth < MAX_ARRAY_DEPTH => match serde_json::from_str::<Vec<&RawValue>>(text) {
            Ok(items) => {
                Cell::Array(items.iter().map(|i| nested_cell(document, i.get(), depth + 1)).collect())
            }
            Err(_) => Cell::Invalid("an array"),
        },
        b'[' | b'{' => Cell::Json(document.slice_ref(text)),
        _ => number(document, text),
    }
}

fn number(document: &ByteString, text: &str) -> Cell {
    if let Ok(value) = text.parse() {
        Cell::Int(value)
    } else if !text.contains(['e', 'E']) {
        Cell::Decimal(document.slice_ref(text))
    } else {
        decimal::parse(text)
            .map_or(Cell::Invalid("a number within range"), |plain| Cell::Decimal(plain.into()))
    }
}

/// A nested record as JSON, with bytes in base64.
pub fn object<'a>(members: impl Iterator<Item = (&'a str, Cell)>) -> Cell {
    fn printable(cell: Cell) -> Result<Cell, Cell> {
        match cell {
            Cell::Invalid(_) => Err(cell),
            Cell::Bytes(bytes) => Ok(Cell::text(BASE64_STANDARD.encode(bytes))),
            Cell::Array(items) => items.into_iter().map(printable).collect::<Result<_, _>>().map(Cell::Array),
            cell => Ok(cell),
        }
    }
    match members.map(|(name, cell)| Ok((name, printable(cell)?))).collect::<Result<Vec<_>, _>>() {
        Ok(members) => Cell::Json(Cell::object(members.iter().map(|(name, cell)| (*name, cell))).into()),
        Err(invalid) => invalid,
    }
}
