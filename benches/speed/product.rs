//! Sluicegate, as its users run it.

use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use crate::databases::Database;
use crate::measure::{self, Run};
use crate::model::Workload;
use crate::stream::{REGISTRY, Stream, count_records};
use crate::{eventually, free_port, http, server, unique_name};

/// Their labels in the metrics. They are not counted, since the peer does not read them.
const BOUNDARIES: &str = r#"operation="none""#;

pub struct Task {
    pub name: String,
    has_boundaries: bool,
    folder: tempfile::TempDir,
}

/// Killed when dropped.
pub struct Member {
    pub process: Child,
    port: u16,
    has_boundaries: bool,
    http: reqwest::blocking::Client,
}

impl Task {
    /// Makes the tables anew.
    pub fn new(database: &dyn Database, workload: &Workload, stream: &Stream) -> Self {
        Self::at(&database.url(), database, workload, stream)
    }

    pub fn at(url: &str, database: &dyn Database, workload: &Workload, stream: &Stream) -> Self {
        let task = Self {
            name: unique_name(),
            has_boundaries: stream.boundaries > 0,
            folder: tempfile::tempdir().unwrap(),
        };
        database.create(workload);
        // A task that begins on filled tables takes its backlog as upserts, and would look for no conflicts.
        if database.begins_filled(workload) {
            let nothing = Stream::empty(&workload.tables[..1], 1, stream.form);
            task.configure(url, &nothing, "");
            task.time(&["run", "--until-idle"]);
        }
        task.configure(url, stream, &workload.settings);
        database.fill(workload);
        task
    }

    pub fn configure(&self, url: &str, stream: &Stream, settings: &str) {
        let (name, brokers, prefix, registry) =
            (&self.name, server("KAFKA"), &stream.prefix, REGISTRY.setting());
        let transactions = if stream.boundaries > 0 {
            format!("\n  transaction_topic: {prefix}.transaction")
        } else {
            String::new()
        };
        let source = format!(
            "source:\n  brokers: '{brokers}'\n  topics: ['^{prefix}.public']\n  {registry}{transactions}"
        );
        let topology = format!(
            "name: {name}\nlisten: 127.0.0.1:${{PORT:-0}}\ntarget: {{ url: '{url}' }}\n{source}\n{settings}"
        );
        std::fs::write(self.folder.path().join("task.yaml"), topology).unwrap();
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_sluicegate"));
        command
            .current_dir(&self.folder)
            .args(arguments)
            .arg("task.yaml")
            .env("SLUICEGATE_LOG", "error")
            .stdout(Stdio::null());
        command
    }

    pub fn start(&self) -> Member {
        let port = free_port();
        Member {
            process: self
                .command(&["run", "--on-stop", "wait"])
                .env("PORT", port.to_string())
                .spawn()
                .unwrap(),
            port,
            has_boundaries: self.has_boundaries,
            http: http(),
        }
    }

    /// The task is stopped while they join, or the first would do all the work.
    pub fn start_group(&self, count: usize) -> Vec<Member> {
        self.time(&["stop"]);
        let members = Vec::from_iter((0..count).map(|_| self.start()));
        std::thread::sleep(Duration::from_secs(6));
        self.time(&["resume"]);
        members
    }

    /// A whole command, start-up included: its seconds and its peak memory.
    pub fn time(&self, arguments: &[&str]) -> (f64, u64) {
        let (began, mut peak) = (Instant::now(), 0);
        let mut child = self.command(arguments).stderr(Stdio::null()).spawn().unwrap();
        while child.try_wait().unwrap().is_none() {
            peak = measure::peak_mib(child.id()).unwrap_or(peak);
            std::thread::sleep(Duration::from_millis(5));
        }
        assert!([Some(0), Some(4)].contains(&child.wait().unwrap().code()), "{arguments:?} has failed");
        (began.elapsed().as_secs_f64(), peak)
    }

    /// Until every record has its outcome and every dead letter is in Kafka.
    pub fn apply(&self, members: usize, records: usize, letters: usize, database: &dyn Database) -> Run {
        let members = if members == 1 { vec![self.start()] } else { self.start_group(members) };
        let ids = Vec::from_iter(members.iter().map(|member| member.process.id()));
        let run = measure::follow(records, &ids, Duration::from_millis(20), Duration::MAX, || {
            let done = members.iter().map(Member::done).sum();
            match done < records {
                true => database.watch(),
                false => eventually(|| database.unpublished_letters() == 0),
            }
            done
        });
        assert!(members.iter().all(|member| member.done() > 0), "a member has had no work");
        eventually(|| count_records(&format!("{}.dlq", self.name)) == letters);
        run
    }
}

impl Member {
    pub fn done(&self) -> usize {
        let answer = self
            .http
            .get(format!("http://127.0.0.1:{}/metrics", self.port))
            .send()
            .and_then(|answer| answer.text());
        let count = |line: &str| {
            line.strip_prefix("sluicegate_records_total")
                .filter(|_| !(self.has_boundaries && line.contains(BOUNDARIES)))?
                .rsplit(' ')
                .next()?
                .parse::<usize>()
                .ok()
        };
        answer.unwrap_or_default().lines().filter_map(count).sum()
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        _ = self.process.kill().and_then(|()| self.process.wait());
    }
}
