//! MySQL's share of the SQL. Its protocol has no arrays, so rows go into the statement as literals.
//! A statement is made with gaps for them, marked by NUL, which no name can hold.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::catalog::COLLATE;
use crate::model::Field;
use crate::model::{Column, Table, Type, Unique, Zone};
use crate::target::sql::{self, list, quote};
use crate::target::{Alteration, Rows};

pub const GAP: char = '\0';

/// With `SETS`, a statement has one gap, for a list of rows. Without, it is for one row, and has a numbered gap for each value.
pub struct Dialect<const SETS: bool>;
pub type Sets = Dialect<true>;
pub type Single = Dialect<false>;

impl<const SETS: bool> Dialect<SETS> {
    fn sent(parameter: usize) -> String {
        if SETS { format!("s.c{parameter}") } else { format!("{GAP}{parameter}{GAP}") }
    }
}

fn exact(text: &str) -> String {
    format!("CAST(CONVERT({text} USING utf8mb4) AS BINARY)")
}

impl<const SETS: bool> sql::Dialect for Dialect<SETS> {
    const ON_CONFLICT: &str = "";

    fn row_source(parameters: usize) -> Option<String> {
        let names = list((0..parameters).map(|parameter| format!("c{parameter}")), ", ");
        SETS.then(|| format!("(WITH s ({names}, n) AS (VALUES {GAP}) SELECT * FROM s) AS s"))
    }

    /// Compared as a string, a value would go by way of a double, or of another collation.
    fn value(parameter: usize, column: &Column) -> String {
        let sent = Self::sent(parameter);
        let cast = match (&column.kind, column.unlimited.strip_prefix(COLLATE)) {
            (_, Some(collation)) if collation.starts_with("utf8mb4") => {
                return format!("CONVERT({sent} USING utf8mb4) COLLATE {collation}");
            }
            // What the character set lacks would become a question mark, and find another row.
            (_, Some(collation)) => {
                let narrow =
                    format!("CONVERT({sent} USING {})", collation.split('_').next().unwrap_or_default());
                return format!(
                    "(CASE WHEN {} = {} THEN {narrow} END) COLLATE {collation}",
                    exact(&narrow),
                    exact(&sent)
                );
            }
            (Type::Int { .. }, _) => "SIGNED".into(),
            (Type::Unsigned { .. } | Type::Bits { .. }, _) => "UNSIGNED".into(),
            (Type::Decimal { limits: Some((precision, scale)) }, _)
                if column.declared.starts_with("decimal") =>
            {
                format!("DECIMAL({precision},{scale})")
            }
            (Type::Float32, _) => "FLOAT".into(),
            (Type::Json { .. }, _) => "JSON".into(),
            (Type::Timestamp { .. }, _) => "DATETIME(6)".into(),
            (Type::Interval { .. }, _) => "TIME(6)".into(),
            _ => return sent,
        };
        format!("CAST({sent} AS {cast})")
    }

    /// Strict mode refuses what a cast would cut. Only bits need one.
    fn assigned(parameter: usize, column: &Column) -> String {
        if let Type::Bits { .. } = column.kind {
            Self::value(parameter, column)
        } else {
            Self::sent(parameter)
        }
    }

    fn one_twin(
        table: &Table,
        Rows { columns, .. }: &Rows,
        first: usize,
        _: Option<String>,
    ) -> (Option<String>, String) {
        let same = sql::pairs::<Self>(table, columns, first).zip(columns).zip(first..).map(
            |(((name, value), column), parameter)| match table.columns[*column].unlimited.starts_with(COLLATE)
            {
                true => format!("{} <=> {}", exact(&name), exact(&Self::sent(parameter))),
                false => format!("{name} <=> {value}"),
            },
        );
        (None, list(same, " AND ") + " LIMIT 1")
    }

    fn among(column: &Column, parameter: usize, _: usize) -> String {
        format!("{} IN ({GAP}{parameter}{GAP})", quote(&column.name))
    }

    /// The rows lead the join, so that each is looked up by its key.
    fn update(name: &str, source: Option<String>, assignments: Vec<String>, condition: &str) -> String {
        let assignments = list(assignments.iter().map(|assignment| format!("t.{assignment}")), ", ");
        format!(
            "UPDATE {}{name} AS t SET {assignments} WHERE {condition}",
            source.map(|s| s + " STRAIGHT_JOIN ").unwrap_or_default()
        )
    }

    fn delete(name: &str, source: Option<String>, condition: &str) -> String {
        match source {
            Some(source) => format!("DELETE t FROM {source} STRAIGHT_JOIN {name} AS t WHERE {condition}"),
            None => format!("DELETE FROM {name} WHERE {condition}"),
        }
    }

    fn spell(kind: &Type, is_key: bool) -> String {
        match kind {
            Type::Bool => "boolean".into(),
            Type::Int { bits: ..=16 } => "smallint".into(),
            Type::Int { bits: ..=32 } => "int".into(),
            Type::Int { .. } => "bigint".into(),
            Type::Unsigned { .. } => "bigint unsigned".into(),
            Type::Float32 | Type::Float64 => "double".into(),
            Type::Decimal { limits: Some((precision @ ..=65, scale @ 0..=30)) } if scale <= precision => {
                format!("decimal({precision},{scale})")
            }
            Type::Decimal { limits: None } => "decimal(65,30)".into(),
            Type::Text { length: Some(length), .. } if *length <= 255 || is_key => {
                format!("varchar({length})")
            }
            Type::Bytes => if is_key { "varbinary(255)" } else { "longblob" }.into(),
            Type::Uuid => "char(36)".into(),
            Type::Json { .. } | Type::Array(_) => "json".into(),
            Type::Bits { length: Some(length @ 1..=64), varying: false } => format!("bit({length})"),
            Type::Date => "date".into(),
            Type::Time { digits: digits @ ..=6 } => format!("time({digits})"),
            // A `timestamp` holds only the years from 1970 to 2038.
            Type::Timestamp { digits: digits @ ..=6, zone: Zone::With } => {
                format!("datetime({digits}) COMMENT 'UTC'")
            }
            Type::Timestamp { digits: digits @ ..=6, .. } => format!("datetime({digits})"),
            _ => if is_key { "varchar(255)" } else { "longtext" }.into(),
        }
    }
}

pub fn ddl(alteration: &Alteration) -> String {
    with_backticks(&sql::alter::<Sets>(alteration))
}

/// Text gets its own collation, since the table's character set may lack characters.
pub fn additions(Alteration { table, added, .. }: &Alteration, collation: &str) -> String {
    let addition = |field: &Field| {
        let kind = <Sets as sql::Dialect>::spell(field.kind.as_ref().unwrap_or(&Type::Other), false);
        let is_text = kind == "longtext" || kind.starts_with("varchar");
        format!(
            "ADD COLUMN {} {kind}{}",
            quote(&field.name),
            if is_text { format!(" {COLLATE}{collation}") } else { String::new() }
        )
    };
    format!("ALTER TABLE {} {}", sql::table_name(&table.name), list(added.iter().map(addition), ", "))
}

/// As a person can run it, in a session where double quotes make a string.
fn with_backticks(statement: &str) -> String {
    static NAME: LazyLock<Regex> = LazyLock::new(|| Regex::new(r#""((?:[^"]|"")*)""#).expect("a pattern"));
    let requoted = |name: &Captures| format!("`{}`", name[1].replace("\"\"", "\"").replace('`', "``"));
    NAME.replace_all(statement, requoted).into()
}

/// An index holds at most 3,072 bytes, and the ledger's have up to three texts.
pub fn create_ledger(table: &Table, indexes: &[&[usize]]) -> String {
    let keys = || indexes.iter().copied().chain([&table.primary_key[..]]);
    let definition = |(index, column): (usize, &Column)| match column.kind {
        Type::Int { .. } => format!("{} bigint", quote(&column.name)),
        _ if keys().any(|key| key.contains(&index)) => format!("{} varbinary(1000)", quote(&column.name)),
        _ => format!("{} longblob", quote(&column.name)),
    };
    let (name, columns) =
        (sql::table_name(&table.name), list(table.columns.iter().enumerate().map(definition), ", "));
    let indexes: String =
        indexes.iter().map(|index| format!(", KEY ({})", sql::column_list(table, index))).collect();
    with_backticks(&format!(
        "CREATE TABLE IF NOT EXISTS {name} ({columns}, PRIMARY KEY ({}){indexes}) ENGINE = InnoDB;",
        sql::column_list(table, &table.primary_key)
    ))
}

/// Yields the number of each row whose value in `unique` another row holds, in the table or earlier among these.
/// The rows have the columns of the index, and then those of the key.
pub fn screen(table: &Table, unique: &Unique, key: &[usize]) -> String {
    let width = unique.columns.len();
    let source = <Sets as sql::Dialect>::row_source(width + key.len()).unwrap_or_default();
    let equal = |columns, first| {
        list(
            sql::pairs::<Sets>(table, columns, first).map(|(name, value)| format!("t.{name} = {value}")),
            " AND ",
        )
    };
    let values = || sql::pairs::<Sets>(table, &unique.columns, 0).map(|(_, value)| value);
    let (held, is_own) =
        (equal(&unique.columns, 0), if key.is_empty() { "false".into() } else { equal(key, width) });
    let owner = match key.len() {
        0 => "s.n".into(),
        count => {
            format!("concat_ws(',', {})", list((width..width + count).map(|n| format!("hex(s.c{n})")), ", "))
        }
    };
    format!(
        "SELECT n FROM (SELECT s.n, {owner} AS owner, lag({owner}) OVER (PARTITION BY {} ORDER BY s.n) AS earlier,
            EXISTS (SELECT 1 FROM {} AS t WHERE {held} AND NOT ({is_own})) AS is_held
        FROM {source} WHERE {}) AS claims WHERE is_held OR owner <> earlier",
        list(values(), ", "),
        sql::table_name(&table.name),
        list((0..width).map(|n| format!("s.c{n} IS NOT NULL")), " AND "),
    )
}
