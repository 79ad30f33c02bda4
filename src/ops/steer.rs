//! Stop, resume and release: each changes the standing and announces that through the outbox.

use super::{COMMAND, publish, table_named};
use crate::ledger::{Lane, Log};
use crate::model::{Event, EventKind, Failure, Halt, HoldKind, Standing, Waiver};
use crate::target::{Result, Target};
use crate::topology::Topology;

/// What was done, in a sentence or two.
pub type Done = String;

pub async fn stop(topology: &Topology) -> Result<Done> {
    change(topology, None, |standing, _| {
        if let Some(halt) = &standing.stop {
            return Ok((None, format!("The task was already stopped: {}", halt.reason)));
        }
        let halt = standing.stop.insert(Halt::new("a person ran `sluicegate stop`", vec![]));
        let event = Event::new(EventKind::StopTask, standing.run, COMMAND).because(halt);
        Ok((Some(event), "The task is stopped until `sluicegate resume`.".into()))
    })
    .await
}

/// With `skip`, the records that caused the halt are logged when they are met again.
pub async fn resume(topology: &Topology, table: Option<&str>, skip: bool) -> Result<Done> {
    change(topology, table, |standing, table| {
        let holds = standing.holds.iter().filter(|(name, _)| table.is_none_or(|table| table == *name));
        let (suspended, unreleased): (Vec<_>, Vec<_>) =
            holds.partition(|(_, hold)| hold.kind == HoldKind::Suspended);
        if let (Some(table), [_]) = (table, &unreleased[..]) {
            return Err(Failure::Fatal(format!(
                "`{table}` is not suspended but unreleased; use `sluicegate release`"
            )));
        }
        let halts: Vec<_> = match standing.stop.as_ref().filter(|_| table.is_none()) {
            Some(stop) => vec![stop],
            None => suspended.iter().map(|(_, hold)| &hold.halt).collect(),
        };
        let skipped: Vec<_> =
            halts.iter().filter(|_| skip).flat_map(|halt| &halt.faults).map(|f| f.origin.clone()).collect();
        let mut done = match table {
            Some(table) => format!("`{table}` is resumed, with its counters at zero."),
            None => "The task is resumed, with its counters at zero and no table suspended.".into(),
        };
        match &skipped[..] {
            [] if skip => done += " No record was to blame, so none is skipped.",
            [] => {}
            [only] => done += &format!(" The record at {only} will be logged as an exception."),
            several => done += &format!(" {} records will be logged as exceptions.", several.len()),
        }
        standing.waivers.extend(skipped.into_iter().map(Waiver::Skip));
        match table {
            Some(table) => standing.start_table_run(table),
            None => {
                standing.stop = None;
                standing.start_run();
            }
        }
        if standing.stop.is_some() {
            done += " The task as a whole is still stopped: resume it without --table.";
        }
        let run = table.map_or(standing.run, |table| standing.run_of(table));
        Ok((Some(Event::new(EventKind::Resume, run, COMMAND).of_table(table)), done))
    })
    .await
}

pub async fn release(topology: &Topology, table: &str) -> Result<Done> {
    change(topology, Some(table), |standing, table| {
        let table = table.expect("it was named");
        let hold = standing.holds.remove(table).filter(|hold| hold.kind == HoldKind::Unreleased);
        let hold = hold.ok_or_else(|| {
            Failure::Fatal(format!("`{table}` is not awaiting release; see `sluicegate status`"))
        })?;
        standing.waivers.extend(hold.batch);
        let event = Event::new(EventKind::Release, standing.run_of(table), COMMAND).of_table(Some(table));
        Ok((
            Some(event),
            format!("`{table}` is released: its sound records are applied and its bad ones logged."),
        ))
    })
    .await
}

/// `edit` returns no event if it has changed nothing. It is called again if others changed the standing meanwhile.
async fn change(
    topology: &Topology,
    table: Option<&str>,
    edit: impl Fn(&mut Standing, Option<&str>) -> Result<(Option<Event>, Done)>,
) -> Result<Done> {
    let ledger = &topology.ledger;
    loop {
        let target = &mut *topology.connector.connect().await?;
        ledger.create(target).await?;
        let mut standing = ledger.standing(target).await?;
        let table = match table {
            Some(name) => Some(table_named(topology, target, &standing, name).await?),
            None => None,
        };
        forget_used_waivers(topology, target, &mut standing).await?;
        let (event, done) = edit(&mut standing, table.as_deref())?;
        let Some(event) = event else { return Ok(done) };
        match ledger.announce(target, &mut standing, &[event], topology.control_topic()).await {
            Err(Failure::Stale) => continue,
            announced => announced?,
        }
        let has_members = publish(topology, target, Lane::Events).await?;
        return Ok(if has_members || standing.stop.is_some() {
            done
        } else {
            done + " No member is running: start one with `sluicegate run`."
        });
    }
}

async fn forget_used_waivers(
    topology: &Topology,
    target: &mut dyn Target,
    standing: &mut Standing,
) -> Result<()> {
    let logs = [
        topology.ledger.cursors(target, Log::Kafka).await?,
        topology.ledger.cursors(target, Log::Dump).await?,
    ];
    standing.waivers.retain(|waiver| {
        let (partition, end) = match waiver {
            Waiver::Skip(origin) => (&origin.partition, origin.offset + 1),
            Waiver::Release { partition, end, .. } => (partition, *end),
        };
        logs.iter().filter_map(|cursors| cursors.get(partition)).any(|cursor| cursor.lowest() < end)
    });
    Ok(())
}
