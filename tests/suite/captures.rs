//! Real Debezium streams end in their source's rows.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::support::database::{Database, TextRow};
use crate::support::registry::Registry;
use crate::support::sqlite::Sqlite;
use crate::support::table::{TableSpec, quote};
use crate::support::task::Task;

pub const FORMS: [&str; 3] = ["json-schema.jsonl", "avro.jsonl", "json.jsonl"];
#[cfg(feature = "servers")]
pub const WITH_SCHEMAS: [&str; 2] = [FORMS[0], FORMS[1]];
#[cfg(feature = "servers")]
pub const EXTEND: &str = "  schema: extend";

const FLAT: &str = "json-flat.jsonl";

pub fn folder(capture: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/captures").join(capture)
}

/// Each table's name and its sorted `COPY` text.
pub fn expected(capture: &str) -> Vec<(String, String)> {
    let files = std::fs::read_dir(folder(capture).join("expected")).unwrap().map(|file| file.unwrap().path());
    files
        .map(|file| {
            (file.file_stem().unwrap().to_str().unwrap().into(), std::fs::read_to_string(&file).unwrap())
        })
        .collect()
}

#[cfg(feature = "servers")]
pub fn schema(capture: &str) -> String {
    std::fs::read_to_string(folder(capture).join("schema.sql")).unwrap()
}

/// Indented lines at the start of `settings` go on with `target`.
#[track_caller]
pub fn apply(capture: &str, form: &str, database: &dyn Database, settings: &str, exit_code: i32) -> Task {
    let (registry, schemas) =
        (Registry::start(None), std::fs::read(folder(capture).join("avro-schemas.json")).unwrap());
    for (id, schema) in serde_json::from_slice::<HashMap<u32, Value>>(&schemas).unwrap() {
        registry.register(id, "", &schema, &[]);
    }
    let (has_no_schemas, format) =
        (form == FLAT || form == "json.jsonl", if form == FLAT { "flat" } else { "debezium" });
    let transactions =
        if settings.contains("transactional") { ", transaction_topic: cdc.transaction" } else { "" };
    let source = format!(
        "{}, format: {format}, same_types_as_target: {has_no_schemas}{transactions}",
        registry.setting()
    );
    let task = Task::new(database, &format!("{settings}\nsource: {{ {source} }}"));
    std::fs::copy(folder(capture).join(form), task.path("dump.jsonl")).unwrap();
    task.call("run --input dump.jsonl").exits(exit_code);
    task
}

/// The table, key, class and column of each open exception.
pub fn faults(task: &Task) -> Vec<String> {
    let line =
        |e: &Value| format!("{} {} {} {}", e["table"], e["key"], e["class"], e["column"]).replace('"', "");
    task.open_exceptions().iter().map(line).collect()
}

pub fn unescaped(text: &str) -> String {
    let part = |part: &str| part.replace("\\t", "\t").replace("\\n", "\n").replace("\\0", "\0");
    text.split("\\\\").map(part).collect::<Vec<_>>().join("\\")
}

pub fn copied_rows(text: &str) -> Vec<TextRow> {
    let value = |text: &str| if text == "\\N" { "null".into() } else { unescaped(text) };
    text.lines().map(|line| line.split('\t').map(value).collect()).collect()
}

/// The shop's tables, with every constraint that the database has, end in the source's rows.
pub fn shop_arrives_in<D: Database>(new: impl Fn() -> D) {
    let tables = [
        (
            "customers",
            "id int key;email varchar(80) not-null unique;name varchar(60) not-null;tier varchar(20) default=basic;notes text",
        ),
        (
            "orders",
            "id bigint key;customer_id int not-null references=customers;status varchar(12) not-null;total numeric(12,2) not-null;placed_at timestamptz not-null",
        ),
        (
            "order_lines",
            "order_id bigint key references=orders cascade;line smallint key;sku varchar(16) not-null;quantity int not-null positive",
        ),
        ("page_views", "path text;seen_on date"),
        ("carts", "id int key;items int"),
    ];
    let tables = tables.map(|(name, columns)| TableSpec::new(name, columns.split(';')));
    let whole = FORMS.map(|form| (form, "apply: { mode: transactional, batch_size: 7 }"));
    // Flat records have no truncates and no before images.
    let flat = (FLAT, "tables: { carts: { skip: true }, page_views: { skip: true } }");
    for (form, settings) in FORMS.map(|form| (form, "")).into_iter().chain(whole).chain([flat]) {
        let mut database = new();
        tables.iter().for_each(|table| database.create(table));
        assert_eq!(
            faults(&apply("postgres-shop", form, &database, settings, 0)),
            [""; 0],
            "{form} {settings}"
        );
        for (name, text) in expected("postgres-shop").into_iter().filter(|(name, _)| !settings.contains(name))
        {
            let table = tables.iter().find(|table| table.name == name).unwrap();
            assert_eq!(database.rows(table), table.usual(copied_rows(&text)), "{form} {settings} {name}");
        }
    }
}

#[test]
fn the_shop_arrives_in_sqlite() {
    shop_arrives_in(Sqlite::new);
}

const SQLITE_TYPES: &str = r#"
    CREATE TABLE scalars (
      id integer PRIMARY KEY, flag boolean, small smallint, big bigint, single real, twice double,
      price numeric(12,4), wide numeric_text(38,10), unbounded numeric_text, fixed char(5), short varchar(10),
      long text, raw blob, uid uuid, doc json_text, doc_text json_text, feeling text, address text, bits bit_text(10));
    CREATE TABLE times (
      id integer PRIMARY KEY, day date, clock time, clock_ms time(3), local timestamp, local_ms timestamp(3),
      instant timestamptz, span interval_text);
    CREATE TABLE arrays (id integer PRIMARY KEY, ints "integer[]", words "text[]", prices "numeric(8,2)[]", uids "uuid[]");
    CREATE TABLE "Order Items" ("Id" integer PRIMARY KEY, "select" text, "unitPrice" numeric(6,2));
    CREATE TABLE derived (id integer PRIMARY KEY, net integer, gross integer GENERATED ALWAYS AS (net * 2) STORED);"#;

/// Whether a value is the source's, in any of the notations that the databases have for it.
pub fn is_same(stored: &str, source: &str) -> bool {
    fn usual(text: &str) -> String {
        let text = text.trim_end_matches("+00:00").trim_end_matches("+00");
        let is_number = text.contains('.') && text.chars().all(|c| c.is_ascii_digit() || "-.: ".contains(c));
        let text = if is_number { text.trim_end_matches('0').trim_end_matches('.') } else { text };
        match text.strip_suffix(" 00:00:00").unwrap_or(text) {
            "t" | "true" | "\\x01" => "1".into(),
            "f" | "false" | "\\x00" => "0".into(),
            // An array or JSON.
            list if list.starts_with(['[', '{']) => {
                let items = list
                    .replace("$numberDecimal\":", "")
                    .replace("NULL", "null")
                    .replace(['[', ']', '{', '}', '"', ' '], "");
                items.split(',').map(usual).collect::<Vec<_>>().join(",")
            }
            text => text.trim_matches('"').to_owned(),
        }
    }
    let is_real = |text: &str| text.len() < 25 && text.contains(['.', 'e', 'f']);
    let bits = |text: &str| {
        text.strip_prefix("\\x")
            .map_or(u64::from_str_radix(text, 2), |digits| u64::from_str_radix(digits, 16))
            .ok()
    };
    usual(stored) == usual(source)
        || (is_real(stored) && stored.parse::<f64>().is_ok_and(|real| source.parse() == Ok(real)))
        || (stored.starts_with("\\x") != source.starts_with("\\x")
            && bits(stored).is_some_and(|own| bits(source) == Some(own)))
}

#[test]
fn postgres_types_arrive_in_sqlite() {
    for form in FORMS {
        let database = Sqlite::new();
        database.execute(SQLITE_TYPES);
        assert_eq!(faults(&apply("postgres-types", form, &database, "", 0)), [""; 0]);
        for (table, text) in expected("postgres-types").into_iter().filter(|(table, _)| table != "arrays") {
            let rows = database.query(&format!("SELECT * FROM {} ORDER BY 1", quote(&table)));
            assert_eq!(rows.len(), text.lines().count(), "{table}");
            for (stored, copied) in rows.iter().flatten().zip(copied_rows(&text).iter().flatten()) {
                assert!(is_same(stored, copied), "{form} {table}: `{stored}` is not `{copied}`");
            }
        }
        let arrays: Vec<TextRow> = database.query("SELECT * FROM arrays ORDER BY id");
        let uids = r#"["a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"]"#;
        assert_eq!(arrays[0], ["1", "[1,2,3]", r#"["a","b"]"#, "[1.50,-2.25]", uids]);
        assert_eq!(arrays[1], ["2", "[]", "[]", "[]", "[]"]);
        assert_eq!(arrays[2], ["3", "[null,-1]", r#"["a,b","q\"q",null,"NULL","","{x}"]"#, "[null]", "null"]);
    }
}

#[test]
fn sqlite_is_not_let_to_turn_text_into_another_number() {
    let database = Sqlite::new();
    database.execute(&SQLITE_TYPES.replace("numeric_text", "numeric").replace("bit_text", "bit"));
    let task = apply("postgres-types", FORMS[0], &database, "", 0);
    assert_eq!(faults(&task), ["scalars {id:3} truncation wide", "scalars {id:4} truncation wide"]);
    assert_eq!(database.query("SELECT wide, bits FROM scalars WHERE id = 1"), [["1.5", "1010000011"]]);
}

#[test]
fn documents_become_rows_and_ids_of_different_types_stay_apart() {
    const COLUMNS: &str = "name text, born timestamptz, tags json_text, address json_text, balance decimal_text, visits int, ratio real, raw blob, replaced boolean";
    for form in FORMS {
        let database = Sqlite::new();
        database.execute(&format!("CREATE TABLE people (_id json_text PRIMARY KEY, {COLUMNS})"));
        assert_eq!(faults(&apply("mongodb-people", form, &database, "", 0)), [""; 0]);
        let rows: Vec<_> = database
            .query("SELECT * FROM people ORDER BY 1")
            .iter()
            .map(|row| row.join(" ").replace(" null", " -"))
            .collect();
        let wanted = [
            r#""2" - - - - 12345678901234567890.12 5 1.0 \x00ff -"#,
            r#"2 - - - {"city":"Bonn","zip":"50667"} - - - - -"#,
            r#"{"$oid":"65f000000000000000000001"} First 1969-12-31 23:59:59.999+00:00 ["a","b"] - - - - - -"#,
            r#"{"region":"eu","n":1} - - - - - - - - 1"#,
        ];
        assert_eq!(rows, wanted, "{form}");
    }
    let database = Sqlite::new();
    database.execute(&format!("CREATE TABLE people (_id text PRIMARY KEY, {COLUMNS})"));
    assert_eq!(faults(&apply("mongodb-people", FORMS[0], &database, "", 0)), ["people {_id:2} data _id"]);
    assert_eq!(database.query("SELECT visits, address FROM people WHERE _id = '2'"), [["5", "null"]]);
}
