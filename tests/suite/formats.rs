//! Every format yields the same changes, and each has its traps.

use serde_json::{Value, json};

use crate::captures::faults;
use crate::support::assert_says;
use crate::support::records::Sent;
use crate::support::spelling::{FORMATS, spell};
use crate::support::sqlite::Sqlite;
use crate::support::task::Task;

fn sent(message: &Value) -> Sent {
    Sent::new("items", None, Some(message.to_string().into()))
}

fn set_up(columns: &str, source: &str, settings: &str) -> (Sqlite, Task) {
    let database = Sqlite::new();
    database.execute(&format!("CREATE TABLE items ({columns})"));
    let task = Task::new(&database, &format!("source: {{ format: {source} }}\n{settings}"));
    (database, task)
}

#[test]
fn one_history_gives_the_same_rows_and_exceptions_in_each_format() {
    let row =
        |id: i64, v: Option<&str>, price: f64| json!({"id": id, "v": v, "price": price, "day": "2027-01-31"});
    let history = [
        ('r', Value::Null, row(1, Some("a"), 1.25)),
        ('c', Value::Null, row(2, Some("b"), 2.0)),
        ('c', Value::Null, row(3, Some("toolong"), 3.0)),
        ('u', row(1, Some("a"), 1.25), row(1, None, 1.25)),
        ('c', Value::Null, row(0, Some("d"), 4.0)),
        ('d', row(2, Some("b"), 2.0), Value::Null),
        ('u', row(0, Some("d"), 4.0), row(0, Some("d"), 4.125)),
        ('u', row(8, Some("x"), 1.0), row(8, Some("y"), 1.0)),
        ('c', Value::Null, row(1, Some("z"), 1.0)),
    ];
    for format in FORMATS {
        let (database, task) =
            set_up("id int PRIMARY KEY, v varchar(3), price numeric(8,2), day date", format, "");
        let spelt = (0..)
            .zip(&history)
            .map(|(serial, (op, before, after))| sent(&spell(format, "items", *op, [before, after], serial)));
        task.run_dump(&Vec::from_iter(spelt)).exits(0);
        assert_eq!(
            database.query("SELECT * FROM items ORDER BY id"),
            [["0", "d", "4", "2027-01-31"], ["1", "null", "1.25", "2027-01-31"]],
            "{format}"
        );
        let expected = [
            "{id:3} truncation v",
            "{id:0} truncation price",
            "{id:8} missing_update null",
            "{id:1} duplicate_insert null",
        ];
        assert_eq!(faults(&task), expected.map(|fault| format!("items {fault}")), "{format}");
    }
}

#[test]
fn an_update_may_change_the_key_also_from_zero() {
    let row = |id| json!({"id": id, "v": "a"});
    for format in ["qlik", "dms", "goldengate", "maxwell", "canal"] {
        let (database, task) = set_up("id int PRIMARY KEY, v text", format, "");
        let records = [('c', [&Value::Null, &row(0)]), ('u', [&row(0), &row(5)])]
            .map(|(op, images)| sent(&spell(format, "items", op, images, 0)));
        task.apply(&records, Some(1));
        assert_eq!(database.query("SELECT * FROM items"), [["5", "a"]], "{format}");
    }
}

#[test]
fn a_record_in_another_format_is_told_which_it_looks_like() {
    let insert = |format| sent(&spell(format, "items", 'c', [&Value::Null, &json!({"id": 1})], 0));
    for format in FORMATS {
        let (_database, task) = set_up("id int PRIMARY KEY", format, "");
        let others = Vec::from_iter(FORMATS.into_iter().filter(|other| *other != format));
        task.run_dump(&Vec::from_iter(others.iter().copied().map(insert))).exits(0);
        let exceptions = task.open_exceptions();
        assert_eq!(exceptions.len(), others.len(), "{format}");
        for (exception, other) in exceptions.iter().zip(others) {
            assert_says(exception["message"].as_str().unwrap(), &[&format!("it looks like `{other}`")]);
        }
    }
}

#[test]
fn a_topic_on_which_nothing_decodes_stops_the_task_and_goes_on_in_the_right_format() {
    let (database, task) = set_up("id int PRIMARY KEY", "debezium", "");
    let records = Vec::from_iter(
        (0..100).map(|id| sent(&spell("maxwell", "items", 'c', [&Value::Null, &json!({"id": id})], id))),
    );
    assert_says(
        &task.run_dump(&records).exits(3).stderr,
        &["looks like `maxwell`", "Nothing on `cdc.public.items` can be read"],
    );
    assert_eq!(task.open_exceptions().len(), 0);
    task.configure("source: { format: maxwell }");
    task.call("resume").exits(0);
    let junk = vec![sent(&json!("junk")); 100];
    task.run_dump(&[records, junk].concat()).exits(0);
    assert_eq!((database.query("SELECT id FROM items").len(), task.open_exceptions().len()), (100, 100));
}

/// The table has no key, so it shows a row that is applied twice.
#[test]
fn each_row_of_a_message_has_one_outcome_also_when_a_halt_falls_between_them() {
    let rows = ["a", "toolong", "b", "toolong", "c"].map(|v| json!({"v": v}));
    let records =
        [sent(&json!({"database": "app", "table": "items", "type": "INSERT", "isDdl": false, "data": rows}))];
    for (action, code) in [("stop", 3), ("suspend", 4)] {
        let (database, task) =
            set_up("v varchar(3)", "canal", &format!("errors: {{ truncation: {action} }}"));
        for landed in [1, 2] {
            task.run_dump(&records).exits(code);
            assert_eq!(database.query("SELECT v FROM items").len(), landed, "{action}");
            task.call("resume --skip").exits(0);
        }
        [0, 0].into_iter().for_each(|code| drop(task.run_dump(&records).exits(code)));
        assert_eq!(database.query("SELECT v FROM items"), [["a"], ["b"], ["c"]], "{action}");
        assert_eq!(
            Vec::from_iter(task.open_exceptions().iter().map(|exception| exception["row"].clone())),
            [1, 3]
        );
        database.execute("ALTER TABLE items RENAME TO narrow; CREATE TABLE items (v text)");
        task.call("exceptions replay").exits(0);
        assert_eq!(database.query("SELECT v FROM items"), [["toolong"]; 2]);
    }
}

#[test]
fn qlik_leaves_alone_a_null_whose_bit_is_clear_and_a_delete_may_be_in_either_image() {
    let columns =
        "id int PRIMARY KEY, a text, b text, c text, d text, e text, f text, g text, h text, i text";
    let (database, task) = set_up(columns, "qlik", "");
    let row = |id, value: Value| {
        Value::from_iter(
            [("id".to_owned(), json!(id))]
                .into_iter()
                .chain(('a'..='i').map(|name| (name.into(), value.clone()))),
        )
    };
    let message = |operation, image: &str, row: Value, mask| {
        sent(&json!({image: row, "headers": {"operation": operation, "columnMask": mask}}))
    };
    let mut records = Vec::from_iter((1..=3).map(|id| message("REFRESH", "data", row(id, json!("x")), "")));
    records.extend([
        sent(&json!({"magic": "atMSG", "type": "MD", "message": {"lineage": {}, "tableStructure": {}}})),
        message("UPDATE", "data", row(1, Value::Null), "0302"),
        message("DELETE", "data", row(2, Value::Null), "0100"),
        message("DELETE", "beforeData", row(3, Value::Null), "0100"),
    ]);
    task.run_dump(&records).exits(0);
    assert_eq!(database.query("SELECT id, a, b, h, i FROM items"), [["1", "null", "x", "x", "null"]]);
    assert_eq!(faults(&task), [""; 0]);
}

#[test]
fn values_are_read_in_each_formats_own_notation_and_never_guessed() {
    let maxwell = json!({"database": "d", "table": "items", "type": "insert", "data": {"b": "/wA=", "s": ["a", "c"], "t": "2027-01-31 09:00:00"}});
    let canal = json!({
        "database": "d", "table": "items", "type": "INSERT", "isDdl": false, "mysqlType": {"s": "set('a','b','c')"},
        "data": [{"b": "\u{ff}\u{0}", "s": "5", "t": "2027-01-31 09:00:00"}],
    });
    let goldengate = json!({"table": "APP.ITEMS", "op_type": "I", "after": {"B": "/wA=", "S": "a,c", "T": "2027-01-31:09:00:00"}});
    let dms = json!({"data": {"b": "ff00", "s": "a,c", "t": "2027-01-31T09:00:00Z"}, "metadata": {"record-type": "data", "operation": "insert"}});
    let columns = "b blob, s text, t timestamp without time zone";
    for (source, message) in [
        ("maxwell, same_types_as_target: true", &maxwell),
        ("canal", &canal),
        ("goldengate", &goldengate),
        ("dms, binary: hex, same_types_as_target: true", &dms),
    ] {
        let (database, task) = set_up(columns, source, "");
        task.run_dump(&[sent(message)]).exits(0);
        assert_eq!(
            database.query("SELECT * FROM items"),
            [["\\xff00", "a,c", "2027-01-31 09:00:00"]],
            "{source}"
        );
    }
    for (source, advice) in
        [("dms, same_types_as_target: true", "source.binary"), ("dms, binary: hex", "same_types_as_target")]
    {
        let (_database, task) = set_up(columns, source, "");
        assert_says(&task.run_dump(&[sent(&dms)]).exits(4).stderr, &[advice]);
    }
}

#[test]
fn bookkeeping_is_passed_over_and_a_truncate_is_applied() {
    let insert = |format, id| spell(format, "items", 'c', [&Value::Null, &json!({"id": id})], 0);
    let ddl = |kind| json!({"database": "app", "table": "items", "type": kind, "isDdl": kind != "TIDB_WATERMARK", "data": null});
    let control = |operation| json!({"metadata": {"record-type": "control", "operation": operation, "schema-name": "public", "table-name": "items"}});
    let maxwell = |kind| json!({"database": "app", "table": "items", "type": kind, "data": {}});
    for (format, between, left) in [
        ("canal", vec![ddl("ALTER"), ddl("TIDB_WATERMARK"), ddl("TRUNCATE")], 1),
        ("dms", vec![control("add-column"), control("truncate-table")], 1),
        ("goldengate", vec![json!({"table": "PUBLIC.ITEMS", "op_type": "T"})], 1),
        ("maxwell", vec![maxwell("bootstrap-start"), maxwell("table-alter")], 2),
    ] {
        let (database, task) = set_up("id int PRIMARY KEY", format, "");
        task.run_dump(&Vec::from_iter(
            [vec![insert(format, 1)], between, vec![insert(format, 2)]].concat().iter().map(sent),
        ))
        .exits(0);
        assert_eq!(
            (database.query("SELECT id FROM items").len(), faults(&task).len()),
            (left, 0),
            "{format}"
        );
    }
}

#[test]
fn a_flat_record_with_no_added_fields_is_an_upsert_and_a_null_value_deletes() {
    let (database, task) = set_up("id int PRIMARY KEY, v text", "flat", "");
    let rows = [(1, "a"), (2, "b"), (1, "c")].map(|(id, v)| sent(&json!({"id": id, "v": v})));
    task.run_dump(&[&rows[..], &[Sent::new("items", Some(r#"{"id":2}"#.into()), None)]].concat()).exits(0);
    assert_eq!(database.query("SELECT * FROM items"), [["1", "c"]]);
}

#[test]
fn a_flat_row_is_not_taken_for_bookkeeping() {
    let (database, task) = set_up("id int PRIMARY KEY, status text, event_count int", "flat", "");
    task.run_dump(&[sent(&json!({"status": "END", "id": 1, "event_count": 2}))]).exits(0);
    assert_eq!(database.query("SELECT * FROM items"), [["1", "END", "2"]]);
}

#[test]
fn a_string_in_maxwells_json_stays_a_string() {
    let (database, task) = set_up("doc json_text", "maxwell", "");
    task.run_dump(&[sent(
        &json!({"database": "d", "table": "items", "type": "insert", "data": {"doc": "123"}}),
    )])
    .exits(0);
    assert_eq!(database.query("SELECT * FROM items"), [[r#""123""#]]);
}

#[test]
fn a_replay_does_not_take_one_row_for_a_whole_message() {
    let (database, task) = set_up("v text", "maxwell", "");
    task.run_dump(&[sent(&json!({"database": "d", "table": "items", "type": "INSERT", "isDdl": false, "data": [{"v": "a"}, {"v": "b"}]}))]).exits(0);
    task.configure("source: { format: canal }");
    for _ in 0..2 {
        assert_says(
            &task.call("exceptions replay").exits(0).stdout,
            &["Still open: 1", "holds several rows"],
        );
    }
    assert_eq!(database.query("SELECT * FROM items").len(), 0);
}

#[test]
fn several_decoders_keep_the_order() {
    let (database, task) = set_up("n int, v text", "flat", "apply: { decoders: 3 }");
    task.run_dump(&Vec::from_iter((0..3000).map(|n| sent(&json!({"n": n, "v": "x".repeat(500)}))))).exits(0);
    assert_eq!(database.query("SELECT count(*) FROM items WHERE n = rowid - 1"), [["3000"]]);
}
