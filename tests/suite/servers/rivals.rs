//! Members that get in each other's way on the target.

use serde_json::json;

use super::support::mongodb::MongoDb;
use super::support::mysql::{MARIADB, MYSQL, MySql};
use super::support::postgres::Postgres;
use super::support::rig::Member;
use super::support::{eventually, kafka, share_machine};
use crate::captures::{self, EXTEND};
use crate::support::database::Database;
use crate::support::records::Sent;
use crate::support::sqlite::Sqlite;
use crate::support::table::TableSpec;
use crate::support::task::Task;

/// Two members that each have one partition of a topic, and a way to send them an insert each.
fn pair(database: &dyn Database) -> (Task, [Member; 2], impl Fn(i32, i32) + use<>) {
    let task = Task::new(database, "");
    let (topic, producer) = (format!("{}.items", task.name), kafka::producer());
    kafka::create_topic(&topic, 2, &[]);
    task.configure(&format!(
        "source: {{ brokers: '{}', topics: [{topic}], kafka: {{ session.timeout.ms: 6000 }} }}",
        kafka::brokers()
    ));
    let members = [(); 2].map(|()| Member::start(&task, &[]));
    eventually("each member has a partition", || {
        let status = task.status();
        status["partitions"][1]["owner"].is_string()
            && status["partitions"][0]["owner"] != status["partitions"][1]["owner"]
    });
    let send = move |partition, id| {
        kafka::send(
            &producer,
            [Sent { topic: topic.clone(), partition, ..Sent::change("c", "items", json!({"id": id})) }],
        )
    };
    (task, members, send)
}

fn items() -> TableSpec {
    TableSpec::new("items", ["id int key"])
}

/// The trigger takes two locks, in an order that depends on the row.
fn deadlock<D: Database>(mut database: D, add_trigger: impl Fn(&mut D)) {
    database.create(&items());
    add_trigger(&mut database);
    let (task, members, send) = pair(&database);
    [0, 1].into_iter().for_each(|id| send(id, id));
    eventually("both rows have landed", || database.rows(&items()).len() == 2);
    assert!(members.iter().any(|member| member.log().to_lowercase().contains("deadlock")));
    assert_eq!(task.open_exceptions().len(), 0);
}

const LOCKS: &str = "CREATE TABLE locks (id int PRIMARY KEY, n int); INSERT INTO locks VALUES (0, 0), (1, 0)";

#[test]
fn o7_a_deadlock_is_retried() {
    let _machine = share_machine();
    let body = |pause| {
        format!(
            "UPDATE locks SET n = n + 1 WHERE id = NEW.id; {pause}; UPDATE locks SET n = n + 1 WHERE id = 1 - NEW.id;"
        )
    };
    deadlock(Postgres::new(), |database| {
        database.execute(&format!(
            "{LOCKS}; CREATE FUNCTION lock() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {} RETURN NEW; END $$;
             CREATE TRIGGER lock BEFORE INSERT ON items FOR EACH ROW EXECUTE FUNCTION lock()",
            body("PERFORM pg_sleep(1.5)")
        ))
    });
    deadlock(MySql::new(MYSQL), |database| {
        database.execute(&format!(
            "{LOCKS}; CREATE TRIGGER locker BEFORE INSERT ON items FOR EACH ROW BEGIN {} END",
            body("DO sleep(1.5)")
        ))
    });
}

/// The test's own transaction holds the row's key, so that the member stops in the middle of its own.
#[test]
fn p5_a_member_frozen_inside_a_transaction_on_mysql_is_evicted() {
    let _machine = share_machine();
    for server in [MYSQL, MARIADB] {
        let mut database = MySql::new(server);
        database.create(&items());
        let (task, members, send) = pair(&database);
        let mut locker = database.again();
        locker.execute("BEGIN; INSERT INTO items VALUES (1)");
        send(0, 1);
        let is_writing = format!(
            "SELECT count(*) FROM information_schema.processlist WHERE db = '{}' AND info LIKE 'INSERT%'",
            database.name
        );
        let owner = task.status()["partitions"][0]["owner"].as_str().unwrap().to_owned();
        let [frozen, other] =
            if members[0].log().contains(&owner) { [0, 1] } else { [1, 0] }.map(|index| &members[index]);
        eventually("the member is writing", || database.value(&is_writing) == "1");
        frozen.signal("STOP");
        locker.execute("ROLLBACK");
        other.wait_for_log("frozen member");
        eventually("the row has landed", || database.rows(&items()).len() == 1);
    }
}

/// Four tasks of their own, so that they all meet the missing table and each change to it.
fn extended_at_once(database: &dyn Database) {
    let url = database.url();
    let run = || {
        let task = Task::at(url.clone(), &format!("{EXTEND}\napply: {{ mode: merge, batch_size: 1 }}"));
        std::fs::copy(captures::folder("postgres-drift").join("json-schema.jsonl"), task.path("dump.jsonl"))
            .unwrap();
        task.call("run --input dump.jsonl").exits(0);
        assert_eq!(captures::faults(&task), [""; 0]);
    };
    std::thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(run))));
}

#[test]
fn several_members_extend_the_target_at_once() {
    let _machine = share_machine();
    let select = "SELECT name, stock, price FROM items WHERE id = 4";
    let wanted = [["countersunk machine screw", "5000000000", "1.75"]];
    let (mut postgres, sqlite, mongodb) = (Postgres::new(), Sqlite::new(), MongoDb::new());
    let [mut mysql, mut mariadb] = [MYSQL, MARIADB].map(MySql::new);
    [&postgres as &dyn Database, &sqlite, &mongodb, &mysql, &mariadb].into_iter().for_each(extended_at_once);
    for rows in [postgres.query(select), sqlite.query(select), mysql.query(select), mariadb.query(select)] {
        assert_eq!(rows, wanted);
    }
    assert_eq!(mongodb.documents("items").len(), 4);
}
