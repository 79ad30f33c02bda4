//! MySQL and MariaDB as targets.

use serde_json::json;

use super::support::mysql::{MARIADB, MYSQL, MySql};
use super::support::{have_machine, share_machine};
use crate::captures::faults;
use crate::support::assert_says;
use crate::support::records::Sent;
use crate::support::task::Task;
use crate::{one_at_a_time, recovery, scenario};

fn holds_to_the_scenarios_and_the_model(server: &'static str) {
    let (_machine, database) = (share_machine(), MySql::new(server));
    scenario::run_all(scenario::BATCH_SIZES_ON_A_SERVER, || database.emptied());
    one_at_a_time::holds(one_at_a_time::seeds(20), || database.emptied());
    recovery::ends_equal(one_at_a_time::seeds(10), || database.emptied());
}

#[test]
fn scenarios_and_properties_on_mysql() {
    holds_to_the_scenarios_and_the_model(MYSQL);
}

#[test]
fn scenarios_and_properties_on_mariadb() {
    holds_to_the_scenarios_and_the_model(MARIADB);
}

#[test]
fn a_table_whose_engine_has_no_transactions_is_refused() {
    let mut database = MySql::new(MYSQL);
    database.execute("CREATE TABLE items (id int PRIMARY KEY) ENGINE = MyISAM");
    let task = Task::new(&database, "tables: { items: {} }");
    assert_says(&task.call("check").exits(2).stderr, &["MyISAM", "ENGINE = InnoDB"]);
    task.run_dump(&[Sent::change("c", "items", json!({"id": 1}))]).exits(4);
    assert_eq!(database.value("SELECT count(*) FROM items"), "0");
}

#[test]
fn what_a_trigger_says_stays_out_of_the_log_and_the_status_under_any_code() {
    let signals = [
        ("'45000' SET MYSQL_ERRNO = 1142", 0, "a trigger refused the row"),
        ("'42000' SET MYSQL_ERRNO = 1142", 4, "a privilege is missing"),
        ("'HY000' SET MYSQL_ERRNO = 1205", 3, "a lock is held for too long"),
    ];
    for (server, (signal, exit, words)) in
        [MYSQL, MARIADB].into_iter().flat_map(|server| signals.map(|one| (server, one)))
    {
        let mut database = MySql::new(server);
        database.execute("CREATE TABLE items (id int PRIMARY KEY, v varchar(20))");
        database.execute(&format!(
            "CREATE TRIGGER refuse BEFORE INSERT ON items FOR EACH ROW
             BEGIN DECLARE said text DEFAULT NEW.v; SIGNAL SQLSTATE {signal}, MESSAGE_TEXT = said; END"
        ));
        let task = Task::new(&database, "errors: { retry: { attempts: 1 } }");
        let log =
            task.run_dump(&[Sent::change("c", "items", json!({"id": 1, "v": "private"}))]).exits(exit).stderr;
        assert_says(&log, &[words]);
        assert!(!(log + &task.call("status").stdout).contains("private"), "{signal}");
    }
}

#[test]
fn a_refusal_is_its_rows_wherever_that_stands_in_a_long_write() {
    for server in [MYSQL, MARIADB] {
        let mut database = MySql::new(server);
        database.execute("CREATE TABLE items (id int PRIMARY KEY, v text, CHECK (id NOT IN (5, 300, 999)))");
        let change = |id| Sent::change("c", "items", json!({"id": id, "v": "x".repeat(1000)}));
        let task = Task::new(&database, "");
        task.run_dump(&Vec::from_iter((0..1000).map(change))).exits(0);
        assert_eq!(database.value("SELECT count(*) FROM items"), "997");
        assert_eq!(faults(&task).len(), 3);
    }
}

#[test]
fn p10_writes_are_split_by_bytes_and_a_row_beyond_the_packet_is_an_exception() {
    let _machine = have_machine();
    for server in [MYSQL, MARIADB] {
        let mut database = MySql::new(server);
        database.execute("CREATE TABLE items (id int PRIMARY KEY, v longtext)");
        let noise = |length| String::from_iter(std::iter::repeat_with(fastrand::alphanumeric).take(length));
        let change = |op, id, length| Sent::change(op, "items", json!({"id": id, "v": noise(length)}));
        let mut records: Vec<_> =
            (0..100).map(|id| change("c", id, 100_000)).chain([change("c", 100, 2_000_000)]).collect();
        let (task, usual) = (Task::new(&database, ""), database.value("SELECT @@global.max_allowed_packet"));
        database.execute("SET GLOBAL max_allowed_packet = 1048576");
        let inserted = task.run_dump(&records);
        records.extend((0..100).map(|id| change("u", id, 100_001 - id)));
        let updated = task.run_dump(&records);
        database.execute(&format!("SET GLOBAL max_allowed_packet = {usual}"));
        [inserted, updated].into_iter().for_each(|run| drop(run.exits(0)));
        assert_eq!(database.value("SELECT count(*) FROM items WHERE length(v) = 100001 - id"), "100");
        assert_eq!(faults(&task), ["items {id:100} truncation null"]);
        task.call("exceptions replay").exits(0);
        assert_eq!(database.value("SELECT length(v) FROM items WHERE id = 100"), "2000000");
    }
}

#[test]
fn a_number_in_json_that_mysql_would_round_is_rejected() {
    let mut database = MySql::new(MYSQL);
    database.execute("CREATE TABLE items (id int PRIMARY KEY, doc json)");
    let task = Task::new(&database, "");
    let change = |(id, doc)| Sent::change("c", "items", json!({"id": id, "doc": doc}));
    task.run_dump(&[(1, "[0.1, 18446744073709551615]"), (2, "[0.1234567890123456789]")].map(change)).exits(0);
    assert_eq!(database.query("SELECT doc FROM items"), [["[0.1, 18446744073709551615]"]]);
    assert_eq!(faults(&task), ["items {id:2} truncation doc"]);
}

#[test]
fn long_bytes_arrive_whole_and_a_float_with_a_scale_is_never_rounded() {
    for server in [MYSQL, MARIADB] {
        let mut database = MySql::new(server);
        database.execute("CREATE TABLE items (id int PRIMARY KEY, b longblob, f float(12,2)); INSERT INTO items (id) VALUES (1), (2), (3)");
        let task = Task::new(&database, "source: { same_types_as_target: true }");
        let change = |(id, length, f)| {
            Sent::change("u", "items", json!({"id": id, "b": "AAAA".repeat(length), "f": f}))
        };
        task.run_dump(&[(1, 30_000, 1.25), (2, 1, 12.3), (3, 1, 1234567.89)].map(change)).exits(0);
        assert_eq!(faults(&task), ["items {id:3} truncation f"]);
        assert_eq!(
            database.query("SELECT length(b), f FROM items WHERE id < 3 ORDER BY id"),
            [["90000", "1.25"], ["3", "12.30"]]
        );
    }
}
