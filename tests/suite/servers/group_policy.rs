//! The error policy across a group of three members.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::support::rig::{Member, Rig, event, item};
use super::support::{eventually, have_machine, share_machine};
use crate::support::assert_says;
use crate::support::records::Sent;

const DEADLINE: SignedDuration = SignedDuration::from_secs(2);

fn data_errors(rig: &Rig) -> Value {
    rig.task.status()["tables"]["items"]["data_errors"]["count"].clone()
}

/// One refused row on a partition, and the wait until the group has counted it.
fn fail_on(rig: &Rig, partition: i32, count: usize) {
    rig.send_to(partition, [item("c", fastrand::usize(..1 << 30), "a", 0)]);
    eventually(&format!("the count is {count}"), || data_errors(rig) == count);
}

fn time_of(text: &str) -> Timestamp {
    text.split(' ').next().unwrap().parse().unwrap()
}

#[test]
fn errors_on_three_members_reach_one_threshold_and_halts_reach_all_within_two_seconds() {
    let _machine = have_machine();
    let mut rig = Rig::new(3, "errors: { truncation: stop, escalate: { data: { after: 6 } } }");
    let mut members: [Member; 3] = rig.start_group(&[]);
    for count in 1..=6 {
        assert_eq!(rig.control_events("suspend_table").len(), 0);
        fail_on(&rig, count as i32 % 3, count);
    }
    eventually("the suspension is announced", || !rig.control_events("suspend_table").is_empty());
    let [suspension] = &rig.control_events("suspend_table")[..] else { panic!("one event") };
    assert_eq!(
        (&suspension["table"], &suspension["position"]),
        (&json!("items"), &json!({"topic": rig.topic, "partition": 0, "offset": 1}))
    );
    for member in &members {
        let heard = time_of(&member.wait_for_log("`items` is suspended"));
        assert!(heard.duration_since(time_of(suspension["time"].as_str().unwrap())) < DEADLINE);
    }
    rig.send((0..30).flat_map(|n| [item("c", n, "a", 1), event(n)]));
    rig.wait_for_events(30);
    assert_eq!((rig.database.count("items"), rig.task.open_exceptions().len()), (0, 5));
    let backlog = &rig.task.status()["tables"]["items"]["behind"][0];
    assert!(
        backlog["records_before_loss"] == 1
            && time_of(backlog["expires_at"].as_str().unwrap()) > Timestamp::now(),
        "{backlog}"
    );

    rig.send_to(1, [Sent::change("c", "events", json!({"v": "toolong"}))]);
    members.iter_mut().for_each(|member| member.exits(3));
    let [stop] = &rig.control_events("stop_task")[..] else { panic!("one event") };
    assert_eq!(stop["counts"]["items"]["data"], 6);
    for member in &members {
        assert!(
            time_of(&member.wait_for_log("the task is stopped"))
                .duration_since(time_of(stop["time"].as_str().unwrap()))
                < DEADLINE
        );
        assert_says(
            &member.log(),
            &[&format!("{}:1:", rig.topic), "too many for", "resume task.yaml --skip"],
        );
    }
    let actions: Vec<_> =
        rig.letters().iter().map(|letter| letter.header("sluicegate.action").to_owned()).collect();
    assert_eq!(actions, ["log", "log", "log", "log", "log", "suspend", "stop"]);
    rig.start(&[]).exits(3);
}

#[test]
fn a_rolling_restart_keeps_the_counters_and_a_full_one_clears_them() {
    let _machine = share_machine();
    let mut rig = Rig::new(3, "errors: { escalate: { data: { after: 4 } } }");
    let mut members = Vec::from(rig.start_group::<3>(&[]));
    (0..3).for_each(|partition| fail_on(&rig, partition, partition as usize + 1));
    for number in 1..=3 {
        members.remove(0).shut_down();
        // P11: what sled held comes back from the control topic.
        if number == 2 {
            let folders =
                std::fs::read_dir(rig.task.path(&format!(".sluicegate/{}", rig.task.name))).unwrap();
            let is_free = |folder: &std::path::PathBuf| {
                std::fs::File::open(folder.join("lock")).unwrap().try_lock().is_ok()
            };
            std::fs::remove_dir_all(
                folders.map(|folder| folder.unwrap().path()).find(is_free).unwrap().join("sled"),
            )
            .unwrap();
        }
        members.push(rig.start(&[]));
        members[2].wait_for_log("reading");
    }
    fail_on(&rig, 0, 4);
    assert_eq!(rig.task.status()["tables"]["items"]["state"], "suspended");

    members.into_iter().for_each(Member::shut_down);
    let _members: [Member; 3] = rig.start_group(&[]);
    // The record that suspended the table is the new run's first error.
    eventually("the table has caught up", || rig.task.status()["tables"]["items"]["state"] == "active");
    eventually("the count is 1", || data_errors(&rig) == 1);
    assert_eq!(rig.task.open_exceptions().len(), 4);
}

#[test]
fn a_table_suspended_during_100_000_changes_and_a_rebalance_ends_equal_to_its_source() {
    let _machine = have_machine();
    let mut rig = Rig::new(6, "errors: { truncation: suspend, missing_delete: log }");
    // `items` and `events` get 50,000 changes each while they are suspended, and `others` goes on.
    rig.database.execute("CREATE TABLE others (n int)");
    let [leaver, _second, _third] = rig.start_group(&[]);
    let (mut rng, mut source, mut turn) = (fastrand::Rng::with_seed(1), BTreeMap::new(), 0);
    let mut changes = |count: usize| -> Vec<Sent> {
        let change = |_| {
            let (id, n) = (rng.usize(1..5000), rng.usize(1..1000));
            turn += 1;
            let change = match source.insert(id, n) {
                None => item("c", id, "a", n),
                Some(_) if n > 200 => item("u", id, "a", n),
                Some(_) => source.remove(&id).map(|_| item("d", id, "", 0)).unwrap(),
            };
            [change, event(turn - 1), Sent::change("c", "others", json!({"n": turn}))]
        };
        (0..count).flat_map(change).collect()
    };
    rig.send(changes(1000));
    rig.send([
        item("c", 0, "toolong", 1),
        Sent::change("c", "events", json!({"n": 1_000_000, "v": "toolong"})),
    ]);
    eventually("both tables are suspended", || {
        rig.task.call("status").stdout.matches("is suspended").count() == 2
    });
    rig.send(changes(25_000));
    leaver.shut_down();
    let joiner = rig.start(&[]);
    rig.send(changes(25_000));
    joiner.wait_for_log("reading");
    rig.wait_for_rows("others", 51_000);
    assert!(rig.database.count("events") <= 1000);

    rig.database.execute("ALTER TABLE items ALTER v TYPE text; ALTER TABLE events ALTER v TYPE text");
    rig.task.call("resume --table items").exits(0);
    rig.task.call("resume").exits(0);
    rig.send(changes(5000));
    rig.wait_for_rows("others", 56_000);
    eventually("both tables have caught up", || !rig.task.call("status").stdout.contains("catching_up"));
    rig.database
        .execute("DELETE FROM events WHERE ctid = (SELECT min(ctid) FROM events WHERE v = 'toolong')");
    rig.wait_for_events(56_000);
    source.insert(0, 1);
    let expected: Vec<_> = source.iter().map(|(id, n)| vec![id.to_string(), n.to_string()]).collect();
    assert!(rig.database.query("SELECT id, n FROM items ORDER BY id") == expected);
    assert_eq!(rig.database.count("sluicegate_parked"), 0);
}

#[test]
fn members_that_wait_on_a_stop_go_on_after_resume() {
    let _machine = share_machine();
    let mut rig = Rig::new(2, "errors: { truncation: stop }");
    let mut members: [Member; 2] = rig.start_group(&["--on-stop", "wait"]);
    rig.send_to(0, [event(0), item("c", 1, "toolong", 1), event(1)]);
    members.iter().for_each(|member| drop(member.wait_for_log("waits for `sluicegate resume`")));
    rig.send_to(1, [event(2)]);
    assert_eq!((rig.task.status()["state"].as_str(), rig.database.count("events")), (Some("stopped"), 1));
    assert!(
        members
            .iter_mut()
            .all(|member| member.is_alive() && member.metrics().contains("sluicegate_stopped 1"))
    );
    rig.task.call("resume --skip").exits(0);
    rig.wait_for_events(3);
    rig.task.call("stop").exits(0);
    members.iter().for_each(|member| drop(member.wait_for_log("a person ran")));
}

#[test]
fn sighup_reads_the_topology_again_and_begins_a_new_run() {
    let _machine = share_machine();
    let mut rig = Rig::new(2, "errors: { data: suspend }");
    let members: [Member; 2] = rig.start_group(&[]);
    rig.send_to(0, [item("c", 1, "a", 0), item("c", 2, "a", 1)]);
    members[0].wait_for_log("is suspended");
    rig.configure("errors: { data: nonsense }");
    members[0].signal("HUP");
    members[0].wait_for_log("the old one stays in force");
    rig.configure("errors: { data: log }");
    members.iter().for_each(|member| member.signal("HUP"));
    rig.wait_for_rows("items", 1);
    assert_eq!(rig.task.open_exceptions().len(), 1);
}

#[test]
fn stop_after_counts_the_whole_group() {
    let _machine = share_machine();
    let mut rig = Rig::new(2, "errors: { stop_after: 4 }");
    let mut members: [Member; 2] = rig.start_group(&[]);
    (0..2).for_each(|partition| {
        rig.send_to(partition, [0, 2].map(|n| item("c", n + partition as usize, "toolong", 1)))
    });
    members.iter_mut().for_each(|member| member.exits(3));
    assert_says(&members[0].log(), &["4 errors"]);
}

#[test]
fn release_reaches_a_running_member_and_its_follow_up_runs() {
    let _machine = share_machine();
    let follow_up = "follow_up: INSERT INTO events SELECT count(*) FROM items";
    let mut rig = Rig::new(
        1,
        &format!("tables: {{ items: {{ {follow_up}, errors: {{ on_bad_batch: await_release }} }} }}"),
    );
    rig.send([item("c", 1, "a", 1), item("c", 2, "a", 0), item("c", 3, "a", 1)]);
    let member = rig.start(&[]);
    member.wait_for_log("`items` is unreleased");
    assert_eq!((rig.database.count("items"), rig.database.count("events"), rig.letters().len()), (0, 0, 0));
    rig.task.call("release --table items").exits(0);
    rig.wait_for_rows("events WHERE n = 2", 1);
    member.shut_down();
    assert_eq!((rig.letters().len(), rig.control_events("release").len()), (1, 1));
}

#[test]
fn a_stop_still_holds_when_the_target_is_restored_to_before_it() {
    let _machine = share_machine();
    let mut rig = Rig::new(1, "");
    rig.task.call("run --until-idle").exits(0);
    rig.database.execute("CREATE TABLE backup AS SELECT * FROM sluicegate_tasks");
    rig.task.call("stop").exits(0);
    eventually("the stop is announced", || rig.control_events("stop_task").len() == 1);
    rig.database.execute("DELETE FROM sluicegate_tasks; INSERT INTO sluicegate_tasks SELECT * FROM backup");
    rig.send([event(0)]);
    rig.task.call("run --until-idle").exits(3);
    rig.task.call("resume").exits(0);
    rig.task.call("run --until-idle").exits(0);
    rig.wait_for_events(1);
}
