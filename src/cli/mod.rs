//! Arguments in, terminal output and an exit code out.

mod args;
mod demo;
mod exceptions;
mod run;
mod show;
mod terminal;

use std::io::{IsTerminal, Write};
use std::path::Path;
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
    let Arguments { command } = Arguments::parse();
    terminal::start_log(match command {
        Command::Run(_) => "info",
        Command::Demo { .. } => "error",
        _ => "warn",
    });
    execute(command).await.unwrap_or_else(|error| {
        format!("{error:#}").lines().for_each(|line| complain(format!("error: {line}")));
        let is_misconfigured =
            error.is::<Problems>() || matches!(error.downcast_ref(), Some(Failure::Misconfigured(_)));
        if is_misconfigured { Exit::Misconfigured } else { Exit::Failed }
    })
}

async fn execute(command: Command) -> Result<Exit> {
    let load = |path: &Path| Topology::load(path);
    match command {
        Command::Run(arguments) => return run::run(&arguments).await,
        Command::Check { topology, offline } => return Ok(check(&load(&topology)?, offline).await),
        Command::Status { topology, json } => return Ok(status(&load(&topology)?, &topology, json).await),
        Command::Demo { dir } => demo::run(dir).await?,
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

async fn check(topology: &Topology, is_offline: bool) -> Exit {
    let checked = ops::check::check(topology, is_offline).await;
    checked
        .failures
        .iter()
        .chain(&checked.problems)
        .for_each(|problem| complain(format!("error: {problem}")));
    checked.notes.iter().for_each(|note| say(format!("note: {note}")));
    say(show::policies(&checked));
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
    let (target, mut stderr) = (&mut *topology.connector.connect().await?, std::io::stderr());
    while stderr.is_terminal() && !topology.ledger.living_members(target).await?.is_empty() {
        let Some(progress) = ops::status::reload_progress(&topology, target).await? else {
            return Ok(writeln!(stderr, "\r\x1b[KDone.")?);
        };
        write!(stderr, "\r\x1b[K{} Ctrl-C leaves it running.", show::progress(&progress))?;
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    Ok(())
}
