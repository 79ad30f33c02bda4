//! Each format's decoder by itself, on one core: the same rows as JSON with no schemas.

use std::hint::black_box;
use std::time::Instant;

use serde_json::{Value as Json, json};
use sluicegate::format::Decoding;
use sluicegate::model::{Content, Origin, Partition, Record};

use crate::bench::Bench;
use crate::measure::{Rounds, Run};
use crate::model::{Change, Value};
use crate::spelling::{FORMATS, spell};
use crate::workloads::{new_orders, orders};

pub fn run(bench: &Bench) {
    if !bench.wants("formats") {
        return;
    }
    super::heading(&["Format", "Decoded", "Of Debezium's"]);
    let (records, mut timings) = (
        FORMATS
            .map(|format| Vec::from_iter(new_orders(bench.rows / 20).map(|change| record(format, &change)))),
        FORMATS.map(|_| Rounds::default()),
    );
    let mut more = Vec::new();
    for _ in 0..3 * bench.rounds {
        for ((format, records), rounds) in FORMATS.iter().zip(&records).zip(&mut timings) {
            let (mut decoder, began) = (
                Decoding {
                    format: format.parse().unwrap(),
                    registry: None,
                    binary: None,
                    wants_stamps: false,
                }
                .decoder(),
                Instant::now(),
            );
            assert!(records.iter().all(|record| matches!(
                black_box(decoder.decode_rows(record, &mut more)),
                Ok(Content::Change(_))
            )));
            rounds
                .0
                .push(Run { rate: records.len() as f64 / began.elapsed().as_secs_f64(), ..Run::default() });
        }
    }
    FORMATS.iter().zip(&timings).for_each(|(format, rounds)| {
        println!("| `{format}` | {rounds} | {} |", rounds.percent_of(&timings[0]))
    });
}

fn record(format: &str, Change { row, .. }: &Change) -> Record {
    let value =
        |value: &Value| if let Value::Text(text) = value { json!(text) } else { json!(value.number()) };
    let (id, row) = (
        row[0].number(),
        Json::from_iter(orders("").columns.into_iter().zip(row).map(|((name, _), cell)| (name, value(cell)))),
    );
    let bytes = |json: Json| bytes::Bytes::from(json.to_string());
    Record {
        origin: Origin { partition: Partition::new("cdc.public.orders", 0), offset: id, row: 0 },
        timestamp: None,
        key: Some(bytes(json!({"id": id}))),
        value: Some(bytes(spell(format, "orders", 'c', [&Json::Null, &row], id as u64)).into()),
        headers: Default::default(),
        correction: None,
    }
}
