//! A column of values as one parameter: of the column's own type where that has a binary form, and else of text.

use std::error::Error;

use bytes::{BufMut, BytesMut};
use tokio_postgres::types::{IsNull, Kind, ToSql, Type, to_sql_checked};

use super::binary::{self, Wire};
use super::text;
use crate::model::{Cell, Column, Table};
use crate::target::Rows;

#[derive(Debug)]
pub struct Array {
    pub kind: Type,
    bytes: Vec<u8>,
}

/// One for each column of each set.
pub fn of_rows(table: &Table, sets: &[&Rows]) -> Vec<Array> {
    let array = |set: &Rows, column: usize| {
        Array::new(&table.columns[column], set.rows.iter().map(|row| &row[column]))
    };
    sets.iter().flat_map(|set| set.columns.iter().map(move |column| array(set, *column))).collect()
}

impl Array {
    pub fn new<'a>(column: &Column, cells: impl ExactSizeIterator<Item = &'a Cell> + Clone) -> Self {
        let wire = Wire::of(column).filter(|wire| cells.clone().all(|cell| wire.takes(cell)));
        let (kind, mut bytes, mut text) = (
            wire.unwrap_or(Wire::Text).array_type(),
            Vec::with_capacity(12 * cells.len() + 20),
            String::new(),
        );
        let Kind::Array(element) = kind.kind() else { unreachable!("it is an array") };
        let (dimensions, may_have_nulls, lower_bound) = (1, 1, 1);
        for word in [dimensions, may_have_nulls, element.oid(), cells.len() as u32, lower_bound] {
            bytes.put_u32(word);
        }
        for cell in cells {
            match wire {
                None if cell.is_value() => {
                    text.clear();
                    text::write_value(cell, &mut text);
                    binary::put(text.as_bytes(), &mut bytes);
                }
                wire => wire.unwrap_or(Wire::Text).put(cell, &mut bytes),
            }
        }
        Self { kind, bytes }
    }
}

impl ToSql for Array {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn Error + Sync + Send>> {
        out.put_slice(&self.bytes);
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}
