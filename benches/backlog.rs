//! A backlog of inserts from Kafka into PostgreSQL, against `psql`'s COPY of the same rows.
//!
//!     tests/run cargo bench --features servers
//!
//! `ROWS` and `ROUNDS` change its size, and `KEEP` leaves its topics for a profiler. Sluicegate's time is that of the whole process, joining the
//! group included, and a round counts only if both tables end equal.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rdkafka::ClientConfig;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde_json::{Value, json};

const PARTITIONS: i32 = 4;
const TABLE: &str = "CREATE TABLE orders (
    id bigint PRIMARY KEY, customer_id integer NOT NULL, status varchar(12) NOT NULL, total numeric(12,2) NOT NULL,
    quantity integer, is_gift boolean, note text, due date, placed_at timestamp NOT NULL)";

struct Order {
    id: u64,
    /// As Debezium encodes it.
    image: String,
    /// As COPY reads it.
    line: String,
}

fn order(id: u64, rng: &mut fastrand::Rng) -> Order {
    let (customer, quantity, is_gift, cents) =
        (rng.u32(..100_000), rng.u8(1..20), rng.bool(), rng.u32(100..5_000_000));
    let (status, day) = (rng.choice(["new", "paid", "shipped"]).unwrap(), rng.i64(19_000..21_000));
    let note: String = std::iter::repeat_with(|| rng.alphanumeric()).take(40).collect();
    let (total, micros) = (
        BASE64_STANDARD.encode(&cents.to_be_bytes()[1..]),
        day * 86_400_000_000 + rng.i64(0..86_400_000_000),
    );
    let placed_at = jiff::tz::Offset::UTC.to_datetime(jiff::Timestamp::from_microsecond(micros).unwrap());
    Order {
        id,
        image: format!(
            r#"{{"id":{id},"customer_id":{customer},"status":"{status}","total":"{total}","quantity":{quantity},"is_gift":{is_gift},"note":"{note}","due":{day},"placed_at":{micros}}}"#
        ),
        line: format!(
            "{id}\t{customer}\t{status}\t{}.{:02}\t{quantity}\t{is_gift}\t{note}\t{}\t{placed_at}\n",
            cents / 100,
            cents % 100,
            placed_at.date()
        ),
    }
}

/// The schemas of key and value: those of a captured record, with this table's columns.
fn schemas() -> (String, String) {
    let field = |name: &str, base: &str| json!({"type": base, "optional": true, "field": name});
    let logical = |name: &str, base: &str, kind: &str| json!({"type": base, "optional": true, "name": kind, "version": 1, "field": name});
    let mut total = logical("total", "bytes", "org.apache.kafka.connect.data.Decimal");
    total["parameters"] = json!({"scale": "2", "connect.decimal.precision": "12"});
    let columns = json!([
        field("id", "int64"),
        field("customer_id", "int32"),
        field("status", "string"),
        total,
        field("quantity", "int32"),
        field("is_gift", "boolean"),
        field("note", "string"),
        logical("due", "int32", "io.debezium.time.Date"),
        logical("placed_at", "int64", "io.debezium.time.MicroTimestamp"),
    ]);
    let capture = include_str!("../tests/captures/postgres-types/json-schema.jsonl").lines().next().unwrap();
    let capture: Value = serde_json::from_str(capture).unwrap();
    let mut schema =
        serde_json::from_str::<Value>(capture["payload"].as_str().unwrap()).unwrap()["schema"].take();
    (schema["fields"][0]["fields"], schema["fields"][1]["fields"]) = (columns.clone(), columns);
    (
        json!({"type": "struct", "fields": [field("id", "int64")], "name": "cdc.public.orders.Key"})
            .to_string(),
        schema.to_string(),
    )
}

fn envelope(Order { id, image, .. }: &Order) -> String {
    let (micros, lsn) = (1_798_896_388_562_969 + 37 * id, 31_208_528 + 184 * id);
    let times = format!(r#""ts_ms":{},"ts_us":{micros},"ts_ns":{micros}000"#, micros / 1000);
    format!(
        r#"{{"before":null,"after":{image},"source":{{"version":"3.6.3.Final","connector":"postgresql","name":"cdc",{times},"snapshot":"false","db":"app","sequence":"[\"{lsn}\",\"{lsn}\"]","schema":"public","table":"orders","txId":{id},"lsn":{lsn},"xmin":null,"origin":null,"origin_lsn":null}},"transaction":null,"op":"c",{times}}}"#
    )
}

/// Fills one topic with schemas and one without, and returns the same rows for COPY.
fn produce(kafka: &ClientConfig, [with_schema, without]: &[String; 2], rows: u64) -> String {
    let producer: BaseProducer =
        kafka.clone().set("compression.type", "lz4").set("linger.ms", "50").create().unwrap();
    let ((key_schema, value_schema), mut rng, mut copy) =
        (schemas(), fastrand::Rng::with_seed(1), String::new());
    let wrapped = |schema: &str, payload: &str| format!(r#"{{"schema":{schema},"payload":{payload}}}"#);
    for id in 1..=rows {
        let order = order(id, &mut rng);
        let (key, value) = (format!(r#"{{"id":{id}}}"#), envelope(&order));
        for (topic, key, value) in
            [(with_schema, wrapped(&key_schema, &key), wrapped(&value_schema, &value)), (without, key, value)]
        {
            while producer.send(BaseRecord::to(topic).key(&key).payload(&value)).is_err() {
                producer.poll(Duration::from_millis(10));
            }
        }
        copy += &order.line;
    }
    producer.flush(Duration::from_secs(120)).unwrap();
    copy
}

fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

struct Database(String);

impl Database {
    fn psql(&self, sql: &str) -> Command {
        let mut command = Command::new("psql");
        command.args(["--no-psqlrc", "--quiet", "--tuples-only", "--command", sql, &self.0]);
        command
    }

    /// Times a command that fills an empty table, and returns a digest of the rows too.
    fn time(&self, command: &mut Command) -> (f64, String) {
        output(
            &mut self.psql(&format!("DROP SCHEMA public CASCADE; CREATE SCHEMA public; {TABLE}; CHECKPOINT")),
        );
        let began = Instant::now();
        output(command);
        (
            began.elapsed().as_secs_f64(),
            output(&mut self.psql("SELECT count(*), sum(hashtextextended(t::text, 0)) FROM orders t")),
        )
    }
}

fn sluicegate(folder: &Path, name: &str, brokers: &str, topic: &str, database: &Database) -> Command {
    let source = format!("{{ brokers: '{brokers}', topics: [{topic}], same_types_as_target: true }}");
    let topology =
        format!("name: {name}\nlisten: 127.0.0.1:0\nsource: {source}\ntarget: {{ url: '{}' }}", database.0);
    std::fs::write(folder.join("task.yaml"), topology).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_sluicegate"));
    command.args(["run", "--until-idle", "task.yaml"]).current_dir(folder);
    command
}

#[tokio::main]
async fn main() {
    let setting =
        |name, usual| std::env::var(name).map_or(usual, |text: String| text.parse::<u64>().unwrap());
    let server = |name| std::env::var(name).expect("the servers of tests/run");
    let (rows, rounds, name) =
        (setting("ROWS", 1_000_000), setting("ROUNDS", 3), format!("bench{}", std::process::id()));
    let (brokers, home) = (server("SLUICEGATE_TEST_KAFKA"), Database(server("SLUICEGATE_TEST_POSTGRES")));
    let (folder, kafka) =
        (tempfile::tempdir().unwrap(), ClientConfig::new().set("bootstrap.servers", &brokers).clone());
    let (admin, topics): (AdminClient<_>, _) =
        (kafka.create().unwrap(), ["schema", "plain"].map(|form| format!("{name}.{form}")));
    let new_topics =
        topics.each_ref().map(|topic| NewTopic::new(topic, PARTITIONS, TopicReplication::Fixed(-1)));
    admin.create_topics(&new_topics, &AdminOptions::new()).await.unwrap();
    output(&mut home.psql(&format!("CREATE DATABASE {name}")));
    let database = Database(format!("{}/{name}", home.0.rsplit_once('/').unwrap().0));
    std::fs::write(folder.path().join("rows.tsv"), produce(&kafka, &topics, rows)).unwrap();

    let mut seconds = [const { Vec::new() }; 3];
    for round in 0..rounds {
        let (took, expected) =
            database.time(database.psql(r"\copy orders FROM rows.tsv").current_dir(&folder));
        seconds[0].push(took);
        for (topic, seconds) in topics.iter().zip(&mut seconds[1..]) {
            let (took, digest) = database.time(&mut sluicegate(
                folder.path(),
                &format!("{topic}.{round}"),
                &brokers,
                topic,
                &database,
            ));
            assert_eq!(digest, expected, "the rows differ");
            seconds.push(took);
        }
    }
    seconds.iter_mut().for_each(|seconds| seconds.sort_by(f64::total_cmp));
    let rate = |seconds: f64| rows as f64 / seconds / 1000.0;
    println!(
        "{rows} inserts, in 1,000 rows/s: the median of {rounds} rounds (slowest to fastest), and the share of COPY's"
    );
    for (label, own) in
        ["psql COPY", "Sluicegate, JSON with schema", "Sluicegate, JSON without"].iter().zip(&seconds)
    {
        let (median, slowest, fastest) = (own[own.len() / 2], rate(own[own.len() - 1]), rate(own[0]));
        println!(
            "{label:30} {:5.0} ({slowest:.0} to {fastest:.0}) {:4.0}%",
            rate(median),
            100.0 * seconds[0][own.len() / 2] / median
        );
    }
    if std::env::var_os("KEEP").is_none() {
        output(&mut home.psql(&format!("DROP DATABASE {name}")));
        admin.delete_topics(&topics.each_ref().map(String::as_str), &AdminOptions::new()).await.unwrap();
    }
}
