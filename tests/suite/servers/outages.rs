//! E2 and P1: whatever happens to the target, no record is rejected, lost or applied twice.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use super::support::postgres::Postgres;
use super::support::proxy::Proxy;
use super::support::rig::{Member, Rig, event};
use super::support::{eventually, kafka, share_machine};
use crate::support::assert_says;
use crate::support::records::Sent;

fn behind_proxy() -> (Rig, Arc<Proxy>) {
    let mut rig = Rig::new(1, "");
    let proxy;
    (proxy, rig.task.url) = Proxy::start(&rig.task.url);
    rig.configure("");
    (rig, proxy)
}

fn started(rig: &mut Rig) -> Member {
    let member = rig.start(&[]);
    rig.send([event(0)]);
    rig.wait_for_events(1);
    member
}

/// A hundred inserts come during an outage, and land after `repair`.
fn rides_out(mut rig: Rig, member: Member, cause: &str, repair: impl FnOnce(&mut Rig)) {
    rig.send((1..=100).map(event));
    eventually("status gives the cause", || {
        let status = rig.task.status();
        status["state"] == "retrying" && status["outages"].to_string().contains(cause)
    });
    eventually("the lag shows", || member.metrics().contains(&format!("topic=\"{}\"}} 100\n", rig.topic)));
    assert_eq!(rig.database.count("events"), 1);
    repair(&mut rig);
    rig.wait_for_events(101);
    eventually("status is clear again", || rig.task.status()["state"] == "running");
    member.shut_down();
    assert_eq!((rig.database.count("sluicegate_parked"), rig.letters().len()), (0, 0));
}

#[test]
fn a_target_that_is_down() {
    let _machine = share_machine();
    let (mut rig, proxy) = behind_proxy();
    let member = started(&mut rig);
    proxy.is_down.store(true, SeqCst);
    proxy.cut_connections();
    rides_out(rig, member, "PostgreSQL", |_| proxy.is_down.store(false, SeqCst));
}

#[test]
fn a_target_that_is_read_only() {
    let _machine = share_machine();
    let mut rig = Rig::on(Postgres::whole_database(), 1, "");
    let (member, name) = (started(&mut rig), rig.database.name.clone());
    rig.database.execute(&format!("ALTER DATABASE {name} SET default_transaction_read_only = on"));
    rig.database.execute(&format!(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'sluicegate:{}'",
        rig.task.name
    ));
    rides_out(rig, member, "read-only", |rig| {
        rig.database.execute(&format!("ALTER DATABASE {name} RESET ALL"))
    });
}

/// A trigger raises the error of a full disk, so that the server that other tests share stays usable.
#[test]
fn a_target_that_is_out_of_space() {
    let _machine = share_machine();
    let mut rig = Rig::new(1, "");
    let member = started(&mut rig);
    rig.database.execute(
        "CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE disk_full USING MESSAGE = 'No space left'; END $$;
         CREATE TRIGGER fail BEFORE INSERT ON events FOR EACH ROW EXECUTE FUNCTION fail()",
    );
    rides_out(rig, member, "No space left", |rig| rig.database.execute("DROP TRIGGER fail ON events"));
}

#[test]
fn a_connection_that_is_closed_while_idle() {
    let _machine = share_machine();
    let (mut rig, proxy) = behind_proxy();
    let member = started(&mut rig);
    proxy.cut_connections();
    rig.send((1..=100).map(event));
    rig.wait_for_events(101);
    member.shut_down();
    assert_eq!(rig.database.count("sluicegate_parked"), 0);
}

#[test]
fn an_outage_that_outlasts_retry_attempts_stops_the_task() {
    let _machine = share_machine();
    let mut rig = Rig::new(1, "errors: { retry: { attempts: 1 } }");
    let mut member = started(&mut rig);
    let mut locker = rig.database.session();
    locker.batch_execute("BEGIN; LOCK events").unwrap();
    rig.send([event(1)]);
    member.exits(3);
    assert_says(&member.log(), &["outlasted its retries", "lock timeout"]);
}

#[test]
fn a_commit_whose_reply_is_lost() {
    let _machine = share_machine();
    let (mut rig, proxy) = behind_proxy();
    let member = started(&mut rig);
    proxy.loses_next_reply.store(true, SeqCst);
    rig.send((1..50).map(event));
    eventually("the reply is lost", || proxy.lost_replies.load(SeqCst) > 0);
    assert!(rig.database.count("events") > 1);
    proxy.cut_connections();
    rig.send((50..100).map(event));
    eventually("the last event has landed", || rig.database.count("events WHERE n = 99") == 1);
    member.shut_down();
    rig.wait_for_events(100);
}

/// O10 too: the two equal rows and the delete of one lie on either side of the crash.
#[test]
fn a_kill_after_the_targets_commit_and_before_kafkas() {
    let _machine = share_machine();
    let (mut rig, proxy) = behind_proxy();
    let twin = |op| Sent::change(op, "events", serde_json::json!({"n": 0, "v": null}));
    proxy.loses_next_reply.store(true, SeqCst);
    rig.send([twin("c"), twin("c")].into_iter().chain((1..50).map(event)));
    let member = rig.start(&[]);
    eventually("the reply is lost", || proxy.lost_replies.load(SeqCst) > 0);
    drop(member);
    assert!(
        rig.database.count("events") > 0 && kafka::committed(&rig.task.name, &rig.topic).unwrap_or(0) == 0
    );
    rig.send([twin("d")]);
    rig.task.call("run --until-idle").exits(0);
    rig.wait_for_events(50);
}

#[test]
fn a_member_shuts_down_in_time_while_its_target_is_down() {
    let _machine = share_machine();
    let (mut rig, proxy) = behind_proxy();
    let member = started(&mut rig);
    proxy.loses_next_reply.store(true, SeqCst);
    rig.send([event(1)]);
    eventually("the reply is lost", || proxy.lost_replies.load(SeqCst) > 0);
    proxy.is_down.store(true, SeqCst);
    let began = Instant::now();
    member.shut_down();
    assert!(began.elapsed() < Duration::from_secs(10));
}
