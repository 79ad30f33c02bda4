//! TLS and SASL, which verify the server unless told otherwise and never show a password.

use serde_json::json;

use super::support::mongodb::MongoDb;
use super::support::mysql::{MARIADB, MYSQL, MySql};
use super::support::postgres::{Postgres, with_option};
use super::support::rig::{Rig, event, item};
use super::support::{kafka, server, share_machine};
use crate::support::assert_says;
use crate::support::database::Database;
use crate::support::records::Sent;
use crate::support::task::{Output, Task, sluicegate};

#[test]
fn postgres_over_tls() {
    let mut database = Postgres::new();
    database.execute("CREATE TABLE events (n int, v text, encrypted bool DEFAULT NULL)");
    database.execute(
        "CREATE FUNCTION is_encrypted() RETURNS bool LANGUAGE sql AS 'SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()';
         ALTER TABLE events ALTER encrypted SET DEFAULT is_encrypted()",
    );
    let trusted = server("SLUICEGATE_TEST_POSTGRES_TLS");
    let (untrusted, by_address) =
        (trusted.split('?').next().unwrap(), trusted.replace("localhost", "127.0.0.1"));
    let run = |url: &str, option: &str| {
        let mut task = Task::new(&database, "");
        task.url = with_option(url, &format!("options=-csearch_path%3D{}{option}", database.name));
        task.configure("");
        task.run_dump(&[event(0)])
    };
    run(&trusted, "").exits(0);
    run(&by_address, "&sslmode=verify-ca").exits(0);
    run(untrusted, "&sslmode=no-verify").exits(0);
    for refused in [run(untrusted, "&sslmode=require"), run(&by_address, "")] {
        assert_says(&refused.exits(1).stderr, &["certificate verify failed", "sslrootcert"]);
    }
    let wrong = run(&trusted.replacen('@', "hunter2@", 1), "").exits(1).stderr;
    assert!(wrong.contains("password authentication failed") && !wrong.contains("hunter2"), "{wrong}");
    assert_eq!(database.query("SELECT encrypted FROM events"), [["t"]; 3]);
}

#[test]
fn kafka_over_tls_with_scram() {
    let _machine = share_machine();
    let mut rig = Rig::new(1, "");
    rig.send([event(0), item("c", 1, "toolong", 1)]);
    let secure = server("SLUICEGATE_TEST_KAFKA_SECURE");
    let run = |properties: &str| {
        rig.task.configure(&kafka::source_setting(properties, &rig.topic));
        rig.task.call("run --until-idle")
    };
    let wrong = run(&secure.replace("sasl.password=", "sasl.password=hunter2")).exits(1).stderr;
    assert!(wrong.contains("uthentication") && !wrong.contains("hunter2"), "{wrong}");
    assert_says(
        &run(&secure.replace("ssl.ca.location=", "")).exits(1).stderr,
        &["certificate verify failed"],
    );
    run(&secure).exits(0);
    rig.wait_for_events(1);
    assert_eq!(rig.letters().len(), 1);
}

#[test]
fn mysql_and_mongodb_over_tls() {
    let certificate = server("SLUICEGATE_TEST_CERTIFICATES") + "/server.crt";
    let (mysql, mariadb, mongodb) = (MySql::new(MYSQL), MySql::new(MARIADB), MongoDb::new());
    let sql = ("sslmode=require", "sslrootcert");
    for (url, (on, authority)) in
        [(mysql.url(), sql), (mariadb.url(), sql), (mongodb.url(), ("tls=true", "tlsCAFile"))]
    {
        let check = |host: &str, options: String| {
            Task::at(with_option(&url.replace("127.0.0.1", host), &options), "").call("check")
        };
        assert_says(&check("localhost", on.into()).exits(1).stderr, &[authority]);
        check("localhost", format!("{on}&{authority}={certificate}")).exits(0);
        // The certificate is not for this name.
        check("127.0.0.1", format!("{on}&{authority}={certificate}")).exits(1);
    }
    let wrong = Task::at(mysql.url().replace("secret", "hunter2"), "").call("check").exits(1);
    assert!(wrong.stderr.contains("check the user") && !wrong.stderr.contains("hunter2"));
}

#[test]
fn a_url_cannot_turn_verification_off_by_the_way_or_leave_its_password_in_a_file() {
    let refused =
        Task::at(with_option(&MySql::new(MYSQL).url(), "require_ssl=true"), "").call("check --offline");
    assert_says(&refused.exits(2).stderr, &["sslmode=require"]);
    let folder = tempfile::tempdir().unwrap();
    let init =
        ["init", "--brokers", &kafka::brokers(), "--target", "postgres://app@127.0.0.1/app?password=hunter2"];
    let refused = Output::of(sluicegate().current_dir(&folder).args(init)).exits(2).stderr;
    assert!(refused.contains("USER:PASSWORD@HOST") && !refused.contains("hunter2"), "{refused}");
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 0);
}

#[test]
fn a_row_that_a_server_quotes_stays_out_of_the_log_the_status_and_the_control_topic() {
    let _machine = share_machine();
    let follow_up = "SELECT refuse(v) FROM events";
    let mut rig = Rig::new(
        1,
        &format!(
            "tables: {{ items: {{ errors: {{ data: suspend }} }}, events: {{ follow_up: {follow_up} }} }}"
        ),
    );
    rig.database.execute(
        "CREATE FUNCTION refuse(v text) RETURNS bool LANGUAGE plpgsql AS $$ BEGIN RAISE 'not %', upper(v); END $$;
         ALTER TABLE items ADD CHECK (refuse(v))",
    );
    rig.send([Sent::change("c", "events", json!({"n": 1, "v": "qzq"})), item("c", 1, "qzq", 1)]);
    let log = rig.task.call("run --until-idle").stderr;
    let events = serde_json::to_string(&rig.control_events("suspend_table")).unwrap();
    assert_says(&log, &["the follow-up of `events` has failed"]);
    for said in [log, rig.task.call("status").stdout, events] {
        assert!(said.contains("a trigger refused the row") && !said.to_lowercase().contains("qzq"), "{said}");
    }
}
