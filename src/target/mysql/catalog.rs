//! Tables as `information_schema` describes them.

use std::sync::LazyLock;

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Error, Result};
use regex::Regex;

use super::values::{labels, literal};
use crate::model::{Case, Column, Relation, Table, TableName, Type, Unique, Zone};
use crate::target::sql::table_name;

const TABLES: &str = "SELECT nullif(table_schema, database()), table_name FROM information_schema.tables
    WHERE table_type IN ('BASE TABLE', 'SYSTEM VERSIONED') AND table_schema NOT IN ('mysql', 'sys', 'performance_schema')";

/// The `unlimited` type of a column of text is this and its collation.
pub const COLLATE: &str = "COLLATE ";

/// Name, type, nullable, extra, collation, limit in bytes, comment.
type ColumnRow = (String, String, bool, String, Option<String>, Option<u64>, String);
/// The constraint, the child's schema, table and column, the parent's, and whether a delete cascades.
type ReferenceRow = (String, Option<String>, String, String, Option<String>, String, String, bool);

pub async fn list(connection: &mut Conn) -> Result<Vec<TableName>> {
    connection.query_map(TABLES, |(schema, name)| TableName { schema, name }).await
}

/// The statement that would make the table again. `None` if there is no such table, or we may not see it.
pub async fn definition(connection: &mut Conn, name: &TableName) -> Result<Option<String>> {
    static COUNTER: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?m)^(\).*?) AUTO_INCREMENT=\d+").expect("a pattern"));
    match connection
        .query_first::<mysql_async::Row, _>(format!("SHOW CREATE TABLE {}", table_name(name)))
        .await
    {
        Err(Error::Server(error)) if [1044, 1049, 1102, 1103, 1142, 1146].contains(&error.code) => Ok(None),
        row => Ok(row?
            .and_then(|row| row.get::<Vec<u8>, _>(1))
            .map(|text| COUNTER.replace(&String::from_utf8_lossy(&text), "$1").into())),
    }
}

pub async fn describe(connection: &mut Conn, name: &TableName) -> Result<Option<Table>> {
    // The definition is read first, so that a change meanwhile makes this description stale.
    let Some(version) = definition(connection, name).await? else { return Ok(None) };
    let (schema, own) = (name.schema.as_deref().map_or("database()".into(), literal), literal(&name.name));
    let this = format!("table_schema = {schema} AND table_name = {own}");
    let columns = format!(
        "SELECT column_name, column_type, is_nullable = 'YES', extra, collation_name,
        character_octet_length, column_comment FROM information_schema.columns WHERE {this} ORDER BY ordinal_position"
    );
    let columns = connection.query_map(columns, |row| column(row, &version)).await?;
    let mut table = Table { version, ..Table::new(name.clone(), columns, Vec::new()) };

    let engine = format!(
        "SELECT engine FROM information_schema.tables JOIN information_schema.engines USING (engine) WHERE {this} AND transactions <> 'YES'"
    );
    table.objection = connection.query_first(engine).await?.map(|engine: String| {
        format!(
            "its engine, {engine}, has no transactions; run `ALTER TABLE {} ENGINE = InnoDB`",
            table_name(name).replace('"', "`")
        )
    });

    let uniques = format!(
        "SELECT index_name, column_name, sub_part IS NULL FROM information_schema.statistics
        WHERE {this} AND non_unique = 0 ORDER BY index_name, seq_in_index"
    );
    let parts: Vec<(String, Option<String>, bool)> = connection.query(uniques).await?;
    for index in parts.chunk_by(|a, b| a.0 == b.0) {
        let columns: Vec<_> =
            index.iter().filter_map(|(_, column, _)| table.column(column.as_ref()?)).collect();
        let plain = columns.len() == index.len() && index.iter().all(|(.., is_whole)| *is_whole);
        if let [only] = columns[..] {
            table.constraint_columns.push((index[0].0.clone(), only));
        }
        match index[0].0 == "PRIMARY" {
            true => table.primary_key = columns,
            false => table.uniques.push(Unique { columns, plain, ..Unique::default() }),
        }
    }
    table.constraint_columns.extend(checks(&table));

    let references =
        "SELECT constraint_name, nullif(table_schema, database()), table_name, column_name,
        nullif(referenced_table_schema, database()), referenced_table_name, referenced_column_name,
        (SELECT delete_rule NOT IN ('RESTRICT', 'NO ACTION') FROM information_schema.referential_constraints AS r
            WHERE r.constraint_schema = k.constraint_schema AND r.table_name = k.table_name AND r.constraint_name = k.constraint_name)
        FROM information_schema.key_column_usage AS k WHERE";
    let order = "ORDER BY table_schema, table_name, constraint_name, ordinal_position";
    let own_keys = connection
        .query(format!("{references} {this} AND referenced_table_name IS NOT NULL {order}"))
        .await?;
    let referring =
        format!("{references} referenced_table_schema = {schema} AND referenced_table_name = {own} {order}");
    table.referrers =
        relations(connection.query(referring).await?).map(|(_, from_parent)| from_parent).collect();
    table.foreign_keys = relations(own_keys).map(|(from_child, _)| from_child).collect();
    table.parents = table.foreign_keys.iter().map(|relation| relation.other.clone()).collect();
    Ok(Some(table))
}

/// Each foreign key from its child's side and from its parent's.
fn relations(rows: Vec<ReferenceRow>) -> impl Iterator<Item = (Relation, Relation)> {
    let both = |key: &[ReferenceRow]| {
        let (_, child_schema, child, _, parent_schema, parent, _, cascades) = key[0].clone();
        let (from, to): (Vec<_>, Vec<_>) = key.iter().map(|part| (part.3.clone(), part.6.clone())).unzip();
        let side = |schema, name, columns: &Vec<_>, other_columns: &Vec<_>| Relation {
            other: TableName { schema, name },
            columns: columns.clone(),
            other_columns: other_columns.clone(),
            cascades,
        };
        (side(parent_schema, parent, &from, &to), side(child_schema, child, &to, &from))
    };
    rows.chunk_by(|a, b| (&a.0, &a.1, &a.2) == (&b.0, &b.1, &b.2)).map(both).collect::<Vec<_>>().into_iter()
}

/// The named constraints that mention one column only. MariaDB names a column's own CHECK after the column.
fn checks(table: &Table) -> Vec<(String, usize)> {
    let constraint = |line: &str| {
        let (name, rest) = line.trim().strip_prefix("CONSTRAINT \"")?.split_once('"')?;
        let rest = rest.split(" REFERENCES ").next()?;
        let mut mentioned = (0..table.columns.len())
            .filter(|column| rest.contains(&format!("\"{}\"", table.columns[*column].name)));
        mentioned.next().filter(|_| mentioned.next().is_none()).map(|column| (name.into(), column))
    };
    let own = table
        .columns
        .iter()
        .enumerate()
        .map(|(index, column)| (format!("{}.{}", table.name.name, column.name), index));
    table.version.lines().filter_map(constraint).chain(own).collect()
}

fn column(
    (name, declared, nullable, extra, collation, bytes, comment): ColumnRow,
    definition: &str,
) -> Column {
    // MariaDB's JSON is text with a CHECK.
    let is_json = definition.contains(&format!("CHECK (json_valid({}))", crate::target::sql::quote(&name)));
    let kind = match collation.as_deref() {
        _ if is_json => Type::Json { parsed: false },
        Some(collation) => text_type(&declared, collation, bytes),
        None => other_type(&declared, comment.trim().eq_ignore_ascii_case("utc")),
    };
    let unlimited = collation.map_or_else(|| declared.clone(), |collation| format!("{COLLATE}{collation}"));
    let generated = ["VIRTUAL", "STORED", "PERSISTENT"].iter().any(|word| extra.contains(word));
    Column { name, kind, declared, unlimited, nullable, generated, immutable: false }
}

fn numbers(declared: &str) -> (Option<u32>, Option<u32>) {
    let mut numbers = declared.split(['(', ',', ')']).skip(1).map(|number| number.parse().ok());
    (numbers.next().flatten(), numbers.next().flatten())
}

fn text_type(declared: &str, collation: &str, bytes: Option<u64>) -> Type {
    let case = if collation.ends_with("_ci") { Case::Ignored } else { Case::Matters };
    match declared.split('(').next().unwrap_or_default() {
        "enum" => Type::Enum(labels(declared).into()),
        name @ ("char" | "varchar") => {
            Type::Text { length: numbers(declared).0, padded: name == "char", case }
        }
        "tinytext" | "text" | "mediumtext" if collation.starts_with("utf8") => {
            Type::ShortText { bytes: bytes.unwrap_or(0) as u32 }
        }
        _ => Type::Text { length: None, padded: false, case },
    }
}

fn other_type(declared: &str, is_utc: bool) -> Type {
    let (first, second) = numbers(declared);
    let (digits, limits) = (first.unwrap_or(0) as u8, first.zip(second).map(|(p, s)| (p as i32, s as i32)));
    let integer =
        |bits| if declared.contains("unsigned") { Type::Unsigned { bits } } else { Type::Int { bits } };
    match declared.split(['(', ' ']).next().unwrap_or_default() {
        "tinyint" => integer(8),
        "smallint" | "year" => integer(16),
        "mediumint" => integer(24),
        "int" => integer(32),
        "bigint" => integer(64),
        // A float with a scale is rounded to it.
        "decimal" | "float" | "double" if limits.is_some() => Type::Decimal { limits },
        "float" => Type::Float32,
        "double" => Type::Float64,
        "bit" => Type::Bits { length: first, varying: false },
        "binary" | "varbinary" | "tinyblob" | "blob" | "mediumblob" | "longblob" => Type::Bytes,
        "json" => Type::Json { parsed: true },
        "uuid" => Type::Uuid,
        "date" => Type::Date,
        // It runs from -838 to 838 hours.
        "time" => Type::interval(digits),
        "datetime" if !is_utc => Type::Timestamp { digits, zone: Zone::Without },
        "datetime" | "timestamp" => Type::Timestamp { digits, zone: Zone::With },
        name if name.starts_with("geom")
            || ["point", "linestring", "polygon"].iter().any(|shape| name.ends_with(shape)) =>
        {
            Type::Geometry { text: false }
        }
        _ => Type::Other,
    }
}
