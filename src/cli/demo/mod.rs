//! `sluicegate demo`: a real member, on librdkafka's in-process broker and a SQLite file.

mod shop;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rdkafka::ClientConfig;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rusqlite::Connection;

use super::show;
use super::terminal::{command, say, table};
use crate::ledger::ExceptionFilter;
use crate::member::{self, Options};
use crate::ops;
use crate::topology::Topology;

const TASK: &str = "name: demo\ntarget:\n  url: sqlite://shop.db\n";

pub async fn run(folder: Option<PathBuf>) -> Result<()> {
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
    let database = Connection::open(database)?;
    database.execute_batch(shop::TABLES)?;

    let (broker, changes) = (MockCluster::new(1)?, shop::changes());
    let source = format!("source:\n  brokers: {}\n  topics: ['^shop\\.']\n", broker.bootstrap_servers());
    std::fs::write(&path, format!("{TASK}{source}"))?;
    let topology = Arc::new(Topology::load(&path)?);
    for topic in topology.own_topics.fixed().chain(["shop.public.customers", "shop.public.orders"]) {
        broker.create_topic(topic, 1, 1)?;
    }
    produce(&broker.bootstrap_servers(), &changes)?;
    say(format!("A shop has sent {} changes to an in-process Kafka broker. Among them:", changes.len()));
    changes.iter().filter_map(|change| change.note).for_each(|note| say(format!("  - {note}")));

    say("\nA member joins the consumer group and applies them to SQLite...");
    let options = Options { until_idle: true, ..Options::default() };
    member::run(topology.clone(), options.clone()).await?;
    let totals: Vec<_> =
        options.metrics.totals().iter().map(|(outcome, count)| format!("{count} {outcome}")).collect();
    say(format!("Each record has had exactly one outcome: {}.", totals.join(", ")));
    say(format!("\nApplied:\n\n{}", rows(&database, "customers", ["id", "name", "email"])?));
    say(format!("\n{}", rows(&database, "orders", ["id", "customer", "item", "quantity", "total"])?));

    let mut exceptions = Vec::new();
    ops::exceptions::list(&topology, ExceptionFilter::default(), |summary| exceptions.push(summary)).await?;
    say(format!(
        "\nRejected, each kept in the ledger and published as a dead letter:\n\n{}",
        show::exceptions(&exceptions)
    ));
    say("\nAn exception is `superseded` when a later change has put its row right, with no help from you.");

    // The broker ends with this process, and the commands below need only the ledger.
    std::fs::write(&path, TASK)?;
    say(next_steps(&path));
    Ok(())
}

fn produce(brokers: &str, changes: &[shop::Change]) -> Result<()> {
    let producer: BaseProducer = ClientConfig::new().set("bootstrap.servers", brokers).create()?;
    for change in changes {
        producer
            .send(BaseRecord::to(&change.topic).key(&change.key).payload(&change.value))
            .map_err(|(error, _)| error)?;
    }
    Ok(producer.flush(Duration::from_secs(10))?)
}

fn rows<const N: usize>(database: &Connection, name: &str, columns: [&str; N]) -> Result<String> {
    let as_text = columns.map(|column| format!("CAST({column} AS text)")).join(", ");
    let mut query = database.prepare(&format!("SELECT {as_text} FROM {name} ORDER BY id"))?;
    let rows =
        query.query_map([], |row| Ok(std::array::from_fn(|index| row.get(index).unwrap_or_default())))?;
    Ok(format!("{name}\n{}", table(columns, rows.collect::<Result<Vec<_>, _>>()?)))
}

fn next_steps(topology: &Path) -> String {
    let steps = [
        (command("status", topology), "how the task and its tables stand"),
        (command("exceptions list", topology) + " --json", "the open exceptions, for a script"),
        (command("check", topology), "what happens to each class of error, and why"),
    ];
    let steps: String = steps.iter().map(|(command, what)| format!("  {command}\n      {what}\n")).collect();
    format!("\nTry next:\n{steps}\nFor your own Kafka and database, start from the topology in the README.")
}
