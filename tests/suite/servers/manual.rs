//! The manual's commands, run as they are printed.

use std::process::Command;

use serde_json::json;

use super::support::postgres::Postgres;
use super::support::{kafka, project_file, share_machine};
use crate::support::assert_says;
use crate::support::database::Database;
use crate::support::records::Sent;
use crate::support::task::{Output, Task, sluicegate};

/// Those in a page's shell blocks, without their comments. The demo has tests of its own.
fn commands(page: &str) -> Vec<String> {
    let blocks =
        page.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap().replace("\\\n", " "));
    let lines = blocks.flat_map(|block| {
        Vec::from_iter(block.lines().map(|line| line.split(" #").next().unwrap().trim().to_owned()))
    });
    lines.filter(|line| line.starts_with("sluicegate ") && !line.starts_with("sluicegate demo")).collect()
}

/// Each page starts with a shop that has an exception.
fn run_page(path: &str) -> usize {
    let commands = commands(&project_file(path));
    if commands.is_empty() {
        return 0;
    }
    let mut database = Postgres::new();
    database.execute("CREATE TABLE orders (id int PRIMARY KEY, zip varchar(5)); CREATE TABLE customers (id int PRIMARY KEY)");
    let task = Task::new(&database, "");
    let topic = format!("{}.changes", task.name);
    kafka::create_topic(&topic, 1, &[]);
    let changes = [
        ("orders", json!({"id": 1, "zip": "10115"})),
        ("orders", json!({"id": 2, "zip": "101150"})),
        ("customers", json!({"id": 7})),
    ];
    kafka::send(
        &kafka::producer(),
        changes.map(|(table, row)| Sent { topic: topic.clone(), ..Sent::change("c", table, row) }),
    );
    if !commands.iter().any(|command| command.starts_with("sluicegate init")) {
        task.configure(&format!("source: {{ brokers: '{}', topics: [{topic}] }}", kafka::brokers()));
        task.call("run --until-idle").exits(0);
    }
    let password = url::Url::parse(&task.url).unwrap().password().unwrap_or_default().to_owned();
    for printed in &commands {
        let mut line = printed.replace("shop.yaml", "task.yaml").replace("localhost:9092", &kafka::brokers());
        if line.contains(" ID") {
            let listed = task.call("exceptions list --state all --json").stdout;
            line = line.replace(" ID", &format!(" {}", listed.split('"').nth(3).unwrap()));
        }
        let more = match printed.split(' ').nth(1).unwrap() {
            "run" => " --until-idle".into(),
            "reload" => " --yes".into(),
            "init" => {
                line = format!("sluicegate init --brokers {}", kafka::brokers());
                format!(
                    " --target '{}' --topic {topic} --name {} && mv {1}.yaml task.yaml && echo 'listen: 127.0.0.1:0' >> task.yaml",
                    task.url, task.name
                )
            }
            _ => String::new(),
        };
        let shell = format!(
            "sluicegate() {{ timeout 120 {} \"$@\"; }}; {line}{more}",
            env!("CARGO_BIN_EXE_sluicegate")
        );
        let ran = Output::of(
            Command::new("bash")
                .args(["-c", &shell])
                .current_dir(&task.folder)
                .env("DB_PASSWORD", &password)
                .env("HOME", task.folder.path()),
        );
        assert_eq!(ran.code, 0, "{path}: {printed}\n{}{}", ran.stdout, ran.stderr);
    }
    commands.len()
}

#[test]
fn every_command_in_the_manual_works() {
    let _machine = share_machine();
    let pages = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/docs"))
        .unwrap()
        .map(|page| page.unwrap().path());
    let pages = pages.map(|path| path.display().to_string()).filter(|path| path.ends_with(".md"));
    assert!(pages.chain(["README.md".into()]).map(|page| run_page(&page)).sum::<usize>() > 20);
}

#[test]
fn init_writes_a_topology_that_runs_and_holds_no_password() {
    let _machine = share_machine();
    let (mut database, task) = (Postgres::new(), Task::at(String::new(), ""));
    database.execute("CREATE TABLE items (id int PRIMARY KEY)");
    let (topic, url) = (format!("{}.changes", task.name), url::Url::parse(&database.url()).unwrap());
    kafka::create_topic(&topic, 1, &[]);
    kafka::send(
        &kafka::producer(),
        ["items", "odd: ${name}"]
            .map(|table| Sent { topic: topic.clone(), ..Sent::change("c", table, json!({"id": 1})) }),
    );
    let (letters, headers) =
        (format!("{}.bad", task.name), vec![("__connect.errors.topic".into(), topic.clone())]);
    kafka::create_topic(&letters, 1, &[]);
    kafka::send(
        &kafka::producer(),
        [Sent { topic: letters.clone(), headers, ..Sent::change("c", "rejected", json!({"id": 1})) }],
    );
    let call = |arguments: &[&str]| {
        Output::of(
            sluicegate()
                .current_dir(&task.folder)
                .args(arguments)
                .env("DB_PASSWORD", url.password().unwrap()),
        )
    };
    let (file, pattern) = (format!("{}.yaml", task.name), format!("^{}", task.name));
    let init = [
        "init",
        "--brokers",
        &kafka::brokers(),
        "--target",
        url.as_str(),
        "--name",
        &task.name,
        "--topic",
        &pattern,
    ];
    call(&init).exits(0);
    let written = std::fs::read_to_string(task.path(&file)).unwrap();
    assert_says(&written, &["public.items", "${DB_PASSWORD}", "not in the target yet"]);
    assert!(!written.contains(url.password().unwrap()) && !written.contains("rejected"), "{written}");
    kafka::delete_topic(&letters);
    assert_says(&call(&init).exits(1).stderr, &["exists already"]);

    task.write(&file, written + "listen: 127.0.0.1:0");
    assert_says(
        &call(&["run", "--dry-run", &file]).exits(0).stdout,
        &["Of the next 2 records", "`odd: ${name}` would be suspended"],
    );
    assert_eq!(database.count("pg_tables WHERE schemaname = current_schema()") + database.count("items"), 1);
    call(&["run", "--until-idle", &file]).exits(4);
    assert_eq!(database.count("items"), 1);
}
