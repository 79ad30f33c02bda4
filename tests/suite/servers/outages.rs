//! E2, P1, P6, P7 and P12: whatever happens to the target or the broker, no record is rejected, lost or applied twice.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use super::support::own::{OwnServer, quiet_port};
use super::support::postgres::Postgres;
use super::support::proxy::{Proxy, Request, Trap};
use super::support::rig::{Member, Rig, event};
use super::support::{eventually, kafka, share_machine};
use crate::servers::support::rig::item;
use crate::support::assert_says;
use crate::support::database::Database;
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
    rides_out(rig, member, "53100", |rig| rig.database.execute("DROP TRIGGER fail ON events"));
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
    proxy.lose_next_reply();
    rig.send((1..50).map(event));
    eventually("the reply is lost", || proxy.caught().is_some());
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
    proxy.lose_next_reply();
    rig.send([twin("c"), twin("c")].into_iter().chain((1..50).map(event)));
    let member = rig.start(&[]);
    eventually("the reply is lost", || proxy.caught().is_some());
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
    proxy.lose_next_reply();
    rig.send([event(1)]);
    eventually("the reply is lost", || proxy.caught().is_some());
    proxy.is_down.store(true, SeqCst);
    shuts_down_in_time(member);
}

#[track_caller]
fn shuts_down_in_time(member: Member) {
    let began = Instant::now();
    member.shut_down();
    assert!(began.elapsed() < Duration::from_secs(10), "{:?}", began.elapsed());
}

/// P7
#[test]
fn a_member_shuts_down_in_time_whatever_kafka_does() {
    let _machine = share_machine();
    let (mut broker, ..) = OwnServer::kafka();
    let mut rig = Rig::new(2, "");
    // A rebalance lasts until the frozen member's session ends.
    let topic = kafka::source_setting(
        &format!("bootstrap.servers={} session.timeout.ms=30000", kafka::brokers()),
        &rig.topic,
    );
    rig.task.configure(&topic);
    let [frozen, member] = rig.start_group(&[]);
    frozen.signal("STOP");
    let newcomer = rig.start(&[]);
    eventually("the group rebalances", || {
        kafka::group(&rig.task.name).is_some_and(|(state, _)| state == "PreparingRebalance")
    });
    [member, newcomer].into_iter().for_each(shuts_down_in_time);
    drop(frozen);

    let mut rig = Rig::new(1, "");
    let member = started(&mut rig);
    kafka::delete_topic(&rig.topic);
    shuts_down_in_time(member);

    let mut rig = Rig::new(1, "");
    let member = started(&mut rig);
    broker.crash();
    let newcomer = rig.start(&[]);
    newcomer.wait_for_log("starts");
    [member, newcomer].into_iter().for_each(shuts_down_in_time);
}

/// P6
#[test]
fn a_table_that_is_locked_for_longer_than_the_poll_interval() {
    let _machine = share_machine();
    let mut rig = Rig::new(1, "");
    let brokers =
        format!("bootstrap.servers={} session.timeout.ms=6000 max.poll.interval.ms=6000", kafka::brokers());
    rig.task.configure(&(kafka::source_setting(&brokers, &rig.topic) + "\napply: { batch_bytes: 1MiB }"));
    let (member, mut locker) = (started(&mut rig), rig.database.session());
    let (group, memory) = (kafka::group(&rig.task.name), member.resident_mib());
    locker.batch_execute("BEGIN; LOCK events").unwrap();
    let heavy =
        |n| Sent { value: event(n).value.map(|value| [value, vec![b' '; 100_000]].concat()), ..event(n) };
    rig.send((1..3000).map(heavy));
    let most =
        (0..10).map(|_| (std::thread::sleep(Duration::from_secs(1)), member.resident_mib()).1).max().unwrap();
    assert!(most < memory + 100, "from {memory} to {most} MiB, on a backlog of 300 MB");
    drop(locker);
    rig.wait_for_events(3000);
    assert_eq!(kafka::group(&rig.task.name), group);
}

/// P12. No further record comes that would show the members what has happened.
#[test]
fn a_failover_to_a_replica_that_lacks_the_last_commits() {
    let _machine = share_machine();
    let mut server = OwnServer::new("postgres", vec![quiet_port()]);
    let mut rig = Rig::new(2, "");
    let mut members: [_; 2] = rig.start_group(&[]);
    rig.send((0..10).map(event));
    rig.wait_for_events(10);
    server.replicate();
    rig.send((10..100).map(event));
    rig.wait_for_events(100);
    members.iter().for_each(|member| member.signal("STOP"));
    server.go_back();
    rig.database.reconnect();
    assert_eq!(rig.database.count("events"), 10);
    members.iter().for_each(|member| member.signal("CONT"));
    rig.wait_for_events(100);
    assert!(members.iter_mut().all(Member::is_alive));
}

#[test]
fn letters_go_on_when_all_connections_to_kafka_are_cut_at_once() {
    let (_machine, (_broker, proxy, address)) = (share_machine(), OwnServer::kafka());
    let rig = Rig::new(1, "");
    rig.task.configure(&kafka::source_setting(&format!("bootstrap.servers={address}"), &rig.topic));
    let member = rig.start(&[]);
    for id in 1..=4 {
        rig.send([item("c", id, "toolong", 1)]);
        member.wait_for_log("reading");
        eventually("the letter is published", || rig.letters().len() == id);
        assert!(proxy.cut_connections() > 0);
    }
    assert!(!member.log().contains("has not moved"));
}

#[test]
fn a_join_that_gets_no_answer_is_soon_sent_again() {
    const JOIN_GROUP: Request = Request::Api(11);
    let (_machine, (_broker, proxy, address)) = (share_machine(), OwnServer::kafka());
    let mut rig = Rig::new(1, "");
    let brokers = format!("bootstrap.servers={address} session.timeout.ms=4000");
    rig.task.configure(&kafka::source_setting(&brokers, &rig.topic));
    proxy.set(Trap { request: JOIN_GROUP, arrives: false });
    let _member = started(&mut rig);
    assert!(proxy.caught().is_some());
}
