//! What commands print for people.

use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;

use super::terminal::{command, table, word};
use crate::ledger::Summary;
use crate::model::{Finding, Halt};
use crate::ops::check::Checked;
use crate::ops::status::{Backlog, Counter, Status, TableState};
use crate::policy::{Layer, Setting};

/// `status --json` has them all.
const MOST_FAULTS: usize = 1000;

pub fn stop(halt: &Halt, topology: &Path) -> String {
    let resume = command("resume", topology);
    let mut text = format!(
        "The task is stopped since {:.0}: {}\n{}",
        halt.at,
        halt.reason,
        faults(halt.faults.iter(), &halt.reason)
    );
    text += &format!("Starting it again does not lift the stop. Put the cause right, then run\n  {resume}");
    if !halt.faults.is_empty() {
        text += &format!("\nor, to log what stopped it as an exception and go on,\n  {resume} --skip");
    }
    text
}

pub fn hold(name: &str, is_unreleased: bool, reason: &str, found: &[Finding], topology: &Path) -> String {
    let (table, faults) = (word(name), faults(found.iter(), reason));
    if is_unreleased {
        let release = command("release", topology);
        return format!(
            "`{name}` is unreleased: {reason}\n{faults}To apply the sound records and log the bad ones, run\n  {release} --table {table}"
        );
    }
    let resume = command("resume", topology);
    format!(
        "`{name}` is suspended: {reason}\n{faults}Nothing is lost. Put the cause right, then run\n  {resume} --table {table}\n\
         or add --skip to log that record as an exception and go on."
    )
}

/// Those that the reason does not tell already.
fn faults<'a>(faults: impl Iterator<Item = &'a Finding>, reason: &str) -> String {
    let untold: Vec<_> = faults.filter(|fault| !reason.contains(&fault.message)).collect();
    let line = |fault: &&Finding| format!("  {} {}: {}\n", fault.origin, fault.class, fault.message);
    let more = untold
        .len()
        .checked_sub(MOST_FAULTS + 1)
        .map(|more| format!("  and {} more: see `status --json`\n", more + 1));
    untold.iter().take(MOST_FAULTS).map(line).chain(more).collect()
}

pub fn status(status: &Status, topology: &Path) -> String {
    let lag = status.partitions.iter().filter_map(|partition| partition.lag).reduce(|sum, lag| sum + lag);
    let mut parts = vec![format!(
        "Task `{}` is {}. Members: {}. {}Open exceptions: {}. Errors in this run: {}.",
        status.task,
        status.state,
        status.members.len(),
        lag.map(|lag| format!("Lag: {lag}. ")).unwrap_or_default(),
        status.open_exceptions,
        counter(&status.errors),
    )];
    parts.extend(status.unreachable.iter().map(|cause| format!("Out of reach: {cause}")));
    parts.extend(
        status
            .outages
            .iter()
            .map(|outage| format!("Outage in {} ({}): {}", outage.part, outage.member, outage.cause)),
    );
    if status.unpublished > 0 {
        parts.push(format!("Dead letters and events waiting in the outbox: {}.", status.unpublished));
    }
    if !status.tables.is_empty() {
        let rows = status.tables.iter().map(|(name, table)| {
            let held = if table.held > 0 { format!(" (+{} held)", table.held) } else { String::new() };
            [
                name.clone(),
                table.state.to_string(),
                format!("{}{held}", table.open_exceptions),
                counter(&table.data_errors),
                counter(&table.conflicts),
            ]
        });
        parts.push(table(["TABLE", "STATE", "OPEN EXCEPTIONS", "DATA ERRORS", "CONFLICTS"], rows));
    }
    for (name, table) in &status.tables {
        let reason = table
            .reason
            .as_ref()
            .map(|reason| hold(name, table.state == TableState::Unreleased, reason, &table.faults, topology));
        let follow_up =
            table.follow_up_error.as_ref().map(|error| format!("The follow-up of `{name}` fails: {error}"));
        let lines: Vec<_> = reason
            .into_iter()
            .chain(table.behind.iter().map(|b| backlog(name, b)))
            .chain(follow_up)
            .collect();
        parts.extend((!lines.is_empty()).then(|| lines.join("\n")));
    }
    parts.extend(status.stop.as_ref().map(|halt| stop(halt, topology)));
    parts.join("\n\n")
}

fn counter(counter: &Counter) -> String {
    match counter.threshold.zip(counter.action) {
        Some((threshold, action)) => format!("{} of {threshold}, then {action}", counter.count),
        None => counter.count.to_string(),
    }
}

fn backlog(table: &str, backlog: &Backlog) -> String {
    let danger = match (backlog.records_before_loss, backlog.expires_at) {
        (Some(..0), _) => "; Kafka's retention has deleted that record".into(),
        (Some(older), Some(time)) => {
            let left = time.duration_since(Timestamp::now()).as_mins().max(0) as u64;
            let left = humantime::format_duration(Duration::from_secs(60 * left));
            format!("; Kafka's retention may delete it in {left} ({time:.0}), after {older} older records")
        }
        (Some(older), None) => format!("; Kafka's retention would delete {older} older records first"),
        (None, _) => String::new(),
    };
    format!("`{table}` goes on from {}{danger}.", backlog.position)
}

pub fn exceptions(summaries: &[Summary]) -> String {
    let row = |summary: &Summary| {
        let key = summary.key.as_ref().map_or("", |key| key.get());
        let key =
            if key.chars().count() > 40 { key.chars().take(39).chain(['…']).collect() } else { key.into() };
        let (table, class) = (summary.table.clone().unwrap_or_default(), summary.class.to_string());
        [
            summary.id.clone(),
            summary.state.to_string(),
            table,
            key,
            class,
            summary.origin.to_string(),
            summary.message.clone(),
        ]
    };
    table(["ID", "STATE", "TABLE", "KEY", "CLASS", "POSITION", "MESSAGE"], summaries.iter().map(row))
}

/// Tables with the same policy share one listing of it.
pub fn policies(checked: &Checked) -> String {
    let mut groups: Vec<(Vec<&str>, _)> = Vec::new();
    for table in &checked.tables {
        match groups.iter_mut().find(|(_, settings)| *settings == &table.settings) {
            Some((headings, _)) => headings.push(&table.heading),
            None => groups.push((vec![&table.heading], &table.settings)),
        }
    }
    let listing = |(headings, settings): &(Vec<&str>, &Vec<Setting>)| {
        let preset =
            settings.iter().find(|setting| setting.key == "preset").map_or("", |setting| &setting.value);
        let layer = |layer: Layer| {
            if layer == Layer::Preset { format!("preset {preset}") } else { layer.to_string() }
        };
        let rows =
            settings.iter().map(|setting| [setting.key.clone(), setting.value.clone(), layer(setting.layer)]);
        format!("{}\n{}", headings.join("\n"), table(["SETTING", "VALUE", "FROM"], rows))
    };
    groups.iter().map(listing).collect::<Vec<_>>().join("\n\n")
}
