//! Brings the ledger's parked changes up to date with a batch.

use foldhash::HashSet;
use jiff::Timestamp;
use serde_json::value::RawValue;

use super::Outcome;
use super::books::Books;
use super::edit::Edit;
use super::identity::Identity;
use super::job::Job;
use super::route::Destination;
use super::stack::{Exception, Provenance};
use crate::ledger::{Ledger, Parked, ParkedState, Summary};
use crate::model::Fault;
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
        Some(edit) => Some(edit.key_json(destination)),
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
    let companion = if exception.state == ParkedState::Waiting { twin } else { exception.group().or(twin) };
    let [key_hash, group_hash] =
        [exception.key, companion].map(|identity| identity.map(|identity| identity.stored()));
    let records = exception.parts.iter().map(|part| part.record.clone()).collect();
    match job.parked(item).filter(|old| exception.edit.is_none() && old.summary.table.is_some()) {
        // It could not be put into the table's terms this time, and later changes must still find it.
        Some(Parked { summary: old, key_hash, group_hash, .. }) => {
            let summary = Summary {
                table: old.table.clone(),
                key: old.key.clone(),
                operation: old.operation,
                ..summary
            };
            Parked { summary, key_hash: *key_hash, group_hash: *group_hash, records }
        }
        None => Parked { summary, key_hash, group_hash, records },
    }
}

/// An edit may give a parked change its table and key, or another key.
pub fn index(parked: &mut Parked, edit: &Edit, destination: &Destination) {
    parked.summary.table = Some(destination.label.clone());
    parked.summary.key = RawValue::from_string(edit.key_json(destination)).ok();
    parked.key_hash = edit.parking_key(destination).map(Identity::stored);
    if parked.summary.state != ParkedState::Waiting {
        parked.group_hash = edit.group.or(edit.twin.as_ref().map(|twin| twin.0)).map(Identity::stored);
    }
}
