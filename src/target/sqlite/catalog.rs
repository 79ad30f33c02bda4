//! Tables as SQLite's pragmas describe them. SQLite does not enforce declared limits, so the check does.

use rusqlite::{Connection, Result, Row};

use super::values::Affinity;
use crate::model::{Case, Column, Relation, Table, TableName, Type, Unique, Zone};

const TABLES: &str =
    "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite\\_%' ESCAPE '\\'";
const COLUMNS: &str = r#"SELECT name, type, "notnull", hidden, pk FROM pragma_table_xinfo(?) ORDER BY cid"#;
const UNIQUES: &str = r#"SELECT name, origin = 'pk', partial FROM pragma_index_list(?) WHERE "unique""#;
const TRIGGERS: &str = "SELECT 1 FROM sqlite_schema WHERE type = 'trigger' AND tbl_name = ? COLLATE NOCASE";
const INDEX_PARTS: &str = "SELECT cid, coll = 'NOCASE' COLLATE NOCASE FROM pragma_index_xinfo(?) WHERE key";
/// A row for each column of each foreign key. One that names no column in its parent means the primary key.
const RELATIONS: &str = r#"
    SELECT child.name, parent.name, k.id, k.on_delete NOT IN ('NO ACTION', 'RESTRICT'), k."from",
           coalesce(k."to", (SELECT name FROM pragma_table_info(parent.name) WHERE pk = k.seq + 1), '')
    FROM sqlite_schema child, pragma_foreign_key_list(child.name) k
    JOIN sqlite_schema parent ON parent.name = k."table" COLLATE NOCASE AND parent.type = 'table'
    WHERE child.type = 'table' AND ? IN (child.name, parent.name) ORDER BY child.name, k.id, k.seq"#;

pub fn list(connection: &Connection) -> Result<Vec<TableName>> {
    connection.prepare(TABLES)?.query_map([], table_name)?.collect()
}

pub fn version(connection: &Connection) -> Result<String> {
    let version: i64 = connection.prepare_cached("PRAGMA schema_version")?.query_row([], |row| row.get(0))?;
    Ok(version.to_string())
}

pub fn describe(connection: &Connection, name: &TableName) -> Result<Option<Table>> {
    let version = version(connection)?;
    let columns = rows(connection, COLUMNS, &name.name, |row| Ok((column(row)?, row.get::<_, i64>(4)?)))?;
    if columns.is_empty() || name.schema.is_some() {
        return Ok(None);
    }
    let primary_key =
        (1..).map_while(|place| columns.iter().position(|(_, found)| *found == place)).collect();
    let mut table =
        Table::new(name.clone(), columns.into_iter().map(|(column, _)| column).collect(), primary_key);
    table.version = version;
    table.is_predictable = rows(connection, TRIGGERS, &name.name, |_| Ok(()))?.is_empty();
    let parts = rows(connection, RELATIONS, &name.name, |row| {
        <(String, String, i64, bool, String, String)>::try_from(row)
    })?;
    for key in parts.chunk_by(|a, b| (&a.0, a.2) == (&b.0, b.2)) {
        let (child, parent, _, cascades, ..) = key[0].clone();
        let (from, to): (Vec<_>, Vec<_>) = key.iter().map(|part| (part.4.clone(), part.5.clone())).unzip();
        if child == name.name {
            table.parents.push(TableName::bare(&parent));
            table.foreign_keys.push(Relation {
                other: TableName::bare(&parent),
                columns: from.clone(),
                other_columns: to.clone(),
                cascades,
            });
        }
        if parent == name.name {
            table.referrers.push(Relation {
                other: TableName::bare(&child),
                columns: to,
                other_columns: from,
                cascades,
            });
        }
    }
    for unique in rows(connection, UNIQUES, &name.name, |row| <(String, bool, bool)>::try_from(row))? {
        let (index, is_primary, is_partial) = unique;
        let parts = rows(connection, INDEX_PARTS, &index, |row| <(i64, bool)>::try_from(row))?;
        // An expression has a negative column number.
        let columns: Vec<_> = parts.iter().filter_map(|(column, _)| usize::try_from(*column).ok()).collect();
        if !is_primary {
            let plain = !is_partial && columns.len() == parts.len();
            table.uniques.push(Unique { columns, plain, ..Unique::default() });
            continue;
        }
        for (column, (_, ignores_case)) in columns.into_iter().zip(parts) {
            if let (Type::Text { case, .. }, true) = (&mut table.columns[column].kind, ignores_case) {
                *case = Case::IgnoredInAscii;
            }
        }
    }
    Ok(Some(table))
}

fn rows<T>(
    connection: &Connection,
    sql: &str,
    name: &str,
    read: impl FnMut(&Row) -> Result<T>,
) -> Result<Vec<T>> {
    connection.prepare_cached(sql)?.query_map([name], read)?.collect()
}

fn table_name(row: &Row) -> Result<TableName> {
    Ok(TableName { schema: None, name: row.get(0)? })
}

fn column(row: &Row) -> Result<Column> {
    let (name, declared): (String, String) = (row.get(0)?, row.get(1)?);
    let column = Column::new(&name, declared_type(&declared.to_ascii_lowercase()), &declared);
    Ok(Column { nullable: !row.get::<_, bool>(2)?, generated: row.get::<_, i64>(3)? != 0, ..column })
}

pub fn declared_type(declared: &str) -> Type {
    if let Some(items) = declared.strip_suffix("[]") {
        return Type::Array(declared_type(items.trim()).into());
    }
    let (name, arguments) = declared.split_once('(').unwrap_or((declared, ""));
    let mut numbers = arguments.split([',', ')']).map(|number| number.trim().parse::<u32>().ok());
    let (first, second) = (numbers.next().flatten(), numbers.next().flatten());
    // With no limit declared, SQLite's text keeps all nine digits.
    let digits = first.map_or(9, |digits| digits.min(9) as u8);
    match name.trim().trim_end_matches("_text") {
        "boolean" | "bool" => Type::Bool,
        "smallint" | "int2" => Type::Int { bits: 16 },
        "int" | "integer" | "tinyint" | "mediumint" | "bigint" | "int4" | "int8" => Type::BIGINT,
        "numeric" | "decimal" => {
            Type::Decimal { limits: first.map(|p| (p as i32, second.unwrap_or(0) as i32)) }
        }
        "blob" | "bytea" | "binary" | "varbinary" => Type::Bytes,
        "uuid" => Type::Uuid,
        "json" | "jsonb" => Type::Json { parsed: false },
        "bit" => Type::Bits { length: first.or(Some(1)), varying: false },
        "varbit" | "bit varying" => Type::Bits { length: first, varying: true },
        "date" => Type::Date,
        "time" => Type::Time { digits },
        "timestamp" | "datetime" => Type::Timestamp { digits, zone: Zone::Either },
        "timestamptz" | "timestamp with time zone" => Type::Timestamp { digits, zone: Zone::With },
        "timestamp without time zone" => Type::Timestamp { digits, zone: Zone::Without },
        "interval" => Type::interval(digits),
        _ => match Affinity::of(declared) {
            Affinity::Text => Type::Text { length: first, padded: false, case: Case::Matters },
            Affinity::Real => Type::Float64,
            Affinity::Blob | Affinity::Numeric => Type::Other,
        },
    }
}
