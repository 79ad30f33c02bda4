//! Cells in the text that PostgreSQL reads: in COPY, in array literals, and in parameters.

use std::error::Error;

use bytes::{BufMut, Bytes, BytesMut};
use tokio_postgres::types::{IsNull, ToSql, Type, to_sql_checked};

use crate::model::Cell;
use crate::target::Rows;

pub fn copy_data(rows: &Rows) -> Vec<Bytes> {
    let mut line = String::new();
    let write = |row: &[Cell], out: &mut Vec<u8>| {
        line.clear();
        write_copy_line(row, &rows.columns, &mut line);
        out.extend_from_slice(line.as_bytes());
        Some(())
    };
    super::in_pieces(rows, write).expect("any value has a text")
}

fn write_copy_line(row: &[Cell], columns: &[usize], out: &mut String) {
    for column in columns {
        match &row[*column] {
            cell if !cell.is_value() => out.push_str("\\N"),
            Cell::Text(text) | Cell::Json(text) => write_escaped(text, out),
            cell @ (Cell::Bytes(_) | Cell::Array(_)) => {
                let mut text = String::new();
                write_value(cell, &mut text);
                write_escaped(&text, out);
            }
            cell => cell.write_text(out),
        }
        out.push('\t');
    }
    out.pop();
    out.push('\n');
}

fn write_escaped(mut text: &str, out: &mut String) {
    while let Some(at) = text.bytes().position(|byte| matches!(byte, b'\\' | b'\t' | b'\n' | b'\r')) {
        out.push_str(&text[..at]);
        out.push_str(match text.as_bytes()[at] {
            b'\t' => "\\t",
            b'\n' => "\\n",
            b'\r' => "\\r",
            _ => "\\\\",
        });
        text = &text[at + 1..];
    }
    out.push_str(text);
}

fn write_value(cell: &Cell, out: &mut String) {
    let Cell::Array(items) = cell else { return cell.write_text(out) };
    out.push('{');
    for (index, item) in items.iter().enumerate() {
        out.push_str(if index == 0 { "" } else { "," });
        match item {
            Cell::Array(_) => write_value(item, out),
            _ if !item.is_value() => out.push_str("NULL"),
            _ => out.extend(["\"", &item.to_text().replace('\\', "\\\\").replace('"', "\\\""), "\""]),
        }
    }
    out.push('}');
}

/// A `text[]` parameter.
#[derive(Debug)]
pub struct TextArray<'a>(pub Vec<&'a Cell>);

impl ToSql for TextArray<'_> {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn Error + Sync + Send>> {
        let (dimensions, may_have_nulls, lower_bound) = (1, 1, 1);
        for word in [dimensions, may_have_nulls, Type::TEXT.oid(), self.0.len().try_into()?, lower_bound] {
            out.put_u32(word);
        }
        let mut text = String::new();
        for cell in &self.0 {
            text.clear();
            write_value(cell, &mut text);
            out.put_i32(if cell.is_value() { text.len().try_into()? } else { -1 });
            out.put_slice(text.as_bytes());
        }
        Ok(IsNull::No)
    }

    fn accepts(kind: &Type) -> bool {
        *kind == Type::TEXT_ARRAY
    }

    to_sql_checked!();
}
