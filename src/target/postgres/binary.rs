//! COPY's binary format for the commonest types, which spares the server parsing numbers and times.

use bytes::{BufMut, Bytes};

use crate::model::{Cell, Table, decimal, time};
use crate::target::Rows;

/// The signature, no flags and no extension.
const HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
const TRAILER: &[u8] = b"\xff\xff";

/// PostgreSQL counts from 2000.
const EPOCH_DAYS: i32 = 10_957;
/// Times within these days of 1970 and decimals this short overflow nothing here or in the server.
const NEAR_DAYS: i32 = 1_000_000;
const SHORT_DECIMAL: usize = 200;

#[derive(Clone, Copy, PartialEq)]
enum Wire {
    Bool,
    Int2,
    Int4,
    Int8,
    Numeric,
    Text,
    Bytes,
    Date,
    Timestamp,
    Instant,
}

impl Wire {
    fn of(type_name: &str) -> Option<Self> {
        Some(match type_name {
            "boolean" => Self::Bool,
            "smallint" => Self::Int2,
            "integer" => Self::Int4,
            "bigint" => Self::Int8,
            "numeric" => Self::Numeric,
            "text" | "character varying" | "bpchar" => Self::Text,
            "bytea" => Self::Bytes,
            "date" => Self::Date,
            "timestamp without time zone" => Self::Timestamp,
            "timestamp with time zone" => Self::Instant,
            _ => return None,
        })
    }

    /// `None` if the value must go as text.
    fn put(self, cell: &Cell, out: &mut Vec<u8>) -> Option<()> {
        match (self, cell) {
            (Self::Bool, Cell::Bool(value)) => put(&[u8::from(*value)], out),
            (Self::Int2, Cell::Int(value)) => put(&i16::try_from(*value).ok()?.to_be_bytes(), out),
            (Self::Int4, Cell::Int(value)) => put(&i32::try_from(*value).ok()?.to_be_bytes(), out),
            (Self::Int8, Cell::Int(value)) => put(&value.to_be_bytes(), out),
            (Self::Numeric, Cell::Decimal(digits))
                if digits.len() <= SHORT_DECIMAL && decimal::is_finite(digits) =>
            {
                put_numeric(digits, out)
            }
            (Self::Text, Cell::Text(text)) => put(text.as_bytes(), out),
            (Self::Bytes, Cell::Bytes(bytes)) => put(bytes, out),
            (Self::Date, Cell::Date(days)) if days.unsigned_abs() < NEAR_DAYS as u32 => {
                put(&(days - EPOCH_DAYS).to_be_bytes(), out)
            }
            // The check has refused fractions of a microsecond.
            (Self::Timestamp, Cell::Timestamp(nanos)) | (Self::Instant, Cell::Instant(nanos))
                if nanos.unsigned_abs() < (i128::from(NEAR_DAYS) * time::DAY) as u128 =>
            {
                put(&(((nanos - i128::from(EPOCH_DAYS) * time::DAY) / 1000) as i64).to_be_bytes(), out)
            }
            _ if cell.is_value() => return None,
            _ => out.put_i32(-1),
        }
        Some(())
    }
}

/// `None` if any value must go as text.
pub fn copy_data(table: &Table, rows: &Rows) -> Option<Vec<Bytes>> {
    let wire = |column: &usize| Some((*column, Wire::of(&table.columns[*column].unlimited)?));
    let columns: Vec<_> = rows.columns.iter().map(wire).collect::<Option<_>>()?;
    let pieces = super::in_pieces(rows, |row, out| {
        out.put_u16(columns.len() as u16);
        columns.iter().try_for_each(|(column, wire)| wire.put(&row[*column], out))
    })?;
    Some([vec![HEADER.into()], pieces, vec![TRAILER.into()]].concat())
}

#[inline]
fn put(bytes: &[u8], out: &mut Vec<u8>) {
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
