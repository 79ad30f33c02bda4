//! Reading Kafka again: after a gap, after a restore, and because a person wants to.

use std::cell::Cell;
use std::process::Command;

use serde_json::json;
use sluicegate::model::Failure;
use sluicegate::ops::{self, reload::Request};

use super::support::rig::{Rig, event, item};
use super::support::{eventually, kafka, share_machine};
use crate::support::database::Database;
use crate::support::records::Sent;
use crate::support::task::{Output, sluicegate};
use crate::support::{assert_says, block_on};

fn reload(rig: &Rig, arguments: &str) -> Output {
    Output::of(
        sluicegate().current_dir(&rig.task.folder).args(["reload", "task.yaml"]).args(arguments.split(' ')),
    )
}

/// P2, under a member that does not see it happen.
#[test]
fn a_topic_that_is_made_again_stops_the_task_until_a_reload() {
    let _machine = share_machine();
    let mut rig = Rig::new(1, "");
    let mut member = rig.start(&[]);
    rig.send((0..50).map(event));
    rig.wait_for_events(50);
    member.signal("STOP");
    kafka::delete_topic(&rig.topic);
    kafka::create_topic(&rig.topic, 1, &[]);
    kafka::send(&kafka::producer(), (50..130).map(|n| Sent { topic: rig.topic.clone(), ..event(n) }));
    member.signal("CONT");
    member.exits(3);
    assert_says(&member.log(), &["deleted and made again", "sluicegate reload"]);
    rig.task.call("resume").exits(0);
    rig.task.call("run --until-idle").exits(3);
    rig.wait_for_events(50);
    reload(&rig, "--from earliest").exits(0);
    rig.task.call("run --until-idle").exits(0);
    rig.wait_for_events(130);
}

/// Reloads the task, and has it apply these records to a partition while a person is asked to agree.
fn reload_slowly(
    rig: &Rig,
    from: &str,
    truncates: bool,
    partition: i32,
    records: Vec<Sent>,
) -> Result<String, Failure> {
    let request =
        Request { table: None, from: vec![from.parse().unwrap()], truncates, is_fresh_snapshot: false };
    let (topology, records) = (rig.task.load(), Cell::new(records));
    block_on(ops::reload::reload(&topology, &request, |_| {
        rig.send_to(partition, records.take());
        rig.task.call("run --until-idle").code == 0
    }))
}

#[test]
fn a_reload_takes_in_a_route_that_a_member_finds_while_a_person_thinks() {
    let _machine = share_machine();
    let mut rig = Rig::new(2, "");
    rig.send_to(0, [item("c", 1, "a", 1)]);
    rig.task.call("run --until-idle").exits(0);
    reload_slowly(&rig, "earliest", true, 1, vec![event(1)]).unwrap();
    rig.task.call("run --until-idle").exits(0);
    assert_eq!([rig.database.count("items"), rig.database.count("events")], [1, 1]);
}

#[test]
fn a_reload_is_refused_if_a_table_with_no_key_passes_its_point_meanwhile() {
    let _machine = share_machine();
    let mut rig = Rig::new(1, "");
    rig.send((0..5).map(event));
    rig.task.call("run --until-idle").exits(0);
    rig.send((5..10).map(event));
    let refusal = reload_slowly(&rig, &format!("{}:0:8", rig.topic), false, 0, vec![]).unwrap_err();
    assert_says(&refusal.to_string(), &["would double its rows"]);
    rig.task.call("run --until-idle").exits(0);
    assert_eq!(rig.database.count("events"), 10);
}

#[test]
fn what_is_applied_meanwhile_is_read_again_without_a_conflict() {
    let _machine = share_machine();
    let mut rig = Rig::new(1, "");
    rig.send([item("c", 1, "a", 1)]);
    rig.task.call("run --until-idle").exits(0);
    rig.send([item("c", 2, "a", 1)]);
    reload_slowly(&rig, &format!("{}:0:2", rig.topic), false, 0, vec![item("c", 3, "a", 1)]).unwrap();
    rig.task.call("run --until-idle").exits(0);
    assert_eq!(rig.database.count("items"), 3);
    assert!(rig.letters().is_empty());
}

/// P3
#[test]
fn an_expired_position_stops_the_task_with_the_missing_range() {
    let _machine = share_machine();
    let mut rig = Rig::new(1, "");
    rig.send((0..10).map(event));
    rig.task.call("run --until-idle").exits(0);
    rig.send((10..30).map(event));
    kafka::delete_before(&rig.topic, 20);
    assert_says(&rig.task.call("run --until-idle").exits(3).stderr, &["offsets 10 to 19 were deleted"]);
    assert_says(
        &reload(&rig, "--from earliest --truncate --yes").exits(2).stderr,
        &["before offset 20", "--fresh-snapshot"],
    );
    reload(&rig, "--from earliest").exits(0);
    rig.task.call("run --until-idle").exits(0);
    assert_eq!((rig.database.count("events"), rig.database.count("events WHERE n >= 20")), (20, 10));
}

/// P3
#[test]
fn an_expired_position_of_a_suspended_table_halts_only_that() {
    let _machine = share_machine();
    let mut rig = Rig::new(1, "errors: { truncation: suspend }");
    rig.send([item("c", 1, "toolong", 1), item("c", 2, "a", 1), item("c", 3, "a", 1), event(0)]);
    rig.task.call("run --until-idle").exits(4);
    kafka::delete_before(&rig.topic, 2);
    assert_says(&rig.task.call("status").stdout, &["retention has deleted"]);
    rig.send([event(1)]);
    assert_says(
        &rig.task.call("run --until-idle").exits(4).stderr,
        &["offsets 0 to 1", "can no longer be read"],
    );
    rig.wait_for_events(2);
    reload(&rig, "--table items --from earliest").exits(0);
    rig.task.call("run --until-idle").exits(0);
    assert_eq!(rig.database.query("SELECT id FROM items"), [["3"]]);
    rig.wait_for_events(2);
}

#[test]
fn one_table_is_reloaded_with_those_that_it_cascades_to_while_a_member_runs() {
    let _machine = share_machine();
    let mut rig = Rig::new(2, "errors: { duplicate_insert: stop, missing_delete: stop }");
    rig.database
        .execute("CREATE TABLE lines (id int PRIMARY KEY, item int REFERENCES items ON DELETE CASCADE)");
    let _member = rig.start(&[]);
    let line = |id| Sent::change("c", "lines", json!({"id": id, "item": id}));
    rig.send((0..50).flat_map(|id| [item("c", id, "a", 1), item("u", id, "b", 1), line(id), event(id)]));
    rig.send([item("c", 50, "toolong", 1), item("c", 51, "a", 1), item("d", 51, "", 0)]);
    rig.wait_for_rows("lines", 50);
    eventually("the letter has come", || rig.letters().len() == 1);

    for options in ["", " --truncate --yes"] {
        rig.database.execute("DELETE FROM items WHERE id < 10; UPDATE items SET v = 'odd'");
        assert_says(
            &reload(&rig, &format!("--table items --from earliest{options}")).exits(0).stdout,
            &["`items` with `lines`"],
        );
        rig.wait_for_rows("items WHERE v = 'b'", 50);
        rig.wait_for_rows("lines", 50);
        eventually("the reload has ended", || rig.task.status()["reload"].is_null());
    }
    rig.wait_for_events(50);
    eventually("the repeats have come", || rig.letters().len() == 3);
    let (letters, exceptions) = (rig.letters(), rig.task.open_exceptions());
    assert!(
        exceptions.len() == 1
            && letters.iter().all(|letter| letter.header("sluicegate.id") == exceptions[0]["id"])
    );
}

#[test]
fn what_would_double_or_destroy_rows_is_refused_or_asked_for() {
    let _machine = share_machine();
    let mut rig = Rig::new(1, "");
    rig.send((0..10).map(event));
    rig.task.call("run --until-idle").exits(0);
    assert_says(&reload(&rig, "--from earliest").exits(2).stderr, &["`events` has no key", "--truncate"]);
    assert_says(
        &reload(&rig, "--from earliest --truncate").exits(2).stderr,
        &["deletes every row of `events`", "--yes"],
    );
    rig.send((10..20).map(event));
    assert_says(
        &reload(&rig, &format!("--from {}:0:15", rig.topic)).exits(2).stderr,
        &["passes over up to 5 records"],
    );
    assert_says(&reload(&rig, &format!("--from {}:0:99", rig.topic)).exits(2).stderr, &["offsets 0 to 20"]);
    rig.wait_for_events(10);
    reload(&rig, "--from earliest --truncate --yes").exits(0);
    assert_says(&rig.task.call("status").stdout, &["Reloading: 0 of 10 offsets"]);
    rig.task.call("run --until-idle").exits(0);
    rig.wait_for_events(20);
}

#[test]
fn the_task_is_reloaded_from_a_time() {
    let _machine = share_machine();
    let mut rig = Rig::new(1, "");
    rig.send([item("c", 1, "a", 1)]);
    let time = jiff::Timestamp::now();
    rig.send([item("c", 2, "a", 1)]);
    rig.task.call("run --until-idle").exits(0);
    rig.database.execute("UPDATE items SET v = 'odd'");
    reload(&rig, &format!("--from {time}")).exits(0);
    rig.task.call("run --until-idle").exits(0);
    assert_eq!(rig.database.query("SELECT v FROM items ORDER BY id"), [["odd"], ["a"]]);
    assert_eq!((rig.control_events("reload").len(), rig.task.open_exceptions().len()), (1, 0));
}

#[test]
fn a_target_restored_from_a_backup_catches_up_and_its_new_letters_appear() {
    let _machine = share_machine();
    let mut rig = Rig::new(1, "");
    let run = |rig: &Rig, events: std::ops::Range<usize>| {
        rig.send([item("c", events.start, "toolong", 1)].into_iter().chain(events.map(event)));
        rig.task.call("run --until-idle").exits(0);
    };
    let (url, schema, backup) = (rig.database.url(), rig.database.name.clone(), rig.task.path("backup.sql"));
    run(&rig, 0..10);
    Output::of(Command::new("pg_dump").args(["--schema", &schema, "--file"]).arg(&backup).arg(&url)).exits(0);
    run(&rig, 10..20);
    rig.database.execute(&format!("DROP SCHEMA {schema} CASCADE"));
    Output::of(Command::new("psql").args(["--quiet", "--file"]).arg(&backup).arg(&url)).exits(0);
    run(&rig, 20..30);
    rig.wait_for_events(30);
    let letters = rig.letters();
    let ids: Vec<_> = letters.iter().map(|letter| letter.header("sluicegate.id")).collect();
    assert!(ids.len() == 4 && ids[1] == ids[2] && ids[2] != ids[3], "{ids:?}");
}

#[test]
fn a_restore_under_an_open_connection_is_noticed_though_no_record_comes() {
    let _machine = share_machine();
    let mut rig = Rig::new(1, "");
    rig.send((0..5).map(event));
    let _member = rig.start(&[]);
    rig.wait_for_events(5);
    rig.database.execute("CREATE TABLE backup AS SELECT * FROM sluicegate_cursors");
    rig.send((5..10).map(event));
    rig.wait_for_events(10);
    rig.database.execute(
        "DELETE FROM events WHERE n >= 5; DELETE FROM sluicegate_cursors; INSERT INTO sluicegate_cursors TABLE backup",
    );
    rig.wait_for_events(10);
}
