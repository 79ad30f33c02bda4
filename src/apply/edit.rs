//! A change in the target's terms, checked.

use std::sync::Arc;

use super::bind::Part;
use super::check::Checks;
use super::identity::Identity;
use super::route::{Destination, Route};
use crate::model::{Cell, Change, Class, Fault, Image, Operation, SharedRow, Step, decimal};

#[derive(Debug, Clone)]
pub struct Edit {
    pub operation: Operation,
    /// What to write. For a delete, what to look for.
    pub row: SharedRow,
    /// What an update looks for, when that is not in `row`: an old key, or a keyless table's old row.
    pub before: Option<SharedRow>,
    /// The row that it looks for. `None` for an insert that leaves the key to the target.
    pub finds: Option<Identity>,
    /// The row that it leaves, and that later changes will look for.
    pub leaves: Option<Identity>,
    pub fault: Option<Box<Fault>>,
    /// Its key may be one of the zeros that Debezium puts into a before image for values it lacks.
    pub key_is_doubtful: bool,
}

impl Edit {
    /// An error is the table's. The row's own fault is in the edit.
    pub fn of(change: &Change, route: &mut Route, destination: &Destination) -> Result<Self, Box<Fault>> {
        let (key, operation, checks) = (&destination.key.columns, change.operation, route.checks);
        let mut bind = |image: &Option<Image>, part| match image {
            Some(image) => route.bindings.row(image, part, destination),
            None => Ok(destination.absent_row()),
        };
        let finder = if key.is_empty() { Part::Whole } else { Part::Key };
        if operation.removes() {
            let (mut row, mut key_is_doubtful) = (bind(&change.key, Part::Key)?, false);
            if key.is_empty() || key.iter().any(|column| !row[*column].is_given()) {
                let before = bind(&change.before, finder)?;
                let is_made_up = |column: &usize| !row[*column].is_given() && is_blank(&before[*column]);
                key_is_doubtful = change.key.is_some() && key.iter().any(is_made_up);
                fill(&mut row, &before);
            }
            return Ok(Self { key_is_doubtful, ..Self::checked(operation, row, None, checks, destination) });
        }
        let mut row = bind(&change.after, Part::Whole)?;
        if key.iter().any(|column| !row[*column].is_given()) {
            fill(&mut row, &bind(&change.key, Part::Key)?);
        }
        let mut before = None;
        if operation == Operation::Update && (key.is_empty() || change.before.is_some()) {
            let old = bind(&change.before, finder)?;
            if key.is_empty() {
                fill(&mut row, &old);
            }
            let is_old_key =
                || key.iter().all(|c| old[*c].is_value()) && !key.iter().all(|c| is_blank(&old[*c]));
            before = (key.is_empty() || is_old_key()).then_some(old);
        }
        Ok(Self::checked(operation, row, before, checks, destination))
    }

    pub fn checked(
        operation: Operation,
        mut row: SharedRow,
        mut before: Option<SharedRow>,
        checks: Checks,
        destination: &Destination,
    ) -> Self {
        let (table, is_keyless) = (&destination.table, destination.key.columns.is_empty());
        let misfit =
            checks.fit(&mut row, table).or(before.as_mut().and_then(|before| checks.fit(before, table)));
        let leaves = Identity::of(&row, destination);
        let finds = before.as_ref().map_or(leaves, |before| Identity::of(before, destination));
        before.take_if(|_| finds == leaves && !is_keyless);
        let finder = before.as_ref().unwrap_or(&row);
        let needs_key = !matches!(operation, Operation::Insert | Operation::Upsert);
        let fault = (if needs_key { missing_key(finder, destination) } else { None })
            .or(misfit)
            .or_else(|| checks.nulls(&row, table).filter(|_| !operation.removes()));
        Self { operation, row, before, finds, leaves, fault, key_is_doubtful: false }
    }

    /// The first column that an insert of this row would have no value for.
    pub fn unchanged_column(&self) -> Option<usize> {
        self.row.iter().position(|cell| matches!(cell, Cell::Unchanged))
    }
}

/// Gives `row` the cells that it lacks and `earlier` has.
pub fn fill(row: &mut SharedRow, earlier: &[Cell]) {
    for (column, earlier) in earlier.iter().enumerate() {
        if !row[column].is_given() && !matches!(earlier, Cell::Absent) {
            Arc::make_mut(row)[column] = earlier.clone();
        }
    }
}

fn missing_key(finder: &[Cell], Destination { table, key, .. }: &Destination) -> Option<Box<Fault>> {
    if key.columns.is_empty() {
        let is_partial = finder.iter().all(|cell| !cell.is_given()) || finder.contains(&Cell::Unchanged);
        return is_partial
            .then(|| no_key("the table has no key and the record has no whole before image").into());
    }
    let name = &table.columns[*key.columns.iter().find(|column| !finder[**column].is_value())?].name;
    Some(no_key(&format!("the key column `{name}` is NULL or absent")).in_column(name).into())
}

pub fn no_key(what: &str) -> Fault {
    let advice = "if the source has the value, have it send whole before images (REPLICA IDENTITY FULL)";
    Fault::new(Class::NullKey, Step::Check, "null_key", format!("{what}; {advice}"))
}

fn is_blank(cell: &Cell) -> bool {
    match cell {
        Cell::Bool(false)
        | Cell::Int(0)
        | Cell::Date(0)
        | Cell::Time(0)
        | Cell::Timestamp(0)
        | Cell::Instant(0) => true,
        Cell::Text(text) => text.is_empty() || text.starts_with("1970-01-01T00:00:00"),
        Cell::Bytes(bytes) => bytes.is_empty(),
        Cell::Decimal(digits) => decimal::magnitudes(digits).is_none(),
        _ => false,
    }
}
