//! Brings the ledger's parked changes up to date with a batch.

use std::time::Duration;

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
use crate::ledger::{Hashes, Ledger, Parked, ParkedState, Sieve, Summary, Writer};
use crate::model::{Fault, Operation, fingerprint};
use crate::target::{Result, Target};

/// The ledger keeps times to this.
const TICK: Duration = Duration::from_millis(1);

/// A change that has only waited was never an exception, and leaves no trace.
pub async fn save(
    job: &Job<'_>,
    books: &Books<'_>,
    ledger: &Ledger,
    writer: &Writer,
    sieve: Option<&mut Sieve>,
    target: &mut dyn Target,
) -> Result<()> {
    let [mut superseded, mut replayed, mut relied_on, mut removed] = [const { Vec::<&Summary>::new() }; 4];
    let (mut new, mut parked_again) = (Vec::new(), HashSet::default());
    // A key's changes are ordered by this time, and another member's clock may be ahead of ours.
    let stored = books.stack.exceptions.iter().filter_map(Exception::summary);
    let now = stored.map(|summary| summary.time + TICK).fold(Timestamp::now(), Timestamp::max);
    let (mut last_group, mut now) = (None, now);
    let moves = |exception: &Exception| exception.edit.as_ref().is_some_and(|edit| edit.old_key().is_some());
    let has_moves = books.stack.exceptions.iter().any(moves);
    let stranded: HashSet<_> = books.stack.stranded.iter().map(|(index, _)| *index).collect();
    for (index, exception) in books.stack.exceptions.iter().enumerate() {
        let has_only_waited = exception.state == ParkedState::Waiting && exception.is_closed;
        match &exception.provenance {
            Provenance::Ledger(old) if has_only_waited => removed.push(&old.summary),
            Provenance::Ledger(old) if exception.is_closed => superseded.push(&old.summary),
            Provenance::Ledger(old) if stranded.contains(&index) => {
                removed.push(&old.summary);
                let summary = Summary { operation: Some(Operation::Upsert), ..old.summary.clone() };
                new.push(Parked {
                    summary,
                    hashes: Hashes { other_row: None, ..old.hashes },
                    records: old.records.clone(),
                });
            }
            Provenance::Ledger(old) => relied_on.extend(exception.is_relied_on.then_some(&old.summary)),
            Provenance::Batch { item, fault } => {
                let old = job.parked(*item).map(|old| &old.summary);
                parked_again.insert(*item);
                // A replay orders rejected source transactions by their time. And a row that moves may change its
                // partition, where its offsets say nothing.
                let group =
                    (rejected_transaction(job, *item), has_moves.then(|| &job.origin(*item).partition));
                if last_group.replace(group).is_some_and(|last| last != group) {
                    now += TICK;
                }
                let is_as_it_was =
                    old.is_some_and(|old| old.state == exception.state && old.state != ParkedState::Open);
                if exception.is_closed || !is_as_it_was || exception.has_absorbed || stranded.contains(&index)
                {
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
    ledger.close(target, &superseded, ParkedState::Superseded).await?;
    ledger.close(target, &replayed, ParkedState::Replayed).await?;
    ledger.rely_on(target, &relied_on).await?;
    ledger.remove(target, &removed).await?;
    for destination in &books.stack.emptied {
        ledger.supersede_all(target, &job.destinations[*destination].label).await?;
    }
    ledger.park(target, writer, sieve, &new).await
}

fn rejected_transaction<'a>(job: &'a Job, item: usize) -> Option<&'a str> {
    job.items[item].seat().filter(|_| job.rulebook.rejects_transactions()).map(|seat| &*seat.id)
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
        transaction: rejected_transaction(job, item).map(String::from),
        slot: 0,
        revision: 0,
    };
    let hashes = hashes(exception.key, exception.edit.as_ref(), &summary, destination);
    let records = exception.parts.iter().map(|part| part.record.clone()).collect();
    match job.parked(item).filter(|old| exception.edit.is_none() && old.summary.table.is_some()) {
        // It could not be put into the table's terms this time, and later changes must still find it.
        Some(Parked { summary: old, hashes, .. }) => {
            let summary = Summary {
                table: old.table.clone(),
                key: old.key.clone(),
                operation: old.operation,
                ..summary
            };
            Parked { summary, hashes: *hashes, records }
        }
        None => Parked { summary, hashes, records },
    }
}

/// An edit may give a parked change its table and key, or another key.
pub fn index(parked: &mut Parked, edit: &Edit, destination: &Destination) {
    parked.summary.table = Some(destination.label.clone());
    parked.summary.key = RawValue::from_string(edit.key_json(destination)).ok();
    parked.hashes = hashes(edit.parking_key(destination), Some(edit), &parked.summary, destination);
}

fn hashes(
    key: Option<Identity>,
    edit: Option<&Edit>,
    summary: &Summary,
    destination: &Destination,
) -> Hashes {
    let other_key = |edit: &Edit| edit.old_key().or(edit.twin.as_ref().map(|twin| twin.0));
    Hashes {
        is_alone: false,
        row: key.map(Identity::stored),
        other_row: edit
            .filter(|_| !destination.key.columns.is_empty())
            .and_then(other_key)
            .map(Identity::stored),
        group: match &summary.transaction {
            _ if summary.state == ParkedState::Waiting => None,
            Some(id) => Some(fingerprint([id.as_bytes()])),
            None => edit.and_then(|edit| edit.group).map(Identity::stored),
        },
    }
}
