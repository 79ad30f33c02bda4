//! `--input`: what a dump may look like, and when it is refused.

use std::fs::File;

use serde_json::json;

use crate::support::assert_says;
use crate::support::records::{Sent, dump};
use crate::support::sqlite::Sqlite;
use crate::support::task::{Output, Task, sluicegate};

fn events(values: &[&str]) -> String {
    dump(&values.iter().map(|value| Sent::change("c", "events", json!({"v": value}))).collect::<Vec<_>>())
}

fn set_up() -> (Sqlite, Task) {
    let database = Sqlite::new();
    database.execute("CREATE TABLE events (v text)");
    let task = Task::new(&database, "");
    (database, task)
}

fn run(task: &Task, text: impl AsRef<[u8]>) -> Output {
    task.write("dump.jsonl", text);
    task.call("run --input dump.jsonl")
}

fn stored(database: &Sqlite) -> String {
    database.query("SELECT v FROM events ORDER BY rowid").concat().concat()
}

fn from_line(text: &str, first: usize) -> String {
    text.split_inclusive('\n').skip(first).collect()
}

#[test]
fn dumps_that_overlap_or_follow_each_other_apply_each_record_once() {
    let (database, task) = set_up();
    run(&task, events(&["a", "b"])).exits(0);
    run(&task, from_line(&events(&["a", "b", "c"]), 1)).exits(0);
    run(&task, from_line(&events(&["a", "b", "c", "d"]), 3)).exits(0);
    run(&task, events(&["a", "b"])).exits(0);
    assert_eq!(stored(&database), "abcd");
}

#[test]
fn a_dump_that_leaves_a_gap_or_contradicts_the_ledger_is_refused() {
    let (database, task) = set_up();
    run(&task, events(&["a", "b"])).exits(0);
    assert_says(
        &run(&task, from_line(&events(&["a", "b", "c", "d", "e"]), 4)).exits(1).stderr,
        &["gap", "offsets 2 to 3"],
    );
    assert_says(
        &run(&task, events(&["a", "other", "c"])).exits(1).stderr,
        &["line 2", "not the record that was applied"],
    );
    assert_says(
        &run(&task, events(&["other"])).exits(1).stderr,
        &["line 1", "not the record that was applied"],
    );
    assert_eq!(stored(&database), "ab");
}

#[test]
fn a_dump_as_editors_save_it_gives_the_same_rows() {
    let (database, task) = set_up();
    run(&task, format!("\u{feff}{}", events(&["a", "b"]).replace('\n', "\t \r\n\r\n")).trim_end()).exits(0);
    run(
        &task,
        events(&["a", "b", "c"]).replacen(
            r#"{\"before\":null,\"after\":{\"v\":\"c"#,
            "\u{feff}{\\\"after\\\":{\\\"v\\\":\\\"C",
            1,
        ),
    )
    .exits(0);
    assert_eq!(stored(&database), "abC");
}

#[test]
fn a_dump_that_cannot_be_read_is_refused_with_its_line_before_any_is_applied() {
    let (database, task) = set_up();
    let good = events(&["a", "b"]);
    let utf16: Vec<_> = format!("\u{feff}{good}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_says(&run(&task, utf16).exits(1).stderr, &["line 1", "UTF-16"]);
    let unmarked = Vec::from_iter(good.encode_utf16().flat_map(u16::to_be_bytes));
    assert_says(&run(&task, unmarked).exits(1).stderr, &["line 1", "UTF-16"]);
    assert_says(&run(&task, good.replace('\n', "\r")).exits(1).stderr, &["line 1", "CR alone"]);
    assert_says(&run(&task, &good[..good.len() - 20]).exits(1).stderr, &["line 2", "cut off"]);
    assert_says(&run(&task, good.repeat(2)).exits(1).stderr, &["line 3", "offsets must rise"]);
    assert_says(
        &run(&task, good.replace("payload", "value")).exits(1).stderr,
        &["line 1", "neither `payload`"],
    );
    let mistyped = [
        (r#""partition":0"#, r#""partition":-1"#, "expected a partition's number, from 0 to 65535, at byte"),
        (r#""offset":0"#, r#""offset":"private""#, "expected a whole number at byte"),
        (r#""headers":[]"#, r#""headers":"private""#, "expected a list at byte"),
    ];
    for (right, wrong, expected) in mistyped {
        let said = run(&task, good.replacen(right, wrong, 1)).exits(1).stderr;
        assert_says(&said, &["line 1", expected]);
        assert!(!said.contains("private"), "{said}");
    }
    assert_says(&task.call("run --input nowhere").exits(1).stderr, &["cannot read nowhere"]);
    assert_eq!(stored(&database), "");
}

#[test]
fn a_dump_can_come_from_standard_input() {
    let (database, task) = set_up();
    task.write("dump.jsonl", events(&["a", "b"]));
    let input = File::open(task.path("dump.jsonl")).unwrap();
    Output::of(sluicegate().args(["run", "--input", "-"]).arg(task.path("task.yaml")).stdin(input)).exits(0);
    assert_eq!(stored(&database), "ab");
}

#[test]
fn a_table_that_a_later_dump_cannot_catch_up_stays_suspended() {
    let (database, task) = set_up();
    let records = [json!({"v": "a", "w": 1}), json!({"v": "b"})].map(|row| Sent::change("c", "events", row));
    run(&task, dump(&records[..1])).exits(4);
    database.execute("ALTER TABLE events ADD w int");
    assert_says(
        &run(&task, from_line(&dump(&records), 1)).exits(4).stderr,
        &["offsets 0 to 0", "not in the dump"],
    );
    assert_eq!(stored(&database), "");
    run(&task, dump(&records)).exits(0);
    assert_eq!(database.query("SELECT v FROM events ORDER BY v"), [["a"], ["b"]]);
}
