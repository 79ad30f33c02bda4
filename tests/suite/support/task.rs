//! A topology in a folder of its own, run through the real executable or within the test.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Arc;

use serde_json::Value;
use sluicegate::cli::Exit;
use sluicegate::ledger::{ExceptionFilter, Summary};
use sluicegate::member::{self, Options};
use sluicegate::ops;
use sluicegate::source::Dump;
use sluicegate::target::Connector;
use sluicegate::topology::Topology;
use tempfile::TempDir;

use super::database::Database;
use super::records::{Sent, dump};
use super::{block_on, unique_name};

pub struct Task {
    pub name: String,
    pub folder: TempDir,
    pub url: String,
    /// For the environment of its members.
    #[cfg(feature = "servers")]
    pub variables: Vec<(&'static str, PathBuf)>,
    connector: Option<Arc<dyn Connector>>,
}

#[derive(Debug)]
pub struct Output {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{}\n{}", self.stdout, self.stderr);
        self
    }

    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            code: output.status.code().unwrap_or(-1),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }
}

/// The executable, ended if it hangs.
pub fn sluicegate() -> Command {
    let mut command = Command::new("timeout");
    command.args(["--signal=KILL", "120", env!("CARGO_BIN_EXE_sluicegate")]).stdin(Stdio::null());
    command
}

impl Task {
    /// `settings` are more lines of the topology.
    pub fn new(database: &dyn Database, settings: &str) -> Self {
        Self { connector: database.connector(), ..Self::at(database.url(), settings) }
    }

    pub fn at(url: String, settings: &str) -> Self {
        let task = Self {
            name: unique_name(),
            folder: tempfile::tempdir().unwrap(),
            url,
            connector: None,
            #[cfg(feature = "servers")]
            variables: Vec::new(),
        };
        task.configure(settings);
        task
    }

    pub fn configure(&self, settings: &str) {
        let start = format!("name: {}\nlisten: 127.0.0.1:0\ntarget:\n  url: {}\n", self.name, self.url);
        self.write("task.yaml", start + settings);
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), contents).unwrap();
    }

    /// Runs `sluicegate WORDS task.yaml`.
    pub fn call(&self, words: &str) -> Output {
        self.call_as_it_is(&format!("{words} task.yaml"))
    }

    pub fn call_as_it_is(&self, words: &str) -> Output {
        Output::of(sluicegate().current_dir(&self.folder).args(words.split(' ')))
    }

    pub fn run_dump(&self, records: &[Sent]) -> Output {
        self.write("dump.jsonl", dump(records));
        self.call("run --input dump.jsonl")
    }

    pub fn status(&self) -> Value {
        serde_json::from_str(&self.call("status --json").stdout).unwrap()
    }

    pub fn open_exceptions(&self) -> Vec<Value> {
        self.call("exceptions list --json")
            .exits(0)
            .stdout
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    /// For work within the test, which is quicker and can reach the target in memory.
    pub fn load(&self) -> Topology {
        let topology =
            Topology::load(&self.path("task.yaml")).unwrap_or_else(|problems| panic!("{problems}"));
        Topology { connector: self.connector.clone().unwrap_or(topology.connector), ..topology }
    }

    /// Runs the records as a dump, in batches of `batch_size` if one is given. Returns the exit code.
    pub fn apply(&self, records: &[Sent], batch_size: Option<u64>) -> i32 {
        self.write("dump.jsonl", dump(records));
        let mut topology = self.load();
        let size = &mut Arc::make_mut(&mut topology.rulebook).apply.batch_size.0;
        *size = batch_size.unwrap_or(*size);
        let options = Options {
            dump: Some(Dump::open(&self.path("dump.jsonl")).unwrap().into()),
            ..Options::default()
        };
        let run = async {
            tokio::time::timeout(std::time::Duration::from_secs(60), member::run(topology.into(), options))
                .await
        };
        Exit::from(&block_on(run).expect("the run ends").unwrap()) as i32
    }

    pub fn replay(&self, filter: ExceptionFilter) {
        block_on(ops::exceptions::replay(&self.load(), filter, Default::default())).unwrap();
    }

    pub fn parked(&self) -> Vec<Summary> {
        let mut all = Vec::new();
        block_on(ops::exceptions::list(&self.load(), ExceptionFilter::default(), |summary| {
            all.push(summary)
        }))
        .unwrap();
        all
    }
}
