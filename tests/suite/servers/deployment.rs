//! docker-compose.yml, as far as that can be tried with no container engine: its form, and the tour on native servers.

use std::process::Command;

use serde_json::Value;

use super::support::connect::Connect;
use super::support::postgres::Postgres;
use super::support::rig::Member;
use super::support::{kafka, project_file, server, share_machine};
use crate::servers::support::eventually;
use crate::support::database::Database;
use crate::support::registry::Registry;
use crate::support::task::{Output, Task};
use crate::support::{assert_says, unique_name};

#[test]
fn compose_takes_the_file_and_its_ports_are_on_loopback() {
    let config = |token| {
        let mut compose = Command::new(server("SLUICEGATE_TEST_COMPOSE"));
        Output::of(
            compose
                .current_dir(env!("CARGO_MANIFEST_DIR"))
                .args(["config", "--format", "json"])
                .env("CONSOLE_TOKEN", token),
        )
    };
    assert_says(&config("").exits(1).stderr, &["CONSOLE_TOKEN"]);
    let config: Value = serde_json::from_str(&config("sixteen-letters!").exits(0).stdout).unwrap();
    let all = |list| {
        config["services"]
            .as_object()
            .unwrap()
            .values()
            .flat_map(move |service: &Value| service[list].as_array())
            .flatten()
    };
    assert!(all("ports").count() > 5 && all("ports").all(|port| port["host_ip"] == "127.0.0.1"));
    assert!(all("volumes").all(|volume| std::fs::exists(volume["source"].as_str().unwrap()).unwrap()));
}

#[test]
fn the_tour_works_with_the_composed_topology_connector_and_tables() {
    let _machine = share_machine();
    let (mut source, mut target, prefix) = (Postgres::whole_database(), Postgres::new(), unique_name());
    source.execute(&project_file("deploy/shop/source.sql"));
    target.execute(&project_file("deploy/shop/target.sql"));
    let (_connect, task) = (Connect::start(&source, &prefix, ""), Task::new(&target, ""));
    let places = [
        ("name: shop", format!("name: {}", task.name)),
        ("kafka:19092", kafka::brokers()),
        ("^cdc", format!("^{prefix}")),
        ("postgres://shop:${DB_PASSWORD}@target/shop?sslmode=disable", target.url()),
        ("http://registry:8081", format!("http://127.0.0.1:{}", Registry::start(None).port)),
        ("0.0.0.0:9464", "127.0.0.1:0".into()),
        ("${CONSOLE_TOKEN}", "sixteen-letters!".into()),
        ("/tmp/sluicegate", "state".into()),
    ];
    let topology = places.iter().fold(project_file("topology/compose.yaml"), |text, (theirs, ours)| {
        assert_says(&text, &[theirs]);
        text.replace(theirs, ours)
    });
    task.write("task.yaml", topology);
    let _members = [(); 2].map(|()| Member::start(&task, &["--on-stop", "wait"]));
    eventually("the snapshot has landed", || target.count("customers") == 100);
    let mut traffic = Command::new("pgbench");
    traffic.current_dir(env!("CARGO_MANIFEST_DIR")).args([
        "--no-vacuum",
        "--transactions=200",
        "--file=deploy/shop/traffic.sql",
    ]);
    Output::of(traffic.arg(source.url())).exits(0);

    let tour = project_file("docs/getting-started.md");
    let statement = |service: &str| {
        tour.split(&format!("exec {service} psql -U shop -c \"")).nth(1).unwrap().split('"').next().unwrap()
    };
    source.execute(statement("source"));
    eventually("the long name is an exception", || task.open_exceptions().len() == 1);
    target.execute(statement("target"));
    assert_says(&task.call("exceptions replay").exits(0).stdout, &["Replayed: 1"]);
    for rows in ["SELECT * FROM customers ORDER BY id", "SELECT * FROM orders ORDER BY id"] {
        eventually("the target equals the source", || target.query(rows) == source.query(rows));
    }
}
