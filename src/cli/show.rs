//! What commands print for people.

use crate::apply::{Incident, Outcome};
use crate::control::Letter;
use crate::ops::access::Need;
use crate::ops::dry_run::DryRun;
use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;

use super::terminal::{command, table, word};
use crate::ledger::Summary;
use crate::model::{Finding, Halt};
use crate::ops::check::Checked;
use crate::ops::exceptions::Shown;
use crate::ops::status::{Backlog, Counter, Progress, Status, TableState};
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
    if found.is_empty() {
        return format!("`{name}` is suspended: {reason}");
    }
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
    let mut parts = vec![format!(
        "Task `{}` is {}. Members: {}. {}Open exceptions: {}. Errors in this run: {}.",
        status.task,
        status.state,
        status.members.len(),
        status.lag().map(|lag| format!("Lag: {lag}. ")).unwrap_or_default(),
        status.open_exceptions,
        counter(&status.errors),
    )];
    parts.extend(status.standing_by.iter().map(|others| {
        format!("Source transactions are kept whole, so one member is active. Standing by: {}.", others.len())
    }));
    parts.extend(status.warnings());
    parts.extend(status.reload.as_ref().map(progress));
    if status.unpublished > 0 {
        parts.push(format!("Dead letters and events waiting in the outbox: {}.", status.unpublished));
    }
    if !status.tables.is_empty() {
        let rows = status.tables.iter().map(|(name, table)| {
            let more = [(table.held, "held"), (table.waiting, "waiting")]
                .into_iter()
                .filter(|(count, _)| *count > 0);
            let held: String = more.map(|(count, state)| format!(" (+{count} {state})")).collect();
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
        let lines: Vec<_> = reason.into_iter().chain(table.behind.iter().map(|b| backlog(name, b))).collect();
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

pub fn exception(shown: &Shown) -> String {
    let summary = &shown.summary;
    let mut lines = vec![
        ("Exception", format!("{} ({})", summary.id, summary.state)),
        ("Table", summary.table.clone().unwrap_or_default()),
        ("Key", summary.key.as_ref().map_or("", |key| key.get()).into()),
        ("Operation", summary.operation.map_or("", |operation| operation.name()).into()),
        ("Position", format!("{}, parked at {:.0}", summary.origin, summary.time)),
        ("Transaction", summary.transaction.clone().unwrap_or_default()),
        ("Absorbed", shown.absorbed.join(", ")),
        ("Failed at", format!("{}, as {} ({})", summary.step, summary.class, summary.code)),
        ("Column", summary.column.clone().unwrap_or_default()),
        ("Message", summary.message.clone()),
    ];
    let after: Vec<_> = shown.steps.iter().map(|image| format!("After {}", image.step)).collect();
    lines.extend(
        after.iter().zip(&shown.steps).map(|(label, image)| (label.as_str(), image.row.get().into())),
    );
    let is_unread = shown.steps.is_empty() || shown.edited_value.is_some();
    lines.extend(shown.record_value.clone().filter(|_| is_unread).map(|value| ("Original value", value)));
    lines.extend(
        shown
            .edited
            .iter()
            .map(|(column, value)| ("Edited", format!("{column} = {}", value.as_deref().unwrap_or("NULL")))),
    );
    lines.push(("Remedy", shown.remedy.into()));
    lines
        .iter()
        .filter(|(_, text)| !text.is_empty())
        .map(|(label, text)| format!("{label:16} {}\n", text.replace('\n', "\\n")))
        .collect()
}

pub fn progress(Progress { done, total, seconds_left }: &Progress) -> String {
    let left = seconds_left
        .map(|seconds| format!(", about {} left", humantime::format_duration(Duration::from_secs(seconds))));
    format!("Reloading: {done} of {total} offsets ({}%){}.", 100 * done / total, left.unwrap_or_default())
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

pub fn needs(needs: &[Need]) -> String {
    let row = |Need { what, on, is_met }: &Need| {
        [
            is_met.map_or("not known", |is_met| if is_met { "yes" } else { "NO" }).into(),
            what.clone(),
            on.clone(),
        ]
    };
    table(["HAS IT", "NEEDS", "ON"], needs.iter().map(row))
}

pub fn letter(letter: &Letter) -> String {
    let Letter { id, time, action, class, table, message, contents, .. } = letter;
    format!("{time:.0} {id} {action} {table} {class} {}: {message}", letter.position()).replace('\n', "\\n")
        + &format!("\n    {:.2000}", contents.text().replace('\n', "\\n"))
}

pub fn dry_run(DryRun { report, untried, standing }: &DryRun) -> String {
    const NAMED: usize = 20;
    let mut tables = BTreeMap::<_, [u64; Outcome::ALL.len()]>::new();
    report.outcomes.iter().for_each(|((table, _, outcome), count)| {
        tables.entry(table).or_default()[*outcome as usize] += count
    });
    let row = |(table, counts): (&String, [u64; _])| {
        std::array::from_fn(|place| if place == 0 { table.clone() } else { counts[place - 1].to_string() })
    };
    let mut parts = vec![
        format!("Nothing has been committed. Of the next {} records:", report.settled),
        table(
            ["TABLE", "APPLIED", "FILTERED", "IGNORED", "REJECTED", "EARLY", "LEFT IN THE SOURCE"],
            tables.into_iter().map(row),
        ),
    ];
    let errors: Vec<_> = report.errors.iter().filter(|error| !error.action.resolves()).collect();
    let line = |error: &&Incident| {
        format!(
            "  {} {} ({}): {}",
            error.record.origin,
            error.fault.class,
            error.action,
            error.fault.in_full()
        )
    };
    let more = (errors.len() > NAMED).then(|| format!("  and {} more", errors.len() - NAMED));
    parts.extend(
        (!errors.is_empty())
            .then(|| errors.iter().take(NAMED).map(line).chain(more).collect::<Vec<_>>().join("\n")),
    );
    parts.extend(
        report
            .holds
            .iter()
            .map(|(table, hold)| format!("`{table}` would be {}: {}", hold.kind, hold.halt.reason)),
    );
    parts.extend(
        report
            .alterations
            .iter()
            .map(|what| format!("A run would {what} first, so that table's records were not tried.")),
    );
    parts.extend(
        standing
            .holds
            .iter()
            .map(|(table, hold)| format!("`{table}` is {}, so its records were not tried.", hold.kind)),
    );
    parts.extend(
        standing.stop.iter().map(|halt| {
            format!("The task is stopped, and does none of this before `resume`: {}", halt.reason)
        }),
    );
    parts.extend(report.stop.iter().map(|halt| format!("The task would stop: {}", halt.reason)));
    parts.extend((*untried > 0).then(|| format!("About {untried} more were not tried.")));
    parts.join("\n\n")
}
