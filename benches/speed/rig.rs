//! A database and topics of the benchmark's own, and a stopwatch for the commands that fill them.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rdkafka::ClientConfig;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use tempfile::TempDir;

pub struct Rig {
    name: String,
    brokers: String,
    home: String,
    database: String,
    pub folder: TempDir,
    topics: Vec<String>,
    tasks: u32,
}

pub struct Timing {
    pub seconds: f64,
    pub peak_mib: u64,
    /// Of the rows of `orders` afterwards.
    pub digest: String,
}

fn psql(database: &str, sql: &str) -> Command {
    let mut command = Command::new("psql");
    command.args(["--no-psqlrc", "--quiet", "--tuples-only", "--command", sql, database]);
    command
}

fn output(mut command: Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().into()
}

fn peak_mib(process: u32) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.split_whitespace().next()?;
    Some(kib.parse::<u64>().ok()? / 1024)
}

impl Rig {
    pub fn new() -> Self {
        let server = |name| std::env::var(name).expect("the servers of tests/run");
        let (name, home) = (format!("bench{}", std::process::id()), server("SLUICEGATE_TEST_POSTGRES"));
        output(psql(&home, &format!("CREATE DATABASE {name}")));
        let database = format!("{}/{name}", home.rsplit_once('/').unwrap().0);
        let (brokers, folder) = (server("SLUICEGATE_TEST_KAFKA"), tempfile::tempdir().unwrap());
        Self { name, brokers, home, database, folder, topics: Vec::new(), tasks: 0 }
    }

    fn kafka(&self) -> ClientConfig {
        ClientConfig::new().set("bootstrap.servers", &self.brokers).clone()
    }

    pub async fn topic(
        &mut self,
        partitions: i32,
        records: impl Iterator<Item = (String, String)>,
    ) -> String {
        let topic = format!("{}.{}", self.name, self.topics.len());
        let admin: AdminClient<_> = self.kafka().create().unwrap();
        let new = NewTopic::new(&topic, partitions, TopicReplication::Fixed(-1));
        admin.create_topics([&new], &AdminOptions::new()).await.unwrap();
        let producer: BaseProducer = self
            .kafka()
            .set("compression.type", "lz4")
            .set("linger.ms", "50")
            .set("enable.idempotence", "true")
            .create()
            .unwrap();
        for (key, value) in records {
            while producer.send(BaseRecord::to(&topic).key(&key).payload(&value)).is_err() {
                producer.poll(Duration::from_millis(10));
            }
        }
        producer.flush(Duration::from_secs(120)).unwrap();
        self.topics.push(topic.clone());
        topic
    }

    pub fn psql(&self, sql: &str) -> Command {
        psql(&self.database, sql)
    }

    pub fn query(&self, sql: &str) -> String {
        output(self.psql(sql))
    }

    /// Empties the database, and makes a new task that reads the topic.
    pub fn reset(&mut self, tables: &str, topic: &str) {
        self.query(&format!("DROP SCHEMA public CASCADE; CREATE SCHEMA public; {tables}; CHECKPOINT"));
        self.tasks += 1;
        let Self { name, brokers, database, tasks, .. } = &self;
        let source = format!("{{ brokers: '{brokers}', topics: [{topic}], same_types_as_target: true }}");
        let topology = format!(
            "name: {name}-{tasks}\nlisten: 127.0.0.1:0\nsource: {source}\ntarget: {{ url: '{database}' }}"
        );
        std::fs::write(self.folder.path().join("task.yaml"), topology).unwrap();
    }

    pub fn sluicegate(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_sluicegate"));
        command.args(arguments).arg("task.yaml").env("SLUICEGATE_LOG", "sluicegate=error");
        command
    }

    pub fn time_run(&self) -> Timing {
        self.time(self.sluicegate(&["run", "--until-idle"]))
    }

    pub fn time(&self, mut command: Command) -> Timing {
        let (began, mut peak) = (Instant::now(), 0);
        let mut child = command.current_dir(&self.folder).stdout(Stdio::null()).spawn().unwrap();
        while child.try_wait().unwrap().is_none() {
            peak = peak_mib(child.id()).unwrap_or(peak);
            std::thread::sleep(Duration::from_millis(10));
        }
        let seconds = began.elapsed().as_secs_f64();
        assert!(child.wait().unwrap().success(), "{command:?}");
        let digest = self.query("SELECT count(*), sum(hashtextextended(t::text, 0)) FROM orders t");
        Timing { seconds, peak_mib: peak, digest }
    }

    pub async fn clean_up(self) {
        output(psql(&self.home, &format!("DROP DATABASE {}", self.name)));
        let (admin, topics): (AdminClient<_>, Vec<_>) =
            (self.kafka().create().unwrap(), self.topics.iter().map(String::as_str).collect());
        admin.delete_topics(&topics, &AdminOptions::new()).await.unwrap();
    }
}
