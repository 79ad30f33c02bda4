//! JSON into cells, sharing the record's bytes and keeping every digit.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use base64::prelude::*;
use bytes::Bytes;
use bytestring::ByteString;
use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::{Unreadable, allowance};
use crate::model::limits::COLUMNS;
use crate::model::{Cell, decimal};

/// Arrays nested deeper than this stay JSON text.
const MAX_ARRAY_DEPTH: usize = 8;
/// Stands in until the record is refused.
pub const TOO_LARGE: Cell = Cell::Invalid("within the limits");

pub fn as_text(bytes: Bytes) -> Result<ByteString, Unreadable> {
    let first = bytes.first().copied();
    match (first, ByteString::try_from(bytes)) {
        (None, _) => Err("is empty".into()),
        (Some(0xef), Ok(text)) => Ok(text.slice_ref(text.trim_start_matches('\u{feff}'))),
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
                        return Err(serde::de::Error::custom(Unreadable::too_wide().0));
                    }
                }
                Ok(Members(members))
            }
        }

        deserializer.deserialize_map(Collect)
    }
}

/// An array. Each item but the first takes `BYTES` of the record's allowance.
pub struct List<T, const BYTES: usize>(pub Vec<T>);

impl<'de, T: Deserialize<'de>, const BYTES: usize> Deserialize<'de> for List<T, BYTES> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Collect<T, const BYTES: usize>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>, const BYTES: usize> Visitor<'de> for Collect<T, BYTES> {
            type Value = List<T, BYTES>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an array")
            }

            fn visit_seq<A: SeqAccess<'de>>(self, mut sequence: A) -> Result<Self::Value, A::Error> {
                let mut items = Vec::new();
                while let Some(item) = sequence.next_element()? {
                    if !items.is_empty() && !allowance::spend(BYTES) {
                        return Err(serde::de::Error::custom("too many items"));
                    }
                    items.push(item);
                }
                Ok(List(items))
            }
        }

        deserializer.deserialize_seq(Collect(PhantomData))
    }
}

pub fn parse<'a, T: Deserialize<'a>>(raw: Option<&'a RawValue>) -> serde_json::Result<Option<T>> {
    raw.map(|raw| serde_json::from_str(raw.get())).transpose()
}

/// Empty for a member that is missing or null.
pub fn raw(member: Option<&RawValue>) -> &str {
    member.map_or("", RawValue::get)
}

/// How many values the text holds, near enough, without making any.
pub fn count_values(text: &str) -> usize {
    let (mut bytes, mut is_quoted, mut count) = (text.bytes(), false, 1);
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' => is_quoted = !is_quoted,
            b',' | b'[' | b'{' if !is_quoted => count += 1,
            _ => {}
        }
    }
    count
}

/// Takes the cell's text from the record's allowance.
pub fn paid_for(cell: Cell) -> Cell {
    if allowance::spend(cell.as_str().map_or(0, str::len)) { cell } else { TOO_LARGE }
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
        b'[' if depth < MAX_ARRAY_DEPTH => {
            match serde_json::from_str::<List<&RawValue, { size_of::<Cell>() }>>(text) {
                Ok(List(items)) => {
                    Cell::Array(items.iter().map(|i| nested_cell(document, i.get(), depth + 1)).collect())
                }
                Err(_) => Cell::Invalid("an array"),
            }
        }
        b'[' | b'{' => Cell::Json(document.slice_ref(text)),
        _ => number(document, text),
    }
}

fn number(document: &ByteString, text: &str) -> Cell {
    if let Ok(value) = text.parse() {
        Cell::Int(value)
    } else if !text.contains(['e', 'E']) {
        Cell::Decimal(document.slice_ref(text))
    } else if allowance::spend(0) {
        decimal::parse(text)
            .map_or(Cell::Invalid("a number within range"), |plain| paid_for(Cell::Decimal(plain.into())))
    } else {
        TOO_LARGE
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
    let member = |(name, cell): (&'a str, Cell)| match allowance::spend(name.len()) {
        true => Ok((name, printable(paid_for(cell))?)),
        false => Err(TOO_LARGE),
    };
    match members.map(member).collect::<Result<Vec<_>, _>>() {
        Ok(members) => Cell::Json(Cell::object(members.iter().map(|(name, cell)| (*name, cell))).into()),
        Err(invalid) => invalid,
    }
}
