//! Records past a limit, and records and topologies that are damaged at random.

use std::assert_matches;
use std::path::Path;
use std::sync::Arc;

use base64::prelude::*;
use fastrand::Rng;
use serde_json::{Value, json};
use sluicegate::format::{Decoding, Format, Registry};
use sluicegate::metrics::Metrics;
use sluicegate::model::{Cell, Content, Failure, Headers, Origin, Partition, Record, limits};
use sluicegate::source::Dump;
use sluicegate::topology::Topology;

use crate::support::records::{Sent, envelope};
use crate::support::spelling::{FORMATS, spell};
use crate::support::sqlite::Sqlite;
use crate::support::task::Task;
use crate::support::{assert_says, heap};

fn decode(format: Format, value: Vec<u8>) -> Content {
    decode_with(format, value, None)
}

fn decode_with(format: Format, value: Vec<u8>, registry: Option<Arc<dyn Registry>>) -> Content {
    decode_record(format, &record(value), registry)
}

/// Lists that double as they grow may take a few times a record's allowance for a moment.
fn decode_record(format: Format, record: &Record, registry: Option<Arc<dyn Registry>>) -> Content {
    let mut decoder = Decoding { format, registry, binary: None, wants_stamps: true }.decoder();
    heap::within((4 << 20) + 2 * limits::SWELLING * record.size(), || decoder.decode(record).unwrap())
}

fn record(value: Vec<u8>) -> Record {
    Record {
        origin: Origin { partition: Partition::new("cdc.public.items", 0), offset: 0, row: 0 },
        timestamp: None,
        key: Some(r#"{"id":1}"#.into()),
        value: Some(bytes::Bytes::from(value).into()),
        headers: Default::default(),
        correction: None,
    }
}

#[test]
fn a_record_past_a_limit_is_undecodable() {
    let wide = Value::from_iter((0..=limits::COLUMNS).map(|number| (format!("c{number}"), 1)));
    let wrapped = r#"{"schema":0,"payload":"#.repeat(50_000) + &"}".repeat(50_000);
    let bits = json!({"type": "bytes", "name": "io.debezium.data.Bits", "parameters": {"length": "4000"}});
    let schema = json!({"type": "struct", "fields": [{"field": "v", "type": "array", "items": bits}]});
    let swelling_bits = json!({"schema": schema, "payload": {"v": vec![""; 1000]}}).to_string();
    let removing = |path: String| {
        json!({"op": "u", "source": {"collection": "items"}, "updateDescription": {"removedFields": [path]}})
            .to_string()
            .into()
    };
    let nested = |opening: &str, core: &str| opening.repeat(130) + core + &"}".repeat(130);
    let deep_schema =
        format!(r#"{{"schema":{},"payload":{{}}}}"#, nested(r#"{"type":"array","items":"#, "null"));
    let deep_document =
        json!({"op": "c", "source": {"collection": "items"}, "after": nested(r#"{"a":"#, "1")});
    let mut cases = Vec::from_iter(FORMATS.map(|format| {
        (
            format,
            spell(format, "items", 'c', [&Value::Null, &wide], 1).to_string().into_bytes(),
            "10000 columns",
        )
    }));
    cases.extend([
        ("debezium", vec![0; limits::RECORD_BYTES + 1], "128 MiB"),
        ("maxwell", wrapped.into(), "JSON"),
        ("debezium", envelope("c", &"n".repeat(1025), "null", "{}").into(), "more than 1024 bytes"),
        ("flat", json!({"n".repeat(1025): 1}).to_string().into(), "more than 1024 bytes"),
        ("debezium", removing("a".to_owned() + &".a".repeat(200)), "more than 200 deep"),
        (
            "flat",
            json!({"schema": {"type": "n".repeat(limits::SCHEMA_BYTES)}, "payload": {}}).to_string().into(),
            "8 MiB of schema",
        ),
        ("flat", deep_schema.into(), "more than 128 deep"),
        ("debezium", deep_document.to_string().into(), "more than 128 deep"),
        ("flat", swelling_bits.into(), "too many values"),
        ("canal", format!(r#"{{"data":[{}{{}}]}}"#, "{},".repeat(50_000)).into(), "too many values"),
    ]);
    for (format, value, cause) in cases {
        let Content::Undecodable { fault, .. } = decode(format.parse().unwrap(), value) else {
            panic!("{format} takes it")
        };
        assert_says(&fault.message, &[cause]);
    }
}

#[test]
fn an_avro_schema_has_the_same_limits() {
    let cases = [
        (vec!["n".repeat(1025)], "more than 1024 bytes"),
        (vec!["n".into(); 2], "two fields of the same name"),
        ((0..=limits::COLUMNS).map(|number| format!("c{number}")).collect(), "10000 columns"),
        (vec!["n".repeat(limits::SCHEMA_BYTES)], "8 MiB of schema"),
    ];
    for (names, cause) in cases {
        let fields = Vec::from_iter(names.iter().map(|name| json!({"name": name, "type": "null"})));
        let registry =
            Arc::new(OneSchema(json!({"type": "record", "name": "r", "fields": fields}).to_string()));
        let decoding =
            Decoding { format: Format::Flat, registry: Some(registry), binary: None, wants_stamps: false };
        let content = decoding.decoder().decode(&record(vec![0, 0, 0, 0, 1])).unwrap();
        let Content::Undecodable { fault, .. } = content else { panic!("it takes {cause}") };
        assert_says(&fault.message, &[cause]);
    }
}

#[test]
fn a_decoder_does_not_keep_every_schema() {
    let mut decoder =
        Decoding { format: Format::Flat, registry: None, binary: None, wants_stamps: false }.decoder();
    let padding = "n".repeat(1 << 20);
    heap::within(50 << 20, || {
        for number in 0..70 {
            let value = format!(
                r#"{{"schema":{{"type":"struct","name":"{number}{padding}"}},"payload":{{"id":1}}}}"#
            );
            assert_matches!(decoder.decode(&record(value.into())).unwrap(), Content::Change(_));
        }
    });
}

#[test]
fn a_dumps_line_past_its_limit_is_refused() {
    let task = Task::new(&Sqlite::new(), "");
    std::fs::File::create(task.path("dump.jsonl")).unwrap().set_len(1 << 40).unwrap();
    assert_says(&task.call("run --input dump.jsonl").exits(1).stderr, &["line 1", "longer than 256 MiB"]);
}

#[test]
fn a_value_past_a_limit_is_invalid() {
    let cases = [
        ("org.apache.kafka.connect.data.Decimal", json!({"scale": "0"}), vec![1; 65_537]),
        ("org.apache.kafka.connect.data.Decimal", json!({"scale": "-1001"}), vec![1]),
        ("io.debezium.data.Bits", json!({"length": "4098"}), vec![1]),
    ];
    for (name, parameters, bytes) in cases {
        let field = json!({"field": "v", "type": "bytes", "name": name, "parameters": parameters});
        let value = json!({"schema": {"type": "struct", "fields": [field]}, "payload": {"v": BASE64_STANDARD.encode(bytes)}});
        let Content::Change(change) = decode(Format::Flat, value.to_string().into()) else {
            panic!("it is a change")
        };
        assert_matches!(change.after.unwrap().cells[0], Cell::Invalid(_), "{parameters}");
    }
}

#[test]
fn a_long_array_counts_towards_its_batchs_bytes() {
    let Content::Change(change) = decode(Format::Flat, json!({"v": vec![0; 100_000]}).to_string().into())
    else {
        panic!("it is within the limits")
    };
    assert!(change.swelling > 4_000_000);
}

#[test]
fn records_that_name_too_many_tables_stop_the_run_and_lose_nothing() {
    let (database, row) = (Sqlite::new(), json!({"id": 1}));
    let task = Task::new(&database, "apply: { batch_size: 20000, batch_bytes: 64MiB }");
    let record =
        |number| Sent { topic: "all".into(), ..Sent::change("c", &format!("t{number}"), row.clone()) };
    assert_says(
        &task.run_dump(&Vec::from_iter((0..=limits::TABLES).map(record))).exits(1).stderr,
        &["10000 tables"],
    );
    assert_eq!(database.query("SELECT next_offset FROM sluicegate_cursors"), [["0"]]);
}

#[test]
fn metrics_have_labels_for_only_so_many_tables() {
    let metrics = Metrics::default();
    assert!((0..limits::TABLES).all(|number| !metrics.label(&number.to_string()).is_empty()));
    assert_eq!([metrics.label("one more"), metrics.label("7")], ["", "7"]);
}

#[test]
fn a_number_cannot_swell_past_its_limit() {
    let database = Sqlite::new();
    database.execute("CREATE TABLE items (id integer PRIMARY KEY, v text)");
    let task = Task::new(&database, "");
    let item = |id| {
        Sent::new(
            "items",
            None,
            Some(envelope("c", "items", "null", &format!(r#"{{"id":{id},"v":1e{id}}}"#)).into()),
        )
    };
    task.run_dump(&[1000, 1001].map(item)).exits(0);
    assert_eq!(database.query("SELECT id, length(v) FROM items"), [["1000", "1001"]]);
    assert_says(&task.open_exceptions()[0].to_string(), &["within range"]);
}

/// Cuts, repeats and puts in what parsers trip over.
fn damaged(sound: &[u8], rng: &mut Rng) -> Vec<u8> {
    const WORDS: &str =
        "null \" \\ \\ud800 { } [ ] , : - 0 -1 1e999 9223372036854775808 2147483648 é \0 \n & * ${ . ~ T Z";
    let mut bytes = sound.to_vec();
    for _ in 0..rng.u8(1..4) {
        let start = rng.usize(..=bytes.len());
        let place = start..bytes.len().min(start + rng.usize(..6));
        let new = match rng.u8(..4) {
            0 => Vec::new(),
            1 => vec![rng.u8(..); place.len()],
            2 => bytes[place.clone()].repeat(rng.usize(2..200)),
            _ => rng.choice(Vec::from_iter(WORDS.split(' '))).unwrap().into(),
        };
        bytes.splice(place, new);
    }
    bytes
}

fn rounds(usual: u64) -> u64 {
    usual * std::env::var("SEEDS").map_or(1, |seeds| seeds.parse().unwrap())
}

fn capture(name: &str) -> String {
    std::fs::read_to_string(format!("{}/tests/captures/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

/// It has the same schema under every id.
struct OneSchema(String);

impl Registry for OneSchema {
    fn schemas(&self, _: u32) -> Result<Result<Arc<[String]>, String>, Failure> {
        Ok(Ok([self.0.clone()].into()))
    }
}

#[test]
fn no_damage_to_data_or_schema_makes_the_avro_decoder_panic() {
    let mut sound = Vec::new();
    for folder in ["postgres-types", "mysql-types", "mongodb-people"] {
        let schemas: Value = serde_json::from_str(&capture(&format!("{folder}/avro-schemas.json"))).unwrap();
        for line in capture(&format!("{folder}/avro.jsonl")).lines() {
            let line: Value = serde_json::from_str(line).unwrap();
            sound.extend(line["payload_base64"].as_str().map(|text| {
                let value = BASE64_STANDARD.decode(text).unwrap();
                let schema = &schemas[u32::from_be_bytes(value[1..5].try_into().unwrap()).to_string()];
                (schema.as_str().map_or_else(|| schema.to_string(), String::from), value)
            }));
        }
    }
    let is_read = |seed: &u64| {
        let ((mut schema, mut value), rng) =
            (sound[*seed as usize % sound.len()].clone(), &mut Rng::with_seed(*seed));
        match rng.bool() {
            true => schema = String::from_utf8_lossy(&damaged(schema.as_bytes(), rng)).into(),
            false => value = damaged(&value, rng),
        }
        matches!(decode_with(Format::Debezium, value, Some(Arc::new(OneSchema(schema)))), Content::Change(_))
    };
    let read = (0..rounds(1000)).filter(is_read).count() as u64;
    assert!(
        (rounds(20)..rounds(900)).contains(&read),
        "the damage must be neither harmless nor total: {read}"
    );
}

#[test]
fn no_damage_makes_a_decoder_panic() {
    let row = json!({"id": 1, "v": "2024-02-29 10:00:00.5", "n": [1.5e3, null, {"a": "é"}]});
    let spelt = FORMATS.iter().flat_map(|format| {
        ['c', 'u', 'd']
            .map(|op| (format.parse().unwrap(), spell(format, "items", op, [&row, &row], 1).to_string()))
    });
    let captures =
        ["postgres-types/json-schema.jsonl", "mysql-types/json-schema.jsonl", "mongodb-people/json.jsonl"]
            .map(capture);
    let payload = |line| {
        Some((Format::Debezium, serde_json::from_str::<Value>(line).unwrap()["payload"].as_str()?.into()))
    };
    let sound: Vec<(Format, String)> =
        spelt.chain(captures.iter().flat_map(|lines| lines.lines().take(8).filter_map(payload))).collect();
    let is_read = |seed: &u64| {
        let (format, value) = &sound[*seed as usize % sound.len()];
        let (rng, mut headers) = (&mut Rng::with_seed(*seed), Vec::new());
        let mut parts = [value.as_bytes(), br#"{"id":1}"#, br#"{"id":2}"#].map(Vec::from);
        let part = &mut parts[rng.usize(..6).saturating_sub(3)];
        *part = damaged(part, rng);
        let [value, key, twin] = parts;
        [b"__debezium.newkey", b"__debezium.oldkey"]
            .iter()
            .for_each(|name| Headers::append(&mut headers, *name, Some(&twin)));
        let record = Record { key: Some(key.into()), headers: Headers(headers.into()), ..record(value) };
        matches!(decode_record(*format, &record, None), Content::Change(_))
    };
    let read = (0..rounds(5000)).filter(is_read).count() as u64;
    assert!(
        (rounds(50)..rounds(4500)).contains(&read),
        "the damage must be neither harmless nor total: {read}"
    );
}

/// Decoders remember what they have seen, which may change their speed and nothing else.
#[test]
fn a_record_means_the_same_whatever_came_before_it_and_however_it_is_spaced() {
    let rng = &mut Rng::with_seed(1);
    for format in FORMATS {
        let decoding =
            Decoding { format: format.parse().unwrap(), registry: None, binary: None, wants_stamps: true };
        let mut seasoned = decoding.decoder();
        for _ in 0..300 {
            let (table, op, serial) = (
                format!("items{}", rng.u8(..3)),
                rng.choice(['c', 'u', 'd']).unwrap(),
                rng.u32(..) >> rng.u8(..32),
            );
            let [old, new] = [(); 2].map(|()| json!({"id": rng.u8(..), "old": rng.u16(..), "data": "[1]"}));
            let mut message = spell(format, &table, op, [&old, &new], serial.into());
            if format == "debezium" {
                message["transaction"] =
                    json!({"id": format!("{serial}:{}", rng.u32(..)), "total_order": rng.u16(1..)});
            }
            let known = seasoned.decode(&record(message.to_string().into())).unwrap();
            let fresh = decoding.decoder().decode(&record(format!("{message:#}").into())).unwrap();
            assert_matches!(known, Content::Change(_));
            assert_eq!(format!("{known:?}"), format!("{fresh:?}"));
        }
    }
}

#[test]
fn no_damage_makes_the_topology_reader_panic() {
    let examples = std::fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("topology"))
        .unwrap()
        .map(|file| file.unwrap().path());
    let mut examples =
        Vec::from_iter(examples.filter(|path| path.extension().is_some_and(|ending| ending == "yaml")));
    examples.sort();
    let task = Task::at(String::new(), "");
    let is_refused = |seed: &u64| {
        let sound =
            std::fs::read_to_string(&examples[*seed as usize % examples.len()]).unwrap().replace("${", "{");
        task.write("task.yaml", damaged(sound.as_bytes(), &mut Rng::with_seed(*seed)));
        heap::within(32 << 20, || Topology::load(&task.path("task.yaml")))
            .is_err_and(|problems| !problems.to_string().is_empty())
    };
    assert!((0..rounds(500)).filter(is_refused).count() as u64 > rounds(100));
}

#[test]
fn no_damage_makes_the_dump_reader_panic() {
    let (task, sound) = (Task::at(String::new(), ""), capture("mongodb-people/avro.jsonl"));
    let is_refused = |seed: &u64| {
        task.write("dump.jsonl", damaged(sound.as_bytes(), &mut Rng::with_seed(*seed)));
        heap::within(4 << 20, || Dump::open(&task.path("dump.jsonl")))
            .is_err_and(|why| why.to_string().contains(", line "))
    };
    assert!((0..rounds(500)).filter(is_refused).count() as u64 > rounds(100));
}
