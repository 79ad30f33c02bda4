//! Debezium in Kafka Connect. One JVM serves every run of its JDBC sink, so it stays warm.

use std::collections::HashMap;
use std::fs::File;
use std::process::{Child, Command};
use std::time::Duration;

use rdkafka::consumer::BaseConsumer;
use serde_json::{Value, json};

use crate::databases::{Database, Postgres};
use crate::measure::{self, Run};
use crate::model::Workload;
use crate::stream::{REGISTRY, Stream, kafka};
use crate::wire::Form;
use crate::{eventually, free_port, http, server, unique_name};

const TRIAL: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    tasks: usize,
    batch: usize,
    unnest: bool,
}

pub struct Peer {
    process: Child,
    url: String,
    /// By the kind of database and of work.
    best: HashMap<String, Tuning>,
}

impl Peer {
    pub fn start() -> Self {
        let (folder, port) = (env!("CARGO_TARGET_TMPDIR"), free_port());
        let plugins = std::env::var("SLUICEGATE_BENCH_PLUGINS").expect("the peer that benches/run installs");
        let worker = format!(
            "bootstrap.servers={}
             listeners=http://127.0.0.1:{port}
             plugin.path={plugins}
             key.converter=org.apache.kafka.connect.json.JsonConverter
             value.converter=org.apache.kafka.connect.json.JsonConverter
             offset.storage.file.filename=peer.offsets
             offset.flush.interval.ms=100",
            server("KAFKA")
        );
        std::fs::write(format!("{folder}/peer.properties"), worker).unwrap();
        let mut java = Command::new("java");
        java.args([
            "-Xms4g",
            "-Xmx4g",
            "-XX:+UseParallelGC",
            "-Dorg.slf4j.simpleLogger.defaultLogLevel=error",
            "-cp",
            &(server("JARS") + "/*"),
        ]);
        java.args(["org.apache.kafka.connect.cli.ConnectStandalone", "peer.properties"]).current_dir(folder);
        let process = java.stderr(File::create(format!("{folder}/peer.log")).unwrap()).spawn().unwrap();
        let url = format!("http://127.0.0.1:{port}/connectors");
        eventually(|| http().get(&url).send().is_ok_and(|answer| answer.status().is_success()));
        Self { process, url, best: HashMap::new() }
    }

    /// It makes the tables anew.
    pub fn apply(&mut self, database: &dyn Database, workload: &Workload, stream: &Stream) -> Run {
        if !self.best.contains_key(&stream.prefix) {
            let best = self.sweep(database, workload, stream);
            eprintln!("the peer's best: {best:?}");
            self.best.insert(stream.prefix.clone(), best);
        }
        self.run(database, workload, stream, self.best[&stream.prefix], Duration::MAX)
    }

    /// Starts Debezium's PostgreSQL connector, which streams what happens from now on.
    pub fn capture(&self, source: &Postgres, stream: &Stream) {
        let (url, name) = (url::Url::parse(&source.url).unwrap(), &stream.prefix);
        let settings = json!({
            "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
            "plugin.name": "pgoutput",
            "database.hostname": url.host_str(),
            "database.port": url.port(),
            "database.user": url.username(),
            "database.password": url.password(),
            "database.dbname": url.path()[1..],
            "slot.name": name,
            "topic.prefix": name,
            "snapshot.mode": "no_data",
            "provide.transaction.metadata": true,
            "producer.override.compression.type": "lz4",
            "producer.override.linger.ms": 50,
            "producer.override.batch.size": 1 << 18,
        });
        configure(&format!("{}/{name}", self.url), &settings);
        let streaming = "SELECT count(*) FROM pg_stat_replication WHERE state IN ('catchup', 'streaming')";
        eventually(|| source.number(streaming) > 0);
    }

    /// One setting at a time, after a run that warms the JVM.
    fn sweep(&self, database: &dyn Database, workload: &Workload, stream: &Stream) -> Tuning {
        let trial = |tuning| (self.run(database, workload, stream, tuning, TRIAL).rate, tuning);
        let first = Tuning { tasks: 2, batch: 5000, unnest: false };
        self.run(database, workload, stream, first, 4 * TRIAL);
        let changes: [fn(&mut Tuning); 5] =
            [|t| t.tasks = 1, |t| t.tasks = 4, |t| t.batch = 1000, |t| t.batch = 10_000, |t| t.unnest = true];
        let better = |best: (f64, Tuning), change: fn(&mut Tuning)| {
            let mut tuning = best.1;
            change(&mut tuning);
            Some(trial(tuning)).filter(|tried| tried.0 > best.0).unwrap_or(best)
        };
        changes.into_iter().fold(trial(first), better).1
    }

    fn run(
        &self,
        database: &dyn Database,
        workload: &Workload,
        stream: &Stream,
        tuning: Tuning,
        limit: Duration,
    ) -> Run {
        database.create(workload);
        database.fill(workload);
        // Tables with no key need other settings, and so a connector of their own.
        let connector = |has_key| {
            let tables =
                workload.tables.iter().zip(&stream.topics).filter(|(table, _)| table.has_key == has_key);
            let (name, topics) =
                (unique_name(), tables.map(|(_, topic)| &**topic).collect::<Vec<_>>().join(","));
            let group: BaseConsumer = kafka().set("group.id", format!("connect-{name}")).create().unwrap();
            (!topics.is_empty()).then(|| {
                (
                    format!("{}/{name}", self.url),
                    settings(database, stream.form, tuning, has_key, topics),
                    group,
                )
            })
        };
        let connectors = Vec::from_iter([true, false].into_iter().filter_map(connector));
        connectors.iter().for_each(|(url, settings, _)| configure(url, settings));
        let done = || {
            let done = connectors.iter().map(|(.., group)| stream.committed(group)).sum();
            if (1..stream.records).contains(&done) {
                database.watch();
            }
            done
        };
        let has_failed = || {
            let status = |url| http().get(format!("{url}/status")).send().unwrap().text().unwrap();
            connectors.iter().any(|(url, ..)| status(url).contains("FAILED"))
        };
        eventually(|| done() > 0 || has_failed());
        // Its UNNEST statements do not take every type.
        let run = if tuning.unnest && has_failed() {
            Run::default()
        } else {
            measure::follow(stream.records, &[self.process.id()], Duration::from_millis(50), limit, done)
        };
        connectors.iter().for_each(|(url, ..)| drop(http().delete(url).send()));
        run
    }
}

fn configure(url: &str, settings: &Value) {
    let answer = http().put(format!("{url}/config")).json(settings).send().unwrap();
    assert!(answer.status().is_success(), "{}", answer.text().unwrap());
}

fn settings(database: &dyn Database, form: Form, tuning: Tuning, has_key: bool, topics: String) -> Value {
    let url = url::Url::parse(&database.url()).unwrap();
    let (driver, option) = match url.scheme() {
        "mysql" => ("mysql", "rewriteBatchedStatements=true&sslMode=DISABLED&allowPublicKeyRetrieval=true"),
        _ => ("postgresql", "reWriteBatchedInserts=true&sslmode=disable"),
    };
    let mut settings = json!({
        "connector.class": "io.debezium.connector.jdbc.JdbcSinkConnector",
        "topics": topics,
        "tasks.max": tuning.tasks,
        "connection.url": format!("jdbc:{driver}://{}:{}{}?{option}", url.host().unwrap(), url.port().unwrap(), url.path()),
        "connection.username": url.username(),
        "connection.password": url.password(),
        "insert.mode": if has_key { "upsert" } else { "insert" },
        "primary.key.mode": if has_key { "record_key" } else { "none" },
        "delete.enabled": has_key,
        "use.reduction.buffer": has_key,
        // It fails on pgbench's history, which would keep it from the other tables.
        "dialect.postgres.unnest.insert.enabled": tuning.unnest && has_key,
        "batch.size": tuning.batch,
        "consumer.override.max.poll.records": tuning.batch,
        "consumer.override.max.partition.fetch.bytes": 16 << 20,
        "transforms": "table",
        "transforms.table.type": "org.apache.kafka.connect.transforms.RegexRouter",
        "transforms.table.regex": ".*\\.(.*)",
        "transforms.table.replacement": "$1",
    });
    for part in ["key", "value"].into_iter().filter(|_| form == Form::Avro) {
        settings[format!("{part}.converter")] = "io.confluent.connect.avro.AvroConverter".into();
        settings[format!("{part}.converter.schema.registry.url")] =
            format!("http://127.0.0.1:{}", REGISTRY.port).into();
    }
    settings
}

impl Drop for Peer {
    fn drop(&mut self) {
        _ = self.process.kill().and_then(|()| self.process.wait());
    }
}
