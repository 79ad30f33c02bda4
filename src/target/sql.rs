//! The statements of every SQL target, over a thin dialect. No value is ever part of their text here.

use std::ops::Range;

use super::{Find, Query, Rows};
use crate::model::{Cell, Column, Field, Row, Table, TableName, Type};
use crate::target::Alteration;

/// Parameters are numbered from 0 here. The target table is always `t`.
pub trait Dialect {
    /// Follows `UPDATE`.
    const ON_CONFLICT: &str;

    /// The rows that a statement gets in `parameters` arrays, as a relation `s` whose column `n`
    /// counts from 1. `None` where a statement takes one row and is run for each.
    fn row_source(parameters: usize) -> Option<String>;

    fn value(parameter: usize, column: &Column) -> String;

    fn assigned(parameter: usize, column: &Column) -> String {
        Self::value(parameter, column)
    }

    /// Matches a row of `table` against the values from parameter `first` on, NULL against NULL too.
    /// Returns the relation to use in place of `source`, and a condition that holds for one match only.
    fn one_twin(table: &Table, by: &Rows, first: usize, source: Option<String>) -> (Option<String>, String);

    /// The condition that a column holds one of the `count` values in a parameter.
    fn among(column: &Column, parameter: usize, count: usize) -> String;

    /// The type of a new column that loses nothing of a field.
    fn spell(kind: &Type, is_key: bool) -> String;

    fn update(name: &str, source: Option<String>, assignments: Vec<String>, condition: &str) -> String {
        let (assignments, from) = (assignments.join(", "), clause("FROM", source));
        format!("UPDATE{} {name} AS t SET {assignments}{from} WHERE {condition}", Self::ON_CONFLICT)
    }

    fn delete(name: &str, source: Option<String>, condition: &str) -> String {
        format!("DELETE FROM {name} AS t{} WHERE {condition}", clause("USING", source))
    }
}

pub fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub fn table_name(name: &TableName) -> String {
    name.schema.iter().chain([&name.name]).map(|part| quote(part)).collect::<Vec<_>>().join(".")
}

pub fn list(items: impl IntoIterator<Item = String>, separator: &str) -> String {
    items.into_iter().collect::<Vec<_>>().join(separator)
}

pub fn column_list(table: &Table, columns: &[usize]) -> String {
    list(columns.iter().map(|index| quote(&table.columns[*index].name)), ", ")
}

/// Each column's quoted name with its value, the first being parameter `first`.
pub fn pairs<'a, D: Dialect>(
    table: &'a Table,
    columns: &'a [usize],
    first: usize,
) -> impl Iterator<Item = (String, String)> + use<'a, D> {
    let columns = columns.iter().map(|index| &table.columns[*index]).zip(first..);
    columns.map(|(column, parameter)| (quote(&column.name), D::value(parameter, column)))
}

pub fn create<D: Dialect>(table: &Table, indexes: &[&[usize]]) -> String {
    let definition = |column: &Column| format!("{} {}", quote(&column.name), D::spell(&column.kind, false));
    let (name, columns) = (table_name(&table.name), list(table.columns.iter().map(definition), ", "));
    let key = column_list(table, &table.primary_key);
    let mut sql = format!("CREATE TABLE IF NOT EXISTS {name} ({columns}, PRIMARY KEY ({key}));");
    for indexed in indexes {
        let index = quote(&format!("{}_{}", table.name.name, table.columns[indexed[0]].name));
        sql += &format!(" CREATE INDEX IF NOT EXISTS {index} ON {name} ({});", column_list(table, indexed));
    }
    sql
}

/// Creates the table, or adds the columns.
pub fn alter<D: Dialect>(Alteration { table, added, key, .. }: &Alteration) -> String {
    let definition = |field: &Field| {
        format!(
            "{} {}",
            quote(&field.name),
            D::spell(field.kind.as_ref().unwrap_or(&Type::Other), key.contains(&field.name))
        )
    };
    let name = table_name(&table.name);
    if !table.columns.is_empty() {
        return list(
            added.iter().map(|field| format!("ALTER TABLE {name} ADD COLUMN {}", definition(field))),
            "; ",
        );
    }
    let key = (!key.is_empty())
        .then(|| format!("PRIMARY KEY ({})", list(key.iter().map(|name| quote(name)), ", ")));
    format!("CREATE TABLE {name} ({})", list(added.iter().map(definition).chain(key), ", "))
}

/// Takes the columns of `set`, then those of `find`.
pub fn update<D: Dialect>(table: &Table, find: &Find, set: &Rows) -> String {
    let (source, mut condition) = matching::<D>(table, find, set.columns.len());
    let mut assignments = Vec::new();
    for (parameter, index) in set.columns.iter().enumerate() {
        let (name, value) =
            (quote(&table.columns[*index].name), D::assigned(parameter, &table.columns[*index]));
        // A column that cannot be set must agree already, or the row is not counted and so not believed.
        match table.columns[*index].immutable {
            true => condition += &format!(" AND t.{name} = {value}"),
            false => assignments.push(format!("{name} = {value}")),
        }
    }
    D::update(&table_name(&table.name), source, assignments, &condition)
}

pub fn delete<D: Dialect>(table: &Table, find: &Find) -> String {
    let (source, condition) = matching::<D>(table, find, 0);
    D::delete(&table_name(&table.name), source, &condition)
}

/// Unlike `TRUNCATE`, it obeys foreign keys, lets readers go on, and never commits by itself.
pub fn delete_all(table: &Table) -> String {
    format!("DELETE FROM {}", table_name(&table.name))
}

/// Yields the number of each row that exists.
pub fn find<D: Dialect>(table: &Table, find: &Find) -> String {
    let (source, condition) = matching::<D>(table, find, 0);
    let number = if source.is_some() { "s.n" } else { "1" };
    let (name, from) = (table_name(&table.name), clause("FROM", source));
    format!("SELECT {number}{from} WHERE EXISTS (SELECT 1 FROM {name} AS t WHERE {condition})")
}

/// Yields the query's columns and then one more: their count if `counting`, else nothing of use.
pub fn select<D: Dialect>(query: &Query, counting: bool) -> String {
    let table = query.table;
    let names = |columns: &[usize]| (!columns.is_empty()).then(|| column_list(table, columns));
    let last = if counting { "count(*)" } else { "1" };
    let selected = list(names(&query.columns).into_iter().chain([last.into()]), ", ");
    let among = |(parameter, (column, values)): (usize, &(usize, Vec<Cell>))| {
        D::among(&table.columns[*column], parameter, values.len())
    };
    let within = query.within.as_ref().map(|(column, Range { start, end })| {
        format!("{0} >= {start} AND {0} < {end}", column_list(table, &[*column]))
    });
    let filter = Some(list(query.filter.iter().enumerate().map(among).chain(within), " AND "))
        .filter(|all| !all.is_empty());
    [
        format!("SELECT {selected} FROM {}", table_name(&table.name)),
        clause("WHERE", filter),
        clause("GROUP BY", names(&query.columns).filter(|_| counting)),
        clause("ORDER BY", names(&query.order)),
        clause("LIMIT", query.limit.map(|limit| limit.to_string())),
    ]
    .concat()
}

/// Spreads a result of `select` over the table's width. `cell` reads it by place and type.
pub fn result_row<E>(query: &Query, mut cell: impl FnMut(usize, &Type) -> Result<Cell, E>) -> Result<Row, E> {
    let mut row = vec![Cell::Absent; query.table.columns.len()];
    for (place, column) in query.columns.iter().enumerate() {
        row[*column] = cell(place, &query.table.columns[*column].kind)?;
    }
    Ok(row)
}

fn matching<D: Dialect>(table: &Table, find: &Find, first: usize) -> (Option<String>, String) {
    let source = D::row_source(first + find.by.columns.len());
    if find.one_twin {
        return D::one_twin(table, &find.by, first, source);
    }
    let equal = pairs::<D>(table, &find.by.columns, first).map(|(name, value)| format!("t.{name} = {value}"));
    (source, list(equal, " AND "))
}

fn clause(keyword: &str, body: Option<String>) -> String {
    body.map(|body| format!(" {keyword} {body}")).unwrap_or_default()
}
