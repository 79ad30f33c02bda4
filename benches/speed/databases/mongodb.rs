use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use bson::{Bson, Document, RawDocumentBuf, doc};
use mongodb::sync::Client;

use super::{Database, Prepared};
use crate::model::{Kind, Statement, Value, Workload};
use crate::{eventually, server, unique_name};

pub struct MongoDb {
    name: String,
    client: Client,
}

impl MongoDb {
    pub fn new() -> Self {
        let client = Client::with_uri_str(server("MONGODB")).unwrap();
        let admin = client.database("admin");
        _ = admin.run_command(doc! { "replSetInitiate": {} }).run();
        eventually(|| {
            admin.run_command(doc! { "hello": 1 }).run().unwrap().get_bool("isWritablePrimary").unwrap()
        });
        Self { name: unique_name(), client }
    }
}

impl Database for MongoDb {
    fn url(&self) -> String {
        server("MONGODB").replace("/?", &format!("/{}?", self.name))
    }

    fn create(&self, workload: &Workload) {
        let database = self.client.database(&self.name);
        database.drop().run().unwrap();
        database.create_collection(&workload.tables[0].name).run().unwrap();
    }

    /// Only inserts are measured here: one `insertMany` in a transaction, with the key as `_id`.
    fn prepare(&self, batch: &[Statement]) -> Prepared {
        let [(table, 'c', rows)] = batch else { unreachable!("they are inserts into one table") };
        let field = |(value, (name, kind)): (&Value, &(String, Kind))| {
            let value = match kind {
                Kind::Int | Kind::Long => Bson::Int64(value.number()),
                Kind::Bool => Bson::Boolean(value.number() == 1),
                Kind::Cents => Bson::Decimal128(value.text(*kind).parse().unwrap()),
                Kind::Date => bson::DateTime::from_millis(value.number() * 86_400_000).into(),
                Kind::Timestamp => bson::DateTime::from_millis(value.number() / 1000).into(),
                Kind::Varchar(_) | Kind::Text => value.text(*kind).into(),
            };
            (if name == "id" { "_id".into() } else { name.clone() }, value)
        };
        let document = |row: &&[Value]| {
            RawDocumentBuf::try_from(&Document::from_iter(row.iter().zip(&table.columns).map(field))).unwrap()
        };
        let (documents, client) = (Vec::from_iter(rows.iter().map(document)), self.client.clone());
        let collection = client.database(&self.name).collection::<RawDocumentBuf>(&table.name);
        Box::new(move || {
            let mut session = client.start_session().run().unwrap();
            session.start_transaction().run().unwrap();
            collection.insert_many(documents).session(&mut session).run().unwrap();
            session.commit_transaction().run().unwrap();
        })
    }

    fn digest(&self, workload: &Workload) -> String {
        let all = self
            .client
            .database(&self.name)
            .collection::<Document>(&workload.tables[0].name)
            .find(doc! {})
            .run()
            .unwrap();
        let hash = |document: Document| {
            BuildHasherDefault::<DefaultHasher>::new().hash_one(BTreeMap::from_iter(document))
        };
        all.map(|document| hash(document.unwrap())).fold(0, u64::wrapping_add).to_string()
    }
}
