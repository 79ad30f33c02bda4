//! MongoDB: bulk commands in a transaction. It has no savepoints, and any refusal ends the transaction.

mod address;
mod catalog;
mod documents;
mod errors;
mod lookups;
mod values;
mod writes;

use async_trait::async_trait;
use bson::{Bson, Document, doc};
use futures_util::TryStreamExt;
use mongodb::options::ReadConcern;
use mongodb::{Client, ClientSession, Database};

use super::{Alteration, Capabilities, Constraints, Find, Query, Result, Target, Undone, Write};
use crate::model::{Cell, Failure, Fault, Row, Table, TableName};
use crate::target::ddl_refusal;
use errors::{failure, refusal};

pub use address::Address;

const NAMESPACE_EXISTS: i32 = 48;

struct MongoDb {
    client: Client,
    session: ClientSession,
    /// The application's, in the server's list of sessions.
    name: String,
    capabilities: Capabilities,
    is_in_transaction: bool,
    /// How many writes have been sent and reads refused, and how many had as each open attempt began.
    commands: u64,
    attempts: Vec<u64>,
}

impl MongoDb {
    fn database(&self, name: &TableName) -> Database {
        self.client.database(
            name.schema.as_ref().or(self.capabilities.default_schema.as_ref()).expect("the URL names one"),
        )
    }

    async fn definition(&self, name: &TableName) -> Result<Option<(Document, Vec<Document>)>> {
        catalog::definition(&self.database(name), &name.name).await.map_err(failure)
    }

    /// The documents may have other fields than those of `columns` too.
    async fn read(
        &mut self,
        table: &Table,
        mut stages: Vec<Document>,
        columns: &[usize],
        mut each: impl FnMut(Document) + Send,
    ) -> Result<()> {
        let names = || columns.iter().map(|column| &table.columns[*column].name);
        if !columns.is_empty() && !names().any(|name| documents::is_awkward(name)) {
            stages.push(
                doc! { "$project": names().map(|name| (name.clone(), Bson::Int32(1))).collect::<Document>() },
            );
        }
        let collection = self.database(&table.name).collection::<Document>(&table.name.name);
        let read = async {
            let mut cursor =
                collection.aggregate(stages).batch_size(10_000).session(&mut self.session).await?;
            while let Some(document) = cursor.next(&mut self.session).await {
                each(document?);
            }
            Ok(())
        };
        read.await.inspect_err(|_| self.commands += 1).map_err(|error| refusal(error, table))
    }

    async fn first(&mut self, table: &Table, filter: Document) -> Result<Option<Document>> {
        let mut found = None;
        self.read(table, vec![doc! { "$match": filter }, doc! { "$limit": 1 }], &[], |document| {
            found = Some(document)
        })
        .await?;
        Ok(found)
    }

    async fn make(&self, name: &TableName, command: Document) -> mongodb::error::Result<()> {
        match self.database(name).run_command(command).await {
            Err(error) if errors::code(&error) != Some(NAMESPACE_EXISTS) => Err(error),
            _ => Ok(()),
        }
    }

    async fn may(&self, name: &TableName, actions: &[&str]) -> Result<Option<bool>> {
        let database = self.database(name);
        let status = database
            .run_command(doc! { "connectionStatus": 1, "showPrivileges": true })
            .await
            .map_err(failure)?;
        Ok(catalog::allows(&status, (database.name(), &name.name), actions))
    }
}

fn matching(query: &Query) -> Document {
    let mut filter = Document::new();
    for (column, cells) in &query.filter {
        let column = &query.table.columns[*column];
        let values: Vec<_> = cells.iter().filter_map(|cell| values::to_bson(cell, column).ok()).collect();
        filter.insert(&column.name, doc! { "$in": values });
    }
    filter.extend(query.within.as_ref().map(|(column, range)| {
        (query.table.columns[*column].name.clone(), doc! { "$gte": range.start, "$lt": range.end }.into())
    }));
    doc! { "$match": filter }
}

fn row(query: &Query, mut document: Document) -> Row {
    let mut row = vec![Cell::Absent; query.table.columns.len()];
    query.columns.iter().for_each(|column| {
        row[*column] = values::to_cell(document.remove(&query.table.columns[*column].name))
    });
    row
}

#[async_trait]
impl Target for MongoDb {
    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    async fn list_tables(&mut self) -> Result<Vec<TableName>> {
        let (mut tables, own) = (Vec::new(), self.capabilities.default_schema.clone());
        let mut databases =
            self.client.list_database_names().authorized_databases(true).await.map_err(failure)?;
        databases
            .retain(|name| !["admin", "config", "local"].contains(&&**name) || own.as_ref() == Some(name));
        for database in databases {
            let names = self
                .client
                .database(&database)
                .list_collection_names()
                .authorized_collections(true)
                .await
                .map_err(failure)?;
            let schema = Some(database).filter(|database| own.as_ref() != Some(database));
            tables.extend(names.into_iter().map(|name| TableName { schema: schema.clone(), name }));
        }
        Ok(tables)
    }

    async fn describe(&mut self, name: &TableName) -> Result<Option<Table>> {
        Ok(self.definition(name).await?.map(|definition| catalog::table(name, &definition)))
    }

    async fn are_current(&mut self, tables: &[&Table]) -> Result<bool> {
        for table in tables {
            if self
                .definition(&table.name)
                .await?
                .is_none_or(|definition| catalog::version(&definition) != table.version)
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    async fn create(&mut self, table: &Table, indexes: &[&[usize]]) -> Result<()> {
        self.make(&table.name, catalog::create_ledger(table, indexes))
            .await
            .map_err(|error| refusal(error, table))
    }

    async fn alter(&mut self, Alteration { table, key, .. }: &Alteration<'_>) -> Result<()> {
        if !table.columns.is_empty() {
            return Err(Fault::of_table(
                "ddl",
                "its validator allows no other fields, and Sluicegate never changes a validator",
            )
            .into());
        }
        let fields: Vec<_> = key.iter().map(String::as_str).collect();
        let is_indexed = !fields.is_empty()
            && fields != ["_id"]
            && !fields.iter().any(|field| documents::is_awkward(field));
        let index = is_indexed.then(|| (catalog::PRIMARY_KEY.into(), fields, true));
        self.make(&table.name, catalog::create(&table.name, index.into_iter().collect()))
            .await
            .map_err(|error| ddl_refusal(failure(error)))
    }

    async fn may_use(&mut self, table: &Table) -> Result<Option<bool>> {
        self.may(&table.name, &["find", "insert", "update", "remove", "listIndexes"]).await
    }

    async fn may_create(&mut self, name: &TableName) -> Result<Option<bool>> {
        self.may(name, &["createCollection", "createIndex"]).await
    }

    /// A transaction outlives even a member that is killed, by a minute. A working member never leaves one idle for five seconds.
    async fn evict_frozen(&mut self) -> Result<usize> {
        let admin = self.client.database("admin");
        let idle = [
            doc! { "$currentOp": { "idleSessions": true } },
            doc! { "$match": { "appName": &self.name, "type": "idleSession", "transaction.timeInactiveMicros": { "$gt": 5_000_000 } } },
        ];
        let evict = async {
            let sessions: Vec<Document> =
                admin.aggregate(idle).read_concern(ReadConcern::local()).await?.try_collect().await?;
            let ids: Vec<_> = sessions
                .iter()
                .filter_map(|session| Some(doc! { "id": session.get_document("lsid").ok()?.get("id")? }))
                .collect();
            // With an empty list it would end all of this user's sessions.
            if !ids.is_empty() {
                admin.run_command(doc! { "killSessions": &ids }).await?;
            }
            Ok(ids.len())
        };
        evict.await.map_err(failure)
    }

    async fn begin(&mut self) -> Result<()> {
        self.session.start_transaction().read_concern(ReadConcern::snapshot()).await.map_err(failure)?;
        self.is_in_transaction = true;
        Ok(())
    }

    async fn commit(&mut self) -> Result<()> {
        self.is_in_transaction = false;
        self.session.commit_transaction().await.map_err(failure)
    }

    async fn rollback(&mut self) -> Result<()> {
        self.attempts.clear();
        match std::mem::take(&mut self.is_in_transaction) {
            true => self.session.abort_transaction().await.map_err(failure),
            false => Ok(()),
        }
    }

    async fn begin_attempt(&mut self) -> Result<()> {
        self.attempts.push(self.commands);
        Ok(())
    }

    async fn keep_attempt(&mut self) -> Result<()> {
        self.attempts.pop();
        Ok(())
    }

    async fn undo_attempt(&mut self) -> Result<Undone> {
        if self.attempts.pop() == Some(self.commands) {
            return Ok(Undone::Attempt);
        }
        self.rollback().await.map(|()| Undone::Transaction)
    }

    async fn find(&mut self, table: &Table, find: &Find<'_>) -> Result<Vec<bool>> {
        self.exist(table, find).await
    }

    async fn screen(&mut self, table: &Table, key: &[usize], rows: &[&[Cell]]) -> Result<Vec<usize>> {
        self.suspects(table, key, rows).await
    }

    async fn breaches(
        &mut self,
        table: &Table,
        constraints: Constraints,
        rows: &[&[Cell]],
    ) -> Result<Vec<(usize, Box<Fault>)>> {
        let mut breaches = Vec::new();
        for check in table.checks.iter().filter(|_| constraints == Constraints::Checks) {
            // It is only a hint, and servers before 5.1 cannot give it.
            let found = self.breaking(table, check, rows).await.unwrap_or_default();
            let found = self.changing(table, check, rows, found).await?;
            breaches.extend(found.into_iter().map(|index| (index, errors::breach(check))));
        }
        Ok(breaches)
    }

    async fn write(&mut self, table: &Table, write: &Write<'_>) -> Result<u64> {
        match write {
            Write::Insert(rows) => self.insert(table, rows).await,
            Write::Update { find, set } => self.update(table, find, set).await,
            Write::Delete(find) => self.delete(table, find).await,
            Write::DeleteAll => self.delete_matches(table, vec![Document::new()], false).await,
        }
    }

    /// The statement is a command in extended JSON.
    async fn run_statement(&mut self, statement: &str) -> Result<()> {
        let Some(Bson::Document(command)) =
            serde_json::from_str(statement).ok().and_then(crate::model::document::from_json)
        else {
            return Err(Failure::Misconfigured(
                "on MongoDB, a follow-up is a command in JSON, such as {\"aggregate\": ...}".into(),
            ));
        };
        let any = Table::nameless();
        let reply = self
            .database(&any.name)
            .run_command(command)
            .await
            .map_err(|error| errors::refusal(error, &any))?;
        reply
            .get("writeErrors")
            .map_or(Ok(()), |_| Err(Failure::Unknown("MongoDB refuses some of its writes".into())))
    }

    async fn scan(&mut self, query: &Query<'_>, each: &mut (dyn FnMut(Row) + Send)) -> Result<()> {
        let order: Document = query
            .order
            .iter()
            .map(|column| (query.table.columns[*column].name.clone(), Bson::Int32(1)))
            .collect();
        let mut stages = vec![matching(query)];
        stages.extend((!order.is_empty()).then(|| doc! { "$sort": order }));
        stages.extend(query.limit.map(|limit| doc! { "$limit": limit as i64 }));
        self.read(query.table, stages, &query.columns, |document| each(row(query, document))).await
    }

    async fn count(&mut self, query: &Query<'_>) -> Result<Vec<(Row, u64)>> {
        let names = query.columns.iter().map(|column| &query.table.columns[*column].name);
        let group = doc! { "_id": names.map(|name| (name.clone(), format!("${name}").into())).collect::<Document>(), "count": { "$sum": 1_i64 } };
        let mut counts = Vec::new();
        let note = |found: Document| {
            counts.push((
                row(query, found.get_document("_id").cloned().unwrap_or_default()),
                found.get_i64("count").unwrap_or(0) as u64,
            ));
        };
        self.read(query.table, vec![matching(query), doc! { "$group": group }], &[], note).await?;
        Ok(counts)
    }
}
