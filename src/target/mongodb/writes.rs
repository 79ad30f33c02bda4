//! Inserts, updates and deletes, as many to a command as its size allows.

use bson::{Bson, Document, RawArrayBuf, RawDocumentBuf, doc, rawdoc};

use super::documents::{self, MAX_DOCUMENT_BYTES, encoded};
use super::errors::{refusal, write_error};
use super::{MongoDb, lookups};
use crate::model::{Cell, Failure, Table};
use crate::target::{Find, Result, Rows};

const MOST_STATEMENTS: usize = 100_000;

impl MongoDb {
    pub(super) async fn insert(&mut self, table: &Table, rows: &Rows<'_>) -> Result<u64> {
        let new = rows.rows.iter().map(|row| documents::new(table, row, &rows.columns));
        self.send(table, ("insert", "documents"), new).await
    }

    pub(super) async fn update(&mut self, table: &Table, find: &Find<'_>, set: &Rows<'_>) -> Result<u64> {
        let (mut statements, mut matched) = (Vec::new(), 0);
        for (finder, row) in find.by.rows.iter().zip(&set.rows) {
            let filter = documents::filter(table, finder, &find.by.columns)?;
            match documents::update(table, row, &set.columns)? {
                Some(update) => {
                    let is_replacement = update.keys().all(|name| !name.starts_with('$'));
                    statements
                        .push(doc! { "q": filter, "u": update, "multi": !find.one_twin && !is_replacement });
                }
                None => matched += self.rewrite(table, filter, row, &set.columns).await?,
            }
        }
        Ok(matched + self.send(table, ("update", "updates"), statements.into_iter().map(encoded)).await?)
    }

    pub(super) async fn delete(&mut self, table: &Table, Find { by, one_twin }: &Find<'_>) -> Result<u64> {
        let filters = match *one_twin || by.columns.len() > 1 {
            true => {
                by.rows.iter().map(|row| documents::filter(table, row, &by.columns)).collect::<Result<_>>()?
            }
            false => lookups::filters(table, &by.rows, &by.columns)?,
        };
        self.delete_matches(table, filters, *one_twin).await
    }

    pub(super) async fn delete_matches(
        &mut self,
        table: &Table,
        filters: Vec<Document>,
        only_one: bool,
    ) -> Result<u64> {
        let statements =
            filters.into_iter().map(|filter| encoded(doc! { "q": filter, "limit": i32::from(only_one) }));
        self.send(table, ("delete", "deletes"), statements).await
    }

    /// Reads the document and writes it back changed. One whose `_id` changes must be made anew.
    async fn rewrite(
        &mut self,
        table: &Table,
        filter: Document,
        row: &[Cell],
        columns: &[usize],
    ) -> Result<u64> {
        let Some(stored) = self.first(table, filter).await? else { return Ok(0) };
        let id = stored.get("_id").cloned().unwrap_or(Bson::Null);
        let (itself, new) =
            (doc! { "_id": { "$eq": &id } }, documents::changed(table, stored, row, columns)?);
        if new.get("_id") == Some(&id) {
            let statement = doc! { "q": itself, "u": [{ "$replaceWith": { "$literal": new } }] };
            return self.send(table, ("update", "updates"), [encoded(statement)].into_iter()).await;
        }
        self.delete_matches(table, vec![itself], true).await?;
        self.send(table, ("insert", "documents"), [encoded(new)].into_iter()).await
    }

    /// Returns how many documents were inserted, matched or deleted. Nothing is sent if any statement cannot be.
    async fn send(
        &mut self,
        table: &Table,
        (verb, list): (&str, &str),
        statements: impl Iterator<Item = Result<RawDocumentBuf>>,
    ) -> Result<u64> {
        let mut lists: Vec<(RawArrayBuf, usize)> = Vec::new();
        for statement in statements {
            let statement = documents::within_limit(statement?)?;
            let has_room = |(open, count): &(RawArrayBuf, usize)| {
                *count < MOST_STATEMENTS
                    && open.as_bytes().len() + statement.as_bytes().len() < MAX_DOCUMENT_BYTES
            };
            if !lists.last().is_some_and(has_room) {
                lists.push(Default::default());
            }
            let (open, count) = lists.last_mut().expect("there is one");
            open.push(statement);
            *count += 1;
        }
        let mut affected = 0;
        for (statements, _) in lists {
            let name = |name: &str| bson::raw::CString::try_from(name.to_owned()).expect("it holds no NUL");
            let mut command = rawdoc! {};
            command.append(name(verb), &*table.name.name);
            command.append(name(list), statements);
            self.commands += 1;
            let reply = self.database(&table.name).run_raw_command(command).session(&mut self.session).await;
            let reply = reply.map_err(|error| refusal(error, table))?;
            if let Some(error) =
                reply.get_array("writeErrors").ok().and_then(|errors| errors.first()?.as_document())
            {
                return Err(write_error(error, table));
            } else if reply.contains_key("writeConcernError") {
                return Err(Failure::Outage(
                    "MongoDB cannot confirm a write on a majority of its nodes".into(),
                ));
            }
            affected += reply.get_i32("n").unwrap_or(0) as u64;
        }
        Ok(affected)
    }
}
