//! Finds which of many rows have a document, in few queries.

use bson::{Bson, Document, doc};
use foldhash::HashMap;
use futures_util::TryStreamExt;

use super::{MongoDb, documents, values};
use crate::model::{Cell, Check, Table, document};
use crate::target::{Find, Result, Rows};

const ROWS_IN_A_LIST: usize = 2000;
/// The server plans each branch of an `$or` by itself.
const ROWS_IN_A_CHOICE: usize = 200;

type Identity = Vec<String>;

fn of_row(table: &Table, row: &[Cell], columns: &[usize]) -> Result<Identity> {
    columns
        .iter()
        .map(|column| documents::value(table, row, *column).map(|value| values::identity(&value)))
        .collect()
}

fn of_document(table: &Table, document: &Document, columns: &[usize]) -> Identity {
    columns
        .iter()
        .map(|column| values::identity(document.get(&table.columns[*column].name).unwrap_or(&Bson::Null)))
        .collect()
}

/// Filters that together match every document with the values of any of the rows.
pub fn filters(table: &Table, rows: &[&[Cell]], columns: &[usize]) -> Result<Vec<Document>> {
    let is_plain = |row: &&[Cell]| {
        !matches!(&row[columns[0]], Cell::Json(_) | Cell::Array(_))
            && !matches!(&row[columns[0]], Cell::Bson(value) if matches!(**value, Bson::Document(_) | Bson::RegularExpression(_)))
    };
    let name = &table.columns[columns[0]].name;
    if columns.len() == 1 && !documents::is_awkward(name) && rows.iter().all(is_plain) {
        let list = |rows: &[&[Cell]]| {
            rows.iter().map(|row| documents::value(table, row, columns[0])).collect::<Result<Vec<_>>>()
        };
        return rows
            .chunks(ROWS_IN_A_LIST)
            .map(|rows| Ok(doc! { name: documents::as_a_whole(name, doc! { "$in": list(rows)? }) }))
            .collect();
    }
    let choice = |rows: &[&[Cell]]| {
        rows.iter().map(|row| documents::filter(table, row, columns)).collect::<Result<Vec<_>>>()
    };
    rows.chunks(ROWS_IN_A_CHOICE).map(|rows| Ok(doc! { "$or": choice(rows)? })).collect()
}

impl MongoDb {
    pub(super) async fn exist(
        &mut self,
        table: &Table,
        Find { by, one_twin }: &Find<'_>,
    ) -> Result<Vec<bool>> {
        let mut exists = Vec::new();
        if *one_twin {
            for row in &by.rows {
                exists.push(self.first(table, documents::filter(table, row, &by.columns)?).await?.is_some());
            }
            return Ok(exists);
        }
        let found = self.holders(table, &by.rows, &by.columns, &[]).await?;
        by.rows.iter().map(|row| Ok(found.contains_key(&of_row(table, row, &by.columns)?))).collect()
    }

    pub(super) async fn suspects(
        &mut self,
        table: &Table,
        key: &[usize],
        rows: &[&[Cell]],
    ) -> Result<Vec<usize>> {
        let mut suspects = Vec::new();
        for unique in table.uniques.iter().filter(|unique| unique.columns != key) {
            // A missing value collides with another, unless the index leaves such documents out.
            let claims = |row: &[Cell]| {
                unique
                    .columns
                    .iter()
                    .any(|c| if unique.condition.is_some() { row[*c].is_value() } else { row[*c].is_given() })
            };
            let (indexes, claiming): (Vec<_>, Vec<_>) =
                rows.iter().copied().enumerate().filter(|(_, row)| claims(row)).unzip();
            // An index on an array holds each of its items.
            let is_scalar = |cell: &Cell| {
                !matches!(cell, Cell::Array(_) | Cell::Json(_) | Cell::Patch(_) | Cell::Unchanged)
                    && !matches!(cell, Cell::Bson(value) if value.as_array().is_some())
            };
            if unique.expressions.is_empty()
                || !claiming.iter().all(|row| unique.columns.iter().all(|column| is_scalar(&row[*column])))
            {
                suspects.extend(indexes);
                continue;
            }
            let mut holders = self.holders(table, &claiming, &unique.columns, key).await?;
            for (index, row) in indexes.into_iter().zip(claiming) {
                let own = of_row(table, row, key)?;
                let holder = holders.insert(of_row(table, row, &unique.columns)?, own.clone());
                suspects
                    .extend(holder.is_some_and(|holder| key.is_empty() || holder != own).then_some(index));
            }
        }
        Ok(suspects)
    }

    /// The indexes of the rows whose value the validator refuses. It is asked outside the transaction.
    pub(super) async fn breaking(
        &self,
        table: &Table,
        check: &Check,
        rows: &[&[Cell]],
    ) -> Option<Vec<usize>> {
        let (column, rule) =
            (check.columns[0], document::from_json(serde_json::from_str(&check.condition).ok()?)?);
        let sent = |(index, row): (usize, &&[Cell])| {
            let is_written = row[column].is_given() && !matches!(row[column], Cell::Removed | Cell::Patch(_));
            let value = documents::value(table, row, column).ok().filter(|_| is_written)?;
            Some(doc! { "_id": index as i64, &check.name: value })
        };
        let stages = [
            doc! { "$documents": { "$literal": Vec::from_iter(rows.iter().enumerate().filter_map(sent)) } },
            doc! { "$match": { "$nor": [{ "$jsonSchema": { "properties": { &check.name: rule } } }] } },
        ];
        let found: Vec<Document> =
            self.database(&table.name).aggregate(stages).await.ok()?.try_collect().await.ok()?;
        found.iter().map(|document| document.get_i64("_id").ok().map(|index| index as usize)).collect()
    }

    /// Leaves out the rows whose document has that value already, since an update that changes nothing is not validated.
    pub(super) async fn changing(
        &mut self,
        table: &Table,
        check: &Check,
        rows: &[&[Cell]],
        mut found: Vec<usize>,
    ) -> Result<Vec<usize>> {
        let mut keys =
            [&table.primary_key].into_iter().chain(table.uniques.iter().map(|unique| &unique.columns));
        let is_sent = |key: &&Vec<usize>| {
            !key.is_empty() && found.iter().all(|row| key.iter().all(|column| rows[*row][*column].is_value()))
        };
        let Some(key) = keys.find(is_sent).filter(|_| !found.is_empty()) else { return Ok(Vec::new()) };
        let by = Rows {
            columns: [&key[..], &check.columns].concat(),
            rows: found.iter().map(|row| rows[*row]).collect(),
        };
        let mut is_stored = self.exist(table, &Find::all(by)).await?.into_iter();
        found.retain(|_| is_stored.next() == Some(false));
        Ok(found)
    }

    /// By their values in `columns`, the keys of the documents that have the values of one of the rows.
    async fn holders(
        &mut self,
        table: &Table,
        rows: &[&[Cell]],
        columns: &[usize],
        key: &[usize],
    ) -> Result<HashMap<Identity, Identity>> {
        let mut holders = HashMap::default();
        for filter in filters(table, rows, columns)? {
            let note = |found: Document| {
                _ = holders.insert(of_document(table, &found, columns), of_document(table, &found, key))
            };
            self.read(table, vec![doc! { "$match": filter }], &[columns, key].concat(), note).await?;
        }
        Ok(holders)
    }
}
