//! The binary forms of the commonest types, which spares the server parsing numbers and times.

use bytes::BufMut;
use uuid::Uuid;

use crate::model::{Cell, Column, Table, decimal, time};
use crate::target::Rows;

/// COPY's signature, no flags and no extension.
pub const HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
pub const TRAILER: &[u8] = b"\xff\xff";

/// PostgreSQL counts from 2000.
const EPOCH_DAYS: i32 = 10_957;
/// Times within these days of 1970 and decimals this short overflow nothing here or in the server.
const NEAR_DAYS: i32 = 1_000_000;
const SHORT_DECIMAL: usize = 200;

#[derive(Clone, Copy, PartialEq)]
pub enum Wire {
    Bool,
    Int2,
    Int4,
    Int8,
    Float8,
    Numeric,
    Text,
    Bytes,
    Uuid,
    Date,
    Timestamp,
    Instant,
}

impl Wire {
    pub fn of(column: &Column) -> Option<Self> {
        Some(match &*column.unlimited {
            "boolean" => Self::Bool,
            "smallint" => Self::Int2,
            "integer" => Self::Int4,
            "bigint" => Self::Int8,
            "double precision" => Self::Float8,
            "numeric" => Self::Numeric,
            "text" | "character varying" | "bpchar" => Self::Text,
            "bytea" => Self::Bytes,
            "uuid" => Self::Uuid,
            "date" => Self::Date,
            "timestamp without time zone" => Self::Timestamp,
            "timestamp with time zone" => Self::Instant,
            _ => return None,
        })
    }

    pub fn array_type(self) -> tokio_postgres::types::Type {
        use tokio_postgres::types::Type;
        match self {
            Self::Bool => Type::BOOL_ARRAY,
            Self::Int2 => Type::INT2_ARRAY,
            Self::Int4 => Type::INT4_ARRAY,
            Self::Int8 => Type::INT8_ARRAY,
            Self::Float8 => Type::FLOAT8_ARRAY,
            Self::Numeric => Type::NUMERIC_ARRAY,
            Self::Text => Type::TEXT_ARRAY,
            Self::Bytes => Type::BYTEA_ARRAY,
            Self::Uuid => Type::UUID_ARRAY,
            Self::Date => Type::DATE_ARRAY,
            Self::Timestamp => Type::TIMESTAMP_ARRAY,
            Self::Instant => Type::TIMESTAMPTZ_ARRAY,
        }
    }

    /// Otherwise the value must go as text.
    pub fn takes(self, cell: &Cell) -> bool {
        match (self, cell) {
            (Self::Bool, Cell::Bool(_))
            | (Self::Int8, Cell::Int(_))
            | (Self::Float8, Cell::Float(_))
            | (Self::Text, Cell::Text(_))
            | (Self::Bytes, Cell::Bytes(_)) => true,
            (Self::Int2, Cell::Int(value)) => i16::try_from(*value).is_ok(),
            (Self::Int4, Cell::Int(value)) => i32::try_from(*value).is_ok(),
            (Self::Numeric, Cell::Decimal(digits)) => {
                digits.len() <= SHORT_DECIMAL && decimal::is_finite(digits)
            }
            (Self::Uuid, Cell::Text(text)) => Uuid::try_parse(text).is_ok(),
            (Self::Date, Cell::Date(days)) => days.unsigned_abs() < NEAR_DAYS as u32,
            (Self::Timestamp, Cell::Timestamp(nanos)) | (Self::Instant, Cell::Instant(nanos)) => {
                nanos.unsigned_abs() < (i128::from(NEAR_DAYS) * time::DAY) as u128
            }
            _ => !cell.is_value(),
        }
    }

    /// A cell that it `takes`.
    pub fn put(self, cell: &Cell, out: &mut Vec<u8>) {
        match (self, cell) {
            (_, Cell::Bool(value)) => put(&[u8::from(*value)], out),
            (Self::Int2, Cell::Int(value)) => put(&(*value as i16).to_be_bytes(), out),
            (Self::Int4, Cell::Int(value)) => put(&(*value as i32).to_be_bytes(), out),
            (_, Cell::Int(value)) => put(&value.to_be_bytes(), out),
            (_, Cell::Float(value)) => put(&value.to_be_bytes(), out),
            (_, Cell::Decimal(digits)) => put_numeric(digits, out),
            (Self::Uuid, Cell::Text(text)) => {
                put(Uuid::try_parse(text).expect("it is taken").as_bytes(), out)
            }
            (_, Cell::Text(text)) => put(text.as_bytes(), out),
            (_, Cell::Bytes(bytes)) => put(bytes, out),
            (_, Cell::Date(days)) => put(&(days - EPOCH_DAYS).to_be_bytes(), out),
            // The check has refused fractions of a microsecond.
            (_, Cell::Timestamp(nanos) | Cell::Instant(nanos)) => {
                put(&(((nanos - i128::from(EPOCH_DAYS) * time::DAY) / 1000) as i64).to_be_bytes(), out)
            }
            _ => out.put_i32(-1),
        }
    }
}

/// Those of a COPY.
pub struct Columns(Vec<(usize, Wire)>);

impl Columns {
    /// `None` if any value must go as text.
    pub fn of(table: &Table, rows: &Rows) -> Option<Self> {
        let wire = |column: &usize| Some((*column, Wire::of(&table.columns[*column])?));
        let columns: Vec<_> = rows.columns.iter().map(wire).collect::<Option<_>>()?;
        rows.rows
            .iter()
            .all(|row| columns.iter().all(|(column, wire)| wire.takes(&row[*column])))
            .then_some(Self(columns))
    }

    pub fn put_row(&self, row: &[Cell], out: &mut Vec<u8>) {
        out.put_u16(self.0.len() as u16);
        self.0.iter().for_each(|(column, wire)| wire.put(&row[*column], out));
    }
}

#[inline]
pub fn put(bytes: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(&(bytes.len() as u32).to_be_bytes());
    out.extend_from_slice(bytes);
}

/// Groups of four digits on either side of the point, after their count, the first one's weight, the sign and the scale.
fn put_numeric(text: &str, out: &mut Vec<u8>) {
    let (sign, digits) = text.strip_prefix('-').map_or((0, text), |digits| (0x4000, digits));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let (before, after) = (whole.len().div_ceil(4) as i16, fraction.len().div_ceil(4) as i16);
    let value = |group: &[u8]| group.iter().fold(0, |value, digit| 10 * value + i16::from(digit - b'0'));
    out.put_i32(8 + 2 * i32::from(before + after));
    [before + after, before - 1, sign, fraction.len() as i16].into_iter().for_each(|word| out.put_i16(word));
    whole.as_bytes().rchunks(4).rev().for_each(|group| out.put_i16(value(group)));
    fraction
        .as_bytes()
        .chunks(4)
        .for_each(|group| out.put_i16(value(group) * 10_i16.pow(4 - group.len() as u32)));
}
