use rusqlite::Connection;
use rusqlite::types::Value;
use tempfile::TempDir;

use super::database::{Database, TextRow};
use super::table::{TableSpec, quote};

pub struct Sqlite {
    folder: TempDir,
    pub connection: Connection,
}

impl Sqlite {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let connection = Connection::open(folder.path().join("target.db")).unwrap();
        // The log spares the tests most of their waits for the disk.
        connection
            .execute_batch("PRAGMA journal_mode = WAL; PRAGMA foreign_keys = OFF; PRAGMA synchronous = OFF")
            .unwrap();
        Self { folder, connection }
    }

    pub fn execute(&self, sql: &str) {
        self.connection.execute_batch(sql).unwrap_or_else(|error| panic!("{sql}: {error}"));
    }

    /// All that the ledger's parcels hold, whether or not anything refers to it.
    pub fn ledger_bytes(&self) -> String {
        let mut statement = self.connection.prepare("SELECT bytes FROM sluicegate_parcels").unwrap();
        let parcels = statement.query_map([], |row| row.get::<_, Vec<u8>>(0)).unwrap();
        let bytes: Vec<_> = parcels
            .flat_map(|parcel| lz4_flex::block::decompress_size_prepended(&parcel.unwrap()).unwrap())
            .collect();
        String::from_utf8_lossy(&bytes).into()
    }

    /// The statements that make it again.
    #[cfg(feature = "servers")]
    pub fn dump(&self) -> String {
        let mut statements = self.query("SELECT sql FROM sqlite_schema WHERE sql IS NOT NULL").concat();
        for table in self.query("SELECT name FROM sqlite_schema WHERE type = 'table'").concat() {
            let columns =
                self.query(&format!("SELECT 'quote(\"' || name || '\")' FROM pragma_table_info('{table}')"));
            let rows = self.query(&format!("SELECT {} FROM {table}", columns.concat().join(", ")));
            statements
                .extend(rows.iter().map(|row| format!("INSERT INTO {table} VALUES ({})", row.join(", "))));
        }
        statements.join(";\n") + ";\n"
    }

    pub fn query(&self, sql: &str) -> Vec<TextRow> {
        let text = |value| match value {
            Value::Null => "null".into(),
            Value::Integer(number) => number.to_string(),
            Value::Real(number) => format!("{number:?}"),
            Value::Text(text) => text,
            Value::Blob(bytes) => {
                bytes.iter().fold("\\x".to_string(), |text, byte| format!("{text}{byte:02x}"))
            }
        };
        let mut statement = self.connection.prepare(sql).unwrap();
        let width = statement.column_count();
        statement
            .query_map([], |row| (0..width).map(|index| row.get(index).map(text)).collect())
            .unwrap()
            .map(Result::unwrap)
            .collect()
    }
}

impl Database for Sqlite {
    fn url(&self) -> String {
        format!("sqlite://{}/target.db", self.folder.path().display())
    }

    fn abilities(&self) -> &'static [&'static str] {
        &["ddl", "refuses-nulls", "stores-nul", "generated-columns", "foreign-keys", "deferred-foreign-keys"]
    }

    fn create(&mut self, table: &TableSpec) {
        let kind = |kind: &str| match kind {
            "numeric" => "numeric_text".into(),
            "jsonb" => "json_text".into(),
            _ if kind.ends_with("[]") => quote(kind),
            _ => kind.into(),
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
        let query = format!("SELECT * FROM {}", quote(&table.name));
        // A connection learns of added columns only as it runs a statement.
        self.query(&format!("{query} LIMIT 0"));
        self.query(&query)
    }
}
