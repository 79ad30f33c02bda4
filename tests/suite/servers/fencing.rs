//! P5: a member that is frozen and wakes does no harm, and keeps nobody waiting.

use super::support::rig::{Rig, event, item};
use super::support::{eventually, share_machine};

fn freeze_and_wake(has_open_transaction: bool) {
    let _machine = share_machine();
    let mut rig = Rig::new(1, "");
    let frozen = rig.start(&[]);
    rig.send([event(0), item("c", 1, "a", 1)]);
    rig.wait_for_rows("items", 1);
    let changes = || [item("u", 1, "b", 2)].into_iter().chain((1..100).map(event));
    if has_open_transaction {
        let mut locker = rig.database.session();
        locker.batch_execute("BEGIN; LOCK sluicegate_cursors IN EXCLUSIVE MODE").unwrap();
        rig.send(changes());
        let sessions = format!(
            "pg_stat_activity WHERE application_name = 'sluicegate:{}' AND backend_xid IS NOT NULL",
            rig.task.name
        );
        eventually("the member has written its rows", || {
            rig.database.count(&format!("{sessions} AND wait_event_type = 'Lock'")) == 1
        });
        frozen.signal("STOP");
        locker.batch_execute("COMMIT").unwrap();
        eventually("its transaction is left open", || {
            rig.database.count(&format!("{sessions} AND state = 'idle in transaction'")) == 1
        });
    } else {
        frozen.signal("STOP");
        rig.send(changes());
    }
    let successor = rig.start(&[]);
    rig.wait_for_events(100);
    assert_eq!(successor.log().contains("a frozen member"), has_open_transaction);

    frozen.signal("CONT");
    rig.send((100..200).map(event));
    rig.wait_for_events(200);
    // The member that woke is of use again.
    successor.shut_down();
    rig.send((200..300).map(event));
    rig.wait_for_events(300);
    frozen.shut_down();
    assert_eq!((rig.database.count("events"), rig.database.count("sluicegate_parked")), (300, 0));
}

#[test]
fn a_member_frozen_between_transactions() {
    freeze_and_wake(false);
}

#[test]
fn a_member_frozen_inside_a_transaction() {
    freeze_and_wake(true);
}

#[test]
fn a_commit_under_an_old_epoch_is_refused() {
    let _machine = share_machine();
    let mut rig = Rig::new(1, "");
    let member = rig.start(&[]);
    rig.send([event(0)]);
    rig.wait_for_events(1);
    // What a successor leaves that has taken the partition and applied the next record.
    rig.database.execute("UPDATE sluicegate_cursors SET epoch = epoch + 1, owner = 'other', next_offset = 2; INSERT INTO events VALUES (1)");
    rig.send([event(1), event(2)]);
    member.wait_for_log("taken over");
    eventually("the last event has landed", || rig.database.count("events WHERE n = 2") == 1);
    rig.wait_for_events(3);
}
