//! What a person on call watches: metrics, alerts, the dashboard, health, dead letters and progress.

use std::process::Command;
use std::sync::atomic::Ordering::SeqCst;

use regex::Regex;
use serde_json::{Value, json};

use crate::avro::record;
use crate::servers::support::eventually;
use crate::support::assert_says;
use crate::support::records::Sent;
use crate::support::registry::Registry;
use crate::support::task::Output;

use super::support::proxy::Proxy;
use super::support::rig::{Member, Rig, event, item};
use super::support::{project_file, share_machine};

fn promtool(arguments: &[&str]) -> Command {
    let mut command = Command::new("promtool");
    command.current_dir(env!("CARGO_MANIFEST_DIR")).args(arguments);
    command
}

#[test]
fn the_alerts_and_the_dashboard_ask_for_metrics_that_a_member_has() {
    let _machine = share_machine();
    let mut rig = Rig::new(1, "");
    let (proxy, url) = Proxy::start(&rig.task.url);
    rig.task.url = url;
    rig.configure("errors: { data: suspend }");
    rig.send([item("c", 1, "toolong", 1), item("c", 2, "a", 0), event(0)]);
    let member = rig.start(&[]);
    let shows = |line: &str| eventually(line, || member.metrics().contains(line));
    shows(r#"sluicegate_retention_left_seconds{table="items"} 60"#);
    shows(&format!(r#"sluicegate_lag_records{{partition="0",topic="{}"}} 2"#, rig.topic));
    shows(r#"sluicegate_open_exceptions{table="items"} 1"#);
    shows(r#"sluicegate_errors_total{action="log",class="truncation",table="items"} 1"#);
    shows(r#"sluicegate_table_held{state="suspended",table="items"} 1"#);
    let health = || ["/healthz", "/readyz"].map(|path| member.get(path).status().as_u16());
    assert_eq!(health(), [200, 200]);
    proxy.is_down.store(true, SeqCst);
    proxy.cut_connections();
    shows(r#"sluicegate_outage{part="apply"} 1"#);
    assert_eq!(health(), [200, 503]);

    let metrics = member.metrics();
    rig.task.write("metrics", &metrics);
    Output::of(promtool(&["check", "metrics"]).stdin(std::fs::File::open(rig.task.path("metrics")).unwrap()))
        .exits(0);
    Output::of(&mut promtool(&["check", "config", "deploy/prometheus/prometheus.yml"])).exits(0);

    let dashboard: Value =
        serde_json::from_str(&project_file("deploy/grafana/dashboards/sluicegate.json")).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter();
    let queries: Vec<_> = panels
        .map(|panel| panel["targets"][0]["expr"].as_str().unwrap().replace("$__rate_interval", "1m"))
        .collect();
    let rules: Vec<_> = queries.iter().map(|query| json!({"record": "panel", "expr": query})).collect();
    rig.task.write("panels", json!({"groups": [{"name": "panels", "rules": rules}]}).to_string());
    Output::of(promtool(&["check", "rules", "--lint=none"]).arg(rig.task.path("panels"))).exits(0);

    let (alerts, reference) =
        (project_file("deploy/prometheus/alerts.yml"), project_file("docs/operations.md"));
    let (name, grouping) =
        (Regex::new(r"\b(sluicegate|process)_\w+").unwrap(), Regex::new(r"by \(([^)]*)\)").unwrap());
    for query in
        queries.iter().map(String::as_str).chain(alerts.lines().filter(|line| line.contains("expr:")))
    {
        for metric in name.find_iter(query).map(|found| found.as_str()) {
            let sample =
                metrics.lines().find(|line| line.split(['{', ' ']).next() == Some(metric)).expect(metric);
            let labels =
                grouping.captures_iter(query).flat_map(|found| found.get(1).unwrap().as_str().split(", "));
            labels
                .filter(|label| *label != "job")
                .for_each(|label| assert_says(sample, &[&format!("{label}=")]));
        }
    }
    for metric in
        metrics.lines().filter_map(|line| line.strip_prefix("# TYPE sluicegate_")?.split(' ').next())
    {
        assert_says(&reference, &[&format!("`sluicegate_{metric}`")]);
    }
}

#[test]
fn a_stopped_member_is_healthy_and_not_ready_and_status_names_one_whose_topology_differs() {
    let _machine = share_machine();
    let rig = Rig::new(2, "");
    let first = rig.start(&["--on-stop", "wait"]);
    first.wait_for_log("reading");
    rig.configure("errors: { truncation: ignore }");
    let _second = rig.start(&["--on-stop", "wait"]);
    eventually("status says so", || rig.task.call("status").stdout.contains("topologies differ"));
    rig.task.call("stop").exits(0);
    eventually("it is not ready", || first.get("/readyz").status() == 503);
    assert_eq!(first.get("/healthz").status(), 200);
}

#[test]
fn following_shows_each_dead_letter_once_and_decoded() {
    let _machine = share_machine();
    let (rig, registry) = (Rig::new(1, ""), Registry::start(None));
    let row = record("Row", &[("id", json!("int")), ("v", json!("string"))]);
    registry.register(1, "items", &record("Envelope", &[("op", json!("string")), ("after", row)]), &[]);
    rig.configure(&format!(
        "  {}\ntables: {{ changes: {{ into: items }}, items: {{ into: items }} }}",
        registry.setting()
    ));
    rig.send([item("c", 1, "earlier", 1)]);
    rig.task.call("run --until-idle").exits(0);
    let follower = Member::of(&rig.task, &["exceptions", "list", "--follow", "task.yaml"]);
    follower.wait_for_log("too many");
    rig.send([
        Sent::new("items", None, Some(b"\0\0\0\0\x01\x02c\x04\x0ein avro".into())),
        item("c", 3, "in json", 1),
    ]);
    rig.task.call("run --until-idle").exits(0);
    follower.wait_for_log(r#"{"id":3,"v":"in json","n":1}"#);
    assert_says(&follower.log(), &[r#"{"id":2,"v":"in avro"}"#]);
    assert_eq!(follower.log().matches("too many").count(), 3);
}

#[test]
fn a_terminal_gets_progress_bars() {
    let _machine = share_machine();
    let mut rig = Rig::new(1, "apply: { batch_size: 2000 }");
    let slow = "CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_sleep(0.4); RETURN NULL; END $$;
                CREATE TRIGGER slow BEFORE INSERT ON events EXECUTE FUNCTION slow()";
    rig.database.execute(slow);
    rig.send([item("c", 1, "toolong", 1)].into_iter().chain((0..40_000).map(event)));
    let on_a_terminal = |words: &str| {
        let command = format!(
            "stty cols 100 rows 30; timeout --foreground 120 {} {words} task.yaml",
            env!("CARGO_BIN_EXE_sluicegate")
        );
        let mut script = Command::new("script");
        script.current_dir(&rig.task.folder).args([
            "--quiet",
            "--return",
            "--command",
            &command,
            "/dev/null",
        ]);
        Output::of(script.env("TERM", "xterm")).exits(0).stdout
    };
    assert_says(&on_a_terminal("run --until-idle"), &["Catching up", " left"]);
    assert_says(&on_a_terminal("exceptions replay"), &["Replaying", "1 of 1"]);
    let member = rig.start(&[]);
    member.wait_for_log("reading");
    assert_says(&on_a_terminal("reload --table items --from earliest --yes"), &["Reloading"]);
}
