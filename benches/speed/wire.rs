//! Changes as Debezium's PostgreSQL connector and Kafka Connect's converters write them.

use base64::prelude::*;
use serde_json::{Value as Json, json};

use crate::model::{Change, Kind, Table, Value};
use crate::registry::Registry;

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Form {
    /// With its schema.
    Json,
    Avro,
}

/// The fields of an envelope's `source`, with their types.
const SOURCE: [(&str, &str); 14] = [
    ("version", "string"),
    ("connector", "string"),
    ("name", "string"),
    ("ts_ms", "long"),
    ("ts_us", "long"),
    ("ts_ns", "long"),
    ("snapshot", "string"),
    ("db", "string"),
    ("sequence", "string"),
    ("schema", "string"),
    ("table", "string"),
    ("txId", "long"),
    ("lsn", "long"),
    ("xmin", "long"),
];
const TIMES: [&str; 3] = ["ts_ms", "ts_us", "ts_ns"];

/// Writes one table's records.
pub struct Writer<'a> {
    table: &'a Table,
    form: Form,
    /// What each key and each value starts with.
    openings: [Vec<u8>; 2],
}

impl<'a> Writer<'a> {
    pub fn new(table: &'a Table, form: Form, registry: &Registry, topic: &str) -> Self {
        let register = |(schema, part): (Json, &str)| {
            let id = fastrand::u32(1..1 << 30);
            registry.register(id, &format!("{topic}-{part}"), &schema, &[]);
            [&[0][..], &id.to_be_bytes()].concat()
        };
        let openings = match form {
            Form::Json => {
                json_schemas(table).map(|schema| format!(r#"{{"schema":{schema},"payload":"#).into())
            }
            Form::Avro => {
                let [key, value] = avro_schemas(table);
                [(key, "key"), (value, "value")].map(register)
            }
        };
        Self { table, form, openings }
    }

    pub fn key(&self, change: &Change) -> Option<Vec<u8>> {
        let (mut out, key) = (self.openings[0].clone(), &change.row[..1]);
        match self.form {
            Form::Json => out.extend((self.json_row(key) + "}").bytes()),
            Form::Avro => self.avro_row(key, &mut out),
        }
        self.table.has_key.then_some(out)
    }

    pub fn value(&self, change: &Change, number: i64) -> Vec<u8> {
        let (micros, lsn) = (1_798_896_388_562_969 + 37 * number, 31_208_528 + 184 * number);
        let (times, sequence) = ([micros / 1000, micros, micros * 1000], format!(r#"["{lsn}","{lsn}"]"#));
        let (mut out, Change { op, row, .. }, name) = (self.openings[1].clone(), change, &self.table.name);
        let (is_snapshot, transaction) = (*op == 'r', number / 4);
        if self.form == Form::Json {
            let (image, [ms, us, ns]) = (self.json_row(row), times);
            let (before, after) = if *op == 'd' { (&*image, "null") } else { ("null", &*image) };
            let (times, sequence) =
                (format!(r#""ts_ms":{ms},"ts_us":{us},"ts_ns":{ns}"#), Json::from(sequence));
            out.extend(format!(
                r#"{{"before":{before},"after":{after},"source":{{"version":"3.6.3.Final","connector":"postgresql","name":"cdc",{times},"snapshot":"{is_snapshot}","db":"app","sequence":{sequence},"schema":"public","table":"{name}","txId":{transaction},"lsn":{lsn},"xmin":null}},"transaction":null,"op":"{op}",{times}}}}}"#
            ).bytes());
            return out;
        }
        for is_there in [*op == 'd', *op != 'd'] {
            long(is_there.into(), &mut out);
            if is_there {
                self.avro_row(row, &mut out);
            }
        }
        let text = |text: &str, out: &mut Vec<u8>| sized(text.as_bytes(), present(out));
        ["3.6.3.Final", "postgresql", "cdc"].iter().for_each(|word| text(word, &mut out));
        times.iter().for_each(|time| long(*time, present(&mut out)));
        [&is_snapshot.to_string(), "app", &sequence, "public", name]
            .iter()
            .for_each(|word| text(word, &mut out));
        [transaction, lsn].iter().for_each(|number| long(*number, present(&mut out)));
        // Neither `xmin` nor `transaction` has a value.
        out.extend([0, 0]);
        text(&op.to_string(), &mut out);
        times.iter().for_each(|time| long(*time, present(&mut out)));
        out
    }

    fn json_row(&self, row: &[Value]) -> String {
        let member = |(value, (name, kind)): (&Value, &(String, Kind))| match (value, kind) {
            (Value::Text(text), _) => format!(r#""{name}":"{text}""#),
            (Value::Number(cents), Kind::Cents) => {
                format!(r#""{name}":"{}""#, BASE64_STANDARD.encode(&cents.to_be_bytes()[5..]))
            }
            (Value::Number(flag), Kind::Bool) => format!(r#""{name}":{}"#, *flag == 1),
            (Value::Number(number), _) => format!(r#""{name}":{number}"#),
        };
        format!("{{{}}}", row.iter().zip(&self.table.columns).map(member).collect::<Vec<_>>().join(","))
    }

    fn avro_row(&self, row: &[Value], out: &mut Vec<u8>) {
        for (value, (_, kind)) in row.iter().zip(&self.table.columns) {
            match (value, kind) {
                (Value::Text(text), _) => sized(text.as_bytes(), present(out)),
                (Value::Number(cents), Kind::Cents) => sized(&cents.to_be_bytes()[5..], present(out)),
                (Value::Number(flag), Kind::Bool) => present(out).push(*flag as u8),
                (Value::Number(number), _) => long(*number, present(out)),
            }
        }
    }
}

/// Picks the branch of a union that is not null.
fn present(out: &mut Vec<u8>) -> &mut Vec<u8> {
    out.push(2);
    out
}

fn long(number: i64, out: &mut Vec<u8>) {
    let mut rest = ((number << 1) ^ (number >> 63)) as u64;
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

fn sized(bytes: &[u8], out: &mut Vec<u8>) {
    long(bytes.len() as i64, out);
    out.extend(bytes);
}

/// Kafka Connect's type, Avro's, and the logical one.
fn types(kind: Kind) -> (&'static str, &'static str, Option<&'static str>) {
    match kind {
        Kind::Int => ("int32", "int", None),
        Kind::Long => ("int64", "long", None),
        Kind::Bool => ("boolean", "boolean", None),
        Kind::Cents => ("bytes", "bytes", Some("org.apache.kafka.connect.data.Decimal")),
        Kind::Date => ("int32", "int", Some("io.debezium.time.Date")),
        Kind::Timestamp => ("int64", "long", Some("io.debezium.time.MicroTimestamp")),
        Kind::Varchar(_) | Kind::Text => ("string", "string", None),
    }
}

/// Those of a captured record, with this table's columns.
fn json_schemas(table: &Table) -> [Json; 2] {
    let field = |(name, kind): &(String, Kind)| match types(*kind) {
        (base, _, None) => json!({"type": base, "optional": true, "field": name}),
        (base, _, Some(logical)) if *kind == Kind::Cents => {
            json!({"type": base, "optional": true, "name": logical, "version": 1, "parameters": {"scale": "2", "connect.decimal.precision": "12"}, "field": name})
        }
        (base, _, Some(logical)) => {
            json!({"type": base, "optional": true, "name": logical, "version": 1, "field": name})
        }
    };
    let capture =
        include_str!("../../tests/captures/postgres-types/json-schema.jsonl").lines().next().unwrap();
    let capture: Json = serde_json::from_str(capture).unwrap();
    let mut envelope =
        serde_json::from_str::<Json>(capture["payload"].as_str().unwrap()).unwrap()["schema"].take();
    let columns: Json = table.columns.iter().map(field).collect();
    let key =
        json!({"type": "struct", "fields": [columns[0]], "name": format!("cdc.public.{}.Key", table.name)});
    (envelope["fields"][0]["fields"], envelope["fields"][1]["fields"]) = (columns.clone(), columns);
    [key, envelope]
}

fn avro_schemas(table: &Table) -> [Json; 2] {
    let optional = |name: &str, kind: Json| json!({"name": name, "type": ["null", kind], "default": null});
    let record = |name: &str, fields: Vec<Json>| json!({"type": "record", "name": name, "fields": fields, "connect.name": name});
    let field = |(name, kind): &(String, Kind)| match types(*kind) {
        (_, base, None) => optional(name, base.into()),
        (_, base, Some(logical)) if *kind == Kind::Cents => optional(
            name,
            json!({
                "type": base, "logicalType": "decimal", "precision": 12, "scale": 2, "connect.name": logical, "connect.version": 1,
                "connect.parameters": {"scale": "2", "connect.decimal.precision": "12"},
            }),
        ),
        (_, base, Some(logical)) => {
            optional(name, json!({"type": base, "connect.name": logical, "connect.version": 1}))
        }
    };
    let (name, columns) =
        (|part| format!("cdc.public.{}.{part}", table.name), Vec::from_iter(table.columns.iter().map(field)));
    let source = record(
        "io.debezium.connector.postgresql.Source",
        SOURCE.map(|(name, kind)| optional(name, kind.into())).into(),
    );
    let mut envelope = vec![
        optional("before", record(&name("Value"), columns.clone())),
        optional("after", name("Value").into()),
        json!({"name": "source", "type": source}),
        optional("transaction", record("event.block", vec![optional("id", "string".into())])),
        optional("op", "string".into()),
    ];
    envelope.extend(TIMES.map(|name| optional(name, "long".into())));
    [record(&name("Key"), columns[..1].into()), record(&name("Envelope"), envelope)]
}
