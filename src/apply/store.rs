//! What a table keeps of its changes: the source's rows, those and the deleted ones, or every change.

use std::sync::Arc;

use super::bind::Part;
use super::edit::{self, Edit, IfMissing};
use super::route::{Destination, Route};
use crate::model::{
    Case, Cell, Change, Class, Fault, Field, Operation, SharedRow, Step, Table, Type, Zone, named_enum,
};

named_enum! {
    #[derive(Default)]
    Store {
        #[default]
        Mirror = "mirror",
        SoftDelete = "soft_delete",
        Changelog = "changelog",
    }
}

const DELETED: &str = "_deleted";
const LOGGED: [(&str, Type); 7] = [
    ("_operation", Type::Text { length: Some(8), padded: false, case: Case::Matters }),
    ("_topic", Type::Text { length: Some(249), padded: false, case: Case::Matters }),
    ("_partition", Type::Int { bits: 32 }),
    ("_offset", Type::BIGINT),
    ("_row", Type::Int { bits: 32 }),
    ("_source_time", Type::Timestamp { digits: 3, zone: Zone::With }),
    ("_unchanged", Type::TEXT),
];

impl Store {
    /// The columns that it needs beside the source's.
    pub fn fields(self) -> Vec<Field> {
        let columns = match self {
            Self::Mirror => vec![],
            Self::SoftDelete => vec![(DELETED, Type::Bool)],
            Self::Changelog => LOGGED.into(),
        };
        columns.into_iter().map(|(name, kind)| Field { name: name.into(), kind: Some(kind) }).collect()
    }
}

fn set(row: &mut SharedRow, table: &Table, name: &str, cell: Cell) {
    Arc::make_mut(row)[table.column(name).expect("the route has made sure")] = cell;
}

/// A delete becomes an update of the flag. An insert may find the flagged row of its key, so it becomes an upsert.
/// A key change still moves its row.
pub fn soft_deleting(edit: Edit, route: &Route, destination: &Destination) -> Edit {
    if edit.is_delete_half() {
        return edit;
    }
    let (mut row, mut before, is_keyless) =
        (edit.row.clone(), edit.before.clone(), destination.key.columns.is_empty());
    let (operation, if_missing) = match (edit.operation, edit.if_missing) {
        (Operation::Insert, if_missing) if !is_keyless => (Operation::Upsert, if_missing),
        (Operation::Delete, IfMissing::Conflict) => (Operation::Update, IfMissing::MissingDelete),
        (Operation::Tombstone, IfMissing::Conflict) => (Operation::Update, IfMissing::Nothing),
        (operation, if_missing) => {
            (if operation.removes() { Operation::Update } else { operation }, if_missing)
        }
    };
    if is_keyless && edit.operation.removes() {
        before = Some(row.clone());
    }
    before
        .iter_mut()
        .filter(|_| is_keyless)
        .for_each(|before| set(before, &destination.table, DELETED, Cell::Bool(false)));
    set(&mut row, &destination.table, DELETED, Cell::Bool(edit.operation.removes()));
    let flagged = edit.with_rows(operation, row, before, route, destination);
    // What a delete leaves alone is not there to be checked, and its own fault may be that it has no key.
    let mut fault = if edit.operation.removes() { edit.fault.clone() } else { flagged.fault.clone() };
    if edit.operation == Operation::Insert && edit.twin.is_none() && edit.lacks_cells() {
        let message = "the source did not send an unchanged value, and a deleted row's is not it";
        fault.get_or_insert(Fault::new(Class::Data, Step::Check, "unchanged", message).into());
    }
    Edit { if_missing, fault, twin: edit.twin, ..flagged }
}

pub fn flags_its_row(edit: &Edit, route: &Route, destination: &Destination) -> bool {
    let flag = destination.table.column(DELETED).filter(|_| route.rules.settings.store == Store::SoftDelete);
    flag.is_some_and(|column| ["true", "1"].contains(&&*edit.row[column].to_text()))
}

/// Any change as a row that is appended. `fault` is one that `where` has found.
pub fn logged(
    change: &Change,
    route: &mut Route,
    destination: &Destination,
    mut fault: Option<Box<Fault>>,
) -> Result<Edit, Box<Fault>> {
    // Debezium fills a before image with zeros where it has only the key.
    let image = if change.after.is_none() && edit::is_only_key(change) {
        change.key.as_ref()
    } else {
        change.image()
    };
    let mut row = match image {
        Some(image) => route.bindings.row(image, Part::Whole, destination, &mut fault)?,
        None => destination.absent_row(),
    };
    let (stamp, mut unchanged) = (change.stamp.as_ref().expect("a changelog has them read"), Vec::new());
    for (cell, column) in Arc::make_mut(&mut row).iter_mut().zip(&destination.table.columns) {
        if *cell == Cell::Unchanged && LOGGED.iter().all(|(name, _)| *name != column.name) {
            unchanged.push(column.name.as_str());
            *cell = Cell::Null;
        }
    }
    let cells = [
        Cell::text(if change.operation.removes() { Operation::Delete } else { change.operation }.name()),
        Cell::text(&*stamp.origin.partition.topic),
        Cell::Int(stamp.origin.partition.index.into()),
        Cell::Int(stamp.origin.offset),
        Cell::Int(stamp.origin.row.into()),
        stamp.time.map_or(Cell::Null, |millis| Cell::Instant(i128::from(millis) * 1_000_000)),
        if unchanged.is_empty() {
            Cell::Null
        } else {
            Cell::text(serde_json::Value::from(unchanged).to_string())
        },
    ];
    LOGGED.iter().zip(cells).for_each(|((name, _), cell)| set(&mut row, &destination.table, name, cell));
    let edit = Edit::checked(Operation::Insert, row, None, route, destination);
    Ok(Edit { fault: fault.or(edit.fault), ..edit })
}
