//! SQLite. It runs in this process, so prepared statements are its bulk path.

mod catalog;
mod dialect;
mod errors;
mod values;

pub(super) use catalog::declared_type;

use std::path::PathBuf;
use std::time::Duration;

use async_trait::async_trait;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, OpenFlags, Statement, ffi};
use tokio::task::block_in_place;

use super::{Capabilities, Connector, Find, Query, Result, Rows, Target, Undone, Write, sql};
use crate::model::{Cell, Failure, Row, Table, TableName};
use crate::target::{Alteration, ddl_refusal, misfit_fault};
use dialect::Dialect;
use errors::{failure, refusal};
use values::Affinity;

const LOCK_TIMEOUT: Duration = Duration::from_secs(5);
const VALUES_AT_ONCE: usize = 400;

pub struct File(pub PathBuf);

#[async_trait]
impl Connector for File {
    async fn connect(&self) -> Result<Box<dyn Target>> {
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection = Connection::open_with_flags(&self.0, flags).map_err(|_| {
            let path = self.0.display();
            Failure::Fatal(format!(
                "cannot open the SQLite file {path}: create it and its tables, or correct target.url"
            ))
        })?;
        connection.busy_timeout(LOCK_TIMEOUT).map_err(failure)?;
        connection.set_prepared_statement_cache_capacity(512);
        let capabilities = Capabilities {
            default_schema: Some("main".into()),
            misfit: Some(values::misfit),
            ddl: sql::alter::<Dialect>,
            ledger_ddl: sql::create::<Dialect>,
            ..Capabilities::default()
        };
        let mut sqlite = Sqlite { connection, capabilities };
        // Without `secure_delete`, what has been erased stays readable in the file's free pages.
        sqlite.run("PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON")?;
        sqlite.run("PRAGMA cache_size = -16384; PRAGMA temp_store = MEMORY")?;
        Ok(Box::new(sqlite))
    }
}

struct Sqlite {
    connection: Connection,
    capabilities: Capabilities,
}

impl Sqlite {
    fn run(&mut self, sql: &str) -> Result<()> {
        self.connection.execute_batch(sql).map_err(failure)
    }

    /// Binds the rows of the sets, side by side and as many at a time as the statement takes, and hands it to `run`.
    fn for_each_row(
        &self,
        table: &Table,
        sql: &str,
        sets: &[&Rows],
        mut run: impl FnMut(&mut Statement) -> rusqlite::Result<()>,
    ) -> Result<()> {
        let mut statement = self.connection.prepare_cached(sql).map_err(failure)?;
        let parameters = sets.iter().flat_map(|set| set.columns.iter().map(move |column| (*set, *column)));
        let parameters: Vec<_> =
            parameters.map(|(set, c)| (set, c, Affinity::of(&table.columns[c].declared))).collect();
        let (mut scratch, mut bound) = (String::new(), 0);
        for row in 0..sets[0].rows.len() {
            for (set, column, affinity) in &parameters {
                let value = affinity
                    .store(&set.rows[row][*column], &mut scratch)
                    .map_err(|misfit| misfit_fault(misfit, &table.columns[*column]))?;
                bound += 1;
                statement.raw_bind_parameter(bound, value).map_err(|error| refusal(error, table))?;
            }
            if bound >= statement.parameter_count() {
                run(&mut statement).map_err(|error| refusal(error, table))?;
                bound = 0;
            }
        }
        Ok(())
    }

    /// A statement of many rows opens the table and its indexes once for them all.
    fn insert(&self, table: &Table, Rows { columns, rows }: &Rows) -> Result<u64> {
        let at_once =
            VALUES_AT_ONCE.checked_div(columns.len()).filter(|_| table.is_predictable).unwrap_or(1).max(1);
        let (together, rest) = rows.split_at(rows.len() - rows.len() % at_once);
        let insert = |(rows, at_once): (&[&[Cell]], _)| {
            let rows = Rows { columns: columns.clone(), rows: rows.to_vec() };
            self.execute(table, &dialect::insert(table, columns, at_once), &[&rows])
        };
        [(together, at_once), (rest, 1)].into_iter().filter(|(rows, _)| !rows.is_empty()).map(insert).sum()
    }

    fn execute(&self, table: &Table, sql: &str, sets: &[&Rows]) -> Result<u64> {
        let mut affected = 0;
        self.for_each_row(table, sql, sets, |statement| {
            statement.raw_execute().map(|n| affected += n as u64)
        })?;
        Ok(affected)
    }

    fn query(&self, query: &Query, counting: bool, mut each: impl FnMut(Row, i64)) -> rusqlite::Result<()> {
        let mut statement = self.connection.prepare_cached(&sql::select::<Dialect>(query, counting))?;
        let parameters = query.filter.iter().map(|(_, values)| dialect::among_parameter(values));
        let mut results = statement.query(rusqlite::params_from_iter(parameters))?;
        while let Some(result) = results.next()? {
            let row = sql::result_row(query, |place, _| {
                Ok::<_, rusqlite::Error>(match result.get_ref(place)? {
                    ValueRef::Null => Cell::Null,
                    ValueRef::Integer(value) => Cell::Int(value),
                    ValueRef::Real(value) => Cell::Float(value),
                    ValueRef::Text(text) => Cell::text(&*String::from_utf8_lossy(text)),
                    ValueRef::Blob(bytes) => Cell::Bytes(bytes.to_vec().into()),
                })
            })?;
            each(row, result.get(query.columns.len())?);
        }
        Ok(())
    }

    #[allow(unsafe_code)]
    fn has_deferred_violations(&self) -> bool {
        let (mut current, mut highest) = (0, 0);
        // SAFETY: the handle lives as long as `self`, and the call only writes the two integers.
        unsafe {
            let handle = self.connection.handle();
            ffi::sqlite3_db_status(handle, ffi::SQLITE_DBSTATUS_DEFERRED_FKS, &mut current, &mut highest, 0);
        }
        current != 0
    }
}

#[async_trait]
impl Target for Sqlite {
    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    async fn list_tables(&mut self) -> Result<Vec<TableName>> {
        catalog::list(&self.connection).map_err(failure)
    }

    async fn describe(&mut self, name: &TableName) -> Result<Option<Table>> {
        catalog::describe(&self.connection, name).map_err(failure)
    }

    async fn are_current(&mut self, tables: &[&Table]) -> Result<bool> {
        let version = catalog::version(&self.connection).map_err(failure)?;
        Ok(tables.iter().all(|table| table.version == version))
    }

    async fn create(&mut self, table: &Table, indexes: &[&[usize]]) -> Result<()> {
        self.run(&format!("BEGIN IMMEDIATE; {} COMMIT", sql::create::<Dialect>(table, indexes)))
    }

    async fn alter(&mut self, alteration: &Alteration<'_>) -> Result<()> {
        self.begin().await?;
        let now = self.describe(&alteration.table.name).await?;
        let altered = match now.map(|now| now.columns).unwrap_or_default() == alteration.table.columns {
            true => self.run(&sql::alter::<Dialect>(alteration)).map_err(ddl_refusal),
            false => Err(Failure::Stale),
        };
        self.run(if altered.is_ok() { "COMMIT" } else { "ROLLBACK" }).and(altered)
    }

    /// Nothing can take a file's lock from a process that holds it.
    async fn evict_frozen(&mut self) -> Result<usize> {
        Ok(0)
    }

    async fn begin(&mut self) -> Result<()> {
        block_in_place(|| self.run("BEGIN IMMEDIATE"))
    }

    async fn commit(&mut self) -> Result<()> {
        block_in_place(|| self.run("COMMIT"))
    }

    async fn rollback(&mut self) -> Result<()> {
        if self.connection.is_autocommit() { Ok(()) } else { self.run("ROLLBACK") }
    }

    async fn begin_attempt(&mut self) -> Result<()> {
        self.run("SAVEPOINT attempt")
    }

    async fn keep_attempt(&mut self) -> Result<()> {
        if self.has_deferred_violations() {
            return Err(errors::broken_foreign_key().into());
        }
        self.run("RELEASE attempt")
    }

    async fn undo_attempt(&mut self) -> Result<Undone> {
        // A trigger's RAISE(ROLLBACK) ends the whole transaction.
        if self.connection.is_autocommit() {
            return Ok(Undone::Transaction);
        }
        self.run("ROLLBACK TO attempt; RELEASE attempt")?;
        Ok(Undone::Attempt)
    }

    async fn find(&mut self, table: &Table, find: &Find<'_>) -> Result<Vec<bool>> {
        let mut exists = Vec::new();
        self.for_each_row(table, &sql::find::<Dialect>(table, find), &[&find.by], |statement| {
            statement.raw_query().next().map(|row| exists.push(row.is_some()))
        })?;
        Ok(exists)
    }

    /// Rows are written one by one here anyway, so doing that in log order costs less than asking.
    async fn screen(&mut self, _: &Table, _: &[usize], rows: &[&[Cell]]) -> Result<Vec<usize>> {
        Ok((0..rows.len()).collect())
    }

    async fn write(&mut self, table: &Table, write: &Write<'_>) -> Result<u64> {
        match write {
            Write::Insert(rows) => self.insert(table, rows),
            Write::Update { find, set } => {
                self.execute(table, &sql::update::<Dialect>(table, find, set), &[set, &find.by])
            }
            Write::Delete(find) => self.execute(table, &sql::delete::<Dialect>(table, find), &[&find.by]),
            Write::DeleteAll => self.execute(table, &sql::delete_all(table), &[&Rows::new([], &[vec![]])]),
        }
    }

    async fn run_statement(&mut self, statement: &str) -> Result<()> {
        block_in_place(|| self.connection.execute_batch(statement).map_err(errors::among_rows))
    }

    async fn scan(&mut self, query: &Query<'_>, each: &mut (dyn FnMut(Row) + Send)) -> Result<()> {
        self.query(query, false, |row, _| each(row)).map_err(failure)
    }

    async fn count(&mut self, query: &Query<'_>) -> Result<Vec<(Row, u64)>> {
        let mut counts = Vec::new();
        self.query(query, true, |row, count| counts.push((row, count as u64))).map_err(failure)?;
        Ok(counts)
    }
}
