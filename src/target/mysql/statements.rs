//! Fills a statement's gaps with rows, in statements of a size that suits the server, and puts those into packets.

use super::dialect::GAP;
use super::values::write_literal;
use crate::model::{Cell, Class, Fault, Step, Table, Type};
use crate::target::{Query, Result, Rows, sql};

/// Left for the packet's own header, and for `WARNINGS`.
const SPARE_BYTES: usize = 64;
/// The server keeps a whole statement's values parsed. With one of a megabyte it takes a third longer for each row.
const INSERT_BYTES: usize = 64 * 1024;
const STATEMENTS_AT_ONCE: usize = 16;
/// Even in strict mode, some changes to a value are only a note.
const WARNINGS: &str = "; SHOW WARNINGS;";

pub type Statements<'a> = Box<dyn Iterator<Item = Result<String>> + Send + 'a>;

#[derive(Clone, Copy)]
pub struct Packets {
    /// No packet is longer.
    pub max_bytes: usize,
    /// A statement of several rows is no longer.
    pub usual_bytes: usize,
    /// Goes before each row of a VALUES that stands for a table.
    pub row_keyword: &'static str,
}

impl Packets {
    /// Each statement is followed by one that shows its warnings. The first goes alone, so that the server
    /// begins early and the rest is written while it works.
    pub fn pack(self, statements: Statements<'_>) -> Statements<'_> {
        let (mut statements, mut most) = (statements.peekable(), 1);
        Box::new(std::iter::from_fn(move || {
            let packet = statements.next()?.map(|mut packet| {
                packet += WARNINGS;
                for _ in 1..std::mem::replace(&mut most, STATEMENTS_AT_ONCE) {
                    let room = self.max_bytes.saturating_sub(packet.len() + SPARE_BYTES);
                    let Some(Ok(next)) =
                        statements.next_if(|next| next.as_ref().is_ok_and(|next| next.len() <= room))
                    else {
                        break;
                    };
                    packet.extend([&*next, WARNINGS]);
                }
                packet
            });
            Some(packet)
        }))
    }

    pub fn inserts<'a>(self, table: &'a Table, rows: &'a Rows) -> Statements<'a> {
        let statement = format!(
            "INSERT INTO {} ({}) VALUES {GAP}",
            sql::table_name(&table.name),
            sql::column_list(table, &rows.columns)
        );
        Self { usual_bytes: INSERT_BYTES, ..self }.split(&statement, rows.rows.len(), |row, out| {
            out.push('(');
            for (place, index) in rows.columns.iter().enumerate() {
                let (cell, column) = (&rows.rows[row][*index], &table.columns[*index]);
                out.push_str(if place == 0 { "" } else { "," });
                // A string would be taken for the bits of its characters.
                out.push_str(if matches!(column.kind, Type::Bits { .. }) { "CAST(" } else { "" });
                write_literal(cell, column, out);
                out.push_str(if matches!(column.kind, Type::Bits { .. }) { " AS UNSIGNED)" } else { "" });
            }
            out.push(')');
        })
    }

    /// The rows of the sets go side by side, with their number last.
    pub fn sets(&self, statement: &str, table: &Table, sets: &[&Rows]) -> Result<Vec<String>> {
        self.split(statement, sets[0].rows.len(), |row, out| {
            out.extend([self.row_keyword, "("]);
            for (cell, column) in cells(sets, row) {
                write_literal(cell, &table.columns[column], out);
                out.push(',');
            }
            out.extend([itoa::Buffer::new().format(row + 1), ")"]);
        })
        .collect()
    }

    pub fn each_row(&self, statement: &str, table: &Table, sets: &[&Rows]) -> Result<Vec<String>> {
        let filled = |row| {
            let cells: Vec<_> = cells(sets, row).collect();
            self.checked(fill(statement, |gap, out| {
                write_literal(cells[gap].0, &table.columns[cells[gap].1], out)
            }))
        };
        (0..sets[0].rows.len()).map(filled).collect()
    }

    fn split<'a>(
        self,
        statement: &str,
        rows: usize,
        write: impl Fn(usize, &mut String) + Send + 'a,
    ) -> Statements<'a> {
        let (start, end) = statement
            .split_once(GAP)
            .map(|(start, end)| (start.to_owned(), end.to_owned()))
            .expect("it has a gap");
        let (most, mut next) =
            (self.usual_bytes.min(self.max_bytes - SPARE_BYTES).saturating_sub(end.len()), 0);
        // The row that did not fit into the statement before.
        let mut left_over = String::new();
        Box::new(std::iter::from_fn(move || {
            let mut open = start.clone() + &std::mem::take(&mut left_over);
            while next < rows && left_over.is_empty() {
                let (before, is_first) = (open.len(), open.len() == start.len());
                open.push_str(if is_first { "" } else { "," });
                write(next, &mut open);
                next += 1;
                if open.len() > most && !is_first {
                    left_over = open.split_off(before + 1);
                    open.pop();
                }
            }
            (open.len() > start.len()).then(|| self.checked(open + &end))
        }))
    }

    /// The server would drop the connection, which looks like an outage.
    fn checked(&self, statement: String) -> Result<String> {
        if statement.len() + SPARE_BYTES <= self.max_bytes {
            return Ok(statement);
        }
        let message =
            format!("the row is too large for the server's max_allowed_packet of {} bytes", self.max_bytes);
        Err(Fault::new(Class::Truncation, Step::Write, "max_allowed_packet", message).into())
    }
}

/// With the values of the query's filter.
pub fn with_lists(statement: &str, query: &Query) -> String {
    fill(statement, |gap, out| {
        let (column, values) = &query.filter[gap];
        for value in values.iter().chain(values.is_empty().then_some(&Cell::Null)) {
            match value {
                Cell::Int(_) => value.write_text(out),
                _ => write_literal(value, &query.table.columns[*column], out),
            }
            out.push(',');
        }
        out.pop();
    })
}

fn fill(statement: &str, write: impl Fn(usize, &mut String)) -> String {
    let mut out = String::new();
    for (index, part) in statement.split(GAP).enumerate() {
        if index % 2 == 0 {
            out.push_str(part)
        } else {
            write(part.parse().expect("a gap's number"), &mut out)
        }
    }
    out
}

fn cells<'a>(sets: &'a [&Rows], row: usize) -> impl Iterator<Item = (&'a Cell, usize)> {
    sets.iter().flat_map(move |set| set.columns.iter().map(move |column| (&set.rows[row][*column], *column)))
}
