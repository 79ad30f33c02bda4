//! The stand-in that Debezium sends for a large value that an update left alone.

use crate::model::{Cell, decimal};

const TEXT: &str = "__debezium_unavailable_value";
const BASE64: &str = "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==";
/// The name-based UUID of `TEXT`, sent in arrays of UUIDs.
const UUID: &str = "b68a35a7-17ad-35b3-af2a-ae46edb4545a";
const MAP: &str = r#"{"__debezium_unavailable_value":"__debezium_unavailable_value"}"#;

/// Turns the placeholder, in any of its forms, into `Unchanged`.
pub fn recognise(cell: Cell) -> Cell {
    if is_placeholder(&cell) { Cell::Unchanged } else { cell }
}

fn is_placeholder(cell: &Cell) -> bool {
    match cell {
        Cell::Text(text) | Cell::Json(text) => [TEXT, BASE64, MAP].contains(&&**text),
        Cell::Bytes(bytes) => bytes == TEXT,
        Cell::Array(items) => match &**items {
            [only] => is_placeholder(only) || only.as_str() == Some(UUID),
            // An array of numbers spells it out, one byte in each element.
            _ => {
                items.len() == TEXT.len()
                    && items.iter().zip(TEXT.bytes()).all(|(item, byte)| is_number(item, byte))
            }
        },
        _ => false,
    }
}

fn is_number(cell: &Cell, byte: u8) -> bool {
    match cell {
        Cell::Int(value) => *value == i64::from(byte),
        Cell::Float(value) => *value == f64::from(byte),
        Cell::Decimal(text) => decimal::parts(text) == (&byte.to_string(), ""),
        _ => false,
    }
}
