//! The rows that are measured, and their records as Debezium writes them.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

pub const CUSTOMERS: u64 = 100_000;
pub const TABLE: &str = "CREATE TABLE orders (
    id bigint PRIMARY KEY, customer_id integer NOT NULL, status varchar(12) NOT NULL, total numeric(12,2) NOT NULL,
    quantity integer, is_gift boolean, note text, due date, placed_at timestamp NOT NULL)";

pub struct Order {
    pub id: u64,
    /// As Debezium encodes it.
    pub image: String,
    /// As COPY reads it.
    pub line: String,
}

/// The same ones each time.
pub fn orders(count: u64) -> impl Iterator<Item = Order> {
    let mut rng = fastrand::Rng::with_seed(1);
    (1..=count).map(move |id| order(id, &mut rng))
}

fn order(id: u64, rng: &mut fastrand::Rng) -> Order {
    let (customer, quantity, is_gift, cents) =
        (rng.u64(..CUSTOMERS), rng.u8(1..20), rng.bool(), rng.u32(100..5_000_000));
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
    let capture =
        include_str!("../../tests/captures/postgres-types/json-schema.jsonl").lines().next().unwrap();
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

pub fn envelope(table: &str, op: &str, id: u64, image: &str) -> String {
    let (micros, lsn) = (1_798_896_388_562_969 + 37 * id, 31_208_528 + 184 * id);
    let is_snapshot = op == "r";
    let times = format!(r#""ts_ms":{},"ts_us":{micros},"ts_ns":{micros}000"#, micros / 1000);
    format!(
        r#"{{"before":null,"after":{image},"source":{{"version":"3.6.3.Final","connector":"postgresql","name":"cdc",{times},"snapshot":"{is_snapshot}","db":"app","sequence":"[\"{lsn}\",\"{lsn}\"]","schema":"public","table":"{table}","txId":{id},"lsn":{lsn},"xmin":null,"origin":null,"origin_lsn":null}},"transaction":null,"op":"{op}",{times}}}"#
    )
}

#[derive(Clone, Copy, Debug)]
pub enum Form {
    Schema,
    Plain,
}

/// Each order's insert, as key and value.
pub fn inserts(count: u64, form: Form) -> impl Iterator<Item = (String, String)> {
    let (key_schema, value_schema) = schemas();
    let wrapped = move |schema: &str, payload: String| match form {
        Form::Schema => format!(r#"{{"schema":{schema},"payload":{payload}}}"#),
        Form::Plain => payload,
    };
    orders(count).map(move |Order { id, image, .. }| {
        (wrapped(&key_schema, key(id)), wrapped(&value_schema, envelope("orders", "c", id, &image)))
    })
}

pub fn key(id: u64) -> String {
    format!(r#"{{"id":{id}}}"#)
}
