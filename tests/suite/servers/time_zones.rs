//! The server, the session and the process each have a zone of their own, and Berlin's clocks change.

use serde_json::json;

use super::support::mysql::{MARIADB, MYSQL, MySql};
use super::support::postgres::{Postgres, with_option};
use crate::support::database::Database;
use crate::support::records::{Sent, dump};
use crate::support::task::{Output, Task, sluicegate};

/// 02:30 does not exist on the first day, and comes twice on the second.
const TIMES: [(&str, i64); 2] =
    [("2026-03-29 02:30:00", 1_774_751_400), ("2026-10-25 02:30:00", 1_792_895_400)];

/// Each time is inserted once, and set once by an update.
fn send(url: String) {
    let task = Task::at(url, "source: { same_types_as_target: true }");
    let change = |op, id: usize, (text, seconds): (&str, i64)| {
        Sent::change(
            op,
            "times",
            json!({"id": id, "wall": seconds * 1_000_000, "instant": text.replace(' ', "T") + "Z"}),
        )
    };
    let mut records: Vec<_> = (0..4).map(|id| change("c", id, TIMES[(id + id / 2) % 2])).collect();
    for _ in 0..2 {
        task.write("dump.jsonl", dump(&records));
        let mut run = sluicegate();
        run.current_dir(&task.folder).env("TZ", "Europe/Berlin").args([
            "run",
            "task.yaml",
            "--input",
            "dump.jsonl",
        ]);
        Output::of(&mut run).exits(0);
        records.extend((2..4).map(|id| change("u", id, TIMES[id % 2])));
    }
}

#[test]
fn v5_instants_and_wall_clock_times_are_unchanged() {
    let wanted: Vec<_> =
        (0..4).map(|id| vec![TIMES[id % 2].0.to_owned(), TIMES[id % 2].1.to_string()]).collect();
    let mut postgres = Postgres::whole_database();
    postgres.execute(&format!("ALTER DATABASE {} SET timezone = 'Asia/Kolkata'", postgres.name));
    postgres.execute("CREATE TABLE times (id int PRIMARY KEY, wall timestamp, instant timestamptz)");
    send(with_option(&postgres.url(), "options=-ctimezone%3DAmerica/St_Johns"));
    assert_eq!(
        postgres.query("SELECT wall, extract(epoch FROM instant)::bigint FROM times ORDER BY id"),
        wanted
    );
    // These servers run in India's time.
    for mut mysql in [MYSQL, MARIADB].map(MySql::new) {
        mysql.execute("CREATE TABLE times (id int PRIMARY KEY, wall datetime(6), instant timestamp)");
        send(mysql.url());
        assert_eq!(
            mysql.query("SELECT left(wall, 19), unix_timestamp(instant) FROM times ORDER BY id"),
            wanted
        );
    }
}
