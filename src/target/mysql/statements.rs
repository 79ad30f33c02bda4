//! Fills a statement's gaps with rows, in as many statements as the server's largest packet calls for.

use super::dialect::GAP;
use super::values::write_literal;
use crate::model::{Cell, Class, Fault, Step, Table, Type};
use crate::target::{Query, Result, Rows, sql};

/// Left for the packet's own header.
const SPARE_BYTES: usize = 64;

pub struct Packets {
    /// No statement is longer.
    pub max_bytes: usize,
    /// One of several rows is no longer.
    pub usual_bytes: usize,
    /// Goes before each row of a VALUES that stands for a table.
    pub row_keyword: &'static str,
}

impl Packets {
    pub fn inserts(&self, table: &Table, rows: &Rows) -> Result<Vec<String>> {
        let statement = format!(
            "INSERT INTO {} ({}) VALUES {GAP}",
            sql::table_name(&table.name),
            sql::column_list(table, &rows.columns)
        );
        self.split(&statement, rows.rows.len(), |row, out| {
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

    fn split(&self, statement: &str, rows: usize, write: impl Fn(usize, &mut String)) -> Result<Vec<String>> {
        let (start, end) = statement.split_once(GAP).expect("it has a gap");
        let room = self.usual_bytes.min(self.max_bytes - SPARE_BYTES).saturating_sub(end.len());
        let (mut statements, mut open) = (Vec::new(), start.to_owned());
        for row in 0..rows {
            let before = open.len();
            open.push_str(if row == 0 { "" } else { "," });
            write(row, &mut open);
            if open.len() > room && row > 0 {
                let next = [start, &open[before + 1..]].concat();
                open.truncate(before);
                statements.push(std::mem::replace(&mut open, next));
            }
        }
        statements
            .into_iter()
            .chain((rows > 0).then_some(open))
            .map(|statement| self.checked(statement + end))
            .collect()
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
