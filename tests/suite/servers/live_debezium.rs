//! pgbench, through a real Debezium connector and real Kafka, into a group of two on each target, one of which is killed.

use std::process::{Command, Stdio};
use std::time::Duration;

use bson::doc;

use super::support::connect::Connect;
use super::support::mongodb::MongoDb;
use super::support::mysql::{MARIADB, MYSQL, MySql};
use super::support::postgres::Postgres;
use super::support::rig::Member;
use super::support::{eventually, have_machine, kafka, within};
use crate::support::database::Database;
use crate::support::sqlite::Sqlite;
use crate::support::table::TableSpec;
use crate::support::task::Task;
use crate::support::unique_name;

/// The history has no key, so it shows any record that is applied twice.
pub const TABLES: [(&str, &str); 4] = [
    ("pgbench_history", "tid int;bid int;aid int;delta int;mtime timestamp;filler text"),
    ("pgbench_accounts", "aid int key;bid int;abalance int;filler text"),
    ("pgbench_branches", "bid int key;bbalance int;filler text"),
    ("pgbench_tellers", "tid int key;bid int;tbalance int;filler text"),
];

pub fn pgbench(database: &Postgres, arguments: &str) -> Command {
    let mut command = Command::new("pgbench");
    command.args(arguments.split(' ')).arg(database.url()).stdout(Stdio::null()).stderr(Stdio::null());
    command
}

/// `has_stalled` tells whether a transaction that has written something has been left open.
fn arrives_once<D: Database>(
    source: &mut Postgres,
    prefix: &str,
    mut target: D,
    has_stalled: impl Fn(&mut D, &str) -> bool,
) {
    let tables = TABLES.map(|(name, columns)| TableSpec::new(name, columns.split(';')));
    tables.iter().for_each(|table| target.create(table));
    let (task, brokers) = (Task::new(&target, ""), kafka::brokers());
    // Round robin gives each member a part of every table.
    let kafka = "{ session.timeout.ms: 6000, partition.assignment.strategy: roundrobin }";
    task.configure(&format!(
        "source: {{ brokers: '{brokers}', topics: ['^{prefix}\\.public\\.'], kafka: {kafka} }}"
    ));
    let mut load = pgbench(source, "--no-vacuum --client=2 --rate=200 --time=600").spawn().unwrap();
    let (victim, survivor) = (Member::start(&task, &[]), Member::start(&task, &[]));
    let writes_history =
        |member: &Member| member.metrics().contains(r#"outcome="applied",table="pgbench_history""#);
    eventually("both members write history", || writes_history(&victim) && writes_history(&survivor));
    // Each try is a matter of luck, and a quick target gives it about one chance in fifty.
    within(Duration::from_secs(480), "the victim is caught with rows that it has not committed", || {
        victim.signal("CONT");
        // It wakes to a backlog, and is busiest just after that.
        std::thread::sleep(Duration::from_millis(fastrand::u64(10..70)));
        victim.signal("STOP");
        std::thread::sleep(Duration::from_millis(400));
        has_stalled(&mut target, &task.name)
    });
    drop(victim);
    let restarted = Member::start(&task, &[]);
    eventually("its successor writes history", || writes_history(&restarted));
    load.kill().and_then(|()| load.wait()).unwrap();

    [restarted, survivor].into_iter().for_each(Member::shut_down);
    eventually("the target equals the source", || {
        task.call("run --until-idle").code == 0
            && tables.iter().all(|table| target.rows(table) == source.rows(table))
    });
    assert!(source.count("pgbench_history") > 500);
    assert_eq!(task.open_exceptions().len(), 0);
}

#[test]
fn pgbench_arrives_exactly_once_on_each_target_though_a_member_is_killed() {
    let _machine = have_machine();
    let (mut source, prefix) = (Postgres::whole_database(), unique_name());
    assert!(pgbench(&source, "--initialize --scale=1").status().unwrap().success());
    // Each target reads the snapshot again, and a smaller one shows as much.
    source.execute("DELETE FROM pgbench_accounts WHERE aid % 5 > 0");
    let _connect = Connect::start(&source, &prefix, "table.include.list=.*");

    arrives_once(&mut source, &prefix, Postgres::new(), |target, task| {
        let is_stalled = "wait_event_type = 'Client' AND backend_xid IS NOT NULL AND state_change < now() - interval '350ms'";
        target
            .count(&format!("pg_stat_activity WHERE application_name = 'sluicegate:{task}' AND {is_stalled}"))
            > 0
    });
    for server in [MYSQL, MARIADB] {
        arrives_once(&mut source, &prefix, MySql::new(server), |target, _| {
            let open = "SELECT trx_id, trx_rows_modified FROM information_schema.innodb_trx WHERE trx_rows_modified > 0 AND trx_query IS NULL";
            let before = target.query(open);
            std::thread::sleep(Duration::from_millis(300));
            target.query(open).iter().any(|transaction| before.contains(transaction))
        });
    }
    arrives_once(&mut source, &prefix, MongoDb::new(), |target, task| {
        let is_stalled = doc! { "appName": format!("sluicegate:{task}"), "transaction.timeInactiveMicros": { "$gt": 350_000 }, "locks.Collection": "w" };
        !target.sessions(is_stalled).is_empty()
    });
    arrives_once(&mut source, &prefix, Sqlite::new(), |target, _| {
        target.connection.busy_timeout(Duration::from_millis(1500)).unwrap();
        target.connection.execute_batch("BEGIN IMMEDIATE; ROLLBACK").is_err()
    });
}
