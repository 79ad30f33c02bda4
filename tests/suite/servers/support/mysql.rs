use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Value};

use super::server;
use crate::support::database::{Database, TextRow};
use crate::support::table::{TableSpec, quote};
use crate::support::{block_on, unique_name};

pub const MYSQL: &str = "SLUICEGATE_TEST_MYSQL";
pub const MARIADB: &str = "SLUICEGATE_TEST_MARIADB";

/// A database of its own on MySQL or MariaDB, dropped with this.
pub struct MySql {
    pub name: String,
    server: &'static str,
    connection: Conn,
    is_owner: bool,
}

impl MySql {
    pub fn new(server: &'static str) -> Self {
        let mut database = Self::session(server, unique_name(), true);
        database.execute(&format!("CREATE DATABASE {0} COLLATE utf8mb4_bin; USE {0}", database.name));
        database
    }

    fn session(variable: &'static str, name: String, is_owner: bool) -> Self {
        let connection = block_on(Conn::from_url(server(variable) + "?prefer_socket=false")).unwrap();
        let mut session = Self { name, server: variable, connection, is_owner };
        session.execute("SET NAMES utf8mb4; SET sql_mode = 'ANSI_QUOTES,STRICT_ALL_TABLES', time_zone = '+00:00', foreign_key_checks = 0");
        session
    }

    /// Another session.
    pub fn again(&self) -> Self {
        let mut other = Self::session(self.server, self.name.clone(), false);
        other.execute(&format!("USE {}", self.name));
        other
    }

    /// The same database with only the ledger left, which takes long to make, and serves any number of tasks.
    pub fn emptied(&self) -> Self {
        let mut other = self.again();
        for table in other.query("SHOW TABLES").iter().filter(|table| !table[0].starts_with("sluicegate_")) {
            other.execute(&format!("DROP TABLE {}", quote(&table[0])));
        }
        other
    }

    pub fn execute(&mut self, sql: &str) {
        block_on(self.connection.query_drop(sql)).unwrap_or_else(|error| panic!("{sql}: {error}"));
    }

    /// Bytes are shown as PostgreSQL does it.
    pub fn query(&mut self, sql: &str) -> Vec<TextRow> {
        let rows: Vec<mysql_async::Row> =
            block_on(self.connection.query(sql)).unwrap_or_else(|error| panic!("{sql}: {error}"));
        let text = |(value, column): (Value, &mysql_async::Column)| {
            use mysql_async::consts::ColumnType::*;
            let is_binary = column.character_set() == 63
                && matches!(
                    column.column_type(),
                    MYSQL_TYPE_BLOB
                        | MYSQL_TYPE_VAR_STRING
                        | MYSQL_TYPE_STRING
                        | MYSQL_TYPE_BIT
                        | MYSQL_TYPE_GEOMETRY
                );
            match value {
                Value::Bytes(bytes) if is_binary => {
                    bytes.iter().fold("\\x".into(), |text, byte| format!("{text}{byte:02x}"))
                }
                Value::Bytes(bytes) => String::from_utf8(bytes).unwrap(),
                _ => "null".into(),
            }
        };
        rows.into_iter()
            .map(|row| {
                let columns = row.columns();
                row.unwrap().into_iter().zip(&*columns).map(text).collect()
            })
            .collect()
    }

    pub fn value(&mut self, sql: &str) -> String {
        self.query(sql).remove(0).remove(0)
    }
}

impl Drop for MySql {
    fn drop(&mut self) {
        if self.is_owner {
            _ = block_on(self.connection.query_drop(format!("ROLLBACK; DROP DATABASE {}", self.name)));
        }
    }
}

impl Database for MySql {
    fn url(&self) -> String {
        format!("{}/{}", server(self.server), self.name)
    }

    fn abilities(&self) -> &'static [&'static str] {
        &["ddl", "widening", "refuses-nulls", "mysql", "stores-nul", "generated-columns", "foreign-keys"]
    }

    fn reconnect(&mut self) {
        let mut other = self.again();
        std::mem::swap(&mut self.connection, &mut other.connection);
    }

    fn create(&mut self, table: &TableSpec) {
        let is_indexed = table.columns.iter().any(|c| {
            c.kind == "text" && (c.has("key") || c.has("unique") || c.value_of("default").is_some())
        });
        let kind = |kind: &str| match kind {
            _ if kind.ends_with("[]") => "json".into(),
            "text" if is_indexed => "varchar(300)".into(),
            "text" => "longtext".into(),
            "numeric" => "decimal(65,30)".into(),
            "jsonb" => "json".into(),
            "bytea" => "longblob".into(),
            "uuid" => "char(36)".into(),
            "timestamptz" => "datetime(6) COMMENT 'UTC'".into(),
            "timestamp" => "datetime(6)".into(),
            "interval" | "time" => "time(6)".into(),
            _ => kind.replace("timestamp", "datetime"),
        };
        self.execute(&format!(
            "DROP TABLE IF EXISTS {}; {}",
            quote(&table.name),
            table.create_statement(kind)
        ));
    }

    fn insert(&mut self, table: &TableSpec, row: &[String]) {
        self.execute(&table.insert_statement(row));
    }

    fn read(&mut self, table: &TableSpec) -> Vec<TextRow> {
        let mut rows = self.query(&format!("SELECT * FROM {}", quote(&table.name)));
        for (value, column) in rows
            .iter_mut()
            .flat_map(|row| row.iter_mut().zip(&table.columns))
            .filter(|(value, _)| *value != "null")
        {
            if column.kind.starts_with("time") || column.kind == "interval" {
                *value = value.trim_end_matches('0').trim_end_matches('.').to_owned()
                    + if column.kind == "timestamptz" { "+00" } else { "" };
            }
        }
        rows
    }
}
