//! A site where the task may create nothing: its topics and ledger are made beforehand, from what `check` lists.

use super::support::rig::{Rig, event, item};
use super::support::{java, kafka, server, share_machine};
use crate::servers::support::eventually;
use crate::support::assert_says;
use crate::support::task::Output;

fn allow(arguments: &str) {
    let mut acls = java("org.apache.kafka.tools.AclCommand");
    acls.args(["--bootstrap-server", &kafka::brokers(), "--add", "--allow-principal", "User:limited"]);
    Output::of(acls.args(arguments.split(' '))).exits(0);
}

#[test]
fn check_names_what_is_missing_and_with_only_that_the_task_runs() {
    let _machine = share_machine();
    let mut rig = Rig::new(1, "");
    let (name, schema, topic) = (rig.task.name.clone(), rig.database.name.clone(), rig.topic.clone());
    rig.send([event(0), item("c", 1, "toolong", 1)]);
    rig.database.execute(&format!("CREATE ROLE {name} LOGIN PASSWORD 'first'; GRANT USAGE ON SCHEMA {schema} TO {name}; GRANT SELECT ON events, items TO {name}"));
    rig.task.url = format!("postgres://{name}@{}", rig.task.url.rsplit_once('@').unwrap().1);
    rig.task.write("password", "first\r\n");
    let secure = server("SLUICEGATE_TEST_KAFKA_SECURE").replace("username=app", "username=limited");
    rig.task.configure(&format!("  password_file: password\n{}", kafka::source_setting(&secure, &topic)));
    allow(&format!("--topic {topic} --operation Read"));

    let checked = rig.task.call("check --access").exits(2);
    assert_says(
        &checked.stderr,
        &[
            &format!("Create on the topic `{name}.dlq`"),
            &format!("`{name}.control`, or have it made with cleanup.policy=compact"),
            "Write on transactional ids",
            "DELETE on the table `items`",
            "--ledger-ddl",
        ],
    );

    let ddl = rig.task.call("check --ledger-ddl").exits(0).stdout;
    rig.database.execute(&format!(
        "{ddl} GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA {schema} TO {name}"
    ));
    ["dlq", "dlq.opaque", "control"]
        .iter()
        .for_each(|own| kafka::create_topic(&format!("{name}.{own}"), 1, &[]));
    allow(&format!(
        "--resource-pattern-type prefixed --topic {name}.dlq --topic {name}.control --transactional-id {name} --operation Write"
    ));
    assert_says(
        &rig.task.call("check").exits(2).stderr,
        &["Read on groups that start with", "Read on the topic"],
    );
    allow(&format!(
        "--resource-pattern-type prefixed --topic {name}.dlq --topic {name}.control --group {name} --operation Read"
    ));
    eventually("check is content", || rig.task.call("check").code == 0);

    let _member = rig.start(&[]);
    rig.wait_for_events(1);
    eventually("the dead letter is published", || rig.letters().len() == 1);

    rig.database.execute(&format!("ALTER ROLE {name} PASSWORD 'second'; SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = '{name}'"));
    rig.send([event(1)]);
    rig.task.write("password", "second");
    rig.wait_for_events(2);
    assert_eq!(rig.task.status()["unreachable"], serde_json::json!([]));
    rig.database.execute(&format!("DROP OWNED BY {name}; DROP ROLE {name}"));
}
