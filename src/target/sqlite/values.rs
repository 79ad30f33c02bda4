//! Cells as SQLite stores them. A column's affinity converts text that looks like a number, and
//! would do it at the cost of digits or leading zeros.

use rusqlite::types::ValueRef;

use crate::model::{Cell, Class, Column, decimal};
use crate::target::Misfit;

const LOSES_DIGITS: Misfit = (
    Class::Truncation,
    "needs a type that ends in _TEXT, such as DECIMAL_TEXT(38,10): it would lose digits as a number in",
);
const CHANGES: Misfit =
    (Class::Data, "needs a type that ends in _TEXT, such as JSON_TEXT: it would change as a number in");

pub fn misfit(cell: &Cell, column: &Column) -> Option<Misfit> {
    // Only what starts like a number can be taken for one.
    cell.as_str()
        .filter(|text| text.trim_start().starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)))?;
    Affinity::of(&column.declared).store(cell, &mut String::new()).err()
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Affinity {
    Text,
    /// It stores anything as it comes.
    Blob,
    Real,
    Numeric,
}

impl Affinity {
    /// SQLite's own rules, in its order.
    pub fn of(declared: &str) -> Self {
        let declared = declared.to_ascii_uppercase();
        let has = |parts: &[&str]| parts.iter().any(|part| declared.contains(part));
        match () {
            _ if has(&["INT"]) => Self::Numeric,
            _ if has(&["CHAR", "CLOB", "TEXT"]) => Self::Text,
            _ if has(&["BLOB"]) || declared.is_empty() => Self::Blob,
            _ if has(&["REAL", "FLOA", "DOUB"]) => Self::Real,
            _ => Self::Numeric,
        }
    }

    pub fn store<'a>(self, cell: &'a Cell, scratch: &'a mut String) -> Result<ValueRef<'a>, Misfit> {
        let converts = matches!(self, Self::Real | Self::Numeric);
        Ok(match cell {
            _ if !cell.is_value() => ValueRef::Null,
            Cell::Bool(value) => ValueRef::Integer((*value).into()),
            Cell::Int(value) => ValueRef::Integer(*value),
            // As a number, NaN would become NULL.
            Cell::Float(value) if self != Self::Text && !value.is_nan() => ValueRef::Real(*value),
            Cell::Bytes(bytes) => ValueRef::Blob(bytes),
            Cell::Decimal(text) if converts && decimal::is_finite(text) => {
                self.number(text).ok_or(LOSES_DIGITS)?
            }
            _ => match cell.as_str() {
                Some(text) if converts && changes_as_number(text) => {
                    return Err(CHANGES);
                }
                Some(text) => text.into(),
                None => {
                    scratch.clear();
                    cell.write_text(scratch);
                    scratch.as_str().into()
                }
            },
        })
    }

    fn number(self, text: &str) -> Option<ValueRef<'static>> {
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        match whole.parse() {
            Ok(integer) if self != Self::Real && fraction.bytes().all(|digit| digit == b'0') => {
                Some(ValueRef::Integer(integer))
            }
            _ => text
                .parse()
                .ok()
                // A double keeps any fifteen digits.
                .filter(|real: &f64| {
                    text.len() <= 15 || decimal::parts(&real.to_string()) == decimal::parts(text)
                })
                .map(ValueRef::Real),
        }
    }
}

fn changes_as_number(text: &str) -> bool {
    let is_number = text.trim().parse::<f64>().is_ok() && text.contains(|c: char| c.is_ascii_digit());
    let reads_back = text.parse::<i64>().is_ok_and(|integer| integer.to_string() == text)
        || (text.len() < 16
            && text.parse::<f64>().is_ok_and(|real| real.abs() >= 0.001 && real.to_string() == text));
    is_number && !reads_back
}
