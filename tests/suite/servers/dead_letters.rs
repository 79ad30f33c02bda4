//! One dead letter for each rejection, with the record's own bytes.

use std::collections::BTreeSet;

use serde_json::json;

use super::support::rig::{Rig, event, item};
use super::support::{eventually, kafka, share_machine};
use crate::error_file;
use crate::support::records::Sent;

fn ids(letters: &[kafka::Received]) -> BTreeSet<&str> {
    letters.iter().map(|letter| letter.header("sluicegate.id")).collect()
}

/// E1 and E6
#[test]
fn a_letter_keeps_the_record_and_says_what_became_of_it() {
    let _machine = share_machine();
    let mut rig = Rig::new(1, "errors: { file: { directory: . } }");
    let headers = [("trace", "abc"), ("sluicegate.class", "of an earlier life")]
        .map(|(name, value)| (name.into(), value.into()));
    let too_long = Sent { headers: headers.into(), ..item("c", 2, "toolong", 1) };
    let junk = [&br#"{"before":null,"after":{"id""#[..], b"{\"op\":\"\xff\"}", b"\x01\x00\x00\x00\x07\x02"];
    rig.send([item("c", 1, "a", 1), too_long.clone()]);
    rig.send(
        junk.map(|bytes| Sent::new("items", None, Some(bytes.into())))
            .into_iter()
            .chain([item("c", 3, "b", 1)]),
    );
    for _ in 0..2 {
        rig.task.call("run --until-idle").exits(0);
    }
    assert_eq!(rig.database.count("items"), 2);

    let [letter] = &rig.letters()[..] else { panic!("one letter") };
    assert_eq!((&letter.key, &letter.value), (&too_long.key.map(String::into_bytes), &too_long.value));
    let exceptions = rig.task.open_exceptions();
    for (name, value) in [
        ("trace", "abc"),
        ("__connect.errors.topic", &rig.topic),
        ("__connect.errors.partition", "0"),
        ("__connect.errors.offset", "1"),
        ("__connect.errors.connector.name", &rig.task.name),
        ("__connect.errors.stage", "TASK_PUT"),
        ("__connect.errors.exception.message", exceptions[0]["message"].as_str().unwrap()),
        ("sluicegate.id", exceptions[0]["id"].as_str().unwrap()),
        ("sluicegate.class", "truncation"),
        ("sluicegate.step", "check"),
        ("sluicegate.table", "items"),
        ("sluicegate.column", "v"),
        ("sluicegate.code", "too_long"),
        ("sluicegate.action", "log"),
    ] {
        assert_eq!(letter.header(name), value);
    }
    let opaque = kafka::read(&format!("{}.dlq.opaque", rig.task.name));
    assert_eq!(opaque.iter().map(|letter| letter.value.as_deref().unwrap()).collect::<Vec<_>>(), junk);
    assert!(opaque.iter().all(|letter| letter.header("sluicegate.class") == "undecodable"));

    let mut lines = error_file::read(&rig.task.path(&format!("{}_error.csv", rig.task.name)));
    lines.sort_by_key(|line| line[4].clone());
    assert_eq!(
        lines.iter().map(|line| json!(line[0])).collect::<Vec<_>>(),
        exceptions.iter().map(|e| e["id"].clone()).collect::<Vec<_>>()
    );
    assert_eq!(lines[0][8], r#"{"id":2,"v":"toolong","n":1}"#);
}

#[test]
fn letters_can_go_to_a_topic_for_each_table_and_without_row_data() {
    let _machine = share_machine();
    let rig = Rig::new(1, "");
    rig.configure(&format!("dead_letters: {{ topic: '{}.bad.{{table}}', payload: none }}", rig.task.name));
    rig.send([item("c", 4711, "a", 0)]);
    for _ in 0..2 {
        rig.task.call("run --until-idle").exits(0);
    }
    let [letter] = &kafka::read(&format!("{}.bad.items", rig.task.name))[..] else { panic!("one letter") };
    assert_eq!((&letter.key, &letter.value, letter.header("sluicegate.column")), (&None, &None, "n"));
    assert!(!letter.header("__connect.errors.exception.message").contains("4711"));
    assert!(rig.task.open_exceptions()[0]["message"].as_str().unwrap().contains("4711"));
}

/// E3
#[test]
fn letters_wait_in_the_outbox_while_their_topic_refuses_them() {
    let _machine = share_machine();
    let mut rig = Rig::new(1, "");
    let topic = format!("{}.dlq", rig.task.name);
    kafka::create_topic(&topic, 1, &[("max.message.bytes", "200")]);
    let member = rig.start(&[]);
    rig.send((0..10).flat_map(|n| [item("c", n, "toolong", 1), event(n)]));
    rig.wait_for_events(10);
    eventually("status says so", || {
        let status = rig.task.status();
        status["unpublished"] == 10
            && status["outages"][0]["cause"].as_str().is_some_and(|cause| cause.contains(&topic))
    });
    assert_eq!(rig.letters().len(), 0);
    member.shut_down();

    kafka::configure_topic(&topic, "max.message.bytes", "1000000");
    let _member = rig.start(&[]);
    eventually("the outbox is empty", || rig.task.status()["unpublished"] == 0);
    eventually("the letters show", || rig.letters().len() >= 10);
    let letters = rig.letters();
    assert_eq!((letters.len(), ids(&letters).len()), (10, 10));
    assert!(letters.iter().all(|letter| letter.value.is_some()));
    eventually("status is clear again", || rig.task.status()["outages"] == json!([]));
}

#[test]
fn a_letter_too_large_for_its_topic_goes_without_its_value() {
    let _machine = share_machine();
    let rig = Rig::new(1, "");
    kafka::create_topic(&format!("{}.dlq", rig.task.name), 1, &[("max.message.bytes", "20000")]);
    let noise: String = std::iter::repeat_with(fastrand::alphanumeric).take(100_000).collect();
    rig.send([item("c", 1, "toolong", 1), item("c", 2, &noise, 1), item("c", 3, "toolong", 1)]);
    rig.task.call("run --until-idle").exits(0);
    let letters = rig.letters();
    assert_eq!(letters.iter().map(|letter| letter.value.is_some()).collect::<Vec<_>>(), [true, false, true]);
    assert_eq!(letters[1].header("sluicegate.omitted"), "value");
    assert!(rig.task.call("exceptions show --json").exits(0).stdout.contains(&noise));
}

#[test]
fn a_crash_between_publishing_and_emptying_the_outbox_doubles_no_letter() {
    let _machine = share_machine();
    let mut rig = Rig::new(1, "");
    let member = rig.start(&[]);
    member.wait_for_log("reading");
    rig.database.execute(
        "CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE disk_full; END $$;
         CREATE TRIGGER fail BEFORE DELETE ON sluicegate_parcels FOR EACH ROW EXECUTE FUNCTION fail()",
    );
    rig.send((0..20).map(|n| item("c", n, "toolong", 1)));
    member.wait_for_log("dead letters: ");
    drop(member);
    eventually("letters have been published", || !rig.letters().is_empty());
    assert!(
        rig.database
            .value("SELECT sum(entries) FROM sluicegate_parcels WHERE shelf = 'letters'")
            .parse::<usize>()
            .unwrap()
            >= rig.letters().len()
    );
    rig.database.execute("DROP TRIGGER fail ON sluicegate_parcels");
    rig.task.call("run --until-idle").exits(0);
    eventually("the letters show", || rig.letters().len() >= 20);
    let letters = rig.letters();
    assert_eq!(
        (
            letters.len(),
            ids(&letters).len(),
            rig.database.count("sluicegate_parcels WHERE shelf <> 'parked'")
        ),
        (20, 20, 0)
    );
}
