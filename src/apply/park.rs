//! Brings the ledger's parked changes up to date with a batch.

use foldhash::HashSet;
use jiff::Timestamp;
use serde_json::value::RawValue;

use super::Outcome;
use super::books::Books;
use super::job::Job;
use super::stack::{Exception, Provenance};
use crate::ledger::{Ledger, Parked, ParkedState, Summary};
use crate::model::{Cell, Fault};
use crate::target::{Result, Target};

/// A change that has only waited was never an exception, and leaves no trace.
pub async fn save(job: &Job<'_>, books: &Books<'_>, ledger: &Ledger, target: &mut dyn Target) -> Result<()> {
    let [mut superseded, mut replayed, mut relied_on, mut removed] = [const { Vec::<&Summary>::new() }; 4];
    let (mut new, mut parked_again) = (Vec::new(), HashSet::default());
    // A key's changes are ordered by this time, and another member's clock may be ahead of ours.
    let stored = books.stack.exceptions.iter().filter_map(Exception::summary);
    let now = stored.map(|summary| summary.time).fold(Timestamp::now(), Timestamp::max);
    for exception in &books.stack.exceptions {
        let has_only_waited = exception.state == ParkedState::Waiting && exception.is_closed;
        match &exception.provenance {
            Provenance::Ledger(summary) if has_only_waited => removed.push(summary),
            Provenance::Ledger(summary) if exception.is_closed => superseded.push(summary),
            Provenance::Ledger(summary) => relied_on.extend(exception.is_relied_on.then_some(&**summary)),
            Provenance::Batch { item, fault } => {
                let old = job.parked(*item).map(|old| &old.summary);
                parked_again.insert(*item);
                let is_as_it_was =
                    old.is_some_and(|old| old.state == exception.state && old.state != ParkedState::Open);
                if exception.is_closed || !is_as_it_was || exception.has_absorbed {
                    removed.extend(old);
                    new.extend(
                        (!has_only_waited)
                            .then(|| parked(job, exception, *item, fault, old.map_or(now, |old| old.time))),
                    );
                }
            }
        }
    }
    let is_done =
        |(item, outcome): &(usize, &Outcome)| **outcome != Outcome::Deferred && !parked_again.contains(item);
    for old in books.outcomes.iter().enumerate().filter(is_done).filter_map(|(item, _)| job.parked(item)) {
        if old.summary.state == ParkedState::Waiting { &mut removed } else { &mut replayed }
            .push(&old.summary);
    }
    ledger.revise(target, &superseded, Some(ParkedState::Superseded)).await?;
    ledger.revise(target, &replayed, Some(ParkedState::Replayed)).await?;
    ledger.revise(target, &relied_on, None).await?;
    ledger.remove(target, &removed).await?;
    for destination in &books.stack.emptied {
        ledger.supersede_all(target, &job.destinations[*destination].label).await?;
    }
    ledger.park(target, &new).await
}

fn parked(job: &Job, exception: &Exception, item: usize, fault: &Fault, time: Timestamp) -> Parked {
    let (destination, change) = (job.destination(item), job.items[item].entry.change());
    let key = match &exception.edit {
        Some(edit) => {
            let is_key = |column: &usize| {
                destination.key.columns.is_empty() || destination.key.columns.contains(column)
            };
            let columns = (0..edit.row.len()).filter(is_key);
            Some(Cell::object(
                columns.map(|column| (&*destination.table.columns[column].name, &edit.row[column])),
            ))
        }
        None => job.items[item].entry.key().map(|key| key.to_json()),
    };
    // Whoever tries it again will not know that it was a repeat.
    let operation = exception
        .edit
        .as_ref()
        .map(|edit| if job.items[item].is_repeat { edit.lenient().operation } else { edit.operation });
    let summary = Summary {
        id: job.exception_id(item),
        state: if exception.is_closed { ParkedState::Superseded } else { exception.state },
        class: fault.class,
        step: fault.step,
        table: Some(destination.label.clone()).filter(|label| !label.is_empty()),
        operation: operation.or(change.map(|change| change.operation)),
        origin: job.origin(item).clone(),
        key: key.and_then(|key| RawValue::from_string(key).ok()),
        column: fault.column.clone(),
        code: fault.code.clone(),
        message: fault.in_full(),
        time,
        revision: job.parked(item).map_or(0, |old| old.summary.revision + 1),
    };
    let twin = exception.edit.as_ref().and_then(|edit| edit.twin.as_ref()).map(|twin| twin.0);
    let companion = if exception.state == ParkedState::Waiting { twin } else { exception.group() };
    let [key_hash, group_hash] =
        [exception.key, companion].map(|identity| identity.map(|identity| identity.stored()));
    Parked {
        summary,
        key_hash,
        group_hash,
        records: exception.parts.iter().map(|part| part.record.clone()).collect(),
    }
}
