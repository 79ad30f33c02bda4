use std::cell::RefCell;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;

use rusqlite::types::Value as Stored;
use rusqlite::{Connection, params_from_iter};

use super::{Database, Prepared};
use crate::model::{Kind, Statement, Value, Workload};

const ROWS_AT_ONCE: usize = 40;

pub struct Sqlite {
    folder: tempfile::TempDir,
    connection: Rc<RefCell<Connection>>,
}

impl Sqlite {
    pub fn new() -> Self {
        Self {
            folder: tempfile::tempdir().unwrap(),
            connection: Rc::new(Connection::open_in_memory().unwrap().into()),
        }
    }
}

impl Database for Sqlite {
    fn url(&self) -> String {
        format!("sqlite://{}/target.db", self.folder.path().display())
    }

    fn create(&self, workload: &Workload) {
        let path = self.folder.path().join("target.db");
        _ = std::fs::remove_file(&path);
        self.connection.replace(Connection::open(path).unwrap());
        self.connection
            .borrow()
            .execute_batch(&format!("PRAGMA cache_size = -16384; {}", workload.tables[0].create()))
            .unwrap();
    }

    /// Only inserts are measured here, by a prepared statement of many rows.
    fn prepare(&self, batch: &[Statement]) -> Prepared {
        let [(table, 'c', rows)] = batch else { unreachable!("they are inserts into one table") };
        let stored = |(value, (_, kind)): (&Value, &(String, Kind))| match kind {
            Kind::Int | Kind::Long | Kind::Bool => Stored::Integer(value.number()),
            Kind::Cents => Stored::Real(value.number() as f64 / 100.0),
            _ => Stored::Text(value.text(*kind)),
        };
        let rows: Vec<Vec<_>> =
            rows.iter().map(|row| row.iter().zip(&table.columns).map(stored).collect()).collect();
        let (name, row) = (table.name.clone(), format!("({})", table.list(|_, _| "?".into())));
        let connection = self.connection.clone();
        Box::new(move || {
            let connection = connection.borrow();
            let prepare = |rows| {
                let sql = format!("INSERT OR FAIL INTO {name} VALUES {}", vec![&*row; rows].join(", "));
                connection.prepare_cached(&sql).unwrap()
            };
            let (transaction, mut several, mut one) =
                (connection.unchecked_transaction().unwrap(), prepare(ROWS_AT_ONCE), prepare(1));
            let (together, rest) = rows.as_chunks::<ROWS_AT_ONCE>();
            together
                .iter()
                .for_each(|rows| _ = several.execute(params_from_iter(rows.iter().flatten())).unwrap());
            rest.iter().for_each(|row| _ = one.execute(params_from_iter(row)).unwrap());
            transaction.commit().unwrap();
        })
    }

    fn digest(&self, workload: &Workload) -> String {
        let (table, connection, mut hasher) =
            (&workload.tables[0], self.connection.borrow(), DefaultHasher::new());
        let sql = format!(
            "SELECT json_array({}) FROM {} ORDER BY id",
            table.list(|name, _| name.into()),
            table.name
        );
        connection
            .prepare(&sql)
            .unwrap()
            .query_map([], |row| row.get::<_, String>(0))
            .unwrap()
            .for_each(|row| row.unwrap().hash(&mut hasher));
        hasher.finish().to_string()
    }
}
