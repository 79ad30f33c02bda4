//! pgbench, through a real Debezium connector and real Kafka, into a group of two, one of which is killed.

use std::process::{Command, Stdio};

use super::support::connect::Connect;
use super::support::postgres::Postgres;
use super::support::rig::Member;
use super::support::{eventually, have_machine, kafka};
use crate::support::database::Database;
use crate::support::task::Task;

const TABLES: [&str; 4] = ["pgbench_accounts", "pgbench_branches", "pgbench_tellers", "pgbench_history"];

fn pgbench(database: &Postgres, arguments: &str) -> Command {
    let mut command = Command::new("pgbench");
    command.args(arguments.split(' ')).arg(database.url()).stdout(Stdio::null()).stderr(Stdio::null());
    command
}

fn digests(database: &mut Postgres) -> [String; 4] {
    TABLES.map(|table| {
        database
            .value(&format!("SELECT count(*) || ' ' || sum(hashtextextended(t::text, 0)) FROM {table} AS t"))
    })
}

#[test]
fn pgbench_arrives_exactly_once_though_a_member_is_killed() {
    let _machine = have_machine();
    let (mut source, mut target) = (Postgres::whole_database(), Postgres::whole_database());
    assert!(pgbench(&source, "--initialize --scale=1").status().unwrap().success());
    assert!(pgbench(&target, "--initialize --init-steps=dtp").status().unwrap().success());
    let task = Task::new(&target, "");
    let (brokers, name) = (kafka::brokers(), &task.name);
    // Round robin gives each member a part of every table.
    let kafka = "{ session.timeout.ms: 6000, partition.assignment.strategy: roundrobin }";
    task.configure(&format!(
        "source: {{ brokers: '{brokers}', topics: ['^{name}\\.public\\.'], kafka: {kafka} }}"
    ));
    let _connect = Connect::start(&source, name);
    let (victim, survivor) = (Member::start(&task, &[]), Member::start(&task, &[]));
    eventually("the snapshot has landed", || target.count("pgbench_accounts") == 100_000);

    let mut load = pgbench(&source, "--no-vacuum --client=2 --rate=400 --time=25").spawn().unwrap();
    let owners = "(SELECT DISTINCT owner FROM sluicegate_cursors WHERE topic LIKE '%history') AS owners";
    eventually("both members write history", || {
        target.count("pgbench_history") > 500 && target.count(owners) == 2
    });
    // A lock keeps both members inside a transaction, so the kill surely finds records in flight.
    let mut locker = target.session();
    locker.batch_execute("BEGIN; LOCK sluicegate_cursors IN EXCLUSIVE MODE").unwrap();
    let waiting = format!(
        "pg_stat_activity WHERE datname = '{}' AND wait_event_type = 'Lock' AND backend_xid IS NOT NULL",
        target.name
    );
    eventually("both members have written rows that they have not committed", || target.count(&waiting) == 2);
    drop(victim);
    locker.batch_execute("COMMIT").unwrap();
    let restarted = Member::start(&task, &[]);
    restarted.wait_for_log("reading");
    assert!(load.wait().unwrap().success());

    let expected = digests(&mut source);
    eventually("the history has caught up", || {
        target.count("pgbench_history") >= source.count("pgbench_history")
    });
    [restarted, survivor].into_iter().for_each(Member::shut_down);
    eventually("the target equals the source", || {
        task.call("run --until-idle").code == 0 && digests(&mut target) == expected
    });
    assert!(source.count("pgbench_history") > 2000);
    assert_eq!(task.open_exceptions().len(), 0);
}
