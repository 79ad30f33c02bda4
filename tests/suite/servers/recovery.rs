//! Waiting and replay, while members run.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};

use super::support::rig::{Member, Rig, event, item};
use super::support::{eventually, kafka, share_machine};
use crate::captures;
use crate::support::assert_says;
use crate::support::records::{PLACEHOLDER, Sent};

const LINES: &str =
    "CREATE TABLE lines (id int PRIMARY KEY, item int REFERENCES items ON UPDATE CASCADE ON DELETE CASCADE)";

fn line(id: usize, item: usize) -> Sent {
    Sent::change("c", "lines", json!({"id": id, "item": item}))
}

fn wait_for_waiting(rig: &mut Rig, count: usize) {
    eventually(&format!("{count} changes wait"), || rig.task.status()["tables"]["lines"]["waiting"] == count);
}

#[test]
fn the_shop_arrives_with_all_constraints_on_though_children_come_first() {
    let _machine = share_machine();
    let mut rig = Rig::new(1, "");
    let folder = captures::folder("postgres-shop");
    rig.database.execute(&std::fs::read_to_string(folder.join("schema.sql")).unwrap());
    let mut topics = BTreeMap::<String, Vec<Sent>>::new();
    for line in std::fs::read_to_string(folder.join("json-schema.jsonl")).unwrap().lines() {
        let line: Value = serde_json::from_str(line).unwrap();
        let (name, text) = (line["topic"].as_str().unwrap().rsplit('.').next().unwrap(), |value: &Value| {
            value.as_str().map(String::from)
        });
        let headers = line["headers"]
            .as_array()
            .into_iter()
            .flat_map(|all| all.chunks(2))
            .map(|h| (text(&h[0]).unwrap(), text(&h[1]).unwrap()));
        let (key, value) = (text(&line["key"]), text(&line["payload"]).map(String::into_bytes));
        // `carts` has a truncate, which needs a topic of one partition.
        let partition = key
            .as_ref()
            .filter(|_| name != "carts")
            .map_or(0, |key| key.bytes().map(i32::from).sum::<i32>() % 3);
        let sent = Sent {
            topic: format!("{}.{name}", rig.task.name),
            partition,
            key,
            value,
            headers: headers.collect(),
        };
        topics.entry(name.into()).or_default().push(sent);
    }
    topics.iter().for_each(|(name, records)| {
        kafka::create_topic(&records[0].topic, if name == "carts" { 1 } else { 3 }, &[])
    });
    let members: [Member; 2] = rig.start_group(&[]);
    for name in ["order_lines", "orders", "transaction", "page_views", "carts", "customers"] {
        kafka::send(&kafka::producer(), topics.remove(name).unwrap());
        eventually("the topic has been read", || rig.task.call("status").stdout.contains("Lag: 0."));
    }
    eventually("nothing waits", || rig.database.count("sluicegate_parked") == 0);
    members.into_iter().for_each(Member::shut_down);
    rig.database.assert_equals_capture("postgres-shop");
    assert_eq!(rig.letters().len(), 0);
}

/// O5
#[test]
fn a_child_waits_for_its_parent_and_an_orphan_only_so_long() {
    let _machine = share_machine();
    let mut rig = Rig::new(2, "errors: { wait: 8s }");
    rig.database.execute(LINES);
    let _members: [Member; 2] = rig.start_group(&[]);
    rig.send_to(0, [line(1, 1), line(2, 9)]);
    std::thread::sleep(Duration::from_secs(5));
    assert_eq!(rig.database.count("sluicegate_parked WHERE state = 'waiting'"), 2);
    rig.send_to(1, [item("c", 1, "a", 1)]);
    rig.wait_for_rows("lines", 1);
    eventually("the orphan has its letter", || rig.letters().len() == 1);
    assert_eq!(
        (rig.task.open_exceptions()[0]["key"].clone(), rig.database.count("sluicegate_parked")),
        (json!({"id": 2}), 1)
    );
}

/// O17, with a wait so short that the suspension outlasts it many times over.
#[test]
fn the_clock_stands_still_while_the_parent_is_suspended() {
    let _machine = share_machine();
    let mut rig = Rig::new(1, "errors: { wait: 200ms, truncation: suspend }");
    rig.database.execute(LINES);
    let _member = rig.start(&[]);
    rig.send(
        [item("c", 0, "toolong", 1)]
            .into_iter()
            .chain((1..=20).flat_map(|id| [item("c", id, "a", 1), line(id, id)])),
    );
    wait_for_waiting(&mut rig, 20);
    std::thread::sleep(Duration::from_secs(4));
    rig.database.execute("ALTER TABLE items ALTER v TYPE text");
    rig.task.call("resume --table items").exits(0);
    rig.wait_for_rows("lines", 20);
    assert_eq!(rig.letters().len(), 1, "only the notice of the suspension");
}

#[test]
fn a_child_tables_snapshot_falls_behind_instead_of_filling_the_ledger() {
    let _machine = share_machine();
    let mut rig = Rig::new(1, "errors: { wait: 200ms }");
    rig.database.execute(LINES);
    let read = |flag: &'static str| {
        move |sent: Sent| {
            let value = String::from_utf8(sent.value.unwrap()).unwrap().replace(r#""op":"c""#, r#""op":"r""#);
            Sent {
                value: Some(
                    value.replace(r#""source":{"#, &format!(r#""source":{{"snapshot":"{flag}","#)).into(),
                ),
                ..sent
            }
        }
    };
    let _member = rig.start(&[]);
    rig.send((0..25_000).map(|id| line(id, id % 100)).map(read("true")));
    wait_for_waiting(&mut rig, 10_000);
    eventually("the rest stays in Kafka", || rig.task.status()["partitions"][0]["offset"] == 25_000);
    std::thread::sleep(Duration::from_secs(3));
    assert_eq!(
        (rig.task.status()["tables"]["lines"]["state"].as_str(), rig.database.count("sluicegate_parked")),
        (Some("catching_up"), 10_000)
    );
    rig.send(
        (0..99)
            .map(|id| item("c", id, "a", 1))
            .map(read("true"))
            .chain([read("last")(item("c", 99, "a", 1))]),
    );
    rig.wait_for_rows("lines", 25_000);
    assert_eq!(rig.database.count("sluicegate_parked"), 0);
}

/// O14
#[test]
fn a_key_change_whose_halves_are_with_two_members_is_one_update() {
    let _machine = share_machine();
    let mut rig = Rig::new(2, "");
    let _members: [Member; 2] = rig.start_group(&[]);
    rig.database.execute(&format!("{LINES}; ALTER TABLE items ADD UNIQUE (n); INSERT INTO items VALUES (1, 'big', 7); INSERT INTO lines VALUES (1, 1)"));
    let half = |sent, name: &str, id: usize| Sent {
        headers: vec![(name.into(), json!({"id": id}).to_string())],
        ..sent
    };
    rig.send_to(0, [half(item("d", 1, "", 0), "__debezium.newkey", 2)]);
    rig.send_to(1, [half(item("c", 2, PLACEHOLDER, 7), "__debezium.oldkey", 1)]);
    rig.wait_for_rows("lines WHERE item = 2", 1);
    assert_eq!(rig.database.query("SELECT * FROM items"), [["2", "big", "7"]]);
}

#[test]
fn replays_that_race_with_later_changes_never_put_old_over_new() {
    let _machine = share_machine();
    for later_changes in ["supersede", "hold"] {
        let mut rig = Rig::new(
            2,
            &format!(
                "errors: {{ stack: {{ later_changes: {later_changes} }} }}\napply: {{ batch_size: 50 }}"
            ),
        );
        let _members: [Member; 2] = rig.start_group(&[]);
        rig.send((0..1000).map(|id| item("c", id, "toolong", 1)));
        rig.wait_for_rows("sluicegate_parked", 1000);
        rig.database.execute("ALTER TABLE items ALTER v TYPE text");
        std::thread::scope(|scope| {
            let task = &rig.task;
            let replays = [(); 2].map(|()| scope.spawn(|| task.call("exceptions replay").exits(0)));
            rig.send((0..1000).rev().map(|id| item(if id % 2 == 0 { "d" } else { "u" }, id, "new", 2)));
            replays.into_iter().for_each(|replay| drop(replay.join().unwrap()));
        });
        eventually("the changes have been read", || rig.task.call("status").stdout.contains("Lag: 0."));
        rig.task.call("exceptions replay").exits(0);
        assert_eq!(
            (rig.database.count("items"), rig.database.count("items WHERE n = 2 AND id % 2 = 1")),
            (500, 500)
        );
        assert_eq!((rig.task.open_exceptions().len(), rig.letters().len()), (0, 1000));
    }
}

#[test]
fn a_schedule_replays_and_sends_no_second_letter() {
    let _machine = share_machine();
    let mut rig = Rig::new(1, "errors: { replay_every: 300ms }");
    let member = rig.start(&[]);
    rig.send([item("c", 1, "toolong", 1)]);
    member.wait_for_log("new exceptions");
    // Each replay that fails parks it anew.
    let mut slots = std::collections::HashSet::new();
    eventually("it has been tried twice", || {
        slots.insert(rig.database.value("SELECT slot FROM sluicegate_parked"));
        slots.len() > 2
    });
    rig.database.execute("ALTER TABLE items ALTER v TYPE text");
    rig.wait_for_rows("items", 1);
    member.shut_down();
    assert_eq!(rig.letters().len(), 1);
}

/// E8, and `--from-topic`.
#[test]
fn a_record_just_under_the_size_limit_is_dead_lettered_and_replayed_from_kafka() {
    let _machine = share_machine();
    let mut rig = Rig::new(1, "");
    let noise: String = std::iter::repeat_with(fastrand::alphanumeric).take(1_048_200).collect();
    rig.send([item("c", 1, &noise, 1), item("c", 2, "a", 0), item("c", 3, "a", 0)]);
    rig.task.call("run --until-idle").exits(0);
    let (letters, repairs) = (rig.letters(), format!("repairs-{}", rig.task.name));
    assert!(letters[0].value.as_ref().unwrap().len() > noise.len());

    kafka::create_topic(&repairs, 1, &[]);
    let headers = vec![("sluicegate.id".into(), letters[1].header("sluicegate.id").into())];
    kafka::send(
        &kafka::producer(),
        [5, 6].map(|n| Sent { topic: repairs.clone(), headers: headers.clone(), ..item("c", 2, "a", n) }),
    );
    assert_says(
        &rig.task.call(&format!("exceptions replay --from-topic {repairs}")).exits(0).stdout,
        &["Replayed: 1. Still open: 0."],
    );
    rig.database.execute("ALTER TABLE items ALTER v TYPE text");
    assert_says(
        &rig.task.call("exceptions replay --from-topic --class truncation").exits(0).stdout,
        &["Replayed: 1."],
    );
    assert_eq!(
        rig.database.query("SELECT id, length(v), n FROM items ORDER BY id"),
        [["1", "1048200", "1"], ["2", "1", "6"]]
    );
}

#[test]
fn trace_writes_the_chosen_steps() {
    let _machine = share_machine();
    let rig = Rig::new(
        1,
        "tables: { items: { columns: { compute: { n: n * 2 } }, errors: { trace: { steps: [decode, transform] } } } }",
    );
    rig.send([item("c", 1, "a", 1), item("c", 2, "toolong", 4), event(0)]);
    rig.task.call("run --until-idle").exits(0);
    let images = kafka::read(&format!("{}.trace", rig.task.name))
        .into_iter()
        .map(|m| serde_json::from_slice::<Value>(&m.value.unwrap()).unwrap());
    let seen: Vec<_> = images
        .map(|image| json!([image["offset"], image["step"], image["failed_at"], image["row"]["n"]]))
        .collect();
    assert_eq!(seen, [json!([1, "decode", "check", 4]), json!([1, "transform", "check", 8])]);
}
