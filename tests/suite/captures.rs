//! Real Debezium streams end in their source's rows.

use std::path::{Path, PathBuf};

use crate::support::database::{Database, TextRow};
use crate::support::sqlite::Sqlite;
use crate::support::table::quote;
use crate::support::task::Task;

pub const FORMS: [(&str, &str); 2] =
    [("json-schema.jsonl", ""), ("json.jsonl", "source: { same_types_as_target: true }")];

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

pub fn apply(capture: &str, (file, settings): (&str, &str), database: &dyn Database) -> Task {
    let task = Task::new(database, settings);
    std::fs::copy(folder(capture).join(file), task.path("dump.jsonl")).unwrap();
    task.call("run --input dump.jsonl").exits(0);
    task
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

/// Whether SQLite's value is PostgreSQL's, in the notation that the manual gives for its type.
fn is_same(stored: &str, copied: &str) -> bool {
    let source = copied.replace("\\\\", "\0").replace("\\t", "\t").replace("\\n", "\n").replace('\0', "\\");
    let is_real = |text: &str| text.len() < 24 && text.contains(['.', 'e', 'f']);
    match copied {
        "\\N" => stored == "null",
        "t" | "f" => stored == if copied == "t" { "1" } else { "0" },
        _ => {
            stored == source
                || stored == format!("{source}:00")
                || (is_real(stored) && stored.parse::<f64>().is_ok_and(|real| source.parse() == Ok(real)))
        }
    }
}

#[test]
fn postgres_types_arrive_in_sqlite() {
    for form in FORMS {
        let database = Sqlite::new();
        database.execute(SQLITE_TYPES);
        assert_eq!(apply("postgres-types", form, &database).open_exceptions(), [] as [serde_json::Value; 0]);
        for (table, text) in expected("postgres-types").into_iter().filter(|(table, _)| table != "arrays") {
            let rows = database.query(&format!("SELECT * FROM {} ORDER BY 1", quote(&table)));
            assert_eq!(rows.len(), text.lines().count(), "{table}");
            for (stored, copied) in rows.iter().flatten().zip(text.lines().flat_map(|line| line.split('\t')))
            {
                assert!(is_same(stored, copied), "{} {table}: `{stored}` is not `{copied}`", form.0);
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
    let task = apply("postgres-types", FORMS[0], &database);
    let faults: Vec<_> = task
        .open_exceptions()
        .iter()
        .map(|e| format!("{} {} {}", e["key"], e["class"], e["column"]))
        .collect();
    assert_eq!(faults, [r#"{"id":3} "truncation" "wide""#, r#"{"id":4} "truncation" "wide""#]);
    assert_eq!(database.query("SELECT wide, bits FROM scalars WHERE id = 1"), [["1.5", "1010000011"]]);
}
