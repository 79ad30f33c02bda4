//! Sluicegate's own tables in the target, which commit together with the rows.
//! They are read and written like any other table, so this logic serves every kind of target.

mod closed;
mod cursors;
mod exception;
mod follow_ups;
mod leases;
mod listing;
mod outbox;
mod parcels;
mod parked;
mod routes;
mod schema;
mod sieve;
mod standing;

use std::sync::Arc;

use crate::model::{Cell, Failure, Need, Row, Table};
use crate::target::{Capabilities, Find, Query, Result, Rows, Target, Write};
use schema::{Tables, format};

pub use cursors::{Behind, Cursor, Cursors, Log};
pub use exception::{Hashes, Parked, ParkedState, Summary};
pub use follow_ups::FollowUpRun;
pub use leases::MemberReport;
pub use listing::{Cause, ExceptionFilter};
pub use outbox::{Lane, Message, Receipt};
pub use parcels::{Slot, page_length};
pub use parked::Keys;
pub use routes::KnownRoute;
pub use schema::PREFIX;
pub use sieve::{Sieve, Writer};

/// The version of the ledger's tables that this build reads and writes.
const FORMAT: i64 = 1;

#[derive(Clone)]
pub struct Ledger {
    task: Cell,
    tables: Arc<Tables>,
}

impl Ledger {
    pub fn new(task: &str, schema: Option<&str>) -> Self {
        Self { task: text(task), tables: Tables::in_schema(schema).into() }
    }

    /// Whether the ledger has been made. One that is newer than this build is refused.
    pub async fn exists(&self, target: &mut dyn Target) -> Result<bool> {
        if target.describe(&self.tables.format.name).await?.is_none() {
            return Ok(false);
        }
        let rows = own(target.select(&Query::all(&self.tables.format)).await)?;
        match rows.iter().map(|row| int(&row[format::VERSION])).max() {
            Some(version) if version > FORMAT => Err(Failure::Fatal(format!(
                "the ledger has format {version}, and this build knows only {FORMAT}: upgrade Sluicegate"
            ))),
            version => Ok(version.is_some()),
        }
    }

    pub async fn create(&self, target: &mut dyn Target) -> Result<()> {
        if self.exists(target).await? {
            return Ok(());
        }
        // They may have been made beforehand, for a user who may not create any.
        for (table, indexes) in self.tables.all() {
            if target.describe(&table.name).await?.is_none() {
                own(target.create(table, indexes).await)?;
            }
        }
        // The version goes in last: it says that the rest is there.
        insert(target, &self.tables.format, &[vec![Cell::Int(FORMAT)]]).await
    }

    pub fn tables(&self) -> Vec<&Table> {
        self.tables.all().into_iter().map(|(table, _)| table).collect()
    }

    /// What `create` does, for someone else to run.
    pub fn statements(&self, target: &Capabilities) -> Vec<String> {
        self.tables.all().into_iter().map(|(table, indexes)| (target.ledger_ddl)(table, indexes)).collect()
    }

    /// This task's rows of a table.
    fn query<'a>(&self, table: &'a Table) -> Query<'a> {
        Query::all(table).with(schema::TASK, self.task.clone())
    }

    /// A row of this task, with the given cells and the rest absent.
    fn row(&self, table: &Table, cells: impl IntoIterator<Item = (usize, Cell)>) -> Row {
        let mut row = vec![Cell::Absent; table.columns.len()];
        row[schema::TASK] = self.task.clone();
        for (column, cell) in cells {
            row[column] = cell;
        }
        row
    }
}

/// A refusal here is never a record's fault, so it must not look like one.
fn own<T>(result: Result<T>) -> Result<T> {
    result.map_err(|failure| match failure {
        // Another member has just written the same row.
        Failure::Refused(fault) if fault.need == Some(Need::FreeValue) => Failure::Stale,
        Failure::Refused(fault) => Failure::Fatal(format!(
            "cannot use the ledger: {fault}. Grant this user its tables, have them made from `check --ledger-ddl`, or name a schema for them in target.ledger_schema"
        )),
        other => other,
    })
}

async fn select(target: &mut dyn Target, query: &Query<'_>) -> Result<Vec<Row>> {
    own(target.select(query).await)
}

async fn insert(target: &mut dyn Target, table: &Table, rows: &[Row]) -> Result<()> {
    if !rows.is_empty() {
        own(target.write(table, &Write::Insert(Rows::new(0..table.columns.len(), rows))).await)?;
    }
    Ok(())
}

/// Each row of `old` picks rows by the cells that it gives, and its partner in `new` sets those that it gives.
async fn update(target: &mut dyn Target, table: &Table, old: &[Row], new: &[Row]) -> Result<u64> {
    if old.is_empty() {
        return Ok(0);
    }
    let mut set = given(new);
    set.columns.retain(|column| !table.primary_key.contains(column));
    own(target.write(table, &Write::Update { find: Find::all(given(old)), set }).await)
}

/// Each row picks rows by the cells that it gives.
async fn delete(target: &mut dyn Target, table: &Table, rows: &[Row]) -> Result<u64> {
    if rows.is_empty() {
        return Ok(0);
    }
    own(target.write(table, &Write::Delete(Find::all(given(rows)))).await)
}

fn given(rows: &[Row]) -> Rows<'_> {
    Rows::new((0..rows[0].len()).filter(|column| rows[0][*column].is_given()), rows)
}

/// Names come from records, and no target can be relied on to store a NUL.
fn text(text: &str) -> Cell {
    Cell::text(text.replace('\0', "\u{fffd}"))
}

fn optional<T>(value: Option<T>, cell: impl FnOnce(T) -> Cell) -> Cell {
    value.map_or(Cell::Null, cell)
}

fn json(value: &impl serde::Serialize) -> Cell {
    Cell::text(serde_json::to_string(value).expect("plain data"))
}

fn int(cell: &Cell) -> i64 {
    cell.as_int().unwrap_or_default()
}

fn string(cell: &Cell) -> &str {
    cell.as_str().unwrap_or_default()
}

fn bytes(cell: &Cell) -> Option<bytes::Bytes> {
    if let Cell::Bytes(bytes) = cell { Some(bytes.clone()) } else { None }
}

fn damaged(what: impl std::fmt::Display) -> Failure {
    Failure::Fatal(format!("a row of the ledger is damaged ({what}): restore the target from a backup"))
}

fn from_json<T: serde::de::DeserializeOwned>(cell: &Cell) -> Result<T> {
    serde_json::from_str(string(cell)).map_err(damaged)
}
