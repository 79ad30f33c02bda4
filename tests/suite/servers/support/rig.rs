//! A task on real Kafka and PostgreSQL, and its members as processes.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use rdkafka::producer::BaseProducer;
use serde_json::{Value, json};

use super::postgres::Postgres;
use super::{eventually, kafka};
use crate::support::records::Sent;
use crate::support::task::Task;
use crate::support::unique_name;

/// `events` has no key, so it shows any record that is applied twice.
const TABLES: &str = "CREATE TABLE events (n int, v varchar(3)); CREATE TABLE items (id int PRIMARY KEY, v varchar(3), n int CHECK (n > 0))";

pub struct Rig {
    pub task: Task,
    pub database: Postgres,
    /// All tables share it.
    pub topic: String,
    partitions: i32,
    producer: BaseProducer,
}

pub fn event(n: usize) -> Sent {
    Sent::change("c", "events", json!({"n": n, "v": "a"}))
}

pub fn item(op: &str, id: usize, v: &str, n: usize) -> Sent {
    Sent::change(op, "items", json!({"id": id, "v": v, "n": n}))
}

impl Rig {
    pub fn new(partitions: i32, settings: &str) -> Self {
        Self::on(Postgres::new(), partitions, settings)
    }

    pub fn on(mut database: Postgres, partitions: i32, settings: &str) -> Self {
        database.execute(TABLES);
        let task = Task::new(&database, "");
        let rig = Self {
            topic: format!("{}.changes", task.name),
            task,
            database,
            partitions,
            producer: kafka::producer(),
        };
        kafka::create_topic(&rig.topic, partitions, &[]);
        rig.configure(settings);
        rig
    }

    /// Indented lines at the start of `settings` go on with `source`. The pattern matches the task's own topics too.
    pub fn configure(&self, settings: &str) {
        let (brokers, name) = (kafka::brokers(), &self.task.name);
        let kafka = "{ session.timeout.ms: 6000 }";
        self.task.configure(&format!(
            "source:\n  brokers: {brokers}\n  topics: ['^{name}\\.']\n  kafka: {kafka}\n{settings}"
        ));
    }

    /// Records with the same key go to the same partition, and those with none take turns.
    pub fn send(&self, records: impl IntoIterator<Item = Sent>) {
        let place = |(turn, sent): (i32, Sent)| {
            let spread = sent.key.as_ref().map_or(turn, |key| key.bytes().map(i32::from).sum());
            Sent { topic: self.topic.clone(), partition: spread % self.partitions, ..sent }
        };
        kafka::send(&self.producer, (0..).zip(records).map(place));
    }

    pub fn send_to(&self, partition: i32, records: impl IntoIterator<Item = Sent>) {
        kafka::send(
            &self.producer,
            records.into_iter().map(|sent| Sent { topic: self.topic.clone(), partition, ..sent }),
        );
    }

    pub fn start(&self, options: &[&str]) -> Member {
        Member::start(&self.task, options)
    }

    /// Returns once the members share the partitions.
    pub fn start_group<const N: usize>(&mut self, options: &[&str]) -> [Member; N] {
        let members = [(); N].map(|()| self.start(options));
        members.iter().for_each(|member| drop(member.wait_for_log("reading")));
        eventually("each member has a partition", || {
            self.database.count("(SELECT DISTINCT owner FROM sluicegate_cursors) AS owners") == N
        });
        members
    }

    #[track_caller]
    pub fn wait_for_rows(&mut self, rows: &str, count: usize) {
        eventually(&format!("{rows} has {count} rows"), || self.database.count(rows) >= count);
        assert_eq!(self.database.count(rows), count);
    }

    /// Events 0 to `count - 1`, each once.
    #[track_caller]
    pub fn wait_for_events(&mut self, count: usize) {
        self.wait_for_rows("events", count);
        assert_eq!(
            self.database.count(&format!("(SELECT DISTINCT n FROM events WHERE n < {count}) AS different")),
            count
        );
    }

    pub fn letters(&self) -> Vec<kafka::Received> {
        kafka::read(&format!("{}.dlq", self.task.name))
    }

    pub fn control_events(&self, kind: &str) -> Vec<Value> {
        let events = kafka::read(&format!("{}.control", self.task.name)).into_iter();
        events
            .map(|event| serde_json::from_slice::<Value>(&event.value.unwrap()).unwrap())
            .filter(|event| event["type"] == kind)
            .collect()
    }
}

/// Killed when dropped. Its log is shown if the test fails.
pub struct Member {
    process: Child,
    log: PathBuf,
}

impl Member {
    pub fn start(task: &Task, options: &[&str]) -> Self {
        Self::of(task, &[&["run", "task.yaml"], options].concat())
    }

    /// Any command that goes on running. What it prints is in its log too.
    pub fn of(task: &Task, arguments: &[&str]) -> Self {
        let log = task.path(&unique_name());
        let (mut command, file) =
            (Command::new(env!("CARGO_BIN_EXE_sluicegate")), File::create(&log).unwrap());
        command
            .current_dir(&task.folder)
            .args(arguments)
            .envs(task.variables.clone())
            .stdin(Stdio::piped())
            .stdout(file.try_clone().unwrap());
        Self { process: command.stderr(file).spawn().unwrap(), log }
    }

    pub fn press_enter(&mut self) {
        writeln!(self.process.stdin.as_mut().unwrap()).unwrap();
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap()
    }

    /// Returns the first line that holds the text.
    #[track_caller]
    pub fn wait_for_log(&self, text: &str) -> String {
        eventually(&format!("the log says `{text}`"), || self.log().contains(text));
        self.log().lines().find(|line| line.contains(text)).unwrap().into()
    }

    pub fn url(&self, path: &str) -> String {
        let line = self.wait_for_log("metrics are at");
        format!("http://{}{path}", line.split('/').nth(2).unwrap().replace("0.0.0.0", "127.0.0.1"))
    }

    pub fn get(&self, path: &str) -> reqwest::blocking::Response {
        super::http().get(self.url(path)).send().unwrap()
    }

    pub fn metrics(&self) -> String {
        self.get("/metrics").text().unwrap()
    }

    pub fn signal(&self, name: &str) {
        super::signal(self.id(), name);
    }

    pub fn id(&self) -> u32 {
        self.process.id()
    }

    pub fn resident_mib(&self) -> usize {
        self.mib("VmRSS:")
    }

    pub fn peak_mib(&self) -> usize {
        self.mib("VmHWM:")
    }

    fn mib(&self, label: &str) -> usize {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
        let kib = status.split_once(label).and_then(|(_, rest)| rest.split_whitespace().next());
        kib.map_or(0, |kib| kib.parse::<usize>().unwrap() / 1024)
    }

    pub fn is_alive(&mut self) -> bool {
        self.process.try_wait().unwrap().is_none()
    }

    /// `None` if a signal has ended it.
    #[track_caller]
    pub fn exit_code(&mut self) -> Option<i32> {
        eventually("the member has exited", || !self.is_alive());
        self.process.wait().unwrap().code()
    }

    #[track_caller]
    pub fn exits(&mut self, code: i32) {
        assert_eq!(self.exit_code(), Some(code));
    }

    #[track_caller]
    pub fn shut_down(mut self) {
        self.signal("TERM");
        self.exits(0);
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        _ = self.process.kill().and_then(|()| self.process.wait());
        if std::thread::panicking() {
            let log = self.log();
            println!(
                "--- a member's log:\n{}",
                &log[log.ceil_char_boundary(log.len().saturating_sub(20_000))..]
            );
        }
    }
}
