//! Source transactions, kept whole.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::captures::faults;
use crate::support::assert_says;
use crate::support::records::Sent;
use crate::support::spelling::spell;
use crate::support::sqlite::Sqlite;
use crate::support::task::{Output, Task, sluicegate};

pub const TABLES: &str = "CREATE TABLE debits (id int PRIMARY KEY, v varchar(3)); CREATE TABLE credits (id int PRIMARY KEY, v varchar(3))";

/// A transaction's records as Debezium sends them: its beginning, an insert for each row, and its end.
pub fn transaction(id: u64, rows: &[(&str, usize, &str)]) -> Vec<Sent> {
    let boundary = |status: &str, counts: Value| {
        let value = json!({"status": status, "id": format!("{id}:{}", fastrand::u16(..)), "event_count": null, "data_collections": counts, "ts_ms": 1000 + id});
        Sent { topic: "cdc.transaction".into(), ..Sent::new("", None, Some(value.to_string().into())) }
    };
    let change = |(order, (table, key, v)): (u64, &(&str, usize, &str))| {
        let mut value = spell("debezium", table, 'c', [&Value::Null, &json!({"id": key, "v": v})], 0);
        (value["transaction"], value["source"]["ts_ms"]) =
            (json!({"id": format!("{id}:{order}"), "total_order": order}), json!(1000 + id));
        Sent::new(table, Some(json!({"id": key}).to_string()), Some(value.to_string().into()))
    };
    let count = |table: &str| json!({"data_collection": format!("public.{table}"), "event_count": rows.iter().filter(|row| row.0 == table).count()});
    let counts = BTreeSet::from_iter(rows.iter().map(|row| row.0)).into_iter().map(count).collect();
    [boundary("BEGIN", Value::Null)]
        .into_iter()
        .chain((1..).zip(rows).map(change))
        .chain([boundary("END", counts)])
        .collect()
}

pub fn transfer(id: usize, credit: &str) -> Vec<Sent> {
    transaction(id as u64, &[("debits", id, "a"), ("credits", id, credit)])
}

/// Each topic after the other, which is the worst order.
fn by_topic(transactions: &[Vec<Sent>]) -> Vec<Sent> {
    let mut records = transactions.concat();
    records.sort_by_key(|record| record.topic.clone());
    records
}

fn set_up(apply: &str, settings: &str) -> (Sqlite, Task) {
    let database = Sqlite::new();
    database.execute(TABLES);
    let task = Task::new(
        &database,
        &format!(
            "source: {{ transaction_topic: cdc.transaction }}\napply: {{ mode: transactional, {apply} }}\n{settings}"
        ),
    );
    (database, task)
}

fn ids(database: &Sqlite) -> [String; 2] {
    ["debits", "credits"]
        .map(|table| database.query(&format!("SELECT id FROM {table} ORDER BY id")).concat().join(" "))
}

#[test]
fn changes_reach_the_target_in_the_order_of_commits() {
    let (database, task) = set_up("batch_size: 3", "tables: { unread: { skip: true } }");
    database.execute("CREATE TABLE seen (what text)");
    for table in ["debits", "credits"] {
        database.execute(&format!("CREATE TRIGGER on_{table} AFTER INSERT ON {table} BEGIN INSERT INTO seen VALUES ('{table}' || new.id); END"));
    }
    let mut records = by_topic(&[
        transfer(2, "a"),
        transaction(1, &[("credits", 7, "a"), ("unread", 1, "a"), ("debits", 7, "a"), ("credits", 8, "a")]),
        transfer(3, "a"),
    ]);
    records.retain(|record| !record.topic.ends_with("unread"));
    records.insert(0, Sent::change("r", "credits", json!({"id": 0})));
    task.run_dump(&records).exits(0);
    let seen = database.query("SELECT what FROM seen").concat().join(" ");
    assert_eq!(seen, "credits0 debits2 credits2 credits7 debits7 credits8 debits3 credits3");
}

#[test]
fn a_stop_falls_before_its_transaction_also_when_that_spans_batches() {
    for apply in ["batch_size: 100", "batch_bytes: 1KiB"] {
        let (database, task) = set_up(apply, "errors: { truncation: stop }");
        let records = by_topic(&[transfer(1, "a"), transfer(2, "toolong"), transfer(3, "a")]);
        assert_says(&task.run_dump(&records).exits(3).stderr, &["cdc.public.credits:0:1"]);
        assert_eq!(ids(&database), ["1", "1"], "{apply}");
        task.call("resume --skip").exits(0);
        task.run_dump(&records).exits(0);
        assert_eq!((ids(&database), faults(&task).len()), (["1 2 3".into(), "1 3".into()], 1), "{apply}");
    }
}

#[test]
fn one_that_is_not_complete_is_not_applied_and_what_it_lacks_is_named() {
    for apply in ["batch_size: 100", "batch_bytes: 1KiB"] {
        let (database, task) = set_up(apply, "");
        let whole = [transfer(1, "a"), transfer(2, "a")].concat();
        let mut lacking = whole.clone();
        lacking.remove(6);
        assert_says(
            &task.run_dump(&lacking).exits(1).stderr,
            &["transaction 2 lacks 1 of its 2 changes, 1 of `public.credits`"],
        );
        assert_eq!(ids(&database), ["1", "1"], "{apply}");
        task.run_dump(&whole).exits(0);
        assert_eq!(ids(&database), ["1 2", "1 2"]);
    }
}

#[test]
fn a_record_that_cannot_be_read_and_changes_from_before_the_transaction_topic_hold_nothing_up() {
    let (database, task) = set_up("batch_size: 100", "");
    let mut records = [transfer(1, "a"), transfer(2, "a"), transfer(3, "a")].concat();
    records[6].value = Some(b"junk".into());
    [3, 0].into_iter().for_each(|boundary| drop(records.remove(boundary)));
    task.run_dump(&records).exits(0);
    assert_eq!((ids(&database), faults(&task).len()), (["1 2 3".into(), "1 3".into()], 1));
}

#[test]
fn reject_all_makes_one_group_of_exceptions_that_is_replayed_together() {
    let (database, task) = set_up("batch_size: 100", "errors: { on_bad_transaction: reject_all }");
    task.run_dump(&by_topic(&[
        transfer(1, "a"),
        transfer(2, "toolong"),
        transfer(3, "a"),
        transfer(4, "toolong"),
    ]))
    .exits(0);
    assert_eq!(ids(&database), ["1 3", "1 3"]);
    let open = task.open_exceptions();
    let named = Vec::from_iter(
        open.iter().map(|one| format!("{} {}", one["transaction"], one["class"]).replace('"', "")),
    );
    assert_eq!(named, ["2 collateral", "2 truncation", "4 collateral", "4 truncation"]);
    let call = |verb, index: usize, more: &[&str]| {
        Output::of(
            sluicegate()
                .current_dir(&task.folder)
                .args(["exceptions", verb, "task.yaml", open[index]["id"].as_str().unwrap()])
                .args(more),
        )
        .exits(0)
        .stdout
    };
    assert_says(&call("replay", 0, &[]), &["Replayed: 0. Still open: 2."]);
    call("edit", 1, &["--set", "v=ok"]);
    assert_says(&call("replay", 0, &[]), &["Replayed: 2."]);
    assert_eq!(ids(&database), ["1 2 3", "1 2 3"]);
}

#[test]
fn reject_all_stops_at_a_bad_transaction_that_spans_batches() {
    let (database, task) = set_up("batch_bytes: 1KiB", "errors: { on_bad_transaction: reject_all }");
    assert_says(
        &task.run_dump(&[transfer(1, "a"), transfer(2, "toolong")].concat()).exits(3).stderr,
        &["too large to be rejected as a whole"],
    );
    assert_eq!(ids(&database), ["1", "1"]);
}

#[test]
fn the_marks_of_qlik_and_maxwell_end_a_transaction() {
    for format in ["qlik", "maxwell"] {
        let (database, task) = set_up("", "");
        task.configure(&format!(
            "source: {{ format: {format} }}\napply: {{ mode: transactional, batch_size: 1 }}"
        ));
        let change = |id: u64, order: u64| {
            let table = ["debits", "credits"][order as usize - 1];
            let mut value = spell(format, table, 'c', [&Value::Null, &json!({"id": id})], id);
            match value.pointer_mut("/message/headers") {
                Some(headers) => {
                    (headers["transactionEventCounter"], headers["transactionLastEvent"]) =
                        (order.into(), (order == 2).into())
                }
                None => value["commit"] = (order == 2).into(),
            }
            Sent::new(table, None, Some(value.to_string().into()))
        };
        let records = [change(1, 1), change(1, 2), change(2, 1), change(2, 2)];
        assert_says(&task.run_dump(&records[..3]).exits(1).stderr, &["has had 1 changes, and no end"]);
        assert_eq!(ids(&database), ["1", "1"], "{format}");
        task.run_dump(&records).exits(0);
        assert_eq!(ids(&database), ["1 2", "1 2"], "{format}");
    }
}

#[test]
fn one_that_the_source_sends_again_holds_nothing_up() {
    let (database, task) = set_up("batch_size: 100", "errors: { duplicate_insert: update }");
    task.run_dump(&by_topic(&[1, 2, 2, 3, 2, 3, 4].map(|id| transfer(id, "a")))).exits(0);
    assert_eq!(ids(&database), ["1 2 3 4", "1 2 3 4"]);
}

#[test]
fn a_record_that_cannot_be_read_stands_only_for_a_change_of_its_own_topic_and_time() {
    for topic in ["debits", "credits"] {
        let (database, task) = set_up("batch_size: 100", "");
        let mut records =
            [vec![Sent::new(topic, None, Some(b"junk".into()))], transfer(1, "a"), transfer(2, "a")].concat();
        records.remove(7);
        task.run_dump(&records).exits(1);
        assert_eq!(ids(&database), ["1", "1"], "{topic}");
    }
}

#[test]
fn a_child_before_its_parent_lands_in_their_transactions_commit() {
    let (database, task) = set_up("batch_size: 100", "");
    database.execute("DROP TABLE credits; CREATE TABLE credits (id int PRIMARY KEY REFERENCES debits DEFERRABLE INITIALLY DEFERRED, v text)");
    let first = transaction(1, &[("debits", 1, "a")]);
    task.run_dump(&first).exits(0);
    // A commit that moves a cursor now fails unless the child is in it.
    database.execute(
        "CREATE TABLE owed (id int REFERENCES credits DEFERRABLE INITIALLY DEFERRED);
         CREATE TRIGGER owe AFTER UPDATE ON sluicegate_cursors WHEN new.next_offset > old.next_offset BEGIN INSERT INTO owed VALUES (2); END",
    );
    task.run_dump(&[first, transaction(2, &[("credits", 2, "a"), ("debits", 2, "a")])].concat()).exits(0);
    assert_eq!((ids(&database), faults(&task).len()), (["1 2".into(), "2".into()], 0));
}
