//! `check`, and the topologies that the project shows.

use std::path::Path;

use crate::support::assert_says;
use crate::support::sqlite::Sqlite;
use crate::support::task::{Output, Task, sluicegate};

fn check(text: impl AsRef<[u8]>) -> Output {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("t.yaml"), text).unwrap();
    std::fs::write(folder.path().join("policy.yaml"), "data: ignore\nnull_key: ignore\n").unwrap();
    Output::of(
        sluicegate()
            .current_dir(&folder)
            .args(["check", "--offline", "t.yaml"])
            .env("DB_PASSWORD", "hunter2@/"),
    )
}

const START: &str = "name: t\ntarget: { url: 'postgres://app:${DB_PASSWORD}@localhost/app' }\n";

#[test]
fn every_problem_is_reported_at_once_with_its_place() {
    let text = "errors:\n  trunction: log\n  data: update\n  stop_after: -1\n  escalate: { data: { after: 10001 } }\n\
                apply: { batch_size: many, batch_bytes: 5 }\nlisten: ${UNSET}\n";
    let problems = check(format!("{START}{text}")).exits(2).stderr;
    let expected = [
        "t.yaml:4:3: errors: unknown key `trunction`; did you mean `truncation`?",
        "t.yaml:5:3: errors.data: `update` is not an action here",
        "t.yaml:6:15: errors.stop_after: expected a whole number from 0 to 2147483647",
        "t.yaml:7:30: errors.escalate.data.after: expected a whole number from 1 to 10000",
        "t.yaml:8:22: apply.batch_size: expected a whole number",
        "t.yaml:8:41: apply.batch_bytes: expected a size with its unit",
        "t.yaml:9:9: the environment variable UNSET is not set",
    ];
    assert_says(&problems, &expected);
    assert_eq!(problems.lines().count(), expected.len(), "{problems}");
}

#[test]
fn contradictions_are_refused_with_the_line_and_the_reason() {
    for (text, said) in [
        (
            "errors: { data: stop, escalate: { data: { after: 5 } } }",
            "escalating to `suspend` is milder than `data: stop`",
        ),
        (
            "errors: { missing_delete: suspend, escalate: { conflicts: { after: 5 } } }",
            "milder than `missing_delete: suspend`",
        ),
        ("errors: { escalate: { data: { after: 5, action: ignore } } }", "choose from log, suspend, stop"),
        ("errors: { undecodable: suspend }", "choose from log, ignore, stop"),
        ("errors: { table: log }", "choose from suspend, stop"),
        ("errors: { duplicate_insert: log }\napply: { mode: merge }", "merge"),
        ("errors: { escalate: { data: { after: 5 } } }\napply: { mode: merge }", "no escalation"),
        ("tables: { a: { errors: { stop_after: 5 } } }", "holds for the whole task"),
        ("apply: { optimize_inserts: true }", "needs `apply.mode: merge`"),
        ("apply: { batch_size: 5, bulk_size: 6 }", "a bulk is part of a batch"),
        ("source: { brokers: b, topics: [t], kafka: { auto.offset.reset: latest } }", "would hide a gap"),
        ("source: { brokers: b, topics: [t], kafka: { sasl.pasword: x } }", "No such configuration property"),
        ("source: { brokers: b, topics: ['^(a'] }", "not a valid pattern"),
        ("source: { brokers: b, topics: [t.dlq] }", "own topics"),
        ("source: { brokers: b }", "source.topics: this is missing"),
        ("tables: { a: { where: 'n = 1' } }", "not a valid expression"),
        ("tables: { a: { assert: { b: 'sqrt(n) > 1' } } }", "no function `sqrt`"),
        ("errors: { stack: { key: [a], later_changes: supersede } }", "implies `hold`"),
        (
            "dead_letters: { payload: none }\nerrors: { trace: { records: all } }",
            "keeps row data out of Kafka",
        ),
        ("name: again", "already set on line 1"),
    ] {
        assert_says(&check(format!("{START}{text}")).exits(2).stderr, &["t.yaml:3:", said]);
    }
}

#[test]
fn the_effective_policy_names_the_layer_of_each_setting() {
    let text = "policy: policy.yaml\nerrors: { preset: tibco, data: log }\ntables: { orders: { errors: { truncation: stop } } }";
    let listing = check(format!("{START}{text}")).exits(0).stdout;
    let orders =
        listing.split("any other table").next().unwrap().split_whitespace().collect::<Vec<_>>().join(" ");
    let expected = [
        "truncation stop table",
        "data log task",
        "null_key ignore global policy",
        "on_bad_batch reject_bulk preset tibco",
    ];
    assert_says(&orders, &expected);
    assert_says(&orders, &["not_null suspend default", "check_not_null endpoint: off for this target"]);
}

#[test]
fn a_table_adds_to_the_tasks_trace_and_its_preset_leaves_the_tasks_keys_alone() {
    let text = "errors: { trace: { records: all, keep: 7d } }\n\
                tables: { orders: { errors: { preset: informatica, trace: { steps: [write] } } } }";
    let listing = check(format!("{START}{text}")).exits(0).stdout;
    let orders =
        listing.split("any other table").next().unwrap().split_whitespace().collect::<Vec<_>>().join(" ");
    assert_says(&orders, &["trace.steps write table", "trace.records all task", "trace.keep 7"]);
    assert_says(&orders, &["null_key ignore preset", "stop_counts all default", "file off default"]);
}

#[test]
fn a_topology_as_people_save_it_means_the_same() {
    let clean = format!("{START}errors:\n  truncation: stop\n  stop_after: 5000\n");
    let saved = format!(
        "\u{feff}---\n{}",
        clean.replace("stop\n", "STOP\n").replace("5000", "'5000'").replace('\n', "\t\r\n\r\n")
    );
    assert_eq!(check(saved).exits(0).stdout, check(&clean).exits(0).stdout);
    let utf16: Vec<_> = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_says(&check(utf16).exits(2).stderr, &["not UTF-8"]);
}

#[test]
fn a_topology_past_a_limit_is_refused_with_its_name() {
    let filter =
        |text: String| format!("tables: {{ items: {{ where: {} }} }}", serde_json::Value::from(text));
    let keys = |count| String::from_iter((0..count).map(|number| format!("  t{number}: {{ store: x }}\n")));
    for (text, cause) in [
        (filter(format!("{}v{}", "(\")\"+".repeat(200), ")".repeat(200))), "16 levels"),
        (filter(format!("{}true{}", "[1].all(x, ".repeat(4), ")".repeat(4))), "nested 3 deep"),
        (filter(format!("v{}", "+1".repeat(200))), "chain of operators"),
        (format!("a: &a {}\nb: [{}]", "x".repeat(100_000), "*a,".repeat(5000)), "over 32 MiB"),
        (format!("a: &a {}\nb: &b [&c [{}]]", "x".repeat(100_000), "*a,".repeat(300)), "over 32 MiB"),
        (format!("#{}", "x".repeat(4 << 20)), "larger than 4 MiB"),
        (format!("a: &a {0}{1}\nb: {0}*a{1}", "[".repeat(20), "]".repeat(20)), "32 levels"),
        (format!("tables:\n{}", keys(10_001)), "10000 keys"),
        (format!("tables:\n{}", keys(1000)), "tables.t99.store"),
    ] {
        assert_says(&check(format!("{START}{text}")).exits(2).stderr, &[cause]);
    }
    check(format!("{START}{}", filter(format!("v != '{}' && v != r'\\'", "(".repeat(20))))).exits(0);
    assert_says(&check(format!("{START}errors: {{ wait: 5M }}")).exits(0).stdout, &["5m"]);
}

#[test]
fn no_problem_shows_a_password() {
    for text in [
        "name: t\ntarget: { url: 'postgres://app:hunter2@x@localhost:port/app' }",
        "name: t\ntarget: { url: 'oracle://app:hunter2@localhost/app' }",
        "name: t\ntarget: postgres://app:hunter2@localhost/app",
        "name: t\ntarget:\n  url: postgres://app:hunter2@localhost/app\n bad: [",
        &format!("{START}source: {{ brokers: b, topics: t, kafka: {{ sasl.password:hunter2 }} }}"),
        &format!("{START}source: {{ brokers: b, topics: t, kafka: {{ sasl.password hunter2 }} }}"),
        &format!("{START}source: {{ brokers: b, topics: t, kafka: {{ sasl.password=hunter2: x }} }}"),
        &format!("{START}source: {{ brokers: b, topics: t, kafka: {{ sasl.password: a,hunter2 }} }}"),
        &format!("{START}console: {{ token hunter2 }}"),
        "name: t\ntarget: { url: postgres://app:a,hunter2@localhost/app }",
    ] {
        let problems = check(text).exits(2).stderr;
        assert!(!problems.contains("hunter2"), "{problems}");
    }
}

#[test]
fn check_holds_the_listed_tables_against_the_target() {
    let database = Sqlite::new();
    database.execute("CREATE TABLE items (id integer, v text)");
    let task = Task::new(
        &database,
        "tables: { items: { key: [code] }, missing: {} }\nerrors: { check_not_null: always }",
    );
    let checked = task.call("check").exits(2);
    assert_says(
        &checked.stderr,
        &["`items` has no column `code`", "`missing`", "does not exist in the target"],
    );
    assert_says(&checked.stdout, &["nothing to check against"]);
    assert_eq!(database.query("SELECT count(*) FROM sqlite_schema"), [["1"]]);
}

#[test]
fn every_example_and_the_readmes_topology_are_sound() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let examples = std::fs::read_dir(root.join("topology")).unwrap().map(|file| file.unwrap().path());
    let examples: Vec<_> =
        examples.filter(|path| path.extension().is_some_and(|ending| ending == "yaml")).collect();
    assert!(!examples.is_empty());
    for example in examples {
        Output::of(sluicegate().args(["check", "--offline"]).arg(example).envs([
            ("DB_PASSWORD", "x"),
            ("KAFKA_PASSWORD", "x"),
            ("CONSOLE_TOKEN", "sixteen-letters!"),
        ]))
        .exits(0);
    }
    let readme = std::fs::read_to_string(root.join("README.md")).unwrap();
    check(readme.split("```yaml\n").nth(1).unwrap().split("```").next().unwrap()).exits(0);
}

#[test]
fn the_schema_for_editors_is_that_of_the_code() {
    let generated = Output::of(sluicegate().arg("schema")).exits(0).stdout;
    assert!(
        generated == include_str!("../../topology/schema.json"),
        "run `sluicegate schema > topology/schema.json`"
    );
    let schema: serde_json::Value = serde_json::from_str(&generated).unwrap();
    assert_eq!(schema["definitions"]["ApplySettings"]["additionalProperties"], false);
}
