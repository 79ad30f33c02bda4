//! PostgreSQL's share of the SQL. Values travel in one array for each column.

use std::collections::BTreeSet;

use crate::model::{Check, Column, Table, Type, Unique, Zone};
use crate::target::Rows;
use crate::target::sql::{self, list, quote};

pub struct Dialect;

impl sql::Dialect for Dialect {
    const ON_CONFLICT: &str = "";

    fn row_source(parameters: usize) -> Option<String> {
        let arrays = list((1..=parameters).map(|number| format!("${number}")), ", ");
        let names = list((0..parameters).map(|parameter| format!("c{parameter}")), ", ");
        Some(format!("unnest({arrays}) WITH ORDINALITY AS s({names}, n)"))
    }

    fn value(parameter: usize, column: &Column) -> String {
        format!("s.c{parameter}::{}", column.unlimited)
    }

    /// Rows are compared as text: that matches NULLs, and works for types without `=`. Where whole numbers and times
    /// can be joined first, only their matches are turned into text.
    fn one_twin(
        table: &Table,
        Rows { columns, rows }: &Rows,
        first: usize,
        source: Option<String>,
    ) -> (Option<String>, String) {
        let can_join = |(index, _): &(&usize, usize)| {
            matches!(
                table.columns[**index].kind,
                Type::Int { .. } | Type::Date | Type::Timestamp { .. } | Type::Uuid
            ) && rows.iter().all(|row| row[**index].is_value())
        };
        let join = |(index, parameter): (&usize, usize)| {
            format!(
                "t.{} = {} AND ",
                quote(&table.columns[*index].name),
                Self::value(parameter, &table.columns[*index])
            )
        };
        let joined = String::from_iter(columns.iter().zip(first..).filter(can_join).map(join));
        // In this form the texts are not hashed, which is quick only if the join leaves few rows for each.
        let is_telling = |index: usize| {
            2 * BTreeSet::from_iter(rows.iter().map(|row| row[index].to_text())).len() > rows.len()
        };
        let unhashed = if columns.iter().zip(first..).filter(can_join).any(|(index, _)| is_telling(*index)) {
            " IS TRUE"
        } else {
            ""
        };
        let columns = || columns.iter().map(|index| &table.columns[*index]);
        let stored = list(columns().map(|column| format!("t.{}", quote(&column.name))), ", ");
        let sent =
            list(columns().zip(first..).map(|(column, n)| format!("s.c{n}::{}", column.declared)), ", ");
        let twins = format!(
            "(SELECT DISTINCT ON (s.n) s.*, t.tableoid AS part, t.ctid AS place FROM {} JOIN {} AS t \
             ON {joined}(ROW({stored})::text = ROW({sent})::text){unhashed}) AS s",
            source.unwrap_or_default(),
            sql::table_name(&table.name),
        );
        (Some(twins), "t.tableoid = s.part AND t.ctid = s.place".into())
    }

    fn spell(kind: &Type, _: bool) -> String {
        match kind {
            Type::Bool => "boolean".into(),
            Type::Int { bits: ..=16 } => "smallint".into(),
            Type::Int { bits: ..=32 } => "integer".into(),
            Type::Int { .. } => "bigint".into(),
            Type::Unsigned { .. } => "numeric(20,0)".into(),
            Type::Float32 => "real".into(),
            Type::Float64 => "double precision".into(),
            Type::Decimal { limits: Some((precision @ 1..=1000, scale)) }
                if (0..=*precision).contains(scale) =>
            {
                format!("numeric({precision},{scale})")
            }
            Type::Decimal { .. } => "numeric".into(),
            Type::Text { length: Some(length), .. } => format!("varchar({length})"),
            Type::Bytes => "bytea".into(),
            Type::Uuid => "uuid".into(),
            // Unlike `jsonb`, it takes any JSON, and keeps its text.
            Type::Json { .. } => "json".into(),
            Type::Bits { length: Some(length @ 1..), varying: false } => format!("bit({length})"),
            Type::Bits { .. } => "varbit".into(),
            Type::Date => "date".into(),
            Type::Time { digits: digits @ ..=6 } => format!("time({digits})"),
            Type::Timestamp { digits: digits @ ..=6, zone: Zone::With } => format!("timestamptz({digits})"),
            Type::Timestamp { digits: digits @ ..=6, .. } => format!("timestamp({digits})"),
            Type::Interval { grain: 1000.. } => "interval".into(),
            Type::Array(items) => Self::spell(items, false) + "[]",
            _ => "text".into(),
        }
    }

    /// Only a plain `=` lets an index give its order.
    fn among(column: &Column, parameter: usize, count: usize) -> String {
        let (name, values) = (quote(&column.name), format!("(${}::{}[])", parameter + 1, column.unlimited));
        if count == 1 { format!("{name} = {values}[1]") } else { format!("{name} = ANY{values}") }
    }
}

/// Yields the number of each row whose value in `unique` another row holds, in the table or earlier
/// among these. The index's own expressions are used, so the server decides what is equal.
pub fn screen(table: &Table, unique: &Unique, key: &[usize], columns: &[usize]) -> String {
    let source = <Dialect as sql::Dialect>::row_source(columns.len()).unwrap_or_default();
    let sent = list(
        sql::pairs::<Dialect>(table, columns, 0).map(|(name, value)| format!("{value} AS {name}")),
        ", ",
    );
    let parts = |each: &dyn Fn(usize, &str) -> String, separator| {
        list(unique.expressions.iter().enumerate().map(|(n, expression)| each(n, expression)), separator)
    };
    let computed = parts(&|n, expression| format!("{expression} AS u{n}"), ", ");
    let names = parts(&|n, _| format!("u{n}"), ", ");
    let held = parts(&|n, expression| format!("({expression}) = claim.u{n}"), " AND ");
    let condition = unique.condition.as_deref().unwrap_or("true");
    let owner = format!("ROW({})::text", sql::column_list(table, key));
    let (claimant, holder) = if key.is_empty() { ("sluicegate_n::text", "''") } else { (&*owner, &*owner) };
    format!(
        "WITH sluicegate_claims AS (
           SELECT sluicegate_n AS n, {claimant} AS owner, {computed}
           FROM (SELECT s.n AS sluicegate_n, {sent} FROM {source}) AS s WHERE {condition})
         SELECT n FROM sluicegate_claims AS claim
         WHERE EXISTS (SELECT FROM {} AS t WHERE {held} AND ({condition}) AND {holder} <> claim.owner)
         UNION ALL
         SELECT n FROM (SELECT n, owner, lag(owner) OVER (PARTITION BY {names} ORDER BY n) AS earlier
                        FROM sluicegate_claims WHERE ROW({names}) IS NOT NULL) AS claim
         WHERE owner <> earlier",
        sql::table_name(&table.name)
    )
}

/// Like COPY, it gives identity columns the values that are sent.
pub fn insert(table: &Table, columns: &[usize]) -> String {
    let source = <Dialect as sql::Dialect>::row_source(columns.len()).unwrap_or_default();
    let values = list(sql::pairs::<Dialect>(table, columns, 0).map(|(_, value)| value), ", ");
    let (name, columns) = (sql::table_name(&table.name), sql::column_list(table, columns));
    format!("INSERT INTO {name} ({columns}) OVERRIDING SYSTEM VALUE SELECT {values} FROM {source}")
}

/// Yields the number of each row that breaks it.
pub fn breaking(table: &Table, check: &Check) -> String {
    let source = <Dialect as sql::Dialect>::row_source(check.columns.len()).unwrap_or_default();
    let columns = check.columns.iter().map(|index| &table.columns[*index]).enumerate();
    let sent = list(
        columns.map(|(n, column)| format!("s.c{n}::{} AS {}", column.declared, quote(&column.name))),
        ", ",
    );
    format!(
        "SELECT sluicegate_n FROM (SELECT s.n AS sluicegate_n, {sent} FROM {source}) AS s WHERE NOT ({})",
        check.condition
    )
}

pub fn create_ledger(table: &Table, indexes: &[&[usize]]) -> String {
    // The ledger's bytes are compressed already.
    let blobs = table.columns.iter().filter(|column| column.kind == Type::Bytes);
    let storage = |column: &Column| {
        format!(
            " ALTER TABLE {} ALTER {} SET STORAGE EXTERNAL;",
            sql::table_name(&table.name),
            quote(&column.name)
        )
    };
    sql::create::<Dialect>(table, indexes) + &blobs.map(storage).collect::<String>()
}
