//! Cells as BSON. A column's `unlimited` is the BSON type that its validator asks for.

use bson::spec::BinarySubtype;
use bson::{Binary, Bson, DateTime, Document};
use indexmap::IndexMap;
use serde_json::value::RawValue;

use crate::model::{Cell, Class, Column, decimal, document, time};
use crate::target::Misfit;

/// MongoDB's limit, less the levels of a command around the document.
const MAX_DEPTH: usize = 95;
const MILLI: i128 = 1_000_000;

pub fn misfit(cell: &Cell, column: &Column) -> Option<Misfit> {
    match cell {
        Cell::Bool(_)
        | Cell::Int(_)
        | Cell::Float(_)
        | Cell::Text(_)
        | Cell::Bytes(_)
        | Cell::Bson(_)
        | Cell::Patch(_) => None,
        _ => to_bson(cell, column).err(),
    }
}

pub fn to_bson(cell: &Cell, column: &Column) -> Result<Bson, Misfit> {
    let wanted = &*column.unlimited;
    Ok(match cell {
        _ if !cell.is_value() => Bson::Null,
        Cell::Bson(value) if **value == Bson::Timestamp(bson::Timestamp { time: 0, increment: 0 }) => {
            return Err((Class::Data, "is an empty timestamp, which would become the present time in"));
        }
        Cell::Bson(value) => (**value).clone(),
        Cell::Array(items) => {
            Bson::Array(items.iter().map(|item| to_bson(item, column)).collect::<Result<_, _>>()?)
        }
        Cell::Text(text)
            if wanted == "binData"
                && let Ok(id) = bson::Uuid::parse_str(text) =>
        {
            id.into()
        }
        Cell::Text(text)
            if wanted == "objectId"
                && let Ok(id) = text.parse() =>
        {
            Bson::ObjectId(id)
        }
        _ if wanted == "string" => cell.to_text().into(),
        Cell::Bool(value) => Bson::Boolean(*value),
        Cell::Int(value)
            if wanted == "int"
                && let Ok(short) = i32::try_from(*value) =>
        {
            Bson::Int32(short)
        }
        Cell::Int(value) => Bson::Int64(*value),
        Cell::Float(value) => Bson::Double(*value),
        Cell::Decimal(digits) => exact(digits)?,
        Cell::Json(text) => {
            from_json(serde_json::from_str(text).or(Err((Class::Data, "is not JSON, as expected for")))?, 0)?
        }
        Cell::Bytes(bytes) => Binary { subtype: BinarySubtype::Generic, bytes: bytes.to_vec() }.into(),
        Cell::Date(i32::MIN | i32::MAX) => date(i128::MAX)?,
        Cell::Date(days) => date(i128::from(*days) * time::DAY)?,
        Cell::Timestamp(nanos) | Cell::Instant(nanos) => date(*nanos)?,
        _ => cell.to_text().into(),
    })
}

/// For the ledger's columns.
pub fn to_cell(value: Option<Bson>) -> Cell {
    match value {
        Some(Bson::String(text)) => Cell::text(text),
        Some(Bson::Binary(binary)) => Cell::Bytes(binary.bytes.into()),
        other => other.as_ref().map_or(Cell::Null, document::plain),
    }
}

/// The same for values that MongoDB holds equal, whichever kind of number they are.
pub fn identity(value: &Bson) -> String {
    match document::plain(value) {
        number @ (Cell::Int(_) | Cell::Float(_) | Cell::Decimal(_)) => {
            let digits = decimal::parse(&number.to_text()).unwrap_or_default();
            let (whole, fraction) = decimal::parts(&digits);
            format!("{}{whole}.{fraction}", if digits.starts_with('-') { "-" } else { "" })
        }
        _ => document::to_json(value),
    }
}

fn exact(digits: &str) -> Result<Bson, Misfit> {
    digits.parse().map(Bson::Decimal128).or(Err((
        Class::Truncation,
        "has more than the 34 digits of BSON's decimal; a validator's bsonType `string` keeps them in",
    )))
}

fn date(nanos: i128) -> Result<Bson, Misfit> {
    let millis =
        i64::try_from(nanos / MILLI).or(Err((Class::Data, "is outside the range of BSON's date in")))?;
    match nanos % MILLI {
        0 => Ok(DateTime::from_millis(millis).into()),
        _ => Err((
            Class::Truncation,
            "is finer than the milliseconds of BSON's date; a validator's bsonType `string` keeps it in",
        )),
    }
}

/// Plain JSON, in which a name such as `$date` is only a name.
fn from_json(value: &RawValue, depth: usize) -> Result<Bson, Misfit> {
    let (text, unreadable) = (
        value.get(),
        (Class::Data, "is nested too deep, or has a name or a string that cannot be stored in"),
    );
    Ok(match text.as_bytes()[0] {
        _ if depth > MAX_DEPTH => return Err(unreadable),
        b'{' => {
            let members: IndexMap<String, &RawValue> = serde_json::from_str(text).or(Err(unreadable))?;
            let member = |(name, value): (String, _)| {
                if name.contains('\0') { Err(unreadable) } else { Ok((name, from_json(value, depth + 1)?)) }
            };
            members.into_iter().map(member).collect::<Result<Document, _>>()?.into()
        }
        b'[' => {
            let items: Vec<&RawValue> = serde_json::from_str(text).or(Err(unreadable))?;
            Bson::Array(items.into_iter().map(|item| from_json(item, depth + 1)).collect::<Result<_, _>>()?)
        }
        b'"' => serde_json::from_str::<String>(text).or(Err(unreadable))?.into(),
        b'n' => Bson::Null,
        first @ (b't' | b'f') => Bson::Boolean(first == b't'),
        _ if let Ok(integer) = text.parse::<i64>() => {
            i32::try_from(integer).map_or(Bson::Int64(integer), Bson::Int32)
        }
        _ => match decimal::parse(text).zip(text.parse().ok()) {
            Some((digits, float)) if decimal::survives_as(&digits, float) => Bson::Double(float),
            _ => exact(text)?,
        },
    })
}
