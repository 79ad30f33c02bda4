//! SQLite's share of the SQL.

use rusqlite::types::Value;

use crate::model::{Cell, Column, Table, Type, Zone};
use crate::target::Rows;
use crate::target::sql::{self, list, quote};

pub struct Dialect;

impl sql::Dialect for Dialect {
    /// It overrides a table's own `ON CONFLICT REPLACE` or `IGNORE`, which would lose a row unnoticed.
    const ON_CONFLICT: &str = " OR ABORT";

    fn row_source(_: usize) -> Option<String> {
        None
    }

    fn value(parameter: usize, _: &Column) -> String {
        format!("?{}", parameter + 1)
    }

    fn one_twin(
        table: &Table,
        Rows { columns, .. }: &Rows,
        first: usize,
        _: Option<String>,
    ) -> (Option<String>, String) {
        let same = sql::pairs::<Self>(table, columns, first)
            .map(|(name, value)| format!("{name} IS {value} COLLATE BINARY"));
        let (name, same) = (sql::table_name(&table.name), list(same, " AND "));
        // A column of that name hides the row's id.
        let is_free = |id: &&str| !table.columns.iter().any(|column| column.name.eq_ignore_ascii_case(id));
        let id = ["_rowid_", "rowid"].into_iter().find(is_free).unwrap_or("oid");
        (None, format!("t.{id} = (SELECT {id} FROM {name} WHERE {same} LIMIT 1)"))
    }

    /// None has a limit, since SQLite cannot widen a type later.
    fn spell(kind: &Type, _: bool) -> String {
        let name = match kind {
            Type::Bool => "boolean",
            Type::Int { .. } => "bigint",
            Type::Unsigned { .. } | Type::Decimal { .. } => "decimal_text",
            Type::Float32 | Type::Float64 => "double",
            Type::Bytes => "blob",
            Type::Uuid => "uuid_text",
            Type::Json { .. } | Type::Array(_) => "json_text",
            Type::Bits { .. } => "varbit_text",
            Type::Date => "date",
            Type::Time { .. } | Type::Interval { .. } => "interval_text",
            Type::Timestamp { zone: Zone::With, .. } => "timestamptz",
            Type::Timestamp { .. } => "timestamp",
            _ => "text",
        };
        name.into()
    }

    fn among(column: &Column, parameter: usize, count: usize) -> String {
        match count {
            1 => format!("{} = ?{}", quote(&column.name), parameter + 1),
            _ => format!("{} IN (SELECT value FROM json_each(?{}))", quote(&column.name), parameter + 1),
        }
    }
}

pub fn insert(table: &Table, columns: &[usize], rows: usize) -> String {
    // FAIL keeps no journal of the statement. What it leaves is undone with the attempt.
    let on_conflict = if rows > 1 { " OR FAIL" } else { <Dialect as sql::Dialect>::ON_CONFLICT };
    let into = format!("INSERT{on_conflict} INTO {}", sql::table_name(&table.name));
    if columns.is_empty() {
        return format!("{into} DEFAULT VALUES");
    }
    let row = format!("({})", vec!["?"; columns.len()].join(", "));
    format!("{into} ({}) VALUES {}", sql::column_list(table, columns), vec![row; rows].join(", "))
}

pub fn among_parameter(values: &[Cell]) -> Value {
    match values {
        [Cell::Int(only)] => Value::Integer(*only),
        [only] => Value::Text(only.to_text()),
        _ => Value::Text(Cell::Array(values.into()).to_text()),
    }
}
