//! Arguments in, terminal output and an exit code out.

mod args;
mod demo;
mod exceptions;
mod progress;
mod run;
mod show;
mod terminal;

use anyhow::Context;
use args::{Init, LogFormat};
use std::io::{IsTerminal, Write};
use std::path::Path;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::Parser;

use crate::member::Ending;
use crate::model::Failure;
use crate::ops::reload::Request;
use crate::ops::status::TaskState;
use crate::ops::{self, steer};
use crate::topology::{Problems, Topology};
use args::{Arguments, Command, Reload};
use terminal::{ask, complain, say, say_json};

#[derive(Debug, Clone, Copy)]
pub enum Exit {
    Done = 0,
    Failed = 1,
    Misconfigured = 2,
    Stopped = 3,
    /// A bounded run has ended with a table suspended or unreleased.
    Held = 4,
}

impl From<&Ending> for Exit {
    fn from(ending: &Ending) -> Self {
        match ending {
            Ending::Stopped(_) => Self::Stopped,
            Ending::Done { holds } if !holds.is_empty() => Self::Held,
            Ending::Done { .. } | Ending::ShutDown => Self::Done,
        }
    }
}

pub async fn main() -> Exit {
    let Arguments { command, log_format } = Arguments::parse();
    let level = match command {
        Command::Run(_) => "info",
        Command::Demo(_) => "error",
        _ => "warn",
    };
    terminal::start_log(level, log_format);
    execute(command).await.unwrap_or_else(|error| {
        match log_format {
            LogFormat::Text => {
                format!("{error:#}").lines().for_each(|line| complain(format!("error: {line}")))
            }
            LogFormat::Json => tracing::error!("{error:#}"),
        }
        let is_misconfigured =
            error.is::<Problems>() || matches!(error.downcast_ref(), Some(Failure::Misconfigured(_)));
        if is_misconfigured { Exit::Misconfigured } else { Exit::Failed }
    })
}

async fn execute(command: Command) -> Result<Exit> {
    let load = |path: &Path| Topology::load(path);
    match command {
        Command::Run(arguments) => return run::run(&arguments).await,
        Command::Check { topology, ledger_ddl: true, .. } => {
            let topology = load(&topology)?;
            say(topology.ledger.statements(topology.connector.connect().await?.capabilities()).join("\n"));
        }
        Command::Check { topology, offline, access, .. } => {
            return Ok(check(&load(&topology)?, offline, access).await);
        }
        Command::Init(arguments) => init(arguments).await?,
        Command::Schema => say(crate::topology::json_schema()),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(
                shell,
                &mut <Arguments as clap::CommandFactory>::command(),
                "sluicegate",
                &mut script,
            );
            _ = std::io::stdout().write_all(&script);
        }
        Command::Status { topology, json } => return Ok(status(&load(&topology)?, &topology, json).await),
        Command::Demo(arguments) => demo::run(arguments).await?,
        Command::Exceptions(command) => exceptions::run(command).await?,
        Command::Reload(arguments) => reload(arguments).await?,
        Command::Stop { topology } => say(steer::stop(&load(&topology)?).await?),
        Command::Resume { topology, table, skip } => {
            say(steer::resume(&load(&topology)?, table.as_deref(), skip).await?)
        }
        Command::Release { topology, table } => say(steer::release(&load(&topology)?, &table).await?),
    }
    Ok(Exit::Done)
}

async fn check(topology: &Topology, is_offline: bool, shows_access: bool) -> Exit {
    let checked = ops::check::check(topology, is_offline).await;
    checked
        .failures
        .iter()
        .chain(&checked.problems)
        .for_each(|problem| complain(format!("error: {problem}")));
    checked.notes.iter().for_each(|note| say(format!("note: {note}")));
    say(if shows_access { show::needs(&checked.needs) } else { show::policies(&checked) });
    match (checked.failures.is_empty(), checked.problems.is_empty()) {
        (false, _) => Exit::Failed,
        (_, false) => Exit::Misconfigured,
        _ => {
            say(format!(
                "\n`{}` has no problems{}.",
                topology.name,
                if is_offline { " that its files can show" } else { "" }
            ));
            Exit::Done
        }
    }
}

async fn status(topology: &Topology, path: &Path, json: bool) -> Exit {
    let status = ops::status::status(topology).await;
    if json {
        say_json(&status)
    } else {
        say(show::status(&status, path))
    }
    if status.state == TaskState::Unknown { Exit::Failed } else { Exit::Done }
}

async fn reload(Reload { topology, table, from, truncate, fresh_snapshot, yes }: Reload) -> Result<()> {
    let (topology, request) = (
        Topology::load(&topology)?,
        Request { table, from, truncates: truncate, is_fresh_snapshot: fresh_snapshot },
    );
    say(ops::reload::reload(&topology, &request, |loss| {
        yes || (std::io::stdin().is_terminal() && ask(loss))
    })
    .await?);
    // A script goes on at once, and can follow the progress in `status`.
    let (target, bar) =
        (&mut *topology.connector.connect().await?, progress::bar("Reloading (Ctrl-C leaves it running)"));
    while !bar.is_hidden() && !topology.ledger.living_members(target).await?.is_empty() {
        let Some(progress) = ops::status::reload_progress(&topology, target).await? else { break };
        bar.set_length(progress.total as u64);
        bar.set_position(progress.done as u64);
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    Ok(())
}

async fn init(Init { brokers, target, name, topic, schema_registry, format, kafka }: Init) -> Result<()> {
    // The parser of arguments would quote one that it refuses, and it may be a password.
    let kafka = kafka
        .iter()
        .map(|text| args::assignment(text))
        .collect::<Result<_, _>>()
        .map_err(|why| Failure::Misconfigured(format!("-X: {why}")))?;
    let path = PathBuf::from(format!("{name}.yaml"));
    anyhow::ensure!(!path.exists(), "{} exists already; give another --name", path.display());
    let request =
        ops::init::Request { name, brokers, target, topics: topic, registry: schema_registry, format, kafka };
    let draft = ops::init::draft(&request, Path::new("")).await?;
    std::fs::write(&path, &draft.text).with_context(|| format!("cannot write {}", path.display()))?;
    say(format!("Wrote {}:\n\n{}", path.display(), draft.text));
    draft
        .variables
        .iter()
        .for_each(|name| say(format!("Put the password into the environment variable {name}.")));
    say(format!("Next:\n  {}\n  {}", terminal::command("check", &path), terminal::command("run", &path)));
    Ok(())
}
