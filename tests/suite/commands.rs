//! The executable on SQLite: what its commands print, and their exit codes.

use serde_json::json;

use crate::support::assert_says;
use crate::support::block_on;
use crate::support::records::{PLACEHOLDER, Sent, dump};
use crate::support::sqlite::Sqlite;
use crate::support::task::{Output, Task, sluicegate};
use sluicegate::ledger::ExceptionFilter;
use sluicegate::ops;

fn set_up(settings: &str) -> (Sqlite, Task, Vec<Sent>) {
    let database = Sqlite::new();
    database
        .execute("CREATE TABLE items (id integer PRIMARY KEY, v varchar(3)); CREATE TABLE log (entry text)");
    let task = Task::new(&database, settings);
    let records = [(1, "a"), (2, "secret"), (3, "b")]
        .map(|(id, v)| Sent::change("c", "items", json!({"id": id, "v": v})));
    (database, task, records.into())
}

#[test]
fn the_demo_goes_wrong_and_ends_equal_to_its_source() {
    let folder = tempfile::tempdir().unwrap();
    let demo = Output::of(sluicegate().args(["demo", "--dir"]).arg(folder.path())).exits(0).stdout;
    assert_says(
        &demo,
        &["truncation", "missing_update", "`orders` is suspended", "Replayed: 4. Still open: 0."],
    );
    let shop = rusqlite::Connection::open(folder.path().join("shop.db")).unwrap();
    let rows =
        "SELECT (SELECT group_concat(name) FROM customers) || ' ' || group_concat(quantity) FROM orders";
    assert_eq!(
        shop.query_row(rows, [], |row| row.get::<_, String>(0)).unwrap(),
        "Corner Cafe,Harbour Bookshop,Hilltop Bakery and Tea Rooms,Station Kiosk 8,2,-1,-2,-1"
    );
}

#[test]
fn a_dry_run_tells_what_would_happen_and_leaves_no_trace() {
    let (database, task, records) = set_up("");
    task.write("dump.jsonl", dump(&records));
    let said = task.call("run --dry-run --input dump.jsonl").exits(0).stdout;
    assert_says(
        &said.split_whitespace().collect::<Vec<_>>().join(" "),
        &["items 2 0 0 1", "cdc.public.items:0:1 truncation"],
    );
    assert_eq!(
        database.query("SELECT count(*) FROM items UNION ALL SELECT count(*) FROM sqlite_schema"),
        [["0"], ["2"]]
    );
}

#[test]
fn the_log_can_be_json_and_a_storm_of_bad_rows_is_a_few_lines() {
    let (_database, task, _) = set_up("apply: { batch_size: 20 }");
    let storm: Vec<_> =
        (0..1000).map(|id| Sent::change("c", "items", json!({"id": id, "v": "long"}))).collect();
    task.write("dump.jsonl", dump(&storm));
    let log = task.call("run --log-format json --input dump.jsonl").exits(0).stderr;
    let lines: Vec<serde_json::Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.len() < 20 && lines.iter().any(|line| line["level"] == "WARN"), "{log}");
    assert_says(&log, &["parked: 1000"]);
}

#[test]
fn a_shell_completes_the_commands() {
    let script = Output::of(sluicegate().args(["completions", "bash"])).exits(0).stdout;
    let ask = "COMP_WORDS=(sluicegate exceptions rep) COMP_CWORD=2; _sluicegate sluicegate rep exceptions; echo $COMPREPLY";
    assert_eq!(
        Output::of(std::process::Command::new("bash").args(["-c", &(script + ask)])).stdout,
        "replay\n"
    );
}

#[test]
fn exceptions_and_status_have_the_fields_that_scripts_rely_on() {
    let (_database, task, records) = set_up("");
    assert_eq!((task.status()["state"].as_str(), task.open_exceptions().len()), (Some("idle"), 0));
    let log = task.run_dump(&records).exits(0).stderr;
    assert!(!log.contains("secret"), "{log}");
    let [exception] = &task.open_exceptions()[..] else { panic!("one exception") };
    let expected = json!({
        "state": "open", "class": "truncation", "step": "check", "table": "items", "topic": "cdc.public.items",
        "partition": 0, "offset": 1, "key": {"id": 2}, "column": "v",
        "message": "the value of `v` has 6 characters, too many for varchar(3)",
    });
    expected
        .as_object()
        .unwrap()
        .iter()
        .for_each(|(name, value)| assert_eq!(&exception[name], value, "{name}"));
    assert_says(
        &task.call("exceptions list --table items --class truncation").exits(0).stdout,
        &[exception["id"].as_str().unwrap()],
    );
    assert_says(&task.call("exceptions list --class data").exits(0).stdout, &["No exceptions"]);
    let items = &task.status()["tables"]["items"];
    assert_eq!((&items["state"], &items["open_exceptions"]), (&json!("active"), &json!(1)));
}

#[test]
fn a_stop_says_which_record_why_and_the_ways_out() {
    let (database, task, records) = set_up("errors: { truncation: stop }");
    for _ in 0..2 {
        let message = task.run_dump(&records).exits(3).stderr;
        assert_says(
            &message,
            &["cdc.public.items:0:1", "too many for varchar(3)", "sluicegate resume task.yaml --skip"],
        );
    }
    assert_eq!(task.status()["state"], "stopped");
    assert_says(&task.call("resume --skip").exits(0).stdout, &["cdc.public.items:0:1 will be logged"]);
    task.run_dump(&records).exits(0);
    assert_eq!(database.query("SELECT id FROM items"), [["1"], ["3"]]);
}

#[test]
fn status_shows_a_suspension_with_its_counter_reason_and_position() {
    let (_database, task, _) = set_up("errors: { escalate: { conflicts: { after: 2, action: suspend } } }");
    let records = [1, 2].map(|id| Sent::change("u", "items", json!({"id": id})));
    assert_says(
        &task.run_dump(&records).exits(4).stderr,
        &["escalates to `suspend`", "resume task.yaml --table items"],
    );
    let status = task.call("status").exits(0).stdout;
    assert_says(
        &status,
        &["2 of 2, then suspend", "the update finds no row", "goes on from cdc.public.items:0:1"],
    );
    assert_says(&task.call("resume --table itemz").exits(2).stderr, &["no table `itemz`", "items"]);
    assert_says(&task.call("release --table items").exits(1).stderr, &["not awaiting release"]);
}

#[test]
fn a_follow_up_runs_after_changes_and_at_most_once_in_its_period() {
    let follow_up = |statement: &str, every| {
        format!("tables: {{ items: {{ follow_up: {{ statement: '{statement}', every: {every} }} }} }}")
    };
    let count = "INSERT INTO log SELECT count(*) FROM items";
    let (database, task, records) = set_up(&follow_up(count, "1h"));
    task.run_dump(&records[..1]).exits(0);
    task.run_dump(&records).exits(0);
    assert_eq!(database.query("SELECT * FROM log"), [["1"]]);
    task.configure(&follow_up(count, "0s"));
    task.run_dump(&records).exits(0);
    task.run_dump(&records).exits(0);
    assert_eq!(database.query("SELECT * FROM log"), [["1"], ["2"]]);

    task.configure(&follow_up("DELETE FROM nowhere", "0s"));
    task.run_dump(&[records, vec![Sent::change("c", "items", json!({"id": 4}))]].concat()).exits(0);
    assert_says(&task.call("status").stdout, &["follow-up of `items` fails", "no such table"]);
    assert_eq!(database.query("SELECT count(*) FROM items"), [["3"]]);
}

/// P11
#[test]
fn a_member_starts_whatever_has_become_of_its_sled_folder() {
    let (database, task, _) = set_up("");
    let sled = task.path(&format!(".sluicegate/{}/member-1/sled", task.name));
    let each_file = |damage: fn(Vec<u8>) -> Vec<u8>| {
        for file in
            std::fs::read_dir(&sled).unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_file())
        {
            std::fs::write(&file, damage(std::fs::read(&file).unwrap())).unwrap();
        }
    };
    let damages: [&dyn Fn(); 5] = [
        &|| {},
        &|| each_file(|bytes| bytes[..bytes.len() / 2].into()),
        &|| each_file(|bytes| std::iter::repeat_with(|| fastrand::u8(..)).take(bytes.len() + 100).collect()),
        &|| std::fs::remove_dir_all(&sled).unwrap(),
        &|| std::fs::remove_dir_all(&sled).and_then(|()| std::fs::write(&sled, "a file")).unwrap(),
    ];
    let mut records = Vec::new();
    for damage in damages {
        damage();
        records.extend([
            Sent::change("c", "log", json!({"entry": "x"})),
            Sent::change("u", "items", json!({"id": null})),
        ]);
        task.run_dump(&records).exits(0);
    }
    assert_eq!((database.query("SELECT * FROM log").len(), task.open_exceptions().len()), (5, 5));
}

#[test]
fn a_trigger_that_rolls_back_takes_only_its_own_row() {
    let (database, task, records) = set_up("");
    database.execute("CREATE TRIGGER no_threes BEFORE INSERT ON items WHEN new.id = 3 BEGIN SELECT RAISE(ROLLBACK, 'no'); END");
    task.run_dump(&[records, vec![Sent::change("c", "items", json!({"id": 4}))]].concat()).exits(0);
    assert_eq!(database.query("SELECT id FROM items"), [["1"], ["4"]]);
    assert_eq!(task.open_exceptions().len(), 2);
}

#[test]
fn an_error_that_is_not_known_stops_the_task_at_its_record_and_rejects_nothing() {
    let (database, task, records) = set_up("errors: { truncation: ignore }");
    database
        .execute("CREATE TRIGGER broken BEFORE INSERT ON items WHEN new.id = 3 BEGIN SELECT json('{'); END");
    assert_says(&task.run_dump(&records).exits(3).stderr, &["cdc.public.items:0:2", "malformed JSON"]);
    assert_eq!(
        (database.query("SELECT id FROM items"), task.open_exceptions().len()),
        (vec![vec!["1".into()]], 0)
    );
    task.call("resume --skip").exits(0);
    task.run_dump(&records).exits(0);
    assert_eq!(task.open_exceptions()[0]["code"], "unknown_error");
}

#[test]
fn an_exception_is_shown_edited_tried_and_replayed() {
    let (database, task, records) = set_up("");
    task.run_dump(&records).exits(0);
    let id = task.open_exceptions()[0]["id"].as_str().unwrap().to_owned();
    let call = |verb: &str, rest: &[&str]| {
        Output::of(
            sluicegate().current_dir(&task.folder).args(["exceptions", verb, "task.yaml", &id]).args(rest),
        )
    };
    let shown = call("show", &[]).exits(0).stdout;
    assert_says(&shown, &["After transform", r#""v":"secret""#, "check, as truncation", "Widen the column"]);
    assert_says(&call("replay", &[]).exits(0).stdout, &["Replayed: 0. Still open: 1.", "too many"]);
    assert_says(&call("edit", &["--set", "w=1"]).exits(2).stderr, &["no column `w`", "id, v"]);
    call("edit", &["--set", "v=ok"]).exits(0);
    assert_says(&call("replay", &["--dry-run"]).exits(0).stdout, &["Would be replayed: 1"]);
    assert_eq!(database.query("SELECT v FROM items WHERE id = 2").len(), 0);
    for expected in ["Replayed: 1", "Replayed: 0"] {
        assert_says(&call("replay", &[]).exits(0).stdout, &[expected]);
    }
    assert_eq!(database.query("SELECT v FROM items WHERE id = 2"), [["ok"]]);
    assert_says(
        &call("show", &["--json"]).exits(0).stdout,
        &[r#""state":"replayed""#, r#"\"v\":\"secret\""#, r#""edited":{"v":"ok"}"#],
    );
    assert_says(&call("replay", &["xmisspelt"]).exits(1).stderr, &["no exception `xmisspelt`"]);
    task.call("exceptions discard").exits(2);
}

#[test]
fn erase_leaves_nothing_of_a_row_in_the_ledger_or_the_error_file() {
    let (database, task, mut records) = set_up("errors: { file: { directory: ., name: bad.csv } }");
    records.extend(
        [(2, "secret again"), (4, "unrelated")]
            .map(|(id, v)| Sent::change("u", "items", json!({"id": id, "v": v}))),
    );
    task.run_dump(&records).exits(0);
    let said = task.call("exceptions erase --table items --key 2").exits(0).stdout;
    assert_says(&said, &["2 exceptions", "2 lines", "the topic `cdc.public.items`"]);
    task.run_dump(&records).exits(0);
    let shown = task.call("exceptions show --state all --json").exits(0).stdout;
    assert!(!shown.contains("secret") && shown.matches("erased").count() == 2, "{shown}");
    let kept = database.ledger_bytes();
    assert!(!kept.contains("secret") && kept.contains("unrelated"));
    let file = std::fs::read_to_string(task.path("bad.csv")).unwrap();
    assert!(
        !file.contains("secret")
            && file.contains("unrelated")
            && crate::error_file::read(&task.path("bad.csv")).len() == 3,
        "{file}"
    );
    assert_eq!(task.open_exceptions().len(), 1);
}

#[test]
fn erase_finds_a_row_under_the_key_that_it_had() {
    let (database, task, _) = set_up("");
    let half = |op, row, header: &str, id| Sent {
        headers: vec![(header.into(), json!({"id": id}).to_string())],
        ..Sent::change(op, "items", row)
    };
    let records = [
        Sent::change("c", "items", json!({"id": 1, "v": "secret"})),
        half("d", json!({"id": 1}), "__debezium.newkey", 2),
        half("c", json!({"id": 2, "v": PLACEHOLDER}), "__debezium.oldkey", 1),
    ];
    task.run_dump(&records).exits(0);
    assert!(database.ledger_bytes().contains("secret"));
    task.call("exceptions erase --yes --table items --key 1").exits(0);
    assert!(!database.ledger_bytes().contains("secret"));
}

#[test]
fn what_fails_a_replay_meanwhile_is_still_discarded() {
    let (_database, task, records) = set_up("");
    task.run_dump(&records).exits(0);
    let (open, replays) = (task.open_exceptions().len(), |_| {
        task.call("exceptions replay").exits(0).stdout.contains("Still open")
    });
    let discarded =
        block_on(ops::exceptions::discard(&task.load(), ExceptionFilter::default(), replays)).unwrap();
    assert_eq!((discarded.count, task.open_exceptions().len()), (open, 0));
}

#[test]
fn erase_finds_lines_that_have_outlived_their_exceptions_and_frees_no_readable_page() {
    let (database, task, mut records) =
        set_up("errors: { stack: { keep: 1ms }, file: { directory: ., name: bad.csv } }");
    records.push(Sent::change("c", "items", json!({"id": 9, "v": "hidden".repeat(2000)})));
    task.run_dump(&records).exits(0);
    records.push(Sent::change("d", "items", json!({"id": 9})));
    task.run_dump(&records).exits(0);
    task.run_dump(&records).exits(0);
    assert_eq!(database.query("SELECT state FROM sluicegate_closed").len(), 0);
    assert!(!database.ledger_bytes().contains("hidden"));
    assert_says(
        &task.call("exceptions erase --yes --table items --key ID=9").exits(2).stderr,
        &["columns of `items`: id"],
    );
    assert_says(&task.call("exceptions erase --yes --table items --key 9").exits(0).stdout, &["1 lines"]);
    let file = database.query("SELECT file FROM pragma_database_list").concat().concat();
    for path in [task.path("bad.csv"), file.into()] {
        assert!(!String::from_utf8_lossy(&std::fs::read(path).unwrap()).contains("hidden"));
    }
}

#[test]
fn a_misspelt_table_is_refused_and_a_closed_exception_is_named() {
    let (_database, task, records) = set_up("");
    task.run_dump(&records).exits(0);
    assert_says(&task.call("exceptions replay --table itmes").exits(2).stderr, &["no table `itmes`"]);
    let id = task.open_exceptions()[0]["id"].as_str().unwrap().to_owned();
    task.call("exceptions discard --yes --all").exits(0);
    let replayed =
        Output::of(sluicegate().args(["exceptions", "replay"]).arg(task.path("task.yaml")).arg(id));
    assert_says(&replayed.exits(0).stdout, &["Not open: 1"]);
}

#[test]
fn a_ledger_of_a_later_format_is_refused() {
    let (database, task, records) = set_up("");
    task.run_dump(&records[..1]).exits(0);
    database.execute("UPDATE sluicegate_format SET version = 99");
    assert_says(&task.run_dump(&records).exits(1).stderr, &["format 99", "upgrade"]);
    assert_eq!(database.query("SELECT id FROM items"), [["1"]]);
}

#[test]
fn a_dry_run_says_what_extend_would_do_first() {
    let database = Sqlite::new();
    let task = Task::new(&database, "  schema: extend");
    std::fs::copy(
        crate::captures::folder("postgres-drift").join("json-schema.jsonl"),
        task.path("dump.jsonl"),
    )
    .unwrap();
    let said = task.call("run --dry-run --input dump.jsonl").exits(0).stdout;
    assert!(said.contains("A run would create `") && !said.contains("suspended"), "{said}");
    assert_eq!(database.query("SELECT count(*) FROM sqlite_schema"), [["0"]]);
}
