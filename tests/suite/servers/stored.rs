//! What each format version has stored must open in this one. `tests/stored/README.md` says how a version is kept.

use std::fs;
use std::path::Path;

use base64::prelude::*;
use bson::spec::BinarySubtype;
use bson::{Bson, Document, doc};
use rusqlite::types::Value as Stored;
use serde_json::{Value, json};

use super::support::mongodb::MongoDb;
use super::support::mysql::{MYSQL, MySql};
use super::support::own::OwnServer;
use super::support::postgres::Postgres;
use super::support::rig::{Member, item};
use super::support::{eventually, kafka, share_machine};
use crate::support::database::Database;
use crate::support::records::{PLACEHOLDER, Sent};
use crate::support::sqlite::Sqlite;
use crate::support::task::Task;

const TABLES: &str = "CREATE TABLE items (id integer PRIMARY KEY, v varchar(3), n int CHECK (n > 0));
    CREATE TABLE children (id integer PRIMARY KEY, parent int REFERENCES items); CREATE TABLE notes (id integer PRIMARY KEY)";
const TOPICS: [&str; 4] = ["changes", "dlq", "dlq.opaque", "control"];

fn task(database: &dyn Database, name: Option<&str>) -> Task {
    let mut task = Task::new(database, "");
    task.name = name.map_or(task.name, String::from);
    let errors = "{ wait: 36500d, stack: { keep: 36500d }, file: { directory: ., name: errors.csv } }";
    task.configure(&format!(
        "source: {{ brokers: '{}', topics: [{}.changes] }}\nerrors: {errors}",
        kafka::brokers(),
        task.name
    ));
    task
}

/// By offset, the state of each exception.
fn states(task: &Task) -> Vec<(i64, String, String)> {
    let list = task.call("exceptions list --json --state all").exits(0).stdout;
    let state = |line| {
        let found: Value = serde_json::from_str(line).unwrap();
        (
            found["offset"].as_i64().unwrap(),
            found["state"].as_str().unwrap().into(),
            found["id"].as_str().unwrap().into(),
        )
    };
    let mut states = Vec::from_iter(list.lines().map(state));
    states.sort();
    states
}

fn send(task: &Task, records: impl IntoIterator<Item = Sent>) {
    let topic = format!("{}.changes", task.name);
    kafka::send(&kafka::producer(), records.into_iter().map(|sent| Sent { topic: topic.clone(), ..sent }));
}

/// Leaves a task with one of everything that it can store, and copies that into the folder.
fn store(folder: &Path) {
    let database = Sqlite::new();
    let (task, long) = (task(&database, None), |id| item("c", id, "toolong", 1));
    let name = &task.name;
    database.execute(TABLES);
    kafka::create_topic(&format!("{name}.changes"), 1, &[]);
    let with_header = Sent { headers: vec![("origin".into(), "é".into())], ..long(5) };
    send(&task, [item("c", 1, "one", 1), long(2), long(3), long(4), with_header, item("c", 6, "six", 0)]);
    send(&task, [Sent::new("items", None, Some(b"\xff not JSON".into()))]);
    task.call("run --until-idle").exits(0);
    let ids = Vec::from_iter(states(&task).into_iter().map(|(.., id)| id));
    for words in [
        format!("edit task.yaml {} --set v=two", ids[0]),
        format!("replay task.yaml {}", ids[0]),
        format!("discard task.yaml {} --yes", ids[1]),
        format!("edit task.yaml {} --set v=ed", ids[3]),
    ] {
        task.call_as_it_is(&format!("exceptions {words}")).exits(0);
    }

    kafka::configure_topic(&format!("{name}.dlq"), "max.message.bytes", "100");
    let absorbing = Sent::change("u", "items", json!({"id": 6, "v": PLACEHOLDER, "n": -6}));
    let (early, note) = (json!({"id": 1, "parent": 9}), json!({"id": 1, "text": "kept"}));
    send(
        &task,
        [
            item("u", 4, "new", 4),
            absorbing,
            Sent::change("c", "children", early),
            Sent::change("c", "notes", note),
        ],
    );
    let member = Member::start(&task, &[]);
    eventually("the table is suspended", || {
        !kafka::read(&format!("{name}.control"))
            .iter()
            .all(|event| !String::from_utf8_lossy(event.value.as_ref().unwrap()).contains("suspend_table"))
    });
    member.shut_down();

    let mut lines = String::new();
    for topic in TOPICS {
        for kafka::Received { key, value, headers, .. } in kafka::read(&format!("{name}.{topic}")) {
            let (key, value) = (
                key.map(|key| String::from_utf8(key).unwrap()),
                value.map(|value| BASE64_STANDARD.encode(value)),
            );
            lines += &format!(
                "{}\n",
                json!({"topic": format!("{name}.{topic}"), "key": key, "value": value, "headers": headers})
            );
        }
    }
    fs::create_dir_all(folder).unwrap();
    fs::write(folder.join("topics.jsonl"), lines).unwrap();
    fs::write(folder.join("target.sql"), database.dump()).unwrap();
    fs::copy(task.path("errors.csv"), folder.join("errors.csv")).unwrap();
    fs::write(folder.join("ledgers.txt"), ledgers()).unwrap();
}

/// The ledger's definition on the other targets.
fn ledgers() -> String {
    let (postgres, mysql, mongodb) = (Postgres::new(), MySql::new(MYSQL), MongoDb::new());
    [postgres.url(), mysql.url(), mongodb.url()]
        .map(|url| Task::at(url, "").call("check --ledger-ddl").exits(0).stdout)
        .concat()
}

/// The ledger on the other targets, with its values as those hold them.
fn copies(definitions: &str, original: &Sqlite) -> [Box<dyn Database>; 3] {
    let (mut postgres, mut mysql, mongodb) = (Postgres::new(), MySql::new(MYSQL), MongoDb::new());
    mysql.execute("SET sql_mode = 'NO_BACKSLASH_ESCAPES'");
    for line in definitions.lines() {
        match line.strip_prefix("db.runCommand(").and_then(|line| line.strip_suffix(");")) {
            Some(command) => _ = mongodb.run(serde_json::from_str(command).unwrap()),
            None if line.contains('`') => mysql.execute(line),
            None => postgres.execute(line),
        }
    }
    for line in original.dump().lines().filter(|line| line.starts_with("INSERT INTO sluicegate_")) {
        mysql.execute(line);
        postgres.execute(&line.replace(", X'", r", '\x"));
    }
    for table in original
        .query("SELECT name FROM sqlite_schema WHERE type = 'table' AND name LIKE 'sluicegate_%'")
        .concat()
    {
        let mut statement = original.connection.prepare(&format!("SELECT * FROM {table}")).unwrap();
        let names = Vec::from_iter(statement.column_names().map(String::from));
        let mut rows = statement.raw_query();
        while let Some(row) = rows.next().unwrap() {
            let value = |name: &str| match row.get_unwrap(name) {
                Stored::Integer(number) => Bson::Int64(number),
                Stored::Text(text) => Bson::String(text),
                Stored::Blob(bytes) => bson::Binary { subtype: BinarySubtype::Generic, bytes }.into(),
                _ => Bson::Null,
            };
            let document = Document::from_iter(names.iter().map(|name| (name.clone(), value(name))));
            mongodb.run(doc! { "insert": &table, "documents": [document] });
        }
    }
    [Box::new(postgres), Box::new(mysql), Box::new(mongodb)]
}

fn open(folder: &Path, broker: &OwnServer) {
    let (read, database) = (|name| fs::read_to_string(folder.join(name)).unwrap(), Sqlite::new());
    database.execute(&read("target.sql"));
    let task = task(&database, Some(&database.query("SELECT task FROM sluicegate_tasks")[0][0]));
    task.write("errors.csv", read("errors.csv"));
    TOPICS.iter().for_each(|topic| kafka::create_topic(&format!("{}.{topic}", task.name), 1, &[]));
    let record = |line| {
        let line: Value = serde_json::from_str(line).unwrap();
        Sent {
            topic: line["topic"].as_str().unwrap().into(),
            partition: 0,
            key: line["key"].as_str().map(String::from),
            value: line["value"].as_str().map(|value| BASE64_STANDARD.decode(value).unwrap()),
            headers: serde_json::from_value(line["headers"].clone()).unwrap(),
        }
    };
    kafka::send(&kafka::producer(), read("topics.jsonl").lines().map(record));

    // The topic is made anew and has another id, which the ledger spells in the standard alphabet of base64.
    let metadata =
        fs::read_to_string(broker.path(&format!("data/{}.changes-0/partition.metadata", task.name))).unwrap();
    let id = metadata.split_whitespace().last().unwrap().replace('-', "+").replace('_', "/");
    database.execute(&format!("UPDATE sluicegate_cursors SET topic_id = '{id}'"));

    let stored = states(&task);
    for copy in copies(&read("ledgers.txt"), &database) {
        let there = self::task(&*copy, Some(&task.name));
        assert_eq!(states(&there), stored, "{}", copy.url());
        assert_eq!(there.status()["partitions"], task.status()["partitions"]);
    }
    assert_eq!(
        Vec::from_iter(stored.iter().map(|(offset, state, _)| format!("{offset} {state}"))),
        [
            "1 replayed",
            "2 discarded",
            "3 superseded",
            "4 open",
            "5 superseded",
            "6 open",
            "8 open",
            "9 waiting"
        ]
    );
    let status = task.status();
    assert_eq!(status["tables"]["notes"]["state"], "suspended");
    assert_eq!(status["tables"]["children"]["waiting"], 1);
    assert_eq!(status["unpublished"], 2);

    database.execute("ALTER TABLE notes ADD text text");
    task.call_as_it_is("resume task.yaml --table notes").exits(0);
    send(
        &task,
        [item("c", 9, "new", 9), Sent::change("u", "items", json!({"id": 6, "v": PLACEHOLDER, "n": 6}))],
    );
    task.call("run --until-idle").exits(0);
    task.call("exceptions replay --table items").exits(0);
    let rows = "SELECT group_concat(id || v) FROM items UNION ALL SELECT parent FROM children UNION ALL SELECT text FROM notes";
    assert_eq!(database.query(rows), [["1one,2two,4new,5ed,6six,9new"], ["9"], ["kept"]]);

    let letters = ["dlq", "dlq.opaque"].map(|topic| kafka::read(&format!("{}.{topic}", task.name))).concat();
    let file = fs::read_to_string(task.path("errors.csv")).unwrap();
    assert!(file.starts_with(&read("errors.csv")));
    for (.., id) in stored.into_iter().filter(|(_, state, _)| state != "waiting") {
        let lettered = letters.iter().filter(|letter| letter.header("sluicegate.id") == id).count();
        assert_eq!((lettered, file.matches(&id).count()), (1, 1), "{id}");
    }
}

#[test]
fn what_this_and_each_earlier_version_has_stored_opens() {
    let (_machine, scratch) = (share_machine(), tempfile::tempdir().unwrap());
    let own = std::env::var_os("KEEP_STORED").map_or(scratch.path().into(), std::path::PathBuf::from);
    store(&own);
    let kept = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored")).unwrap();
    let mut folders = Vec::from_iter(kept.map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()));
    folders.sort();
    let ledgers = |folder: &Path| fs::read_to_string(folder.join("ledgers.txt")).unwrap();
    assert_eq!(
        ledgers(&own),
        ledgers(folders.last().unwrap()),
        "another ledger needs a format version of its own"
    );

    // The topics' names are stored too, so they need a broker that does not have them.
    let (broker, ..) = OwnServer::kafka();
    folders.extend((own == scratch.path()).then_some(own));
    folders.iter().for_each(|folder| open(folder, &broker));
}
