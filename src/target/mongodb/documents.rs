//! Rows as documents, filters and updates. A record's names and values never become operators or paths.

use bson::raw::CStr;
use bson::{Bson, Document, RawBson, RawDocumentBuf, doc};

use super::catalog::OTHER_FIELDS;
use super::values::to_bson;
use crate::model::{Cell, Class, Failure, Fault, Step, Table, document};
use crate::target::{Result, misfit_fault};

pub const MAX_DOCUMENT_BYTES: usize = 16 << 20;

pub fn value(table: &Table, row: &[Cell], column: usize) -> Result<Bson> {
    let column_itself = &table.columns[column];
    to_bson(&row[column], column_itself).map_err(|misfit| misfit_fault(misfit, column_itself).into())
}

/// In a filter or an update, such a name would be a path or an operator.
pub fn is_awkward(name: &str) -> bool {
    name.is_empty() || name.starts_with('$') || name.contains('.')
}

fn fields<'t>(
    table: &'t Table,
    row: &[Cell],
    columns: impl Iterator<Item = usize>,
) -> impl Iterator<Item = Result<(&'t str, Bson)>> {
    let kept = columns.filter(|column| row[*column].is_given() && row[*column] != Cell::Removed);
    kept.map(|column| Ok((&*table.columns[column].name, value(table, row, column)?)))
}

fn whole(table: &Table, row: &[Cell], columns: impl Iterator<Item = usize>) -> Result<Document> {
    fields(table, row, columns).map(|field| field.map(|(name, value)| (name.into(), value))).collect()
}

/// The same, encoded at once. A `Document` would hash and copy each name.
pub fn new(table: &Table, row: &[Cell], columns: &[usize]) -> Result<RawDocumentBuf> {
    let mut raw = RawDocumentBuf::new();
    for field in fields(table, row, columns.iter().copied()) {
        let (name, value) = field?;
        raw.append(<&CStr>::try_from(name).map_err(holds_nul)?, RawBson::try_from(value).map_err(holds_nul)?);
    }
    Ok(raw)
}

pub fn filter(table: &Table, row: &[Cell], columns: &[usize]) -> Result<Document> {
    let (mut filter, mut computed) = (Document::new(), Vec::new());
    for column in columns.iter().filter(|column| table.columns[**column].name != OTHER_FIELDS) {
        let (name, value) = (&table.columns[*column].name, value(table, row, *column)?);
        if is_awkward(name) || value.as_array().is_some() {
            let field = doc! { "$getField": { "$literal": name } };
            computed.push(doc! { "$eq": [{ "$ifNull": [field, Bson::Null] }, { "$literal": value }] });
        } else {
            filter.insert(name, as_a_whole(name, doc! { "$eq": value }));
        }
    }
    filter.extend((!computed.is_empty()).then(|| ("$expr".into(), doc! { "$and": computed }.into())));
    Ok(filter)
}

/// By itself, a condition also matches an array that has such an item. An `_id` is never an array.
pub fn as_a_whole(name: &str, mut condition: Document) -> Document {
    condition.extend((name != "_id").then(|| ("$not".into(), doc! { "$type": "array" }.into())));
    condition
}

/// A replacement or a set of operators. `None` if the change can only be made to a document that has been read.
pub fn update(table: &Table, row: &[Cell], columns: &[usize]) -> Result<Option<Document>> {
    let name = |column: &usize| &*table.columns[*column].name;
    let fields = || columns.iter().filter(|column| name(column) != OTHER_FIELDS);
    if fields().any(|column| {
        is_awkward(name(column)) || name(column) == "_id" || matches!(row[*column], Cell::Patch(_))
    }) {
        return Ok(None);
    } else if fields().count() < columns.len() {
        return whole(table, row, 0..row.len()).map(Some);
    }
    let removed = fields()
        .filter(|column| row[**column] == Cell::Removed)
        .map(|column| (name(column).into(), 1.into()));
    let operators = [("$set", whole(table, row, fields().copied())?), ("$unset", removed.collect())];
    Ok(Some(
        operators
            .into_iter()
            .filter(|(_, fields)| !fields.is_empty())
            .map(|(name, fields)| (name.into(), fields.into()))
            .collect(),
    ))
}

/// The stored document with the change made to it.
pub fn changed(table: &Table, mut stored: Document, row: &[Cell], columns: &[usize]) -> Result<Document> {
    if columns.iter().any(|column| table.columns[*column].name == OTHER_FIELDS) {
        let id = stored.remove("_id").map(|id| ("_id".to_owned(), id));
        return Ok(id.into_iter().chain(whole(table, row, 0..row.len())?).collect());
    }
    let mut padding = document::MOST_PADDING;
    for column in columns {
        let name = &table.columns[*column].name;
        match &row[*column] {
            Cell::Removed => stored.remove(name),
            Cell::Patch(_)
                if stored
                    .keys()
                    .any(|field| field.strip_prefix(name).is_some_and(|rest| rest.starts_with('.'))) =>
            {
                let message =
                    format!("the update may mean a part of `{name}`, or a field with a dot in its name");
                return Err(Fault::new(Class::Data, Step::Write, "ambiguous_path", message)
                    .in_column(name)
                    .into());
            }
            Cell::Patch(patches) => match document::patched(
                &stored.get(name).map_or(Cell::Removed, |old| Cell::Bson(old.clone().into())),
                patches,
                &mut padding,
            ) {
                Cell::Bson(new) => stored.insert(name, (*new).clone()),
                _ => {
                    let message = format!(
                        "the update changes a part of `{name}` that the target's document does not have"
                    );
                    return Err(Fault::new(Class::Data, Step::Write, "no_such_part", message)
                        .in_column(name)
                        .into());
                }
            },
            _ => stored.insert(name, value(table, row, *column)?),
        };
    }
    Ok(stored)
}

pub fn encoded(document: Document) -> Result<RawDocumentBuf> {
    RawDocumentBuf::try_from(&document).map_err(holds_nul)
}

pub fn within_limit(raw: RawDocumentBuf) -> Result<RawDocumentBuf> {
    let too_large = || {
        Fault::new(
            Class::Truncation,
            Step::Write,
            "too_large",
            "the document is larger than MongoDB's 16 MiB",
        )
        .into()
    };
    (raw.as_bytes().len() <= MAX_DOCUMENT_BYTES).then_some(raw).ok_or_else(too_large)
}

fn holds_nul(_: bson::error::Error) -> Failure {
    Fault::new(Class::Data, Step::Write, "nul_character", "a field's name holds a NUL character").into()
}
