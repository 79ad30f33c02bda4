//! Source transactions on real Kafka: readers never see part of one.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use super::live_debezium::{TABLES, pgbench};
use super::support::connect::Connect;
use super::support::mongodb::MongoDb;
use super::support::postgres::Postgres;
use super::support::rig::Member;
use super::support::{kafka, share_machine};
use crate::servers::support::eventually;
use crate::support::database::Database;
use crate::support::records::Sent;
use crate::support::table::TableSpec;
use crate::support::task::Task;
use crate::support::{assert_says, unique_name};
use crate::transactions::{self, transaction, transfer};

fn topology(prefix: &str, apply: &str) -> String {
    let source = format!(
        "brokers: '{}', topics: ['^{prefix}\\.public\\.(pgb|deb|cre)'], transaction_topic: {prefix}.transaction",
        kafka::brokers()
    );
    format!(
        "source: {{ {source}, kafka: {{ session.timeout.ms: 6000 }} }}\napply: {{ mode: transactional, {apply} }}"
    )
}

/// Asks again and again while `work` runs, and returns the different answers.
fn watch(target: &Postgres, sql: &str, work: impl FnOnce()) -> BTreeSet<Vec<i64>> {
    let (mut reader, is_over) = (target.session(), AtomicBool::new(false));
    std::thread::scope(|scope| {
        let reading = scope.spawn(|| {
            let rows = std::iter::repeat_with(|| reader.query_one(sql, &[]).unwrap())
                .take_while(|_| !is_over.load(SeqCst));
            rows.inspect(|_| std::thread::sleep(Duration::from_millis(3)))
                .map(|row| Vec::from_iter((0..row.len()).map(|index| row.get(index))))
                .collect()
        });
        let worked = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        is_over.store(true, SeqCst);
        worked.map(|()| reading.join().unwrap()).unwrap()
    })
}

#[test]
fn under_live_pgbench_every_read_finds_the_balances_equal_though_the_active_member_is_killed() {
    let _machine = share_machine();
    let (mut source, mut target, prefix) = (Postgres::whole_database(), Postgres::new(), unique_name());
    assert!(pgbench(&source, "--initialize --scale=1").status().unwrap().success());
    // Fewer accounts make the snapshot and each read quick.
    source.execute("DELETE FROM pgbench_accounts WHERE aid > 2000");
    let tables = TABLES.map(|(name, columns)| TableSpec::new(name, columns.split(';')));
    tables.iter().for_each(|table| target.create(table));
    kafka::create_topic(&format!("{prefix}.transaction"), 1, &[]);
    let _connect =
        Connect::start(&source, &prefix, "table.include.list=.*\nprovide.transaction.metadata=true");
    let task = Task::new(&target, &topology(&prefix, "batch_size: 50"));
    let script = String::from_utf8(
        std::process::Command::new("pgbench").arg("--show-script=tpcb-like").output().unwrap().stderr,
    )
    .unwrap();
    task.write("script.sql", script.replace("100000 * :scale", "2000"));
    let mut members = Vec::from([(); 2].map(|()| Member::start(&task, &[])));
    eventually("the snapshot has landed", || {
        target.count("pgbench_accounts") + target.count("pgbench_tellers") + target.count("pgbench_branches")
            == 2011
    });
    eventually("one member stands by", || {
        task.status()["standing_by"].as_array().is_some_and(|others| others.len() == 1)
    });
    assert_says(&task.call("check").stdout, &["one member is active"]);

    let sums = "SELECT (SELECT sum(abalance) FROM pgbench_accounts), (SELECT sum(tbalance) FROM pgbench_tellers),
                       (SELECT sum(bbalance) FROM pgbench_branches), (SELECT coalesce(sum(delta), 0) FROM pgbench_history)";
    let mut progress = target.session();
    let mut history =
        || progress.query_one("SELECT count(*) FROM pgbench_history", &[]).unwrap().get::<_, i64>(0);
    let seen = watch(&target, sums, || {
        let arguments = format!(
            "--no-vacuum --client=2 --rate=200 --time=600 --file={}",
            task.path("script.sql").display()
        );
        let mut load = pgbench(&source, &arguments).spawn().unwrap();
        eventually("transactions arrive", || history() > 500);
        let active = members
            .iter()
            .position(|member| member.metrics().contains(r#"table="pgbench_history""#))
            .unwrap();
        drop(members.remove(active));
        let before = history();
        eventually("the other takes over", || history() > before + 1500);
        load.kill().and_then(|()| load.wait()).unwrap();
    });
    assert!(seen.len() > 50, "{} states were seen", seen.len());
    assert!(seen.iter().all(|sums| sums.iter().all(|sum| *sum == sums[0])), "{seen:?}");
    eventually("the target equals the source", || {
        tables.iter().all(|table| target.rows(table) == source.rows(table))
    });
    assert_eq!(task.open_exceptions().len(), 0);
}

/// With a topic for each table that is read. Returns what sends records there.
fn topics(prefix: &str) -> impl Fn(Vec<Sent>) {
    for (topic, partitions) in [("transaction", 1), ("public.debits", 3), ("public.credits", 3)] {
        kafka::create_topic(&format!("{prefix}.{topic}"), partitions, &[]);
    }
    move |records| {
        let place = |sent: Sent| Sent {
            topic: sent.topic.replacen("cdc", prefix, 1),
            partition: sent.key.as_ref().map_or(0, |key| key.bytes().map(i32::from).sum::<i32>() % 3),
            ..sent
        };
        kafka::send(
            &kafka::producer(),
            records.into_iter().filter(|sent| !sent.topic.ends_with("unread")).map(place),
        );
    }
}

/// Between its debits and its credits are changes of a table that is not read.
fn large(id: u64, rows: usize) -> Vec<Sent> {
    transaction(
        id,
        &Vec::from_iter(
            (0..rows).flat_map(|row| ["debits", "unread", "credits"].map(|table| (table, 1000 + row, "a"))),
        ),
    )
}

#[test]
fn a_transaction_of_many_batches_lands_at_once_and_one_that_lacks_a_change_is_reported() {
    let _machine = share_machine();
    let (mut target, prefix) = (Postgres::new(), unique_name());
    target.execute(transactions::TABLES);
    let (task, send) = (Task::new(&target, &topology(&prefix, "batch_bytes: 256KiB")), topics(&prefix));
    let mut lacking = transfer(3, "a");
    let late = lacking.remove(2);
    send([transfer(1, "a"), large(2, 4000), lacking].concat());
    let seen = watch(&target, "SELECT (SELECT count(*) FROM debits), (SELECT count(*) FROM credits)", || {
        let member = Member::start(&task, &[]);
        let says =
            |text| task.status()["outages"][0]["cause"].as_str().is_some_and(|cause| cause.contains(text));
        eventually("status says what is missing", || {
            says("transaction 3 lacks 1 of its 2 changes, 1 of `public.credits`")
        });
        send(vec![late]);
        member.wait_for_log("working again");
    });
    assert!(
        seen.iter().all(|counts| counts[0] == counts[1] && [0, 1, 4001, 4002].contains(&counts[0])),
        "{seen:?}"
    );
    assert_eq!(target.count("credits"), 4002);
}

#[test]
fn one_that_spans_an_added_partition_and_an_older_one_lands() {
    let _machine = share_machine();
    let (mut target, prefix) = (Postgres::new(), unique_name());
    target.execute(transactions::TABLES);
    let (task, send) = (Task::new(&target, &topology(&prefix, "")), topics(&prefix));
    send(transfer(1, "a"));
    task.call("run --until-idle").exits(0);
    let (topic, mut records) =
        (format!("{prefix}.public.debits"), transaction(2, &[("debits", 2, "a"), ("debits", 3, "a")]));
    kafka::add_partitions(&topic, 4);
    kafka::send(&kafka::producer(), [Sent { topic, partition: 3, ..records.remove(1) }]);
    send(records);
    task.call("run --until-idle").exits(0);
    assert_eq!(target.count("debits"), 3);
}

#[test]
fn one_beyond_the_targets_limits_stops_the_task_with_the_reason() {
    let _machine = share_machine();
    let (mut target, prefix) = (MongoDb::new(), unique_name());
    let tables = ["debits", "credits"].map(|name| TableSpec::new(name, ["id int key", "v varchar(3)"]));
    tables.iter().for_each(|table| target.create(table));
    let (task, send) = (Task::new(&target, &topology(&prefix, "batch_bytes: 16KiB")), topics(&prefix));
    // MongoDB cannot undo a refused write without all that came before it.
    let rows = Vec::from_iter((0..100).chain([0]).map(|id| ("debits", id, "a")));
    send(transaction(1, &rows));
    assert_says(&task.call("run --until-idle").exits(3).stderr, &["does not go into one of the target's"]);
    assert_eq!(target.rows(&tables[0]).len(), 0);
}
