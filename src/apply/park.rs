//! Writes a batch's exceptions to the ledger, and closes those that it has superseded.

use jiff::Timestamp;
use serde_json::value::RawValue;

use super::job::Job;
use super::stack::{Exception, Provenance, Stack};
use crate::ledger::{Ledger, Parked, ParkedState, Summary};
use crate::model::{Cell, Fault};
use crate::target::{Result, Target};

pub async fn save(job: &Job<'_>, stack: &Stack, ledger: &Ledger, target: &mut dyn Target) -> Result<()> {
    let (mut superseded, mut new, now) = (Vec::new(), Vec::new(), Timestamp::now());
    for exception in &stack.exceptions {
        match &exception.provenance {
            Provenance::Ledger { id } if exception.is_closed => {
                superseded.push((id.clone(), exception.state))
            }
            Provenance::Ledger { .. } => {}
            Provenance::Batch { item, fault } => new.push(parked(job, exception, *item, fault, now)),
        }
    }
    ledger.close(target, &superseded, ParkedState::Superseded).await?;
    for destination in &stack.emptied {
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
        None => change.and_then(|change| change.key.as_ref()).map(|key| key.to_json()),
    };
    let summary = Summary {
        id: job.scene.exception_id(job.origin(item)),
        state: if exception.is_closed { ParkedState::Superseded } else { exception.state },
        class: fault.class,
        step: fault.step,
        table: Some(destination.label.clone()).filter(|label| !label.is_empty()),
        operation: exception
            .edit
            .as_ref()
            .map(|edit| edit.operation)
            .or(change.map(|change| change.operation)),
        origin: job.origin(item).clone(),
        key: key.and_then(|key| RawValue::from_string(key).ok()),
        column: fault.column.clone(),
        code: fault.code.clone(),
        message: fault.in_full(),
        time,
    };
    let key_hash = exception.identity(destination).map(|identity| identity.stored());
    Parked { summary, key_hash, records: exception.parts.iter().map(|part| part.record.clone()).collect() }
}
