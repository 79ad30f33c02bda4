//! `sluicegate run`: a member, its metrics, and the signals that steer it.

use super::progress;
use super::terminal::say;
use crate::ops::dry_run::dry_run;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;

use super::args::{OnStop, Run};
use super::terminal::complain;
use super::{Exit, show};
use crate::member::{self, Ending, Options};
use crate::model::HoldKind;
use crate::monitor;
use crate::source::Dump;
use crate::topology::Topology;

/// Nothing is lost by not waiting, and a supervisor that waits ten seconds should not have to kill.
const SHUTDOWN_DEADLINE: Duration = Duration::from_secs(8);

pub async fn run(arguments: &Run) -> Result<Exit> {
    let path = &arguments.topology;
    let mut topology = Arc::new(Topology::load(path)?);
    let mut options = Options {
        until_idle: arguments.until_idle,
        dump: arguments.input.as_deref().map(Dump::open).transpose()?.map(Arc::new),
        waits_on_stop: arguments.on_stop == OnStop::Wait,
        ..Options::default()
    };
    if arguments.dry_run {
        say(show::dry_run(&dry_run(&topology, options.dump).await?));
        return Ok(Exit::Done);
    }
    tokio::spawn(progress::show_catching_up(options.metrics.clone()));
    let (shutdown, mut hangups) = (options.shutdown.clone(), signal(SignalKind::hangup())?);
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    tokio::spawn({
        let shutdown = shutdown.clone();
        async move {
            tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
            tracing::info!("shutting down");
            shutdown.cancel();
            tokio::select! { () = tokio::time::sleep(SHUTDOWN_DEADLINE) => {}, _ = interrupt.recv() => {} }
            std::process::exit(Exit::Done as i32);
        }
    });

    let ending = loop {
        options.shutdown = shutdown.child_token();
        let mut server = JoinSet::new();
        server.spawn(monitor::serve(topology.clone(), options.metrics.clone()));
        let mut member = std::pin::pin!(member::run(topology.clone(), options.clone()));
        let mut reloaded = None;
        let ending = loop {
            tokio::select! {
                ending = &mut member => break ending?,
                _ = hangups.recv() => match Topology::load(path) {
                    Ok(new) => {
                        tracing::info!("the topology has been read again; a new run begins");
                        reloaded = Some(new);
                        options.shutdown.cancel();
                    }
                    Err(problems) => tracing::error!("the topology has problems, so the old one stays in force:\n{problems}"),
                },
            }
        };
        server.shutdown().await;
        match reloaded.filter(|_| matches!(ending, Ending::ShutDown) && !shutdown.is_cancelled()) {
            Some(new) => (topology, options.anew) = (new.into(), true),
            None => break ending,
        }
    };

    let totals = options.metrics.records_by("outcome");
    if !totals.is_empty() {
        tracing::info!(
            "records {}",
            totals
                .iter()
                .map(|(outcome, count)| format!("{outcome}: {count}"))
                .collect::<Vec<_>>()
                .join(", ")
        );
    }
    match &ending {
        Ending::Stopped(halt) => complain(show::stop(halt, path)),
        Ending::Done { holds } => {
            for (table, hold) in holds {
                complain(show::hold(
                    table,
                    hold.kind == HoldKind::Unreleased,
                    &hold.halt.reason,
                    &hold.halt.faults,
                    path,
                ));
            }
        }
        Ending::ShutDown => {}
    }
    Ok(Exit::from(&ending))
}
