//! PostgreSQL as a target.

use serde_json::{Value, json};

use super::support::pgbouncer::PgBouncer;
use super::support::postgres::Postgres;
use super::support::rig::{Rig, item};
use super::support::share_machine;
use crate::support::assert_says;
use crate::support::records::{Sent, envelope};
use crate::support::task::Task;
use crate::{captures, one_at_a_time, recovery, scenario};

fn faults(task: &Task) -> Vec<String> {
    let text = |value: &Value| value.as_str().map_or(value.to_string(), String::from);
    task.open_exceptions()
        .iter()
        .map(|e| ["offset", "class", "column"].map(|name| text(&e[name])).join(" "))
        .collect()
}

#[test]
fn scenarios_on_postgres() {
    let _machine = share_machine();
    scenario::run_all(scenario::BATCH_SIZES_ON_A_SERVER, Postgres::new);
}

#[test]
fn batching_is_invisible_on_postgres() {
    let _machine = share_machine();
    one_at_a_time::holds(one_at_a_time::seeds(30), Postgres::new);
}

#[test]
fn repairs_and_replays_end_in_the_sources_rows_on_postgres() {
    let _machine = share_machine();
    recovery::ends_equal(one_at_a_time::seeds(15), Postgres::new);
}

/// Updates and rows with no key take other ways into the server than inserts do.
#[test]
fn every_type_is_the_same_through_an_update_and_finds_a_row_with_no_key() {
    let folder = captures::folder("postgres-types");
    let dump = std::fs::read_to_string(folder.join("json-schema.jsonl")).unwrap();
    let lines: Vec<Value> = dump.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let payloads = || {
        lines
            .iter()
            .filter_map(|line| line["payload"].as_str())
            .filter(|payload| !payload.contains("derived"))
    };
    let sent = |payload: String| Sent::new("all", None, Some(payload.into()));
    let as_op = |op: &str, payload: &str| {
        ["r", "c", "u"].iter().fold(payload.to_owned(), |p, old| p.replace(&format!(r#""op":"{old}""#), op))
    };
    let as_delete = |payload: &str| {
        as_op(r#""op":"d""#, payload).replace(r#"{"before":null,"after":"#, r#"{"after":null,"before":"#)
    };
    let schema = std::fs::read_to_string(folder.join("schema.sql")).unwrap();
    let sum = "SELECT md5(concat((SELECT array_agg(t ORDER BY id) FROM scalars t), (SELECT array_agg(t ORDER BY id) FROM times t),
                                 (SELECT array_agg(t ORDER BY id) FROM arrays t)))";

    let mut keyed = Postgres::new();
    keyed.execute(&schema);
    captures::apply("postgres-types", captures::FORMS[0], &keyed, "", 0);
    let inserted = keyed.value(sum);
    keyed.execute("DELETE FROM scalars; DELETE FROM times; DELETE FROM arrays; INSERT INTO scalars (id) SELECT generate_series(1, 6);
                   INSERT INTO times (id) SELECT generate_series(1, 7); INSERT INTO arrays (id) SELECT generate_series(1, 3)");
    let task = Task::new(&keyed, "");
    task.run_dump(&payloads().map(|payload| sent(as_op(r#""op":"u""#, payload))).collect::<Vec<_>>())
        .exits(0);
    assert_eq!((faults(&task).len(), keyed.value(sum)), (0, inserted));

    let mut keyless = Postgres::new();
    keyless.execute(&schema.replace(" PRIMARY KEY", ""));
    let task = Task::new(&keyless, "errors: { missing_delete: stop }");
    let records: Vec<_> = payloads()
        .map(|payload| as_op(r#""op":"c""#, payload))
        .chain(payloads().map(as_delete))
        .map(sent)
        .collect();
    task.run_dump(&records).exits(0);
    assert_eq!(
        (faults(&task).len(), keyless.count("scalars"), keyless.count("times"), keyless.count("arrays")),
        (0, 0, 0, 0)
    );
}

#[test]
fn limits_hidden_in_domains_arrays_and_triggers_reject_their_row() {
    let mut database = Postgres::new();
    database.execute(
        "CREATE DOMAIN code AS varchar(2); CREATE DOMAIN money2 AS numeric(6,2); CREATE TYPE mood AS ENUM ('ok');
         CREATE TABLE t (id int PRIMARY KEY, c code, m money2[], a inet, e mood, email text);
         CREATE UNIQUE INDEX ON t (lower(email)) WHERE id < 100;
         CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'no' USING ERRCODE = 'ZZ001'; END $$;
         CREATE TRIGGER refuse BEFORE INSERT ON t FOR EACH ROW WHEN (new.id = 13) EXECUTE FUNCTION refuse();
         INSERT INTO t (id, email) SELECT i, 'E' || i FROM generate_series(1, 9) i",
    );
    let records = [
        ("u", json!({"id": 1, "c": "abc"})),
        ("u", json!({"id": 2, "m": [1.005]})),
        ("c", json!({"id": 10, "a": "nowhere"})),
        ("u", json!({"id": 3, "e": "sad"})),
        ("c", json!({"id": 13})),
        // One at a time, the address is still taken when it is asked for.
        ("c", json!({"id": 11, "email": "e4"})),
        ("d", json!({"id": 4})),
        ("c", json!({"id": 12, "email": "e4"})),
    ];
    let task = Task::new(&database, "errors: { wait: 0s }");
    task.run_dump(&records.map(|(op, row)| Sent::change(op, "t", row))).exits(0);
    assert_eq!(
        faults(&task),
        ["0 truncation c", "1 truncation m", "2 data a", "3 data e", "4 data null", "5 data null"]
    );
    assert_eq!(database.query("SELECT id FROM t WHERE id > 9"), [["12"]]);
}

#[test]
fn types_that_postgres_would_round_or_cut_unasked_reject_their_row() {
    let mut database = Postgres::new();
    database.execute(
        r#"CREATE TABLE t (id int PRIMARY KEY, z timetz(0), m interval hour to minute, i interval(0), n name, c "char", v tsvector)"#,
    );
    let rows = [
        json!({"id": 1, "z": "10:00:00.789Z"}),
        json!({"id": 2, "m": "00:01:59.5"}),
        json!({"id": 3, "i": "P0Y1M0DT0H0M1.789S"}),
        json!({"id": 4, "n": "é".repeat(40)}),
        json!({"id": 5, "c": "é"}),
        json!({"id": 6, "v": "secret:x"}),
    ];
    let task = Task::new(&database, "");
    let ran = task.run_dump(&rows.map(|row| Sent::change("c", "t", row))).exits(0);
    assert_eq!(
        faults(&task),
        [
            "0 truncation z",
            "1 truncation m",
            "2 truncation i",
            "3 truncation n",
            "4 truncation c",
            "5 data v"
        ]
    );
    assert!(!ran.stderr.contains("secret"), "{}", ran.stderr);

    database.execute("INSERT INTO t (id) VALUES (7)");
    let task = Task::new(&database, "");
    let ran = task.run_dump(&[Sent::change("u", "t", json!({"id": 7, "v": "secret:x"}))]).exits(0);
    assert!(task.open_exceptions()[0]["class"] == "data" && !ran.stderr.contains("secret"), "{}", ran.stderr);
}

#[test]
fn a_sequence_that_has_run_out_is_no_rows_fault() {
    let mut database = Postgres::new();
    database.execute(
        "CREATE TABLE items (id int PRIMARY KEY, v text, n int, turn smallserial); SELECT setval('items_turn_seq', 32767)",
    );
    let task = Task::new(&database, "");
    task.run_dump(&[item("c", 1, "a", 1)]).exits(4);
    assert_eq!(faults(&task), [""; 0]);
}

/// A column of a rarer type makes the whole COPY go as text, which the other table's must equal.
#[test]
fn binary_copy_stores_what_text_does() {
    let columns = "id bigint PRIMARY KEY, s smallint, i int, n numeric, f numeric(12,4), t text, c char(3), b bool, y bytea, \
                   d date, at timestamp, z timestamptz";
    let mut database = Postgres::new();
    database.execute(&format!("CREATE TABLE plain ({columns}); CREATE TABLE rare ({columns}, a inet)"));
    let mut rng = fastrand::Rng::with_seed(1);
    let mut records = Vec::new();
    for id in -200..200_i64 {
        let mut digits = |most| {
            (0..rng.usize(1..most))
                .map(|_| rng.choice(['0', '0', '1', '7', '9']).unwrap())
                .collect::<String>()
        };
        let (sign, whole, fraction, small) =
            (if id % 3 == 0 { "-" } else { "" }, digits(18), digits(18), digits(5));
        let n = if id % 5 == 0 {
            format!("{sign}1{whole}")
        } else {
            format!("{sign}{}.{fraction}", whole.parse::<u64>().unwrap())
        };
        let micros = rng.i64(-70_000_000_000_000_000..70_000_000_000_000_000);
        let row = format!(
            r#""id":{},"s":{},"i":{},"n":{n},"f":{sign}0.{small},"t":"é\\\t{id}","c":"a","b":{},"y":"AP8=","d":{},"at":{micros},"z":"19{:02}-02-03T04:05:06.000007Z""#,
            id << 50,
            rng.i16(..),
            if id % 7 == 0 { "null".into() } else { rng.i32(..).to_string() },
            id > 0,
            rng.i32(-900_000..900_000),
            id.rem_euclid(100),
        );
        for (table, more) in [("plain", ""), ("rare", r#","a":"::1""#)] {
            let value = envelope("c", table, "null", &format!("{{{row}{more}}}"));
            records.push(Sent::new(table, None, Some(value.into())));
        }
    }
    let task = Task::new(&database, "source: { same_types_as_target: true }");
    task.run_dump(&records).exits(0);
    let mut rows = |table| {
        database
            .query(&format!("SELECT (id, s, i, n, f, t, c, b, y, d, at, z)::text FROM {table} ORDER BY id"))
    };
    let (plain, rare) = (rows("plain"), rows("rare"));
    assert_eq!((plain.len(), &plain), (400, &rare), "{:?}", faults(&task));
}

/// O2, and the bulk path in general.
#[test]
fn a_large_batch_takes_one_statement_for_each_operation() {
    let mut database = Postgres::new();
    database.execute(
        "CREATE TABLE items (id int PRIMARY KEY, v text, n int); CREATE TABLE statements (kind text);
         INSERT INTO items SELECT generate_series(1, 500);
         CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN INSERT INTO statements VALUES (TG_OP); RETURN NULL; END $$;
         CREATE TRIGGER note AFTER INSERT OR UPDATE OR DELETE ON items EXECUTE FUNCTION note()",
    );
    let records: Vec<_> = (1..=250)
        .flat_map(|id| [item("d", id, "", 0), item("c", 1000 + id, "a", 1), item("u", 250 + id, "a", 1)])
        .collect();
    Task::new(&database, "").run_dump(&records).exits(0);
    assert_eq!(database.query("SELECT * FROM statements"), [["DELETE"], ["UPDATE"], ["INSERT"]]);
    assert_eq!(database.count("items WHERE v = 'a' AND id > 250"), 500);
}

#[test]
fn transactional_mode_brings_every_change_to_the_target_in_order() {
    let mut database = Postgres::new();
    database.execute(
        "CREATE TABLE items (id int PRIMARY KEY, v text, n int); CREATE TABLE seen (turn serial, n int);
         CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN INSERT INTO seen (n) VALUES (new.n); RETURN NULL; END $$;
         CREATE TRIGGER note AFTER INSERT OR UPDATE ON items FOR EACH ROW EXECUTE FUNCTION note()",
    );
    let records: Vec<_> = (0..60).map(|n| item(if n < 7 { "c" } else { "u" }, 7 - n % 7, "a", n)).collect();
    Task::new(&database, "apply: { mode: transactional }").run_dump(&records).exits(0);
    assert_eq!((database.count("seen"), database.count("seen WHERE turn = n + 1")), (60, 60));
}

#[test]
fn the_ledger_and_a_table_can_be_in_other_schemas() {
    let mut database = Postgres::whole_database();
    database.execute(
        r#"CREATE SCHEMA "Sales"; CREATE TABLE "Sales".orders (id int PRIMARY KEY, v varchar(3), n int)"#,
    );
    let task = Task::new(&database, "  ledger_schema: books\ntables: { items: { into: sales.orders } }");
    task.run_dump(&[item("c", 1, "a", 1), item("c", 2, "toolong", 1)]).exits(0);
    assert_eq!((database.count(r#""Sales".orders"#), database.count("books.sluicegate_parked")), (1, 1));
    assert_eq!(task.status()["tables"]["Sales.orders"]["open_exceptions"], 1);
}

/// S2
#[test]
fn the_catalog_is_read_again_before_any_error_or_rounding() {
    let _machine = share_machine();
    let mut rig = Rig::new(1, "");
    let member = rig.start(&[]);
    let priced = |id, price| Sent::change("c", "items", json!({"id": id, "price": price}));
    rig.send([item("c", 1, "a", 1)]);
    rig.wait_for_rows("items", 1);
    rig.database.execute("ALTER TABLE items ALTER v TYPE varchar(10)");
    rig.send([item("c", 2, "toolong", 1)]);
    rig.wait_for_rows("items", 2);
    rig.database.execute("ALTER TABLE items ADD price numeric(8,4)");
    rig.send([priced(3, 1.5)]);
    rig.wait_for_rows("items", 3);
    rig.database.execute("ALTER TABLE items ALTER price TYPE numeric(8,2)");
    rig.send([priced(4, 1.2345), priced(5, 1.25)]);
    rig.wait_for_rows("items", 4);
    assert_eq!(faults(&rig.task), ["3 truncation price"]);
    assert_says(
        &member.metrics(),
        &[r#"sluicegate_records_total{operation="insert",outcome="applied",table="items"} 4"#],
    );
}

#[test]
fn v10_an_enum_in_another_schema_with_commas_and_quotes_in_its_labels() {
    let (mut database, other) = (Postgres::new(), Postgres::new());
    let mood = format!("{}.mood", other.name);
    database.execute(&format!(
        r#"CREATE TYPE {mood} AS ENUM ('a,b', 'it''s "so"', 'c'); CREATE TABLE moods (id {mood} PRIMARY KEY)"#
    ));
    let task = Task::new(&database, "");
    let changes =
        [("c", "a,b"), ("c", r#"it's "so""#), ("c", "c"), ("c", "none"), ("d", "c"), ("d", r#"it's "so""#)];
    let records = changes.map(|(op, id)| Sent::change(op, "moods", json!({"id": id})));
    task.run_dump(&records[..4]).exits(0);
    assert_eq!(database.count("moods"), 3);
    task.run_dump(&records).exits(0);
    assert_eq!(
        (database.query("SELECT id FROM moods"), faults(&task)),
        (vec![vec!["a,b".into()]], vec!["3 data id".into()])
    );
}

#[test]
fn p9_through_pgbouncer_in_transaction_mode() {
    let (_machine, mut database) = (share_machine(), Postgres::whole_database());
    database.execute("CREATE TABLE items (id int PRIMARY KEY, v varchar(3), n int CHECK (n > 0))");
    let pooler = PgBouncer::start(&database);
    let task = Task::at(pooler.url.clone(), "apply: { batch_size: 10 }");
    let records: Vec<_> = (0..200)
        .map(|id| item("c", id, "a", id % 50))
        .chain((1..50).map(|id| item("u", id, "b", 1)))
        .collect();
    task.run_dump(&records).exits(0);
    assert_eq!(
        (database.count("items"), database.count("items WHERE v = 'b'"), task.open_exceptions().len()),
        (196, 49, 4)
    );
    database.execute("ALTER TABLE items DROP CONSTRAINT items_n_check");
    task.call("exceptions replay").exits(0);
    assert_eq!(database.count("items"), 200);
}

#[test]
fn a_row_that_an_exclusion_constraint_refuses_is_not_saved_by_a_later_delete() {
    let mut database = Postgres::new();
    database.execute(
        "CREATE TABLE items (id int PRIMARY KEY, a int, EXCLUDE (a WITH =)); INSERT INTO items VALUES (1, 1)",
    );
    let task = Task::new(&database, "");
    task.run_dump(&[("c", 2), ("d", 1)].map(|(op, id)| Sent::change(op, "items", json!({"id": id, "a": 1}))))
        .exits(0);
    assert_eq!((database.count("items"), task.open_exceptions().len()), (0, 1));
}

/// After enough batches with a taken value, keys are trusted again while unique values are still screened.
#[test]
fn screening_does_not_reject_a_value_that_an_upsert_has_just_freed() {
    let mut database = Postgres::new();
    database
        .execute("CREATE TABLE items (id int PRIMARY KEY, u text UNIQUE); INSERT INTO items VALUES (1, 'a')");
    let change = |op, id: usize, u: &str| Sent::change(op, "items", json!({"id": id, "u": u}));
    let taken = (100..120).flat_map(|id| [change("c", id, "a"), change("c", id + 100, &id.to_string())]);
    let task = Task::new(&database, "errors: { wait: 0s }");
    task.apply(&Vec::from_iter(taken.chain([change("r", 1, "b"), change("c", 3, "a")])), Some(2));
    assert_eq!(
        (database.value("SELECT id FROM items WHERE u = 'a'"), task.open_exceptions().len()),
        ("3".into(), 20)
    );
}
