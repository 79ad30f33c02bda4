//! PostgreSQL: COPY for inserts, and one statement over arrays for anything else.

mod address;
mod array;
mod binary;
mod catalog;
mod dialect;
mod errors;
mod text;
mod writes;

use std::pin::pin;

use async_trait::async_trait;
use futures_util::TryStreamExt;
use tokio_postgres::Client;
use tokio_postgres::types::{self, ToSql};

use super::{Capabilities, Find, Query, Result, Rows, Target, Undone, Write, sql};
use crate::model::{Cell, Failure, Fault, Row, Table, TableName, Type, Unique};
use crate::target::{Alteration, Constraints, ddl_refusal};
use array::Array;
use dialect::Dialect;
use errors::{failure, refusal};

pub use address::Address;

/// Settings are made for each transaction, since a pooler may swap the session between two.
/// A wait for a lock ends as an outage, which makes it visible and lets frozen members be evicted.
/// With the usual costs, the planner would rather scan a table of a million rows than look up a batch's keys.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; SET CONSTRAINTS ALL DEFERRED; \
                     SET LOCAL lock_timeout = '3s'; SET LOCAL jit = off; SET LOCAL random_page_cost = 1.1; SET LOCAL cpu_tuple_cost = 0.05";
/// So many are looked up by index without those settings too.
const FEW_KEYS: usize = 100;

/// `IF NOT EXISTS` alone fails when two sessions say it at once.
const DDL_LOCK: &str = "SELECT pg_advisory_xact_lock(hashtext('sluicegate'));";

/// A working member never keeps the server waiting this long inside a transaction.
const EVICT_FROZEN: &str = "\
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE application_name = current_setting('application_name') AND usename = session_user
      AND datname = current_database() AND pid <> pg_backend_pid() AND backend_xid IS NOT NULL
      AND wait_event_type = 'Client' AND state_change < clock_timestamp() - interval '5 seconds'";

struct Postgres {
    client: Client,
    capabilities: Capabilities,
    is_in_transaction: bool,
}

impl Postgres {
    async fn run(&self, sql: &str) -> Result<()> {
        self.client.batch_execute(sql).await.map_err(failure)
    }

    /// The statement that makes the table's schema, if that is missing.
    async fn create_schema(&self, name: &TableName) -> Result<String> {
        Ok(match &name.schema {
            Some(schema) if !catalog::has_schema(&self.client, schema).await.map_err(failure)? => {
                format!("CREATE SCHEMA IF NOT EXISTS {};", sql::quote(schema))
            }
            _ => String::new(),
        })
    }

    async fn alter_locked(&mut self, alteration: &Alteration<'_>) -> Result<()> {
        let table = alteration.table;
        self.run(DDL_LOCK).await?;
        if catalog::versions(&self.client, &[&table.name])
            .await
            .map_err(failure)?
            .remove(0)
            .unwrap_or_default()
            != table.version
        {
            return Err(Failure::Stale);
        }
        let sql = match &alteration.widened {
            None => self.create_schema(&table.name).await? + &sql::alter::<Dialect>(alteration),
            Some((column, kind)) => {
                let (name, column) = (sql::table_name(&table.name), &table.columns[*column].name);
                let collation =
                    catalog::collation_clause(&self.client, &name, column).await.map_err(failure)?;
                let collation = collation.ok_or_else(|| {
                    Fault::of_table("ddl", "its type is a domain, whose rules would be lost")
                })?;
                format!(
                    "ALTER TABLE {name} ALTER {} TYPE {}{collation}",
                    sql::quote(column),
                    <Dialect as sql::Dialect>::spell(kind, false)
                )
            }
        };
        self.run(&sql).await.map_err(ddl_refusal)
    }

    /// Runs a query that yields numbers of rows, and returns their indexes.
    async fn indexes(&self, table: &Table, sql: &str, rows: &Rows<'_>) -> Result<Vec<usize>> {
        self.listed(table, &format!("SELECT ARRAY({sql})"), &[rows]).await
    }

    /// The same for one that yields them in an array.
    async fn listed(&self, table: &Table, sql: &str, sets: &[&Rows<'_>]) -> Result<Vec<usize>> {
        let found = self
            .client
            .query_typed(sql, &parameters(&array::of_rows(table, sets)))
            .await
            .map_err(|error| refusal(error, table))?;
        Ok(found[0].get::<_, Vec<i64>>(0).into_iter().map(|number| number as usize - 1).collect())
    }

    async fn query(
        &self,
        query: &Query<'_>,
        counting: bool,
        mut each: impl FnMut(Row, &tokio_postgres::Row) + Send,
    ) -> std::result::Result<(), tokio_postgres::Error> {
        let arrays: Vec<_> = query
            .filter
            .iter()
            .map(|(column, values)| Array::new(&query.table.columns[*column], values.iter()))
            .collect();
        let sql = sql::select::<Dialect>(query, counting);
        let mut results = pin!(self.client.query_typed_raw(&sql, parameters(&arrays)).await?);
        while let Some(result) = results.try_next().await? {
            let row = sql::result_row(query, |place, kind| {
                let cell = match kind {
                    Type::Int { .. } => result.try_get::<_, Option<i64>>(place)?.map(Cell::Int),
                    Type::Bytes => {
                        result.try_get::<_, Option<Vec<u8>>>(place)?.map(|b| Cell::Bytes(b.into()))
                    }
                    _ => result.try_get::<_, Option<String>>(place)?.map(Cell::text),
                };
                Ok::<_, tokio_postgres::Error>(cell.unwrap_or(Cell::Null))
            })?;
            each(row, &result);
        }
        Ok(())
    }
}

fn parameters(arrays: &[Array]) -> Vec<(&(dyn ToSql + Sync), types::Type)> {
    arrays.iter().map(|array| (array as _, array.kind.clone())).collect()
}

#[async_trait]
impl Target for Postgres {
    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    async fn list_tables(&mut self) -> Result<Vec<TableName>> {
        catalog::list(&self.client).await.map_err(failure)
    }

    async fn describe(&mut self, name: &TableName) -> Result<Option<Table>> {
        catalog::describe(&self.client, name).await.map_err(failure)
    }

    async fn are_current(&mut self, tables: &[&Table]) -> Result<bool> {
        let names: Vec<_> = tables.iter().map(|table| &table.name).collect();
        let versions = catalog::versions(&self.client, &names).await.map_err(failure)?;
        Ok(versions.iter().map(Option::as_ref).eq(tables.iter().map(|table| Some(&table.version))))
    }

    async fn create(&mut self, table: &Table, indexes: &[&[usize]]) -> Result<()> {
        let mut sql = DDL_LOCK.to_owned() + &self.create_schema(&table.name).await?;
        sql += &dialect::create_ledger(table, indexes);
        let created = self.client.batch_execute(&sql).await;
        created.map_err(|error| refusal(error, table))
    }

    async fn alter(&mut self, alteration: &Alteration<'_>) -> Result<()> {
        self.begin().await?;
        let altered = self.alter_locked(alteration).await;
        // A transaction that has failed takes this as a rollback.
        self.commit().await.and(altered)
    }

    async fn may_use(&mut self, table: &Table) -> Result<Option<bool>> {
        catalog::may_use(&self.client, &table.name).await.map_err(failure)
    }

    async fn may_create(&mut self, name: &TableName) -> Result<Option<bool>> {
        catalog::may_create(&self.client, name).await.map(Some).map_err(failure)
    }

    async fn evict_frozen(&mut self) -> Result<usize> {
        Ok(self.client.query_typed(EVICT_FROZEN, &[]).await.map_err(failure)?.len())
    }

    async fn begin(&mut self) -> Result<()> {
        self.is_in_transaction = true;
        self.run(BEGIN).await
    }

    async fn commit(&mut self) -> Result<()> {
        self.is_in_transaction = false;
        self.run("COMMIT").await
    }

    async fn rollback(&mut self) -> Result<()> {
        self.is_in_transaction = false;
        self.run("ROLLBACK").await
    }

    async fn begin_attempt(&mut self) -> Result<()> {
        self.run("SAVEPOINT attempt").await
    }

    async fn keep_attempt(&mut self) -> Result<()> {
        let sql = "SET CONSTRAINTS ALL IMMEDIATE; SET CONSTRAINTS ALL DEFERRED; RELEASE attempt";
        self.client.batch_execute(sql).await.map_err(errors::deferred_refusal)
    }

    async fn undo_attempt(&mut self) -> Result<Undone> {
        self.run("ROLLBACK TO attempt; RELEASE attempt").await?;
        Ok(Undone::Attempt)
    }

    async fn find(&mut self, table: &Table, find: &Find<'_>) -> Result<Vec<bool>> {
        Ok(find.flags(self.indexes(table, &sql::find::<Dialect>(table, find), &find.by).await?))
    }

    async fn update_existing(
        &mut self,
        table: &Table,
        find: &Find<'_>,
        set: &Rows<'_>,
    ) -> Result<Option<Vec<bool>>> {
        let update = sql::update::<Dialect>(table, find, set);
        let sql =
            format!("WITH sluicegate_found AS ({update} RETURNING s.n) SELECT ARRAY(TABLE sluicegate_found)");
        Ok(Some(find.flags(self.listed(table, &sql, &[set, &find.by]).await?)))
    }

    async fn screen(&mut self, table: &Table, key: &[usize], rows: &[&[Cell]]) -> Result<Vec<usize>> {
        let mut suspects = Vec::new();
        for unique in table.uniques.iter().filter(|unique| !unique.deferrable) {
            if unique.expressions.is_empty() {
                return Ok((0..rows.len()).collect());
            }
            let is_read = |column: &usize| key.contains(column) || unique.columns.contains(column);
            let rows =
                Rows { columns: (0..table.columns.len()).filter(is_read).collect(), rows: rows.to_vec() };
            suspects.extend(
                self.indexes(table, &dialect::screen(table, unique, key, &rows.columns), &rows).await?,
            );
        }
        Ok(suspects)
    }

    async fn breaches(
        &mut self,
        table: &Table,
        constraints: Constraints,
        rows: &[&[Cell]],
    ) -> Result<Vec<(usize, Box<Fault>)>> {
        let taken =
            |unique: &Unique| sql::find::<Dialect>(table, &Find::all(Rows::new(unique.columns.clone(), &[])));
        let queries: Vec<_> = match constraints {
            _ if !table.is_predictable => Vec::new(),
            Constraints::Checks => table
                .checks
                .iter()
                .map(|check| (&check.name, &check.columns, dialect::breaking(table, check)))
                .collect(),
            Constraints::Uniques => {
                let immediate = table.uniques.iter().filter(|unique| unique.plain && !unique.deferrable);
                immediate.map(|unique| (&unique.name, &unique.columns, taken(unique))).collect()
            }
        };
        let mut breaches = Vec::new();
        for (name, columns, sql) in queries {
            let whole = rows
                .iter()
                .enumerate()
                .filter(|(_, row)| columns.iter().all(|column| row[*column].is_given()));
            let (places, rows): (Vec<_>, _) = whole.unzip();
            let (found, fault) = (
                self.indexes(table, &sql, &Rows { columns: columns.clone(), rows }).await?,
                errors::breach(table, constraints, name),
            );
            breaches.extend(found.into_iter().map(|index| (places[index], fault.clone())));
        }
        Ok(breaches)
    }

    async fn write(&mut self, table: &Table, write: &Write<'_>) -> Result<u64> {
        self.write_each(&[(table, write)]).await.remove(0)
    }

    async fn write_each(&mut self, writes: &[(&Table, &Write<'_>)]) -> Vec<Result<u64>> {
        self.send(writes).await
    }

    async fn run_statement(&mut self, statement: &str) -> Result<()> {
        self.client.batch_execute(statement).await.map_err(errors::deferred_refusal)
    }

    async fn scan(&mut self, query: &Query<'_>, each: &mut (dyn FnMut(Row) + Send)) -> Result<()> {
        let needs_settings =
            !self.is_in_transaction && query.filter.iter().any(|(_, values)| values.len() > FEW_KEYS);
        if needs_settings {
            self.begin().await?;
        }
        let scanned = self.query(query, false, |row, _| each(row)).await;
        if needs_settings {
            self.commit().await?;
        }
        scanned.map_err(|error| refusal(error, query.table))
    }

    async fn count(&mut self, query: &Query<'_>) -> Result<Vec<(Row, u64)>> {
        let mut counts = Vec::new();
        let each = |row, result: &tokio_postgres::Row| {
            counts.push((row, result.get::<_, i64>(result.len() - 1) as u64))
        };
        self.query(query, true, each).await.map_err(|error| refusal(error, query.table))?;
        Ok(counts)
    }
}
