//! Each target, from outside: its tables, their digest, and its own bulk path.

mod mongodb;
mod mysql;
mod pgbench;
mod postgres;
mod sqlite;

pub use mongodb::MongoDb;
pub use mysql::MySql;
pub use pgbench::Pgbench;
pub use postgres::Postgres;
pub use sqlite::Sqlite;

use crate::model::{Statement, Workload};

/// Writes one batch in one transaction, from data that is ready to be sent.
pub type Prepared = Box<dyn FnOnce()>;

pub trait Database {
    fn url(&self) -> String;
    /// Drops everything, the ledger too, and makes the workload's tables.
    fn create(&self, workload: &Workload);
    fn prepare(&self, batch: &[Statement]) -> Prepared;
    /// It differs where the rows do.
    fn digest(&self, workload: &Workload) -> String;
    /// Finishes what a load has left to do, so that the next run does not pay for it.
    fn settle(&self) {}
    /// Called again and again while a sink writes.
    fn watch(&self) {}
    fn unpublished_letters(&self) -> usize {
        0
    }

    fn begins_filled(&self, workload: &Workload) -> bool {
        !workload.initial.is_empty()
    }

    fn fill(&self, workload: &Workload) {
        workload.folded(&workload.initial).iter().for_each(|batch| self.prepare(batch)());
        self.settle();
    }
}
