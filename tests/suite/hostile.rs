//! Names and values from records stay data, and rows stay out of logs.

use serde_json::json;

use crate::support::assert_says;
use crate::support::records::{Sent, dump, envelope};
use crate::support::sqlite::Sqlite;
use crate::support::task::Task;

fn with_schema(table: &str, column: &str) -> Sent {
    let row = json!({"type": "struct", "field": "after", "fields": [{"type": "int32", "field": column}]});
    let payload = envelope("c", table, "null", &json!({column: 1}).to_string());
    let value = format!(r#"{{"schema":{},"payload":{payload}}}"#, json!({"type": "struct", "fields": [row]}));
    Sent::new(table, None, Some(value.into()))
}

#[test]
fn a_name_cannot_forge_a_line_or_steer_the_terminal() {
    let database = Sqlite::new();
    let task = Task::new(&database, "");
    task.write("dump.jsonl", dump(&[Sent::change("c", "a\r\nforged\x1b[2J\u{9b}2J\x7f", json!({"id": 1}))]));
    let run = "run --input dump.jsonl";
    for words in [run, &format!("--log-format json {run}"), "status", "status --json"] {
        let output = task.call(words);
        let said = output.stdout + &output.stderr;
        assert!(said.contains("forged") && !said.contains("\nforged"), "{said}");
        assert!(!said.contains(|c: char| c.is_control() && c != '\n'), "{said:?}");
    }
}

#[test]
fn a_table_that_cannot_be_made_is_suspended() {
    for (table, column, cause) in
        [("sqlite_master", "n", "no table"), ("seen", "n", "no table"), ("fine", "a\0b", "holds a NUL")]
    {
        let database = Sqlite::new();
        database.execute("CREATE VIEW seen AS SELECT 1 AS n");
        let task = Task::new(&database, "  schema: extend");
        assert_says(&task.run_dump(&[with_schema(table, column)]).exits(4).stderr, &[cause]);
    }
}

#[test]
fn a_column_may_have_the_name_of_sqlites_row_id() {
    let database = Sqlite::new();
    database.execute("CREATE TABLE notes (_rowid_ int, v text)");
    let note = |op, v| Sent::change(op, "notes", json!({"_rowid_": 1, "v": v}));
    Task::new(&database, "").run_dump(&[note("c", "a"), note("c", "b"), note("d", "a")]).exits(0);
    assert_eq!(database.query("SELECT v FROM notes"), [["b"]]);
}

#[test]
fn a_row_that_the_database_quotes_stays_out_of_the_log_and_the_status() {
    let follow_up = r#"tables: { items: { follow_up: "SELECT json_extract('{}', v) FROM items" } }"#;
    for (check, settings) in [("CHECK (json_extract('{}', v) IS NULL)", ""), ("", follow_up)] {
        let database = Sqlite::new();
        database.execute(&format!("CREATE TABLE items (id integer PRIMARY KEY, v text {check})"));
        let task = Task::new(&database, settings);
        let log = task.run_dump(&[Sent::change("c", "items", json!({"id": 1, "v": "private"}))]).stderr;
        for said in [log, task.call("status").stdout] {
            assert!(said.contains("SQLite says") && !said.contains("private"), "{said}");
        }
    }
}
