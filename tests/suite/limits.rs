//! Records past a limit, and records and topologies that are damaged at random.

use std::path::Path;

use fastrand::Rng;
use serde_json::{Value, json};
use sluicegate::format::{Decoding, Format};
use sluicegate::model::{Content, Origin, Partition, Record, limits};
use sluicegate::topology::Topology;

use crate::support::assert_says;
use crate::support::records::{Sent, envelope};
use crate::support::spelling::{FORMATS, spell};
use crate::support::sqlite::Sqlite;
use crate::support::task::Task;

fn decode(format: Format, value: Vec<u8>) -> Content {
    let record = Record {
        origin: Origin { partition: Partition::new("cdc.public.items", 0), offset: 0, row: 0 },
        timestamp: None,
        key: Some(r#"{"id":1}"#.into()),
        value: Some(bytes::Bytes::from(value).into()),
        headers: Default::default(),
        correction: None,
    };
    Decoding { format, registry: None, binary: None, wants_stamps: true }.decoder().decode(&record).unwrap()
}

#[test]
fn a_record_past_a_limit_is_undecodable() {
    let wide = Value::from_iter((0..=limits::COLUMNS).map(|number| (format!("c{number}"), 1)));
    let wrapped = r#"{"schema":0,"payload":"#.repeat(50_000) + &"}".repeat(50_000);
    let mut cases = Vec::from_iter(FORMATS.map(|format| {
        (
            format,
            spell(format, "items", 'c', [&Value::Null, &wide], 1).to_string().into_bytes(),
            "10,000 columns",
        )
    }));
    cases.extend([
        ("debezium", vec![0; limits::RECORD_BYTES + 1], "128 MiB"),
        ("maxwell", wrapped.into(), "JSON"),
    ]);
    for (format, value, cause) in cases {
        let Content::Undecodable { fault, .. } = decode(format.parse().unwrap(), value) else {
            panic!("{format} takes it")
        };
        assert_says(&fault.message, &[cause]);
    }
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

#[test]
fn no_damage_makes_a_decoder_panic() {
    let row = json!({"id": 1, "v": "2024-02-29 10:00:00.5", "n": [1.5e3, null, {"a": "é"}]});
    let spelt = FORMATS.iter().flat_map(|format| {
        ['c', 'u', 'd']
            .map(|op| (format.parse().unwrap(), spell(format, "items", op, [&row, &row], 1).to_string()))
    });
    let captures =
        ["postgres-types/json-schema", "mysql-types/json-schema", "mongodb-people/json"].map(|name| {
            std::fs::read_to_string(format!("{}/tests/captures/{name}.jsonl", env!("CARGO_MANIFEST_DIR")))
                .unwrap()
        });
    let payload = |line| {
        Some((Format::Debezium, serde_json::from_str::<Value>(line).unwrap()["payload"].as_str()?.into()))
    };
    let sound: Vec<(Format, String)> =
        spelt.chain(captures.iter().flat_map(|lines| lines.lines().take(8).filter_map(payload))).collect();
    let is_read = |seed: &u64| {
        let (format, value) = &sound[*seed as usize % sound.len()];
        matches!(decode(*format, damaged(value.as_bytes(), &mut Rng::with_seed(*seed))), Content::Change(_))
    };
    let read = (0..rounds(5000)).filter(is_read).count() as u64;
    assert!(
        (rounds(50)..rounds(4500)).contains(&read),
        "the damage must be neither harmless nor total: {read}"
    );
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
        Topology::load(&task.path("task.yaml")).is_err_and(|problems| !problems.to_string().is_empty())
    };
    assert!((0..rounds(500)).filter(is_refused).count() as u64 > rounds(100));
}
