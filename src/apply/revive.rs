//! Puts a parked change's records through today's topology and catalog.

use std::sync::Arc;

use super::edit::{self, Edit};
use super::route::{Destination, Route};
use super::stack::Part;
use crate::format::Decoder;
use crate::ledger::Parked;
use crate::model::{Cell, Change, Content, Failure, Fault, Operation, Record};

pub struct Revived {
    /// `None` if the filter takes it now.
    pub edit: Result<Option<Edit>, Box<Fault>>,
    pub parts: Vec<Part>,
}

/// What the records before its own hold.
pub fn absorbed(parked: &Parked, decoder: &mut Decoder) -> Result<Vec<Content>, Failure> {
    parked.records[..parked.records.len() - 1]
        .iter()
        .map(|record| decoder.decode(&record.corrected()))
        .collect()
}

pub fn revive(
    parked: &Parked,
    own: &Change,
    absorbed: &[Content],
    route: &mut Route,
    destination: &Destination,
) -> Revived {
    let was = parked.summary.operation.filter(|operation| *operation != Operation::Truncate);
    let read = |(index, record): (usize, &Record)| {
        let edit = match absorbed.get(index) {
            None => Edit::of(own, route, destination)?,
            Some(Content::Change(change)) => Edit::of(change, route, destination)?,
            // What could not be read has nothing to give to the change that absorbed it.
            Some(_) => None,
        };
        let mut edit = correct(edit, record, route, destination)?;
        if let Some(moved) = edit
            .as_ref()
            .filter(|_| was.is_some_and(|was| !was.removes()))
            .and_then(|e| e.as_key_change(route, destination))
        {
            edit = Some(moved);
        }
        Ok(edit)
    };
    let edits: Vec<Result<_, Box<Fault>>> = parked.records.iter().enumerate().map(read).collect();
    let parts = parked
        .records
        .iter()
        .zip(&edits)
        .map(|(record, edit)| Part::new(record, edit.iter().flatten().next()))
        .collect();
    let edit = edits.into_iter().collect::<Result<Vec<_>, _>>().map(|mut edits| {
        let mut own = edits.pop().flatten()?;
        // What it became by absorbing others holds, unless today's filter makes something else of it.
        let operation = was.filter(|was| was.removes() == own.operation.removes()).unwrap_or(own.operation);
        let old_row = edits.iter().flatten().find_map(|earlier| earlier.before.clone());
        if edits.is_empty() && (operation == own.operation || own.before.is_none()) {
            return Some(Edit { operation, ..own });
        } else if operation.removes() {
            return Some(own.with_rows(
                operation,
                old_row.unwrap_or(own.row.clone()),
                None,
                route,
                destination,
            ));
        }
        edits.iter().rev().flatten().for_each(|earlier| edit::fill(&mut own.row, &earlier.row));
        let before = old_row.or(own.before.clone()).filter(|_| operation == Operation::Update);
        Some(own.with_rows(operation, own.row.clone(), before, route, destination))
    });
    Revived { edit, parts }
}

fn correct(
    edit: Option<Edit>,
    record: &Record,
    route: &Route,
    destination: &Destination,
) -> Result<Option<Edit>, Box<Fault>> {
    let Some(correction) = record.correction.as_ref().filter(|correction| !correction.cells.is_empty())
    else {
        return Ok(edit);
    };
    let Some(mut edit) = edit else { return Ok(None) };
    let mut row = edit.row.clone();
    edit.fault.take_if(|fault| fault.column.as_ref().is_some_and(|name| correction.cells.contains_key(name)));
    for (name, text) in &correction.cells {
        let unknown = || {
            Fault::of_table(
                "no_column",
                format!("`{}` has no column `{name}`, which an edit has set", destination.label),
            )
        };
        Arc::make_mut(&mut row)[destination.table.column(name).ok_or_else(unknown)?] =
            text.as_deref().map_or(Cell::Null, Cell::text);
    }
    let corrected = edit.with_rows(edit.operation, row, edit.before.clone(), route, destination);
    Ok(Some(Edit { twin: edit.twin, ..corrected }))
}
