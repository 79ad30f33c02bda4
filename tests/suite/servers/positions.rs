//! Where reading begins, where it ends, and when it may not go on.

use rdkafka::producer::{BaseProducer, Producer};
use sluicegate::ledger::Log;
use sluicegate::member::kafka_source;
use sluicegate::source::Source;
use sluicegate::target::Link;

use super::support::rig::{Rig, event, item};
use super::support::{eventually, kafka, share_machine};
use crate::support::records::{Sent, envelope};
use crate::support::{assert_says, block_on};

/// P8
#[test]
fn the_ledger_wins_over_the_groups_offsets() {
    let _machine = share_machine();
    let mut rig = Rig::new(1, "");
    rig.send((0..40).map(event));
    rig.task.call("run --until-idle").exits(0);
    assert_eq!(kafka::committed(&rig.task.name, &rig.topic), Some(40));
    rig.send((40..100).map(event));
    kafka::commit(&rig.task.name, &rig.topic, 70);
    assert_says(
        &rig.task.call("run --until-idle").exits(0).stderr,
        &["is 70 and the ledger's is 40", "reload"],
    );
    rig.wait_for_events(100);
}

#[test]
fn what_another_member_applies_between_the_looks_at_kafka_and_at_the_ledger_is_no_gap() {
    let _machine = share_machine();
    let rig = Rig::new(1, "");
    let topology = rig.task.load();
    let source = kafka_source(&topology).unwrap();
    let extents = source.extents(&source.partitions().unwrap()).unwrap();
    rig.send((0..5).map(event));
    rig.task.call("run --until-idle").exits(0);
    let mut link = Link::new(&topology.connector);
    let cursors =
        block_on(async { topology.ledger.cursors(link.target().await?, Log::Kafka).await }).unwrap();
    assert!(cursors.iter().all(|(partition, cursor)| cursor.position.offset > extents[partition].end));
    assert_eq!((cursors.len(), source.verify(&cursors, &extents).unwrap()), (1, None));
}

/// P13
#[test]
fn taking_over_from_another_sink() {
    let _machine = share_machine();
    let mut rig = Rig::new(1, "");
    // The other sink has applied five changes and committed two.
    rig.send([
        item("c", 1, "a", 1),
        item("c", 2, "a", 1),
        item("c", 3, "a", 1),
        item("u", 2, "b", 1),
        item("d", 2, "", 0),
    ]);
    rig.send([item("c", 4, "a", 1)]);
    rig.database.execute("INSERT INTO items VALUES (1, 'old', 1), (3, 'a', 1)");
    let other = format!("connect-{}", rig.task.name);
    kafka::commit(&other, &rig.topic, 2);
    for command in ["check", "run --until-idle"] {
        assert_says(
            &rig.task.call(command).exits(2).stderr,
            &["already holds rows (in items)", "source.start"],
        );
    }
    rig.configure("  start: group:misspelt");
    assert_says(&rig.task.call("run --until-idle").exits(2).stderr, &["`misspelt` has no offsets"]);

    rig.configure(&format!("  start: group:{other}\nerrors: {{ missing_delete: log }}"));
    rig.task.call("check").exits(0);
    rig.task.call("run --until-idle").exits(0);
    assert_eq!(
        rig.database.query("SELECT id, v FROM items ORDER BY id"),
        [["1", "old"], ["3", "a"], ["4", "a"]]
    );
    assert_eq!(rig.database.count("sluicegate_parked"), 0);
    rig.send([item("c", 4, "b", 1)]);
    rig.task.call("run --until-idle").exits(0);
    assert_eq!(rig.task.open_exceptions()[0]["class"], "duplicate_insert");
}

#[test]
fn a_task_can_start_at_a_time() {
    let _machine = share_machine();
    let mut rig = Rig::new(2, "");
    rig.send((10..20).map(event));
    rig.configure(&format!("  start: {}", jiff::Timestamp::now()));
    rig.send_to(0, (0..5).map(event));
    rig.task.call("run --until-idle").exits(0);
    rig.wait_for_events(5);
}

#[test]
fn from_the_latest_offsets_a_topic_that_appears_later_is_still_read_from_its_beginning() {
    let _machine = share_machine();
    let mut rig = Rig::new(1, "  start: latest");
    rig.send((10..20).map(event));
    let member = rig.start(&[]);
    member.wait_for_log("from 10");
    let topic = format!("{}.later", rig.task.name);
    kafka::create_topic(&topic, 1, &[]);
    kafka::send(&kafka::producer(), (0..5).map(|n| Sent { topic: topic.clone(), ..event(n) }));
    rig.wait_for_events(5);
    eventually("the group shows the position", || kafka::committed(&rig.task.name, &topic) == Some(5));
}

/// P4
#[test]
fn transactions_at_the_tail_leave_no_lag_and_aborted_records_stay_unseen() {
    let _machine = share_machine();
    let mut rig = Rig::new(1, "");
    let producer: BaseProducer = kafka::config().set("transactional.id", &rig.topic).create().unwrap();
    producer.init_transactions(kafka::TIMEOUT).unwrap();
    for (events, commits) in [(0..3, true), (10..13, false), (3..5, true), (13..20, false)] {
        producer.begin_transaction().unwrap();
        kafka::send(&producer, events.map(|n| Sent { topic: rig.topic.clone(), ..event(n) }));
        if commits {
            producer.commit_transaction(kafka::TIMEOUT)
        } else {
            producer.abort_transaction(kafka::TIMEOUT)
        }
        .unwrap();
    }
    eventually("the last marker has been passed", || {
        rig.task.call("run --until-idle").exits(0);
        let partition = &rig.task.status()["partitions"][0];
        partition["offset"] == 19 && partition["lag"] == 0
    });
    rig.wait_for_events(5);
}

#[test]
fn a_topic_that_appears_between_two_runs_is_read_from_its_beginning() {
    let _machine = share_machine();
    let mut rig = Rig::new(1, "  start: latest");
    kafka::delete_topic(&rig.topic);
    let member = rig.start(&[]);
    eventually("the task has begun", || rig.task.status()["state"] == "running");
    member.shut_down();
    let topic = format!("{}.later", rig.task.name);
    kafka::create_topic(&topic, 1, &[]);
    kafka::send(&kafka::producer(), (0..5).map(|n| Sent { topic: topic.clone(), ..event(n) }));
    rig.task.call("run --until-idle").exits(0);
    rig.wait_for_events(5);
}

#[test]
fn a_table_with_no_key_and_with_rows_is_not_filled_again() {
    let _machine = share_machine();
    let mut rig = Rig::new(1, "  start: earliest");
    rig.database.execute("INSERT INTO events VALUES (0)");
    rig.send([event(0)]);
    assert_says(&rig.task.call("run --until-idle").exits(2).stderr, &["`events` has no key and holds rows"]);
}

/// O16
#[test]
fn an_added_partition_is_read_only_after_the_older_ones() {
    let _machine = share_machine();
    let mut rig = Rig::new(1, "apply: { batch_size: 100 }");
    rig.send([item("c", 1, "a", 1)]);
    rig.task.call("run --until-idle").exits(0);
    rig.send((0..20_000).map(event).chain([item("u", 1, "old", 1)]));
    kafka::add_partitions(&rig.topic, 2);
    kafka::send(
        &kafka::producer(),
        [Sent { topic: rig.topic.clone(), partition: 1, ..item("u", 1, "new", 1) }],
    );
    rig.task.call("run --until-idle").exits(0);
    assert_eq!(rig.database.query("SELECT v FROM items"), [["new"]]);
}

#[test]
fn so_it_is_when_the_producer_hears_of_it_later_than_the_member() {
    let _machine = share_machine();
    let mut rig = Rig::new(1, "apply: { batch_size: 100 }");
    rig.send([item("c", 1, "a", 1)]);
    rig.task.call("run --until-idle").exits(0);
    kafka::add_partitions(&rig.topic, 2);
    rig.task.call("run --until-idle").exits(0);
    rig.send_to(0, (0..20_000).map(event).chain([item("u", 1, "old", 1)]));
    kafka::send(
        &kafka::producer(),
        [Sent { topic: rig.topic.clone(), partition: 1, ..item("u", 1, "new", 1) }],
    );
    rig.task.call("run --until-idle").exits(0);
    assert_eq!(rig.database.query("SELECT v FROM items"), [["new"]]);
}

/// O11
#[test]
fn a_truncate_on_a_topic_of_three_partitions_is_the_tables_error() {
    let _machine = share_machine();
    let mut rig = Rig::new(3, "");
    rig.send_to(0, [item("c", 1, "a", 1)]);
    rig.task.call("run --until-idle").exits(0);
    rig.send_to(1, [Sent::new("items", None, Some(envelope("t", "items", "null", "null").into()))]);
    assert_says(
        &rig.task.call("run --until-idle").exits(4).stderr,
        &["no order against the topic's other partitions"],
    );
    assert_eq!(rig.database.count("items"), 1);
}

/// P4
#[test]
fn holes_that_compaction_has_left_are_passed() {
    let _machine = share_machine();
    let mut rig = Rig::new(1, "apply: { mode: merge }");
    let topic = format!("{}.compacted", rig.task.name);
    kafka::create_topic(
        &topic,
        1,
        &[("cleanup.policy", "compact"), ("segment.ms", "100"), ("min.cleanable.dirty.ratio", "0")],
    );
    let (producer, mut version) = (kafka::producer(), 0);
    eventually("the topic has been compacted", || {
        version += 1;
        kafka::send(&producer, (0..5).map(|id| Sent { topic: topic.clone(), ..item("u", id, "a", version) }));
        kafka::read(&topic).len() < 5 * version
    });
    rig.task.call("run --until-idle").exits(0);
    assert_eq!(rig.database.count(&format!("items WHERE n = {version}")), 5);
    assert!(
        rig.task.status()["partitions"].as_array().unwrap().iter().all(|partition| partition["lag"] == 0)
    );
}
