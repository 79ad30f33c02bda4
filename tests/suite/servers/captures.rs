//! The captures on each kind of database, in every form.

use std::collections::BTreeSet;

use bson::{Bson, Document};

use super::support::mongodb::{self, MongoDb};
use super::support::mysql::{MARIADB, MYSQL, MySql};
use super::support::postgres::Postgres;
use crate::captures::{
    EXTEND, FORMS, WITH_SCHEMAS, apply, expected, faults, is_same, schema, shop_arrives_in,
};
use crate::support::database::{Database, TextRow};
use crate::support::sqlite::Sqlite;
use crate::support::table::quote;

const NONE: [&str; 0] = [];

#[test]
fn postgres_captures_end_in_their_sources_rows() {
    for (capture, form) in
        ["postgres-types", "postgres-shop"].into_iter().flat_map(|name| FORMS.map(|form| (name, form)))
    {
        let mut database = Postgres::new();
        database.execute(&schema(capture));
        assert_eq!(faults(&apply(capture, form, &database, "", 0)), NONE);
        database.assert_equals_capture(capture);
    }
}

#[test]
fn a_drifting_table_is_followed_where_the_records_have_schemas() {
    for form in FORMS {
        let (mut postgres, mut mysql, mut mariadb) =
            (Postgres::new(), MySql::new(MYSQL), MySql::new(MARIADB));
        postgres.execute(&schema("postgres-drift").replace("varchar(10)", "varchar(10) COLLATE \"POSIX\""));
        for database in [&mut mysql, &mut mariadb] {
            database.execute(
                &schema("postgres-drift").replace("varchar(10)", "varchar(10) NOT NULL DEFAULT 'x'"),
            );
        }
        let has_schemas = WITH_SCHEMAS.contains(&form);
        for database in [&postgres as &dyn Database, &mysql, &mariadb] {
            let task = apply("postgres-drift", form, database, EXTEND, if has_schemas { 0 } else { 4 });
            assert_eq!(
                task.status()["tables"]["items"]["reason"].to_string().contains("do not tell its type"),
                !has_schemas
            );
        }
        if has_schemas {
            let (select, wanted) = (
                "SELECT id, name, stock, price FROM items ORDER BY id",
                expected("postgres-drift").remove(0).1,
            );
            for rows in [postgres.query(select), mysql.query(select), mariadb.query(select)] {
                assert_eq!(
                    rows.iter().map(|row| row.join("\t").replace("null", "\\N") + "\n").collect::<String>(),
                    wanted
                );
            }
            let name = "FROM information_schema.columns WHERE table_name = 'items' AND column_name = 'name' AND table_schema =";
            assert_eq!(
                postgres.query(&format!(
                    "SELECT character_maximum_length, collation_name {name} current_schema()"
                )),
                [["40", "POSIX"]]
            );
            assert_eq!(
                mysql.query(&format!(
                    "SELECT character_maximum_length, is_nullable, column_default = 'x' {name} database()"
                )),
                [["40", "NO", "1"]]
            );
        }
    }
}

/// The rows of `expected/`, from the notation of the `mysql` client into that of `MySql::query`.
fn mysql_rows(text: &str) -> Vec<TextRow> {
    let value = |text: &str| match text.strip_prefix("0x") {
        _ if text == "NULL" => "null".into(),
        Some(digits) => format!("\\x{}", digits.to_lowercase()),
        None => crate::captures::unescaped(text),
    };
    text.lines().skip(1).map(|line| line.split('\t').map(value).collect()).collect()
}

#[test]
fn mysql_types_end_in_their_sources_rows() {
    for (server, form) in [MYSQL, MARIADB].into_iter().flat_map(|server| FORMS.map(|form| (server, form))) {
        let mut database = MySql::new(server);
        database.execute(&schema("mysql-types"));
        assert_eq!(faults(&apply("mysql-types", form, &database, "", 0)), NONE);
        for (table, text) in expected("mysql-types") {
            let rows = database.query(&format!("SELECT * FROM {table} ORDER BY id"));
            // MariaDB keeps JSON as the text that Debezium sent.
            let text = if server == MARIADB { text.replace("\": [1, ", "\":[1,") } else { text };
            assert_eq!(rows, mysql_rows(&text), "{server} {form} {table}");
        }
    }
}

#[test]
fn mongodb_people_end_as_their_sources_documents() {
    let document =
        |line: &str| Bson::try_from(serde_json::from_str::<serde_json::Value>(line).unwrap()).unwrap();
    let wanted: Vec<_> =
        expected("mongodb-people")[0].1.lines().map(|line| format!("{:?}", document(line))).collect();
    for form in FORMS {
        let database = MongoDb::new();
        assert_eq!(faults(&apply("mongodb-people", form, &database, EXTEND, 0)), NONE);
        let stored: Vec<_> = database
            .documents("people")
            .into_iter()
            .map(|stored| format!("{:?}", Bson::from(stored)))
            .collect();
        assert!(
            stored.len() == wanted.len() && wanted.iter().all(|document| stored.contains(document)),
            "{form}: {stored:?}"
        );
    }
}

#[test]
fn the_shop_arrives_in_mysql_and_mongodb() {
    shop_arrives_in(|| MySql::new(MYSQL));
    shop_arrives_in(|| MySql::new(MARIADB));
    shop_arrives_in(MongoDb::new);
}

/// With `extend` and nothing in the target, each row arrives exactly or is an exception, and these are the exceptions.
fn types_load<D: Database>(
    new: impl Fn() -> D,
    read: impl Fn(&mut D, &str) -> Vec<TextRow>,
    rejected: &[&str],
) {
    for form in WITH_SCHEMAS {
        let mut found = Vec::new();
        for capture in ["postgres-types", "mysql-types"] {
            let mut database = new();
            let task = apply(capture, form, &database, EXTEND, 0);
            let exceptions = task.open_exceptions();
            for (table, text) in expected(capture) {
                let mut wanted = match capture {
                    "mysql-types" => mysql_rows(&text),
                    _ => crate::captures::copied_rows(&text),
                };
                // Debezium does not send a generated column.
                wanted.iter_mut().filter(|_| table == "derived").for_each(|row| row.truncate(2));
                let is_rejected = |row: &TextRow| {
                    exceptions.iter().any(|e| {
                        e["table"] == table && e["key"].to_string().ends_with(&format!(":{}}}", row[0]))
                    })
                };
                let mut stored = read(&mut database, &table);
                for rows in [&mut wanted, &mut stored] {
                    rows.retain(|row| !is_rejected(row));
                    rows.sort_by_key(|row| row[0].clone());
                }
                assert_eq!(
                    stored.iter().map(Vec::len).collect::<Vec<_>>(),
                    wanted.iter().map(Vec::len).collect::<Vec<_>>(),
                    "{table}"
                );
                for (stored, wanted) in stored.iter().flatten().zip(wanted.iter().flatten()) {
                    assert!(is_same(stored, wanted), "{form} {table}: `{stored}` is not `{wanted}`");
                }
            }
            found.extend(faults(&task).into_iter().collect::<BTreeSet<_>>());
        }
        assert_eq!(found, rejected, "{form}");
    }
}

fn everything(table: &str) -> String {
    format!("SELECT * FROM {}", quote(table))
}

#[test]
fn every_type_loads_into_an_empty_postgres() {
    // A NUL, and times of more than a day.
    let rejected = ["texts {id:3} data short", "times {id:3} data span", "times {id:4} data span"];
    types_load(Postgres::new, |database, table| database.query(&everything(table)), &rejected);
}

#[test]
fn every_type_loads_into_an_empty_sqlite() {
    types_load(Sqlite::new, |database, table| database.query(&everything(table)), &[]);
}

#[test]
fn every_type_loads_into_an_empty_mysql() {
    // More than 30 decimals or 35 digits before them, NaN, and infinity.
    let rejected = [
        "scalars {id:3} truncation unbounded",
        "scalars {id:4} truncation unbounded",
        "scalars {id:5} data single",
        "scalars {id:6} data single",
        "times {id:6} data local",
        "times {id:7} data local",
    ];
    for server in [MYSQL, MARIADB] {
        types_load(|| MySql::new(server), |database, table| database.query(&everything(table)), &rejected);
    }
}

#[test]
fn every_type_loads_into_an_empty_mongodb() {
    let row = |document: &Document| document.values().skip(1).map(mongodb::text).collect();
    // More than 34 digits, fractions of a millisecond, and infinity.
    let rejected = [
        "scalars {id:3} truncation wide",
        "scalars {id:4} truncation wide",
        "times {id:1} truncation local",
        "times {id:3} truncation local",
        "times {id:4} truncation local",
        "times {id:6} data local",
        "times {id:7} data local",
        "numbers {id:3} truncation wide",
        "times {id:1} truncation local_us",
        "times {id:3} truncation local_us",
        "times {id:4} truncation local_us",
    ];
    types_load(
        MongoDb::new,
        |database, table| database.documents(table).iter().map(row).collect(),
        &rejected,
    );
}
