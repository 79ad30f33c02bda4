//! Fits cells to their columns before any write. A value is converted only where that loses nothing.

mod misfit;
mod times;

use std::sync::Arc;

use bson::Bson;
use serde::de::IgnoredAny;
use uuid::Uuid;

use super::geometry;
use crate::model::{Cell, Class, Column, Fault, SharedRow, Step, Table, Type, decimal, document};
use crate::target;
use misfit::{Fitted, Misfit, keep_if};

/// The checks that depend on the target or the policy.
#[derive(Debug, Clone, Copy)]
pub struct Checks {
    pub not_null: bool,
    pub nul: bool,
    pub keeps_documents: bool,
    pub of_target: Option<fn(&Cell, &Column) -> Option<target::Misfit>>,
}

impl Checks {
    /// Converts every cell that fits and leaves the others alone, so a row can be checked again
    /// after some cells have been replaced. Returns the first fault.
    pub fn fit(self, row: &mut SharedRow, table: &Table) -> Option<Box<Fault>> {
        let mut first = None;
        for (index, column) in table.columns.iter().enumerate() {
            let is_key = || table.primary_key.contains(&index);
            let fitted = match &row[index] {
                cell if !cell.is_value() => continue,
                Cell::Bson(value)
                    if !self.keeps_documents && is_key() && !is_same_kind(value, &column.kind) =>
                {
                    Err(Misfit::WrongType)
                }
                cell => self.convert(cell, &column.kind),
            };
            let fault = match fitted {
                Ok(converted) => {
                    converted.into_iter().for_each(|converted| Arc::make_mut(row)[index] = converted);
                    self.of_target
                        .and_then(|misfit| misfit(&row[index], column))
                        .map(|misfit| target::misfit_fault(misfit, column))
                }
                Err(misfit) => Some(misfit.fault(column)),
            };
            first = first.or(fault);
        }
        first
    }

    /// A primary key is checked whatever the policy, since SQLite would make one up for a NULL.
    pub fn nulls(self, row: &[Cell], table: &Table) -> Option<Box<Fault>> {
        let is_null = |index: &usize| {
            row[*index] == Cell::Null || (row[*index] == Cell::Removed && !self.keeps_documents)
        };
        let required = (0..row.len()).filter(|index| self.not_null && !table.columns[*index].nullable);
        let name = &table.columns[required.chain(table.primary_key.iter().copied()).find(is_null)?].name;
        let class = if self.not_null { Class::NotNull } else { Class::Data };
        Some(
            Fault::new(class, Step::Check, "not_null", format!("`{name}` may not be NULL"))
                .in_column(name)
                .into(),
        )
    }

    fn convert(self, cell: &Cell, kind: &Type) -> Fitted {
        match (kind, cell) {
            (_, Cell::Invalid(expected)) => Err(Misfit::Invalid(expected)),
            (_, Cell::Bson(_) | Cell::Patch(_)) if self.keeps_documents => Ok(None),
            (_, Cell::Patch(_)) => Err(Misfit::Partial),
            (Type::Json { .. }, Cell::Bson(_)) => self.via(Cell::Json(cell.to_text().into()), kind),
            (Type::Text { .. } | Type::ShortText { .. }, Cell::Bson(value)) if value.as_array().is_some() => {
                self.via(Cell::text(cell.to_text()), kind)
            }
            (_, Cell::Bson(value)) => self.via(document::plain(value), kind),
            (Type::Other, Cell::Array(cells)) if self.keeps_documents => self.array(cells, kind, kind),
            (_, Cell::Text(text)) if self.nul && memchr::memchr(0, text.as_bytes()).is_some() => {
                Err(Misfit::Nul)
            }
            (Type::Array(items), Cell::Array(cells)) => self.array(cells, items, kind),
            (Type::Text { .. } | Type::Json { .. } | Type::Other, Cell::Array(cells)) => {
                self.array(cells, &Type::Other, &Type::Other)?;
                self.via(Cell::Json(cell.to_text().into()), kind)
            }

            (Type::Bool, Cell::Bool(_)) | (Type::Bytes, Cell::Bytes(_)) | (Type::Other, _) => Ok(None),
            (Type::Bool, Cell::Int(value @ (0 | 1))) => Ok(Some(Cell::Bool(*value == 1))),
            (Type::Bool, Cell::Text(text)) => {
                text.parse().map(|value| Some(Cell::Bool(value))).or(Err(Misfit::WrongType))
            }

            (Type::Int { bits }, Cell::Int(value)) => {
                keep_if(matches!(value >> (bits - 1), 0 | -1), Misfit::OutOfRange)
            }
            (Type::Unsigned { bits }, Cell::Int(value)) => {
                keep_if(i128::from(*value) >> bits == 0, Misfit::OutOfRange)
            }
            (Type::Unsigned { bits: 64 }, Cell::Decimal(text))
                if text.parse().is_ok_and(|value: u64| value > i64::MAX as u64) =>
            {
                Ok(None)
            }
            (Type::Int { .. } | Type::Unsigned { .. }, Cell::Bool(value)) => {
                Ok(Some(Cell::Int((*value).into())))
            }
            (Type::Int { .. } | Type::Unsigned { .. }, Cell::Decimal(text)) => self.via(integer(text)?, kind),
            (Type::Float64, Cell::Float(_)) => Ok(None),
            (Type::Float32, Cell::Float(value)) => keep_if(fits_float32(*value), Misfit::LosesDigits),
            (Type::Float32 | Type::Float64, Cell::Decimal(text)) => self.via(float(text)?, kind),
            (Type::Decimal { limits }, Cell::Decimal(text)) => {
                limits.map_or(Ok(None), |limits| within(text, limits))
            }
            (
                Type::Int { .. }
                | Type::Unsigned { .. }
                | Type::Float32
                | Type::Float64
                | Type::Decimal { .. },
                Cell::Int(_) | Cell::Float(_) | Cell::Text(_),
            ) => self
                .via(Cell::Decimal(decimal::parse(&cell.to_text()).ok_or(Misfit::WrongType)?.into()), kind),

            (Type::Text { length, padded, .. }, Cell::Text(text)) => {
                let text = if *padded { text.trim_end_matches(' ') } else { text };
                let is_over = |count: usize| length.is_some_and(|length| count > length as usize);
                if is_over(text.len()) && is_over(text.chars().count()) {
                    return Err(Misfit::TooLong(text.chars().count()));
                }
                Ok(None)
            }
            (Type::Text { .. } | Type::Json { .. }, Cell::Bytes(_)) => Err(Misfit::WrongType),
            (Type::ShortText { bytes }, Cell::Text(text)) => {
                keep_if(text.len() <= *bytes as usize, Misfit::OutOfRange)
            }
            (Type::Text { .. } | Type::ShortText { .. }, _) => self.via(Cell::text(cell.to_text()), kind),
            (Type::Enum(labels), Cell::Text(text)) => {
                keep_if(labels.iter().any(|label| text == label), Misfit::UnknownLabel)
            }
            (Type::Uuid, Cell::Text(text)) => uuid(text),
            (Type::Json { parsed }, Cell::Json(text)) => {
                keep_if(!(*parsed && self.nul && escapes_nul(text)), Misfit::Nul)
            }
            (Type::Json { .. }, Cell::Text(text)) => {
                serde_json::from_str::<IgnoredAny>(text).or(Err(Misfit::Invalid("JSON")))?;
                self.via(Cell::Json(text.clone()), kind)
            }
            (Type::Json { .. }, _) => {
                let mut text = String::new();
                cell.write_json(&mut text);
                Ok(Some(Cell::Json(text.into())))
            }
            (Type::Bits { length, varying }, Cell::Bits(bits)) => {
                match length.map(|length| length as usize) {
                    Some(length) if bits.len() > length => Err(Misfit::OutOfRange),
                    length => keep_if(*varying || length == Some(bits.len()), Misfit::WrongType),
                }
            }
            (Type::Bits { .. }, Cell::Bool(bit)) => {
                self.via(Cell::Bits(if *bit { "1" } else { "0" }.into()), kind)
            }
            (Type::Bits { .. }, Cell::Text(text))
                if text.bytes().all(|digit| matches!(digit, b'0' | b'1')) =>
            {
                self.via(Cell::Bits(text.clone()), kind)
            }
            (Type::Point | Type::Geometry { text: true }, Cell::Text(_))
            | (Type::Geometry { text: false }, Cell::Bytes(_)) => Ok(None),
            (Type::Point | Type::Geometry { .. }, Cell::Json(json)) => {
                geometry::convert(json, kind).map(Some).ok_or(Misfit::WrongType)
            }
            _ => self.convert_time(cell, kind),
        }
    }

    /// Goes on with a cell of a kind that is nearer to the column's.
    fn via(self, cell: Cell, kind: &Type) -> Fitted {
        Ok(Some(self.convert(&cell, kind)?.unwrap_or(cell)))
    }

    fn array(self, cells: &[Cell], items: &Type, whole: &Type) -> Fitted {
        let item = |cell: &Cell| {
            let converted = match cell {
                Cell::Null => None,
                Cell::Array(_) => self.convert(cell, whole)?,
                _ => self.convert(cell, items)?,
            };
            Ok(converted.unwrap_or_else(|| cell.clone()))
        };
        Ok(Some(Cell::Array(cells.iter().map(item).collect::<Result<_, _>>()?)))
    }
}

/// `2` and `"2"` are different ids, and must not become the same key.
fn is_same_kind(id: &Bson, kind: &Type) -> bool {
    let is_text = matches!(document::plain(id), Cell::Text(_) | Cell::Json(_));
    matches!(kind, Type::Json { .. })
        || (is_text == matches!(kind, Type::Text { .. } | Type::ShortText { .. } | Type::Uuid)
            && id.as_bool().is_some() == (*kind == Type::Bool))
}

fn integer(text: &str) -> Result<Cell, Misfit> {
    keep_if(decimal::is_finite(text), Misfit::WrongType)?;
    keep_if(decimal::parts(text).1.is_empty(), Misfit::LosesDigits)?;
    text.split('.').next().and_then(|whole| whole.parse().ok()).map(Cell::Int).ok_or(Misfit::OutOfRange)
}

fn float(text: &str) -> Result<Cell, Misfit> {
    let value: f64 = text.parse().or(Err(Misfit::WrongType))?;
    // Fifteen digits always survive.
    keep_if(text.len() <= 15 || decimal::survives_as(text, value), Misfit::LosesDigits)?;
    Ok(Cell::Float(value))
}

fn fits_float32(value: f64) -> bool {
    let narrow = f64::from(value as f32);
    !value.is_finite() || narrow == value || decimal::survives_as(&value.to_string(), narrow)
}

fn within(text: &str, (precision, scale): (i32, i32)) -> Fitted {
    if !decimal::is_finite(text) {
        return keep_if(text == "NaN", Misfit::OutOfRange);
    }
    let Some((first, last)) = decimal::magnitudes(text) else { return Ok(None) };
    keep_if(first < i64::from(precision) - i64::from(scale), Misfit::OutOfRange)?;
    keep_if(last >= -i64::from(scale), Misfit::LosesDigits)
}

fn uuid(text: &str) -> Fitted {
    let mut buffer = Uuid::encode_buffer();
    let usual =
        Uuid::try_parse(text).or(Err(Misfit::Invalid("a UUID")))?.hyphenated().encode_lower(&mut buffer);
    Ok((usual != text).then(|| Cell::text(&*usual)))
}

fn escapes_nul(json: &str) -> bool {
    json.contains("\\u0000") && json.replace("\\\\", "").contains("\\u0000")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Zone, time};

    fn fit(cell: Cell, kind: Type) -> Result<String, Misfit> {
        let converted = Checks { not_null: false, nul: true, keeps_documents: false, of_target: None }
            .convert(&cell, &kind)?;
        Ok(converted.unwrap_or(cell).to_text())
    }

    fn number(text: &str) -> Cell {
        Cell::Decimal(text.into())
    }

    #[test]
    fn numbers_change_type_only_without_loss() {
        let money = || Type::Decimal { limits: Some((4, 2)) };
        assert_eq!(fit(number("-99.9900"), money()).unwrap(), "-99.9900");
        assert_eq!(fit(number("0.001"), money()), Err(Misfit::LosesDigits));
        assert_eq!(fit(Cell::Int(100), money()), Err(Misfit::OutOfRange));
        assert_eq!(fit(number("1250"), Type::Decimal { limits: Some((3, -2)) }), Err(Misfit::LosesDigits));
        assert_eq!(fit(number("-32768.0"), Type::Int { bits: 16 }).unwrap(), "-32768");
        assert_eq!(fit(Cell::Int(32768), Type::Int { bits: 16 }), Err(Misfit::OutOfRange));
        assert_eq!(fit(Cell::Float(1.5), Type::BIGINT), Err(Misfit::LosesDigits));
        assert_eq!(fit(Cell::Int(9_007_199_254_740_993), Type::Float64), Err(Misfit::LosesDigits));
        assert_eq!(fit(Cell::Float(0.1), Type::Float32).unwrap(), "0.1");
        for too_fine in [0.123_456_789, 1e-50, 1e39] {
            assert_eq!(fit(Cell::Float(too_fine), Type::Float32), Err(Misfit::LosesDigits));
        }
    }

    #[test]
    fn times_are_neither_rounded_nor_given_a_zone() {
        let millis = |zone| Type::Timestamp { digits: 3, zone };
        assert_eq!(fit(Cell::Timestamp(1_000), millis(Zone::Without)), Err(Misfit::LosesDigits));
        assert_eq!(fit(Cell::Timestamp(0), millis(Zone::With)), Err(Misfit::WrongType));
        assert_eq!(fit(Cell::Timestamp(time::SECOND), Type::Date), Err(Misfit::LosesDigits));
        assert_eq!(fit(Cell::Time(-1), Type::Time { digits: 9 }), Err(Misfit::Invalid("a time of day")));
    }

    #[test]
    fn an_escaped_backslash_is_not_the_start_of_a_nul() {
        let jsonb = || Type::Json { parsed: true };
        assert_eq!(fit(Cell::text(r#""\u0000""#), jsonb()), Err(Misfit::Nul));
        assert_eq!(fit(Cell::text(r#""\\u0000""#), jsonb()).unwrap(), r#""\\u0000""#);
    }
}
