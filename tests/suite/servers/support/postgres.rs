use std::collections::BinaryHeap;
use std::io::Read;

use postgres::{Client, NoTls, SimpleQueryMessage};

use super::server;
use crate::captures;
use crate::support::database::{Database, TextRow};
use crate::support::table::{TableSpec, quote};
use crate::support::unique_name;

/// A schema or a whole database of its own, dropped with this.
pub struct Postgres {
    pub name: String,
    pub client: Client,
    url: String,
    is_database: bool,
}

fn connect(url: &str) -> Client {
    Client::connect(url, NoTls).unwrap()
}

pub fn with_option(url: &str, option: &str) -> String {
    format!("{url}{}{option}", if url.contains('?') { '&' } else { '?' })
}

impl Postgres {
    pub fn new() -> Self {
        let name = unique_name();
        let url =
            with_option(&server("SLUICEGATE_TEST_POSTGRES"), &format!("options=-csearch_path%3D{name}"));
        let mut database = Self { client: connect(&url), name, url, is_database: false };
        database.execute(&format!("CREATE SCHEMA {}; SET timezone = 'UTC'", database.name));
        database
    }

    pub fn whole_database() -> Self {
        let (name, server) = (unique_name(), server("SLUICEGATE_TEST_POSTGRES"));
        connect(&server).batch_execute(&format!("CREATE DATABASE {name}")).unwrap();
        let (place, options) = server.split_at(server.find('?').unwrap_or(server.len()));
        let url = format!("{}/{name}{options}", place.rsplit_once('/').unwrap().0);
        Self { client: connect(&url), name, url, is_database: true }
    }

    /// Another session.
    pub fn session(&self) -> Client {
        connect(&self.url)
    }

    pub fn execute(&mut self, sql: &str) {
        self.client.batch_execute(sql).unwrap_or_else(|error| panic!("{sql}: {error:?}"));
    }

    pub fn query(&mut self, sql: &str) -> Vec<TextRow> {
        let text = |message| match message {
            SimpleQueryMessage::Row(row) => {
                Some((0..row.len()).map(|index| row.get(index).unwrap_or("null").into()).collect())
            }
            _ => None,
        };
        self.client
            .simple_query(sql)
            .unwrap_or_else(|error| panic!("{sql}: {error:?}"))
            .into_iter()
            .filter_map(text)
            .collect()
    }

    pub fn value(&mut self, sql: &str) -> String {
        self.query(sql).remove(0).remove(0)
    }

    #[track_caller]
    pub fn assert_equals_capture(&mut self, capture: &str) {
        let sorted = |text: &str| text.lines().map(String::from).collect::<BinaryHeap<_>>().into_sorted_vec();
        for (table, expected) in captures::expected(capture) {
            let mut copied = String::new();
            self.client
                .copy_out(&format!("COPY (SELECT * FROM {}) TO STDOUT", quote(&table)))
                .unwrap()
                .read_to_string(&mut copied)
                .unwrap();
            assert_eq!(sorted(&copied), sorted(&expected), "{table}");
        }
    }

    /// `rows` is a table, perhaps with a condition.
    pub fn count(&mut self, rows: &str) -> usize {
        self.value(&format!("SELECT count(*) FROM {rows}")).parse().unwrap()
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        let name = &self.name;
        _ = match self.is_database {
            true => connect(&server("SLUICEGATE_TEST_POSTGRES"))
                .batch_execute(&format!("DROP DATABASE {name} WITH (FORCE)")),
            false => self.client.batch_execute(&format!("DROP SCHEMA {name} CASCADE")),
        };
    }
}

impl Database for Postgres {
    fn url(&self) -> String {
        self.url.clone()
    }

    fn abilities(&self) -> &'static [&'static str] {
        &[
            "ddl",
            "widening",
            "refuses-nulls",
            "deferred-unique",
            "refuses-nul",
            "generated-columns",
            "identity-columns",
            "foreign-keys",
            "deferred-foreign-keys",
            "postgres",
            "short-names",
        ]
    }

    fn reconnect(&mut self) {
        self.client = self.session();
    }

    fn create(&mut self, table: &TableSpec) {
        self.execute(&format!(
            "DROP TABLE IF EXISTS {} CASCADE; {}",
            quote(&table.name),
            table.create_statement(str::to_owned)
        ));
    }

    fn insert(&mut self, table: &TableSpec, row: &[String]) {
        self.execute(&table.insert_statement(row));
    }

    fn read(&mut self, table: &TableSpec) -> Vec<TextRow> {
        let columns = table
            .columns
            .iter()
            .map(|c| format!("{}({})", if c.kind.ends_with("[]") { "to_jsonb" } else { "" }, quote(&c.name)));
        self.query(&format!("SELECT {} FROM {}", columns.collect::<Vec<_>>().join(", "), quote(&table.name)))
    }
}
