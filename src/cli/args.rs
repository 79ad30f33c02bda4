use std::path::PathBuf;

use clap::{ArgGroup, Args, Parser, Subcommand, ValueEnum};
use std::net::SocketAddr;

use crate::format::Format;
use crate::ledger::{ExceptionFilter, ParkedState};
use crate::model::Class;
use crate::ops::reload::Point;

const EXIT_CODES: &str = "\
Exit codes:
  0  done, or shut down cleanly
  1  failed
  2  bad command line or topology
  3  the task is stopped and needs `resume`
  4  a bounded run ended with a table suspended or unreleased";

/// Applies change records from Kafka to a database, exactly once.
#[derive(Parser)]
#[command(name = "sluicegate", version, after_help = EXIT_CODES)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    /// Write the log as text or as JSON, one object on each line
    #[arg(long, global = true, value_enum, default_value = "text", env = "SLUICEGATE_LOG_FORMAT")]
    pub log_format: LogFormat,
}

#[derive(Subcommand)]
pub enum Command {
    /// Show the product on an in-process broker and SQLite
    Demo(Demo),
    /// Write a topology for the topics and tables that there are
    Init(Init),
    /// Report every problem of a topology, then each table's effective policy
    Check {
        topology: PathBuf,
        /// Read only the files; do not connect to Kafka or the target
        #[arg(long)]
        offline: bool,
        /// List the topics, Kafka ACLs and grants that the task needs, in place of the policies
        #[arg(long, conflicts_with = "offline")]
        access: bool,
        /// Print only the statements that make the ledger, for someone who may run them
        #[arg(long, conflicts_with_all = ["offline", "access"])]
        ledger_ddl: bool,
    },
    /// Run one member of the task's consumer group
    Run(Run),
    /// Show the state of the task and its tables
    Status {
        topology: PathBuf,
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Work with the records that were rejected
    #[command(subcommand)]
    Exceptions(Exceptions),
    /// Stop every member, until `resume`
    Stop { topology: PathBuf },
    /// Lift a stop and every suspension, and set the error counters to zero
    Resume {
        topology: PathBuf,
        /// Resume only this table
        #[arg(long)]
        table: Option<String>,
        /// Log the record that caused the halt as an exception, and go on
        #[arg(long)]
        skip: bool,
    },
    /// Read Kafka again from a point, for the task or one table
    Reload(Reload),
    /// Apply the sound records of a table that awaits release, and log the bad ones
    Release {
        topology: PathBuf,
        /// The table to release
        #[arg(long)]
        table: String,
    },
    /// Print the JSON Schema of topologies, for an editor
    Schema,
    /// Print a shell's completions
    Completions { shell: clap_complete::Shell },
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Args)]
pub struct Demo {
    /// Stop where it has gone wrong and keep running with the console, so that you can put it right
    #[arg(long)]
    pub serve: bool,
    /// The console's address
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:9464", requires = "serve")]
    pub listen: SocketAddr,
    /// Where to keep its files [default: a new temporary folder]
    #[arg(long, value_name = "FOLDER")]
    pub dir: Option<PathBuf>,
}

#[derive(Args)]
pub struct Init {
    /// Kafka's brokers, as HOST:PORT
    #[arg(long)]
    pub brokers: String,
    /// The database's URL. Its password is left out of the file
    #[arg(long, value_name = "URL")]
    pub target: String,
    /// The task's name, which is also its consumer group. The file is NAME.yaml
    #[arg(long, default_value = "sluicegate")]
    pub name: String,
    /// A topic, or a pattern that starts with ^ [default: those that hold changes]
    #[arg(long)]
    pub topic: Vec<String>,
    /// The schema registry, for Avro
    #[arg(long, value_name = "URL")]
    pub schema_registry: Option<String>,
    /// The format of the records
    #[arg(long, default_value = "debezium")]
    pub format: Format,
    /// A librdkafka property, for TLS and SASL
    #[arg(long, short = 'X', value_name = "NAME=VALUE")]
    pub kafka: Vec<String>,
}

#[derive(Args)]
pub struct Run {
    pub topology: PathBuf,
    /// End once everything that is in the topics now has its outcome
    #[arg(long)]
    pub until_idle: bool,
    /// Read a dump in the format of `kcat -J` instead of Kafka; - is standard input
    #[arg(long, value_name = "FILE")]
    pub input: Option<PathBuf>,
    /// Try the next records, report what would be applied and rejected, and commit nothing
    #[arg(long)]
    pub dry_run: bool,
    /// What to do when the task is stopped
    #[arg(long, value_enum, default_value = "exit")]
    pub on_stop: OnStop,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum OnStop {
    /// Exit with code 3
    Exit,
    /// Stay alive until `resume`
    Wait,
}

#[derive(Args)]
pub struct Reload {
    pub topology: PathBuf,
    /// Reload only this table, and those that it cascades to
    #[arg(long)]
    pub table: Option<String>,
    /// earliest, a time such as 2027-01-31T09:00:00Z, or one or more TOPIC:PARTITION:OFFSET
    #[arg(long, required = true, num_args = 1..)]
    pub from: Vec<Point>,
    /// Delete the tables' rows first
    #[arg(long)]
    pub truncate: bool,
    /// What will be read holds a fresh snapshot, so --truncate loses nothing
    #[arg(long, requires = "truncate")]
    pub fresh_snapshot: bool,
    /// Do not ask before deleting rows or passing over records
    #[arg(long, short)]
    pub yes: bool,
}

#[derive(Subcommand)]
pub enum Exceptions {
    /// List exceptions, by default the open ones
    List {
        #[command(flatten)]
        selection: Selection,
        /// Then go on with each new dead letter, decoded, until Ctrl-C
        #[arg(long, short, conflicts_with = "state")]
        follow: bool,
    },
    /// Show exceptions in full: the row after each step, the target's message and a remedy
    Show(Selection),
    /// Apply open exceptions again, with the changes held behind them
    Replay {
        #[command(flatten)]
        selection: Selection,
        /// Report what would be applied, and commit nothing
        #[arg(long)]
        dry_run: bool,
        /// Take the bytes from Kafka: from the dead-letter topics, or from corrected copies in this topic
        #[arg(long, value_name = "TOPIC")]
        from_topic: Option<Option<String>>,
    },
    /// Change an exception before replaying it; the original is kept
    Edit(Edit),
    /// Close exceptions without applying them
    Discard {
        #[command(flatten)]
        selection: Selection,
        /// Every open exception
        #[arg(long)]
        all: bool,
        /// Do not ask first
        #[arg(long, short)]
        yes: bool,
    },
    /// Remove one row's data from the ledger and the error file
    Erase {
        topology: PathBuf,
        /// The row's table
        #[arg(long)]
        table: String,
        /// The row's key: 7, id=7, or {"id":7}
        #[arg(long)]
        key: String,
        /// Do not ask first
        #[arg(long, short)]
        yes: bool,
    },
}

#[derive(Args)]
#[command(group(ArgGroup::new("change").required(true).multiple(true).args(["set", "null", "value"])))]
pub struct Edit {
    pub topology: PathBuf,
    pub id: String,
    /// Give a column of the target this value
    #[arg(long, value_name = "COLUMN=VALUE", value_parser = assignment)]
    pub set: Vec<(String, String)>,
    /// Make a column of the target NULL
    #[arg(long, value_name = "COLUMN")]
    pub null: Vec<String>,
    /// Use this file's bytes as the record's value; - is standard input
    #[arg(long, value_name = "FILE")]
    pub value: Option<PathBuf>,
}

pub fn assignment(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(column, value)| (column.into(), value.into()))
        .ok_or("expected a name, = and a value")
}

#[derive(Args)]
pub struct Selection {
    pub topology: PathBuf,
    /// Only the exceptions with these ids
    #[arg(value_name = "ID")]
    pub ids: Vec<String>,
    /// Only those of this table
    #[arg(long)]
    pub table: Vec<String>,
    /// Only those of this class, such as truncation or data
    #[arg(long, value_delimiter = ',')]
    pub class: Vec<Class>,
    /// open, held, waiting, replayed, superseded, discarded, or all
    #[arg(long, value_delimiter = ',', value_parser = state)]
    pub state: Vec<States>,
    /// Print JSON, one object on each line
    #[arg(long)]
    pub json: bool,
}

#[derive(Clone)]
pub struct States(Vec<ParkedState>);

fn state(text: &str) -> Result<States, String> {
    if text == "all" {
        Ok(States(ParkedState::ALL.into()))
    } else {
        text.parse().map(|one| States(vec![one]))
    }
}

impl Selection {
    pub fn filter(&self) -> ExceptionFilter {
        let mut states: Vec<_> = self.state.iter().flat_map(|states| states.0.clone()).collect();
        if states.is_empty() && self.ids.is_empty() {
            states.push(ParkedState::Open);
        }
        ExceptionFilter {
            ids: self.ids.clone(),
            states,
            tables: self.table.clone(),
            classes: self.class.clone(),
            cause: None,
        }
    }
}
