//! Cells in the text that PostgreSQL reads: in COPY, in array literals, and in parameters.

use crate::model::Cell;

/// `line` is scratch space.
pub fn put_row(row: &[Cell], columns: &[usize], line: &mut String, out: &mut Vec<u8>) {
    line.clear();
    write_copy_line(row, columns, line);
    out.extend_from_slice(line.as_bytes());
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

pub fn write_value(cell: &Cell, out: &mut String) {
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
