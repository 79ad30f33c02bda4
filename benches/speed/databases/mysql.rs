use std::cell::RefCell;
use std::rc::Rc;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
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
            "SET GLOBAL local_infile = 1; DROP DATABASE IF EXISTS {name}; CREATE DATABASE {name} CHARSET utf8mb4; USE {name}; {tables}"
        );
        block_on(self.connection.borrow_mut().query_drop(sql)).unwrap();
    }

    /// Only inserts are measured here.
    fn prepare(&self, batch: &[Statement]) -> Prepared {
        let [(table, 'c', rows)] = batch else { unreachable!("they are inserts into one table") };
        let lines = Bytes::from(String::from_iter(rows.iter().map(|row| table.texts(row).join("\t") + "\n")));
        let sql = format!("LOAD DATA LOCAL INFILE 'rows' INTO TABLE {} CHARACTER SET utf8mb4", table.name);
        let connection = self.connection.clone();
        Box::new(move || {
            let connection = &mut *connection.borrow_mut();
            connection.set_infile_handler(async { Ok(stream::iter([Ok(lines)]).boxed()) });
            block_on(connection.query_drop(sql)).unwrap()
        })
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
