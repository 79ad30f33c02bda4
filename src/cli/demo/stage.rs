//! What the demo runs on: librdkafka's in-process broker, a SQLite file and a topology.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rdkafka::ClientConfig;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer};
use rusqlite::Connection;
use serde_json::Value;

use super::shop::{self, Change, Source};
use crate::topology::Topology;

pub struct Stage {
    pub path: PathBuf,
    pub topology: Arc<Topology>,
    pub target: Connection,
    source: Source,
    producer: BaseProducer,
    _broker: MockCluster<'static, DefaultProducerContext>,
}

impl Stage {
    pub fn new(folder: Option<PathBuf>, listen: SocketAddr) -> Result<Self> {
        let folder = match folder {
            Some(folder) => folder,
            None => tempfile::Builder::new().prefix("sluicegate-demo-").tempdir()?.keep(),
        };
        std::fs::create_dir_all(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
        let (path, database) = (folder.join("demo.yaml"), folder.join("shop.db"));
        ensure!(
            !path.exists() && !database.exists(),
            "{} holds a demo already; name an empty folder",
            folder.display()
        );
        let target = Connection::open(database)?;
        target.execute_batch(&format!("PRAGMA journal_mode = WAL; {}", shop::TABLES))?;
        let broker = MockCluster::new(1)?;
        let source = format!("source:\n  brokers: {}\n  topics: ['^shop\\.']\n", broker.bootstrap_servers());
        std::fs::write(
            &path,
            format!(
                "name: demo\nlisten: '{listen}'\ntarget:\n  url: sqlite://shop.db\n{}{source}",
                shop::POLICY
            ),
        )?;
        let topology = Arc::new(Topology::load(&path)?);
        for topic in topology.own_topics.fixed().chain(["shop.public.customers", "shop.public.orders"]) {
            broker.create_topic(topic, 1, 1)?;
        }
        let producer = ClientConfig::new().set("bootstrap.servers", broker.bootstrap_servers()).create()?;
        Ok(Self { path, topology, target, source: Source::default(), producer, _broker: broker })
    }

    pub fn send(&mut self, changes: Vec<Change>) -> Result<()> {
        for change in changes {
            let (topic, (key, value)) = (format!("shop.public.{}", change.table), self.source.make(&change));
            self.producer
                .send(BaseRecord::to(&topic).key(&key).payload(&value))
                .map_err(|(error, _)| error)?;
        }
        Ok(self.producer.flush(Duration::from_secs(10))?)
    }

    /// Each row that either side has: its table, and its values in the source and in the target.
    pub fn compare(&self) -> Result<Vec<[String; 3]>> {
        let mut rows = std::collections::BTreeMap::new();
        let sql = "SELECT 'customers', id, json_array(id, name) FROM customers UNION ALL SELECT 'orders', id, json_array(id, item, quantity) FROM orders";
        for row in self.target.prepare(sql)?.query_map([], |row| <(String, i64, String)>::try_from(row))? {
            let (table, id, values) = row?;
            rows.insert((table.clone(), id), [table, String::new(), values]);
        }
        for ((table, id), row) in &self.source.0 {
            let values = Value::from_iter(row.as_object().into_iter().flat_map(|row| row.values().cloned()))
                .to_string();
            rows.entry((table.to_string(), *id)).or_insert([
                table.to_string(),
                String::new(),
                String::new(),
            ])[1] = values;
        }
        Ok(rows.into_values().collect())
    }

    pub fn is_equal(&self) -> Result<bool> {
        Ok(self.compare()?.iter().all(|[_, source, target]| source == target))
    }
}
