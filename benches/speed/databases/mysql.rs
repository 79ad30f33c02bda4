use std::cell::RefCell;
use std::rc::Rc;

use mysql_async::Conn;
use mysql_async::prelude::Queryable;

use super::{Database, Prepared};
use crate::model::{Statement, Workload};
use crate::{block_on, server, unique_name};

pub struct MySql {
    name: String,
    connection: Rc<RefCell<Conn>>,
}

impl MySql {
    pub fn new() -> Self {
        Self {
            name: unique_name(),
            connection: Rc::new(
                block_on(Conn::from_url(server("MYSQL") + "?prefer_socket=false")).unwrap().into(),
            ),
        }
    }
}

impl Database for MySql {
    fn url(&self) -> String {
        format!("{}/{}", server("MYSQL"), self.name)
    }

    fn create(&self, workload: &Workload) {
        let (name, tables) = (
            &self.name,
            String::from_iter(
                workload.tables.iter().map(|table| table.create().replace("timestamp", "datetime")),
            ),
        );
        let sql = format!(
            "DROP DATABASE IF EXISTS {name}; CREATE DATABASE {name} CHARSET utf8mb4; USE {name}; {tables}"
        );
        block_on(self.connection.borrow_mut().query_drop(sql)).unwrap();
    }

    /// Only inserts are measured here, each batch as one statement.
    fn prepare(&self, batch: &[Statement]) -> Prepared {
        let [(table, 'c', rows)] = batch else { unreachable!("they are inserts into one table") };
        let rows: Vec<_> = rows.iter().map(|row| format!("('{}')", table.texts(row).join("','"))).collect();
        let (sql, connection) =
            (format!("INSERT INTO {} VALUES {}", table.name, rows.join(",")), self.connection.clone());
        Box::new(move || block_on(connection.borrow_mut().query_drop(sql)).unwrap())
    }

    fn digest(&self, workload: &Workload) -> String {
        let table = &workload.tables[0];
        let sql = format!(
            "SELECT sum(crc32(concat_ws('|', {}))) FROM {}",
            table.list(|name, _| name.into()),
            table.name
        );
        block_on(self.connection.borrow_mut().query_first(sql)).unwrap().unwrap()
    }
}
