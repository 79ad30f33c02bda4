//! Databases. A target stores and finds sets of rows; it knows nothing of Kafka, policy or the ledger.

mod link;
mod mongodb;
mod mysql;
mod postgres;
mod request;
mod settings;
mod sql;
mod sqlite;
mod tls;

use async_trait::async_trait;

use crate::model::{Cell, Class, Column, Failure, Fault, Row, Step, Table, TableName};

pub use link::Link;
pub use request::{Alteration, Constraints, Find, Query, Rows, Write};
pub use settings::{Address, Login, SchemaChanges, TargetSettings};
pub use tls::is_local;

pub type Result<T> = std::result::Result<T, Failure>;

#[async_trait]
pub trait Connector: Send + Sync {
    async fn connect(&self) -> Result<Box<dyn Target>>;
}

#[derive(Debug, Clone)]
pub struct Capabilities {
    /// The schema that a name without one is in.
    pub default_schema: Option<String>,
    /// Longer names are cut to this many bytes.
    pub max_name_bytes: usize,
    /// Whether text may hold the character NUL.
    pub stores_nul: bool,
    /// A refused NULL costs so much here that records are better checked for it beforehand.
    pub wants_not_null_check: bool,
    /// It keeps the values of MongoDB's documents as they are.
    pub stores_documents: bool,
    /// It can give a column a wider type.
    pub widens: bool,
    /// Finds the values that it could not keep, though their column's `Type` takes them.
    pub misfit: Option<fn(&Cell, &Column) -> Option<Misfit>>,
    /// The statement that creates the table or adds the columns. Empty where there is none.
    pub ddl: fn(&Alteration) -> String,
    /// What `Target::create` runs, for a person to run instead.
    pub ledger_ddl: fn(&Table, &[&[usize]]) -> String,
}

impl Default for Capabilities {
    fn default() -> Self {
        Self {
            default_schema: None,
            max_name_bytes: usize::MAX,
            stores_nul: true,
            wants_not_null_check: false,
            stores_documents: false,
            widens: false,
            misfit: None,
            ddl: |_| String::new(),
            ledger_ddl: |_, _| String::new(),
        }
    }
}

/// The words go between "the value" and the column's type.
pub type Misfit = (Class, &'static str);

pub fn misfit_fault((class, what): Misfit, Column { name, declared, .. }: &Column) -> Box<Fault> {
    Fault::new(class, Step::Check, "unstorable", format!("the value of `{name}` {what} {declared}"))
        .in_column(name)
        .into()
}

/// What undoing an attempt took with it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Undone {
    Attempt,
    /// The target has no savepoints, or the refusal ended the transaction. None is open now.
    Transaction,
}

/// One connection. After any failure but `Refused` it is dropped, which ends its transaction.
#[async_trait]
pub trait Target: Send {
    fn capabilities(&self) -> &Capabilities;

    async fn list_tables(&mut self) -> Result<Vec<TableName>>;

    async fn describe(&mut self, name: &TableName) -> Result<Option<Table>>;

    /// Whether these descriptions still hold. For a table that this transaction has written,
    /// the answer holds until it ends.
    async fn are_current(&mut self, tables: &[&Table]) -> Result<bool>;

    /// Creates a table of the ledger, with an index on each list of columns. Others may be doing the same.
    async fn create(&mut self, table: &Table, indexes: &[&[usize]]) -> Result<()>;

    /// It needs no transaction to be open. Fails as `Stale` if the table is no longer as described, so
    /// that of two members which widen a column, the second cannot narrow it.
    async fn alter(&mut self, alteration: &Alteration<'_>) -> Result<()>;

    /// Whether this user may read, insert, update and delete. `None` if that cannot be asked.
    async fn may_use(&mut self, _: &Table) -> Result<Option<bool>> {
        Ok(None)
    }

    async fn may_create(&mut self, _: &TableName) -> Result<Option<bool>> {
        Ok(None)
    }

    /// Ends the transactions that this task's frozen members have left open. Returns how many.
    async fn evict_frozen(&mut self) -> Result<usize>;

    async fn begin(&mut self) -> Result<()>;

    /// Once it has returned, the transaction is durable.
    async fn commit(&mut self) -> Result<()>;

    /// It does nothing if no transaction is open.
    async fn rollback(&mut self) -> Result<()>;

    /// Opens a part of the transaction that may be refused. Attempts nest.
    async fn begin_attempt(&mut self) -> Result<()>;

    /// Checks deferred constraints too, so that the commit has nothing left to refuse.
    async fn keep_attempt(&mut self) -> Result<()>;

    async fn undo_attempt(&mut self) -> Result<Undone>;

    /// Whether each of the rows exists.
    async fn find(&mut self, table: &Table, find: &Find<'_>) -> Result<Vec<bool>>;

    /// Updates the rows that exist, and tells for each whether it does. `None`, with nothing written, if it cannot.
    async fn update_existing(&mut self, _: &Table, _: &Find<'_>, _: &Rows<'_>) -> Result<Option<Vec<bool>>> {
        Ok(None)
    }

    /// The indexes of the rows that might be refused for a unique value that another row holds: one
    /// in the table, or an earlier one of these. `key` tells rows apart. Naming too many costs only time.
    async fn screen(&mut self, table: &Table, key: &[usize], rows: &[&[Cell]]) -> Result<Vec<usize>>;

    /// The rows that a write is sure to be refused for, by index, each with that refusal. It may name too few.
    async fn breaches(
        &mut self,
        _: &Table,
        _: Constraints,
        _: &[&[Cell]],
    ) -> Result<Vec<(usize, Box<Fault>)>> {
        Ok(Vec::new())
    }

    /// Returns the number of rows affected. Within one write the order of rows is the target's choice.
    async fn write(&mut self, table: &Table, write: &Write<'_>) -> Result<u64>;

    /// The same for several in turn, in a transaction, up to the first that fails. It need not wait for one to send the next.
    async fn write_each(&mut self, writes: &[(&Table, &Write<'_>)]) -> Vec<Result<u64>> {
        let mut results = Vec::new();
        for (table, write) in writes {
            if results.last().is_none_or(Result::is_ok) {
                results.push(self.write(table, write).await);
            }
        }
        results
    }

    /// Runs a statement from the topology, outside any transaction.
    async fn run_statement(&mut self, statement: &str) -> Result<()>;

    /// Reads columns of integers, text and bytes. Each row is as wide as the table.
    async fn scan(&mut self, query: &Query<'_>, each: &mut (dyn FnMut(Row) + Send)) -> Result<()>;

    /// The number of rows for each combination of the query's columns.
    async fn count(&mut self, query: &Query<'_>) -> Result<Vec<(Row, u64)>>;

    async fn select(&mut self, query: &Query<'_>) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        self.scan(query, &mut |row| rows.push(row)).await?;
        Ok(rows)
    }
}

/// What the target says against DDL is the table's fault.
fn ddl_refusal(failure: Failure) -> Failure {
    match failure {
        Failure::Unknown(said) => Fault::of_table("ddl", said).into(),
        other => other,
    }
}
