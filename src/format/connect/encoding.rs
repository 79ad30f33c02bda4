//! How Debezium puts a value into JSON or Avro, and the way back.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytestring::ByteString;
use foldhash::HashMap;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::placeholder;
use super::schema::Declaration;
use crate::format::{Unreadable, allowance, json};
use crate::model::{Case, Cell, Type, Zone, decimal, time};

// Units of time, in nanoseconds.
pub const MILLI: i64 = 1_000_000;
pub const MICRO: i64 = 1_000;
pub const NANO: i64 = 1;

// How PostgreSQL's `infinity` and `-infinity` come out.
const INFINITE_TIMESTAMPS: (i64, i64) = (9_223_372_036_825_200_000, -9_223_372_036_832_400_000);
const INFINITE_DATES: (i64, i64) = (-2_147_472_692, -2_147_472_691);
/// PostgreSQL's longest declared bit string. Debezium gives an unlimited one a length beyond it.
const MAX_BITS: u32 = 83_886_080;

/// The same for `varchar`.
const MAX_LENGTH: u32 = 10_485_760;

#[derive(Debug, Clone, PartialEq)]
pub enum Encoding {
    /// JSON says all there is to say.
    Plain(Type),
    Float32,
    Float64,
    /// MySQL's `bigint unsigned`, sent as the signed number with the same bits.
    Unsigned,
    Base64,
    Decimal {
        precision: Option<i32>,
        scale: i32,
    },
    VariableDecimal,
    /// Base64, the least significant byte first.
    Bits {
        length: Option<u32>,
    },
    Days,
    Time {
        unit: i64,
    },
    Timestamp {
        unit: i64,
    },
    Duration {
        unit: i64,
    },
    Instant {
        unit: i64,
    },
    IsoInstant,
    /// ISO 8601 with a `Z` that means nothing: a date, a time or a wall-clock timestamp.
    IsoLocal(Type),
    Array(Box<Encoding>),
    /// A nested record, which becomes JSON.
    Record(Arc<HashMap<String, Encoding>>),
}

impl Encoding {
    pub(crate) fn declared(field: &Declaration) -> Result<Self, Unreadable> {
        let number = |name: &str| field.parameters.get(name).and_then(|text| text.parse::<i32>().ok());
        // These two are there with `column.propagate.source.type`.
        let source_type = field.parameters.get("__debezium.source.column.type").map_or("", String::as_str);
        let length = number("__debezium.source.column.length")
            .map(i32::unsigned_abs)
            .filter(|n| (1..=MAX_LENGTH).contains(n));
        let name = field.name.as_deref().unwrap_or_default();
        let name = ["io.debezium.", "org.apache.kafka.connect."].iter().find_map(|p| name.strip_prefix(p));
        Ok(match (name.unwrap_or_default(), field.base.as_str()) {
            ("data.Decimal", _) => Self::Decimal {
                precision: number("connect.decimal.precision"),
                scale: number("scale").ok_or("declares a decimal with no scale")?,
            },
            ("data.VariableScaleDecimal", _) => Self::VariableDecimal,
            ("data.Bits", _) => {
                Self::Bits { length: number("length").map(i32::unsigned_abs).filter(|n| *n <= MAX_BITS) }
            }
            ("data.Uuid", _) => Self::Plain(Type::Uuid),
            ("data.Json", _) => Self::Plain(Type::Json { parsed: false }),
            ("time.Date" | "data.Date", _) => Self::Days,
            ("time.Time" | "data.Time", _) => Self::Time { unit: MILLI },
            ("time.MicroTime", _) => Self::Time { unit: MICRO },
            ("time.NanoTime", _) => Self::Time { unit: NANO },
            ("time.Timestamp" | "data.Timestamp", _) => Self::Timestamp { unit: MILLI },
            ("time.MicroTimestamp", _) => Self::Timestamp { unit: MICRO },
            ("time.NanoTimestamp", _) => Self::Timestamp { unit: NANO },
            ("time.MicroDuration", _) => Self::Duration { unit: MICRO },
            ("time.NanoDuration", _) => Self::Duration { unit: NANO },
            ("time.ZonedTimestamp", _) => Self::IsoInstant,
            ("time.IsoDate", _) => Self::IsoLocal(Type::Date),
            ("time.IsoTime", _) => Self::IsoLocal(Type::Time { digits: 9 }),
            ("time.IsoTimestamp", _) => Self::IsoLocal(Type::Timestamp { digits: 9, zone: Zone::Without }),
            (_, "boolean") => Self::Plain(Type::Bool),
            (_, "int8" | "int16") => Self::Plain(Type::Int { bits: 16 }),
            (_, "int32") => Self::Plain(Type::Int { bits: 32 }),
            (_, "int64") if source_type.starts_with("BIGINT UNSIGNED") || source_type == "SERIAL" => {
                Self::Unsigned
            }
            (_, "int64") => Self::Plain(Type::BIGINT),
            (_, "float" | "float32") => Self::Float32,
            (_, "double" | "float64") => Self::Float64,
            (_, "string") if source_type.ends_with("VARCHAR") => {
                Self::Plain(Type::Text { length, padded: false, case: Case::Matters })
            }
            (_, "string") => Self::Plain(Type::TEXT),
            (_, "bytes") => Self::Base64,
            (_, "struct") if !field.fields.is_empty() => {
                let member = |member: &Declaration| {
                    Ok((member.field.clone().unwrap_or_default(), Self::declared(member)?))
                };
                Self::Record(Arc::new(field.fields.iter().map(member).collect::<Result<_, Unreadable>>()?))
            }
            (_, "struct" | "map") => Self::Plain(Type::Json { parsed: false }),
            (_, "array") => {
                let items = field.items.as_ref().ok_or("declares an array with no items")?;
                Self::Array(Self::declared(items)?.into())
            }
            _ => return Err("declares a type that Kafka Connect does not have".into()),
        })
    }

    /// `None` where JSON needs no decoding.
    pub(crate) fn default_for(column: &Type) -> Option<Self> {
        let unit = |digits: &u8| if *digits <= 3 { MILLI } else { MICRO };
        Some(match column {
            Type::Float32 => Self::Float32,
            Type::Float64 => Self::Float64,
            Type::Unsigned { bits: 64 } => Self::Unsigned,
            Type::Bytes => Self::Base64,
            Type::Decimal { limits: Some((precision, scale)) } => {
                Self::Decimal { precision: Some(*precision), scale: *scale }
            }
            Type::Decimal { limits: None } => Self::VariableDecimal,
            Type::Bits { length, varying } => Self::Bits { length: length.filter(|_| !varying) },
            Type::Date => Self::Days,
            Type::Time { digits } => Self::Time { unit: unit(digits) },
            Type::Timestamp { zone: Zone::With, .. } => Self::IsoInstant,
            Type::Timestamp { digits, .. } => Self::Timestamp { unit: unit(digits) },
            Type::Interval { .. } => Self::Duration { unit: MICRO },
            Type::Array(items) => Self::Array(Self::default_for(items)?.into()),
            _ => return None,
        })
    }

    /// The narrowest type that holds every value of this encoding.
    pub(crate) fn kind(&self) -> Type {
        let digits = |unit: &i64| 9 - unit.ilog10() as u8;
        match self {
            Self::Plain(kind) | Self::IsoLocal(kind) => kind.clone(),
            Self::Float32 => Type::Float32,
            Self::Float64 => Type::Float64,
            Self::Unsigned => Type::Unsigned { bits: 64 },
            Self::Record(_) => Type::Json { parsed: false },
            Self::Instant { unit } => Type::Timestamp { digits: digits(unit), zone: Zone::With },
            Self::Base64 => Type::Bytes,
            Self::Decimal { precision, scale } => Type::Decimal { limits: precision.map(|p| (p, *scale)) },
            Self::VariableDecimal => Type::Decimal { limits: None },
            Self::Bits { length } => Type::Bits { length: *length, varying: length.is_none() },
            Self::Days => Type::Date,
            Self::Time { unit } => Type::Time { digits: digits(unit) },
            Self::Timestamp { unit } => Type::Timestamp { digits: digits(unit), zone: Zone::Without },
            Self::Duration { unit } => Type::interval(digits(unit)),
            Self::IsoInstant => Type::Timestamp { digits: 6, zone: Zone::With },
            Self::Array(items) => Type::Array(items.kind().into()),
        }
    }

    pub(crate) fn decode(&self, cell: Cell) -> Cell {
        match self.decode_value(placeholder::recognise(cell)) {
            array @ Cell::Array(_) => placeholder::recognise(array),
            cell => cell,
        }
    }

    /// A cell in another form than the encoding's is left for the check against its column.
    pub(crate) fn decode_value(&self, cell: Cell) -> Cell {
        let (decoded, expected) = match (self, &cell) {
            (Self::Float32, Cell::Int(_) | Cell::Decimal(_)) => (float32(&cell.to_text()), "a float"),
            (Self::Float64, Cell::Int(_) | Cell::Decimal(_)) => (float64(&cell.to_text()), "a float"),
            (Self::Float32 | Self::Float64, Cell::Text(text)) if decimal::is_special(text) => {
                (text.parse().ok().map(Cell::Float), "a float")
            }
            (Self::Unsigned, Cell::Int(value @ ..0)) => {
                return Cell::Decimal(value.cast_unsigned().to_string().into());
            }
            (Self::Plain(Type::Uuid), Cell::Bytes(bytes)) => {
                (uuid::Uuid::from_slice(bytes).ok().map(|id| Cell::text(id.to_string())), "a UUID")
            }
            (Self::Plain(Type::Json { .. }), Cell::Text(text))
                if serde_json::from_str::<IgnoredAny>(text).is_ok() =>
            {
                return Cell::Json(text.clone());
            }
            (Self::Record(members), Cell::Json(text)) => (record(text, members), "a record"),
            (Self::Array(encoding), Cell::Array(items)) => {
                let affordable = items.iter().take_while(|_| allowance::spend(0));
                return Cell::Array(
                    affordable.map(|item| json::paid_for(encoding.decode_value(item.clone()))).collect(),
                );
            }
            (Self::Decimal { scale, .. }, Cell::Bytes(bytes)) => (
                decimal::from_unscaled(bytes, *scale).map(|digits| Cell::Decimal(digits.into())),
                "a decimal",
            ),
            (Self::Bits { length }, Cell::Bytes(bytes)) => return bits(bytes, *length),
            (Self::Instant { unit }, Cell::Int(count)) => {
                return Cell::Instant(i128::from(*count) * i128::from(*unit));
            }
            (Self::Base64, Cell::Text(text)) => {
                (base64(text).map(|bytes| Cell::Bytes(bytes.into())), "base64")
            }
            (Self::Decimal { .. } | Self::VariableDecimal, Cell::Json(text)) => {
                (variable_decimal(text), "a decimal with its scale")
            }
            (Self::Decimal { scale, .. }, Cell::Text(text)) => {
                (unscaled(text, *scale), "a decimal in base64")
            }
            (Self::VariableDecimal, Cell::Text(text)) if !decimal::is_special(text) => {
                (None, "a decimal with its scale")
            }
            (Self::Bits { length }, Cell::Text(text)) => {
                (base64(text).map(|bytes| bits(&bytes, *length)), "bits in base64")
            }
            (Self::Days, Cell::Int(days)) => (date(*days), "a date within range"),
            (Self::Time { unit }, Cell::Int(count)) => {
                (count.checked_mul(*unit).map(Cell::Time), "a time within range")
            }
            (Self::Timestamp { unit }, Cell::Int(count)) => return timestamp(*count, *unit),
            (Self::Duration { unit }, Cell::Int(count)) => {
                return Cell::Interval(i128::from(*count) * i128::from(*unit));
            }
            (Self::IsoInstant, Cell::Text(text)) => (time::parse_moment(text), "an ISO 8601 time"),
            (Self::IsoLocal(_), Cell::Text(text)) => {
                return Cell::Text(text.slice_ref(text.trim_end_matches('Z')));
            }
            _ => return cell,
        };
        decoded.unwrap_or(Cell::Invalid(expected))
    }

    /// Decodes only a cell that means the same whatever the source's type and settings.
    pub(crate) fn decode_if_plain(&self, cell: &Cell) -> Option<Cell> {
        match (self, cell) {
            (Self::Array(encoding), Cell::Array(items)) => items
                .iter()
                .map(|item| encoding.decode_if_plain(item))
                .collect::<Option<_>>()
                .map(Cell::Array),
            (Self::Decimal { .. } | Self::VariableDecimal, Cell::Json(_)) => {
                Some(self.decode_value(cell.clone()))
            }
            // `1234` is a number, and it is also the base64 of another.
            (Self::Decimal { .. } | Self::VariableDecimal, Cell::Text(text)) => {
                base64(text).is_none().then(|| cell.clone())
            }
            (Self::Base64 | Self::Bits { .. }, Cell::Text(_)) => None,
            (Self::Days | Self::Time { .. } | Self::Timestamp { .. }, Cell::Int(_)) => None,
            (Self::Duration { .. } | Self::IsoInstant, Cell::Int(_)) => None,
            _ => Some(cell.clone()),
        }
    }
}

fn base64(text: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(text).ok()
}

fn record(text: &ByteString, encodings: &HashMap<String, Encoding>) -> Option<Cell> {
    let json::Members(members) = serde_json::from_str(text).ok()?;
    Some(json::object(members.iter().map(|(name, value)| {
        let (cell, encoding) = (json::cell(text, value), encodings.get(&*name.0));
        (&*name.0, encoding.iter().fold(cell, |cell, encoding| encoding.decode_value(cell)))
    })))
}

/// Through its shortest digits, so that 0.1 stays 0.1.
pub fn widened(narrow: f32) -> f64 {
    narrow.to_string().parse().expect("it has just been printed")
}

/// A number with more digits than any float is printed with keeps them, for the check to find.
fn float32(text: &str) -> Option<Cell> {
    let narrow: f32 = text.parse().ok()?;
    let is_float = decimal::magnitudes(text).is_some_and(|(first, last)| first - last < 9);
    if is_float && narrow.is_normal() { Some(Cell::Float(widened(narrow))) } else { float64(text) }
}

fn float64(text: &str) -> Option<Cell> {
    text.parse().ok().filter(|value: &f64| value.is_finite()).map(Cell::Float)
}

fn unscaled(text: &str, scale: i32) -> Option<Cell> {
    let mut short = [0; 24];
    let digits = match BASE64_STANDARD.decode_slice(text, &mut short) {
        Ok(length) => decimal::from_unscaled(&short[..length], scale),
        Err(_) => decimal::from_unscaled(&base64(text)?, scale),
    };
    Some(Cell::Decimal(digits?.into()))
}

fn variable_decimal(text: &str) -> Option<Cell> {
    #[derive(Deserialize)]
    struct Parts {
        scale: i32,
        value: String,
    }
    let parts: Parts = serde_json::from_str(text).ok()?;
    unscaled(&parts.value, parts.scale)
}

fn bits(bytes: &[u8], length: Option<u32>) -> Cell {
    let all: String = bytes.iter().rev().map(|byte| format!("{byte:08b}")).collect();
    let significant = all.trim_start_matches('0');
    let padding = length.map_or(0, |length| (length as usize).saturating_sub(significant.len()));
    if padding > crate::model::limits::BIT_ZEROS {
        return Cell::Invalid("bits with few enough zeros left out");
    }
    Cell::Bits(("0".repeat(padding) + significant).into())
}

fn date(days: i64) -> Option<Cell> {
    match days {
        _ if days == INFINITE_DATES.0 => Some(Cell::Date(i32::MAX)),
        _ if days == INFINITE_DATES.1 => Some(Cell::Date(i32::MIN)),
        _ => i32::try_from(days).ok().filter(|days| ![i32::MIN, i32::MAX].contains(days)).map(Cell::Date),
    }
}

fn timestamp(count: i64, unit: i64) -> Cell {
    Cell::Timestamp(match count {
        _ if count == INFINITE_TIMESTAMPS.0 => i128::MAX,
        _ if count == INFINITE_TIMESTAMPS.1 => i128::MIN,
        _ => i128::from(count) * i128::from(unit),
    })
}
