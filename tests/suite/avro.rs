//! Avro, and the registry that its schemas come from.

use apache_avro::Schema;
use apache_avro::types::Value as Avro;
use apache_avro::writer::datum::GenericDatumWriter;
use openssl::ssl::{SslAcceptor, SslFiletype, SslMethod};
use serde_json::{Value, json};

use crate::support::assert_says;
use crate::support::records::Sent;
use crate::support::registry::Registry;
use crate::support::sqlite::Sqlite;
use crate::support::task::Task;

pub fn record(name: &str, fields: &[(&str, Value)]) -> Value {
    let fields: Vec<_> = fields.iter().map(|(name, kind)| json!({"name": name, "type": kind})).collect();
    json!({"type": "record", "name": name, "fields": fields})
}

/// With no `source`, the table is the topic's.
fn envelope(row: Value) -> Value {
    record("Envelope", &[("op", json!("string")), ("after", row)])
}

/// An insert whose row is these bytes.
fn insert(id: u32, row: &[u8]) -> Sent {
    Sent::new("items", None, Some([&[0][..], &id.to_be_bytes(), b"\x02c", row].concat()))
}

/// apache-avro's own encoding.
fn encoded(schema: &Value, value: Avro) -> Vec<u8> {
    let schema = Schema::parse(schema.clone()).unwrap();
    GenericDatumWriter::builder(&schema)
        .build()
        .unwrap()
        .write_value_to_vec(value.resolve(&schema).unwrap())
        .unwrap()
}

fn set_up(columns: &str) -> (Sqlite, Registry, Task) {
    let (database, registry) = (Sqlite::new(), Registry::start(None));
    database.execute(&format!("CREATE TABLE items ({columns})"));
    registry.register(1, "plain", &envelope(record("Row", &[("id", json!("int"))])), &[]);
    let task = Task::new(&database, &format!("source: {{ {} }}", registry.setting()));
    (database, registry, task)
}

#[test]
fn values_are_read_as_apache_avro_writes_them() {
    let (database, registry, task) = set_up("id int PRIMARY KEY, doc json_text");
    let inner =
        record("Inner", &[("n", json!(["null", "long", "string"])), ("next", json!(["null", "Inner"]))]);
    let doc = record(
        "Doc",
        &[
            ("flag", json!("boolean")),
            ("big", json!("long")),
            ("real", json!("double")),
            ("text", json!("string")),
            ("size", json!({"type": "enum", "name": "Size", "symbols": ["s", "m"]})),
            ("list", json!({"type": "array", "items": inner})),
            ("map", json!({"type": "map", "values": "int"})),
        ],
    );
    let row = record("Row", &[("id", json!("int")), ("doc", doc)]);
    registry.register(2, "rich", &envelope(row.clone()), &[]);
    let mut rng = fastrand::Rng::with_seed(1);
    let mut doc = |_| {
        let (big, text) =
            (rng.i64(..) >> rng.u8(..64), String::from_iter((0..rng.u8(..200)).map(|_| rng.char(..))));
        let list: Vec<_> = [json!(null), json!(big), json!(text)][..rng.usize(..4)]
            .iter()
            .map(|n| json!({"n": n, "next": {"n": 1, "next": null}}))
            .collect();
        json!({"flag": rng.bool(), "big": big, "real": rng.f64() * 1e20, "text": text, "size": rng.choice(["s", "m"]), "list": list, "map": {"k": rng.i32(..)}})
    };
    let docs: Vec<_> = (0..200).map(&mut doc).collect();
    let sent = |(id, doc)| insert(2, &encoded(&row, json!({"id": id, "doc": doc}).try_into().unwrap()));
    task.run_dump(&docs.iter().enumerate().map(sent).collect::<Vec<_>>()).exits(0);
    let stored = database.query("SELECT doc FROM items ORDER BY id");
    assert_eq!(
        stored.iter().map(|row| serde_json::from_str::<Value>(&row[0]).unwrap()).collect::<Vec<_>>(),
        docs
    );
}

#[test]
fn v13_odd_schemas_are_read_as_java_reads_them() {
    let (database, registry, task) =
        set_up("id int PRIMARY KEY, at timestamptz, price decimal_text, place json_text");
    let mut zip = record("Zip", &[("code", json!("int"))]);
    zip["namespace"] = "my-shop.geo".into();
    registry.register(10, "zip", &zip, &[]);
    registry.register(11, "place", &record("my-shop.geo.Place", &[("zip", json!("Zip"))]), &["zip"]);
    let price = json!({"type": "fixed", "name": "Price", "size": 3, "logicalType": "decimal", "precision": 6, "scale": 2});
    let at = json!(["null", {"type": "long", "logicalType": "timestamp-micros"}]);
    let mut row = record(
        "cdc.my-shop.Value",
        &[("id", json!("int")), ("at", at), ("price", price), ("place", json!("my-shop.geo.Place"))],
    );
    (row["fields"][0]["default"], row["fields"][1]["default"]) = ("none".into(), 0.into());
    registry.register(12, "odd", &envelope(row), &["place", "zip"]);
    task.run_dump(&[insert(12, b"\x02\x02\x01\xff\xff\x6a\x0e"), insert(1, b"\x04")]).exits(0);
    assert_eq!(
        database.query("SELECT * FROM items ORDER BY id"),
        [
            ["1", "1969-12-31 23:59:59.999999+00:00", "-1.50", r#"{"zip":{"code":7}}"#],
            ["2", "null", "null", "null"]
        ]
    );
}

#[test]
fn e10_a_registry_that_fails_for_a_while_rejects_nothing() {
    let (database, registry, task) = set_up("id int");
    registry.state.lock().unwrap().failures = [500, 503, 429, 504, 404].into();
    task.run_dump(&[insert(1, b"\x02"), insert(1, b"\x04")]).exits(0);
    assert_eq!((database.query("SELECT id FROM items").len(), task.open_exceptions().len()), (2, 0));
    assert_eq!(registry.state.lock().unwrap().requests, 6);
}

#[test]
fn what_cannot_be_read_is_undecodable_and_replays_once_it_can() {
    let (database, registry, task) = set_up("id int");
    registry.register(
        3,
        "bomb",
        &envelope(record("Row", &[("id", json!({"type": "array", "items": "null"}))])),
        &[],
    );
    registry.register(4, "deep", &envelope(record("Row", &[("id", json!(["null", "Row"]))])), &[]);
    let bad = [
        insert(9, b"\x02"),
        insert(1, b""),
        insert(1, b"\x02\x02"),
        insert(3, b"\xfe\xff\xff\xff\x0f\0"),
        insert(4, &[2; 100_000]),
    ];
    task.run_dump(&bad).exits(0);
    let said: Vec<_> =
        task.open_exceptions().iter().map(|e| format!("{} {}", e["class"], e["message"])).collect();
    let reasons = [
        "the schema 9, which the registry does not have",
        "does not fit",
        "does not fit",
        "too many",
        "nested more",
    ];
    assert_eq!(said.len(), reasons.len());
    said.iter().zip(reasons).for_each(|(said, reason)| assert_says(said, &["undecodable", reason]));
    registry.register(9, "late", &envelope(record("Row", &[("id", json!("long"))])), &[]);
    task.call("exceptions replay");
    assert_eq!(
        (database.query("SELECT id FROM items"), task.open_exceptions().len()),
        (vec![vec!["1".to_string()]], 4)
    );
}

#[test]
fn a_schema_with_endless_references_is_refused() {
    let (_database, registry, task) = set_up("id int");
    let names = Vec::from_iter((0..1000).map(|number| format!("S{number}")));
    (10..).zip(&names).for_each(|(id, name)| registry.register(id, name, &record(name, &[]), &[]));
    let row = envelope(record("Row", &[("id", json!("int"))]));
    registry.register(2, "many", &row, &Vec::from_iter(names.iter().map(String::as_str)));
    task.run_dump(&[insert(2, b"\x02")]).exits(0);
    assert_says(&task.open_exceptions()[0].to_string(), &["refers to 1000 others"]);
}

#[test]
fn the_registry_is_verified_and_signed_in_to_and_no_message_shows_the_password() {
    let (database, _, task) = set_up("id int");
    let mut make = std::process::Command::new("openssl");
    make.args("req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -addext subjectAltName=DNS:localhost -keyout key.pem -out ca.pem".split(' '));
    assert!(make.current_dir(&task.folder).output().unwrap().status.success());
    let mut tls = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls_server()).unwrap();
    tls.set_private_key_file(task.path("key.pem"), SslFiletype::PEM).unwrap();
    tls.set_certificate_chain_file(task.path("ca.pem")).unwrap();
    let registry = Registry::start(Some(tls.build()));
    registry.register(1, "plain", &envelope(record("Row", &[("id", json!("int"))])), &[]);
    let configure = |user: &str, more: &str| {
        task.configure(&format!(
            "source: {{ schema_registry: {{ url: 'https://{user}localhost:{}', {more} }} }}",
            registry.port
        ));
    };
    registry.state.lock().unwrap().authorization = Some("Basic YXBwOmh1bnRlcjI=".into());
    for (user, more, advice) in
        [("app:hunter2@", "", "ca_file"), ("eve:hunter2@", "ca_file: ca.pem", "username and password")]
    {
        configure(user, more);
        let refused = task.call("check").exits(1);
        assert_says(&refused.stderr, &[advice]);
        assert!(!format!("{refused:?}").contains("hunter2"));
    }
    configure("app:hunter2@", "ca_file: ca.pem");
    task.call("check").exits(0);
    configure("", "ca_file: ca.pem, username: app, password: hunter2");
    task.run_dump(&[insert(1, b"\x02")]).exits(0);
    assert_eq!(database.query("SELECT id FROM items"), [["1"]]);
    registry.state.lock().unwrap().authorization = Some("Bearer t0ken".into());
    configure("", "ca_file: ca.pem, token: t0ken");
    task.call("check").exits(0);
}
