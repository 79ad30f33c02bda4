use std::collections::HashMap;

use bson::{Bson, Document, bson, doc};
use futures_util::TryStreamExt;
use mongodb::Client;

use super::server;
use crate::support::database::{Database, TextRow};
use crate::support::table::{ColumnSpec, TableSpec};
use crate::support::{block_on, unique_name};

/// A database of its own, dropped with this.
pub struct MongoDb {
    pub database: mongodb::Database,
    is_owner: bool,
}

impl MongoDb {
    pub fn new() -> Self {
        let client = block_on(Client::with_uri_str(server("SLUICEGATE_TEST_MONGODB"))).unwrap();
        let ask = |command| block_on(client.database("admin").run_command(command).into_future());
        // It is refused if it has been done.
        _ = ask(doc! { "replSetInitiate": {} });
        super::eventually("MongoDB has a primary", || {
            ask(doc! { "hello": 1 }).is_ok_and(|hello| hello.get_bool("isWritablePrimary").unwrap())
        });
        Self { database: client.database(&unique_name()), is_owner: true }
    }

    /// The same database with only the ledger left, which takes long to make, and serves any number of tasks.
    pub fn emptied(&self) -> Self {
        for name in self.collections() {
            self.run(doc! { "drop": name });
        }
        Self { database: self.database.clone(), is_owner: false }
    }

    /// Without the ledger's.
    pub fn collections(&self) -> Vec<String> {
        let names = block_on(self.database.list_collection_names().into_future()).unwrap();
        names.into_iter().filter(|name| !name.starts_with("sluicegate_")).collect()
    }

    #[track_caller]
    pub fn run(&self, command: Document) -> Document {
        let reply = block_on(self.database.run_command(command).into_future()).unwrap();
        assert!(!reply.contains_key("writeErrors"), "{reply}");
        reply
    }

    pub fn documents(&self, collection: &str) -> Vec<Document> {
        block_on(async { self.database.collection(collection).find(doc! {}).await?.try_collect().await })
            .unwrap()
    }

    pub fn sessions(&self, filter: Document) -> Vec<Document> {
        let stages = [doc! { "$currentOp": { "idleSessions": true } }, doc! { "$match": filter }];
        block_on(async {
            self.database.client().database("admin").aggregate(stages).await?.try_collect().await
        })
        .unwrap()
    }

    pub fn count(&self, collection: &str) -> usize {
        block_on(self.database.collection::<Document>(collection).count_documents(doc! {}).into_future())
            .unwrap() as usize
    }
}

impl Drop for MongoDb {
    fn drop(&mut self) {
        if self.is_owner {
            _ = block_on(self.database.drop().into_future());
        }
    }
}

fn bson_type(column: &ColumnSpec) -> &'static str {
    match column.kind.split('(').next().unwrap() {
        kind if kind.ends_with("[]") => "array",
        "smallint" | "int" => "int",
        "bigint" => "long",
        "boolean" => "bool",
        "numeric" if column.kind != "numeric" => "decimal",
        "bytea" => "binData",
        "jsonb" => "",
        "date" => "date",
        _ => "string",
    }
}

/// As PostgreSQL shows the same value.
pub fn text(value: &Bson) -> String {
    match value {
        Bson::String(text) => text.clone(),
        Bson::Double(number) => format!("{number:?}").replace("inf", "Infinity"),
        Bson::Decimal128(number) => number.to_string(),
        Bson::Binary(binary) if let Ok(id) = binary.to_uuid() => id.to_string(),
        Bson::Binary(binary) => {
            binary.bytes.iter().fold("\\x".into(), |text, byte| format!("{text}{byte:02x}"))
        }
        Bson::DateTime(time) => match jiff::Timestamp::from_millisecond(time.timestamp_millis())
            .unwrap()
            .strftime("%F %T%.f")
            .to_string()
        {
            midnight if midnight.ends_with(" 00:00:00") => midnight[..10].into(),
            moment => moment,
        },
        other => other.clone().into_relaxed_extjson().to_string(),
    }
}

impl Database for MongoDb {
    fn url(&self) -> String {
        let url = server("SLUICEGATE_TEST_MONGODB");
        let (place, options) = url.split_at(url.find('?').unwrap_or(url.len()));
        format!("{}/{}{options}", place.trim_end_matches('/'), self.database.name())
    }

    fn abilities(&self) -> &'static [&'static str] {
        &["mongodb", "stores-nul"]
    }

    /// A validator and indexes do what the table's types and constraints would.
    fn create(&mut self, table: &TableSpec) {
        let property = |column: &ColumnSpec| {
            let mut property = doc! { "description": format!("sql: {}", column.kind) };
            match bson_type(column) {
                "" => {}
                only if column.has("not-null") => _ = property.insert("bsonType", only),
                own => _ = property.insert("bsonType", bson!([own, "null"])),
            }
            property.extend(column.has("positive").then(|| ("minimum".into(), 1.into())));
            (column.name.clone(), property.into())
        };
        let properties: Document =
            [("_id".into(), doc! {}.into())].into_iter().chain(table.columns.iter().map(property)).collect();
        let mut schema = doc! { "properties": properties, "additionalProperties": false };
        let required = table
            .columns
            .iter()
            .filter(|column| column.has("not-null") && column.value_of("default").is_none());
        let required: Vec<_> = required.map(|column| &column.name).collect();
        schema.extend((!required.is_empty()).then(|| ("required".into(), required.into())));
        self.run(doc! { "drop": &table.name });
        self.run(doc! { "create": &table.name, "validator": { "$jsonSchema": schema } });

        let key: Document = table
            .flagged("key")
            .into_iter()
            .map(|index| (table.columns[index].name.clone(), 1.into()))
            .collect();
        let unique = |index: usize| {
            let column = &table.columns[index];
            let is_value = doc! { &column.name: { "$type": bson_type(column) } };
            doc! { "name": &column.name, "unique": true, "key": { &column.name: 1 }, "partialFilterExpression": is_value }
        };
        let key = (!key.is_empty()).then(|| doc! { "name": "primary_key", "unique": true, "key": key });
        let indexes: Vec<_> =
            key.into_iter().chain(table.flagged("unique").into_iter().map(unique)).collect();
        if !indexes.is_empty() {
            self.run(doc! { "createIndexes": &table.name, "indexes": indexes });
        }
    }

    fn insert(&mut self, table: &TableSpec, row: &[String]) {
        let field = |(column, text): (&ColumnSpec, &String)| {
            let value = match bson_type(column) {
                _ if text == "null" => Bson::Null,
                "int" => Bson::Int32(text.parse().unwrap()),
                "long" => Bson::Int64(text.parse().unwrap()),
                "decimal" => Bson::Decimal128(text.parse().unwrap()),
                _ => text.into(),
            };
            (column.name.clone(), value)
        };
        self.run(doc! { "insert": &table.name, "documents": [table.columns.iter().zip(row).map(field).collect::<Document>()] });
    }

    /// A collection has no defaults: its readers supply them.
    fn read(&mut self, table: &TableSpec) -> Vec<TextRow> {
        let row = |document: Document| {
            let mut fields: HashMap<_, _> =
                document.iter().map(|(name, value)| (name, text(value))).collect();
            table
                .columns
                .iter()
                .map(|c| {
                    fields.remove(&c.name).unwrap_or_else(|| c.value_of("default").unwrap_or("null").into())
                })
                .collect()
        };
        self.documents(&table.name).into_iter().map(row).collect()
    }
}
