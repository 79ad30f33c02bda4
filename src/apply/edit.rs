//! A change in the target's terms: filtered, transformed and checked.

use std::sync::Arc;

use super::bind::{Filtered, NO_CONDITION, Part, rule_fault};
use super::identity::Identity;
use super::route::{Destination, Route};
use crate::apply::{Store, store};
use crate::model::{
    Cell, Change, Class, Fault, Image, Notation, Operation, SharedRow, Step, decimal, document,
};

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
    /// Its values in `stack.key`.
    pub group: Option<Identity>,
    /// For either half of a key change, the other half's key.
    pub twin: Option<Box<(Identity, SharedRow)>>,
    /// Every column has a value or NULL. Knowing it spares the writer a look at the row.
    pub is_whole: bool,
    pub fault: Option<Box<Fault>>,
    pub if_missing: IfMissing,
}

/// What it means when an update or a delete finds no row.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum IfMissing {
    Conflict,
    /// `where` has kept the row out.
    Filtered,
    /// The key has been changed already, or the insert that follows will make the row.
    Nothing,
    /// It flags its row in place of deleting it.
    MissingDelete,
    /// Its key may be one of the zeros that Debezium puts into a before image for values that it lacks.
    NoKey,
}

impl Edit {
    /// `None` if the filter takes it. An error is the table's; the row's own fault is in the edit.
    pub fn of(
        change: &Change,
        route: &mut Route,
        destination: &Destination,
    ) -> Result<Option<Self>, Box<Fault>> {
        let change = &*route.view(change);
        let Some((operation, if_missing, mut fault)) = filter(change, route, destination)? else {
            return Ok(None);
        };
        let store = route.rules.settings.store;
        if store == Store::Changelog {
            // A change is logged if its own row passes the filter, as far as that can be told.
            let is_out =
                match change.before.as_ref().filter(|_| change.operation.removes() && !is_only_key(change)) {
                    Some(deleted) => matches!(route.bindings.filter(deleted, destination), Ok(Filtered::Out)),
                    None => operation.removes() && !change.operation.removes(),
                };
            return (!is_out).then(|| store::logged(change, route, destination, fault)).transpose();
        }
        let key = &destination.key.columns;
        let mut bind = |image: Option<&Image>, part| match image {
            Some(image) => route.bindings.row(image, part, destination, &mut fault),
            None => Ok(destination.absent_row()),
        };
        let finder = if key.is_empty() { Part::Whole } else { Part::Key };
        let is_keyed = |row: &SharedRow| !key.is_empty() && key.iter().all(|column| row[*column].is_given());
        let (mut before, mut is_doubtful) = (None, false);
        let mut row = if operation.removes() {
            bind(change.key.as_ref(), Part::Key)?
        } else {
            bind(change.after.as_ref(), Part::Whole)?
        };
        if operation.removes() && !is_keyed(&row) {
            // An update that leaves the filter removes its row, and may have no before image.
            let old =
                bind(change.before.as_ref().or(change.after.as_ref().filter(|_| !key.is_empty())), finder)?;
            is_doubtful = makes_up_zeros(change)
                && change.key.is_some()
                && key.iter().any(|column| !row[*column].is_given() && is_blank(&old[*column]));
            fill(&mut row, &old);
        } else if !key.is_empty() && !is_keyed(&row) {
            fill(&mut row, &bind(change.key.as_ref(), Part::Key)?);
        }
        if change.operation == Operation::Update
            && !operation.removes()
            && (key.is_empty() || change.before.is_some())
        {
            let old = bind(change.before.as_ref(), finder)?;
            if key.is_empty() {
                fill(&mut row, &old);
            }
            // Debezium never changes a record's own key by an update, so zeros in it are made up.
            let is_made_up = makes_up_zeros(change)
                && !key.is_empty()
                && key.iter().all(|c| is_blank(&old[*c]))
                && is_keyed(&bind(change.key.as_ref(), Part::Key)?);
            let is_whole = key.iter().all(|column| old[*column].is_value());
            before = (operation == Operation::Update && is_whole && !is_made_up).then_some(old);
        }
        let twin = change.twin_key.as_deref().map(|twin| bind(Some(twin), Part::Key)).transpose()?;

        let mut edit = Self { if_missing, ..Self::checked(operation, row, before, route, destination) };
        edit.fault = fault.or(edit.fault);
        if is_doubtful {
            edit.if_missing = IfMissing::NoKey;
            if is_only_key(change) {
                (edit.finds, edit.leaves, edit.fault) = (None, None, Some(key_is_not_sent().into()));
            }
        }
        if let Some(mut twin) = twin.filter(|_| !key.is_empty()) {
            route.checks.fit(&mut twin, &destination.table);
            edit.twin = Identity::of(&twin, destination)
                .filter(|other| Some(*other) != edit.finds)
                .map(|other| (other, twin).into());
        }
        Ok(Some(if store == Store::SoftDelete {
            store::soft_deleting(edit, route, destination)
        } else {
            edit
        }))
    }

    pub fn checked(
        operation: Operation,
        mut row: SharedRow,
        mut before: Option<SharedRow>,
        route: &Route,
        destination: &Destination,
    ) -> Self {
        let (table, checks, is_keyless) =
            (&destination.table, route.checks, destination.key.columns.is_empty());
        let misfit =
            checks.fit(&mut row, table).or(before.as_mut().and_then(|before| checks.fit(before, table)));
        let leaves = Identity::of(&row, destination);
        let finds = before.as_ref().map_or(leaves, |before| Identity::of(before, destination));
        before.take_if(|_| finds == leaves && !is_keyless);
        let needs_key = !matches!(operation, Operation::Insert | Operation::Upsert);
        let mut fault =
            (if needs_key { missing_key(before.as_ref().unwrap_or(&row), destination) } else { None })
                .or(misfit);
        if !operation.removes() {
            fault = fault
                .or_else(|| checks.nulls(&row, table))
                .or_else(|| failed_assertion(&row, route, destination));
        }
        let group =
            if route.stack_key.is_empty() { None } else { Identity::over(&row, &route.stack_key, table) };
        Self {
            operation,
            is_whole: row.iter().all(Cell::is_given),
            row,
            before,
            finds,
            leaves,
            group,
            twin: None,
            fault,
            if_missing: IfMissing::Conflict,
        }
    }

    /// The same change with other rows. A rule that failed before the check may have left no mark in them.
    pub fn with_rows(
        &self,
        operation: Operation,
        row: SharedRow,
        before: Option<SharedRow>,
        route: &Route,
        destination: &Destination,
    ) -> Self {
        let new = Self::checked(operation, row, before, route, destination);
        let fault = self.fault.clone().filter(|fault| fault.step < Step::Check).or(new.fault);
        Self { fault, if_missing: self.if_missing, ..new }
    }

    /// The key as a person reads it, or the whole row where there is none.
    pub fn key_json(&self, destination: &Destination) -> String {
        let is_key =
            |column: &usize| destination.key.columns.is_empty() || destination.key.columns.contains(column);
        let columns = (0..self.row.len()).filter(is_key);
        Cell::object(columns.map(|column| (&*destination.table.columns[column].name, &self.row[column])))
    }

    /// The row under which later changes meet it once it is parked. In a table with no key, a delete leaves none.
    pub fn parking_key(&self, destination: &Destination) -> Option<Identity> {
        self.leaves.filter(|_| !(self.operation.removes() && destination.key.columns.is_empty()))
    }

    /// The delete of a key change, as the update of the key that it really is.
    pub fn as_key_change(&self, route: &Route, destination: &Destination) -> Option<Self> {
        let (_, new_key) = &**self.twin.as_ref().filter(|_| self.operation.removes())?;
        let edit =
            Self::checked(Operation::Update, new_key.clone(), Some(self.row.clone()), route, destination);
        Some(Self { if_missing: IfMissing::Nothing, ..edit })
    }

    /// As a change that is no conflict, whatever it finds.
    pub fn lenient(&self) -> Self {
        let operation = match self.operation {
            Operation::Delete => Operation::Tombstone,
            Operation::Insert | Operation::Update
                if self.before.is_none() && self.if_missing == IfMissing::Conflict =>
            {
                Operation::Upsert
            }
            other => other,
        };
        Self { operation, ..self.clone() }
    }

    /// The key that an update takes its row away from.
    pub fn old_key(&self) -> Option<Identity> {
        self.finds.filter(|_| self.before.is_some() && self.finds != self.leaves)
    }

    /// The key that an update takes its row to.
    pub fn new_key(&self) -> Option<Identity> {
        self.old_key().and(self.leaves)
    }

    /// Whether it is the delete of a key change.
    pub fn is_delete_half(&self) -> bool {
        self.twin.is_some() && self.operation.removes()
    }

    pub fn lacks_cells(&self) -> bool {
        self.unchanged_column().is_some()
    }

    /// The first column that an insert of this row would have no value for.
    pub fn unchanged_column(&self) -> Option<usize> {
        if self.is_whole { None } else { self.row.iter().position(|cell| matches!(cell, Cell::Unchanged)) }
    }
}

/// The operation that is left after `where`: an update that leaves the filter deletes, and one that enters it inserts.
#[expect(clippy::type_complexity)]
fn filter(
    change: &Change,
    route: &mut Route,
    destination: &Destination,
) -> Result<Option<(Operation, IfMissing, Option<Box<Fault>>)>, Box<Fault>> {
    use {Filtered::*, Operation::*};
    let operation = change.operation;
    if route.rules.settings.filter.is_none() {
        return Ok(Some((operation, IfMissing::Conflict, None)));
    }
    // Only a table with no key can count on a whole before image.
    let is_keyless = destination.key.columns.is_empty() && route.rules.settings.store != Store::Changelog;
    let mut test =
        |image: Option<&Image>| image.map(|image| route.bindings.filter(image, destination)).transpose();
    let (was, is) = (
        test(change.before.as_ref().filter(|_| is_keyless))?,
        test(change.after.as_ref().filter(|_| !operation.removes()))?,
    );
    let (operation, if_missing) = match (operation, was, is) {
        (_, Some(Faulty(fault)), _) | (.., Some(Faulty(fault))) => {
            return Ok(Some((operation, IfMissing::Conflict, Some(fault))));
        }
        (Update, Some(Out), Some(In)) => (Insert, IfMissing::Conflict),
        (_, Some(Out), _) | (Insert, _, Some(Out)) => return Ok(None),
        (Upsert, _, Some(Out)) if is_keyless => return Ok(None),
        (Update, Some(_), Some(Out)) => (Delete, IfMissing::Conflict),
        _ if is_keyless => (operation, IfMissing::Conflict),
        (Delete | Tombstone, ..) | (.., Some(Out)) => (Tombstone, IfMissing::Filtered),
        (Update, _, Some(AsBefore)) => (Update, IfMissing::Filtered),
        (Update, ..) => (Upsert, IfMissing::Conflict),
        _ => (operation, IfMissing::Conflict),
    };
    Ok(Some((operation, if_missing, None)))
}

/// Like a CHECK, an assertion passes when it is NULL, or when nothing that it reads has changed.
fn failed_assertion(row: &[Cell], route: &Route, destination: &Destination) -> Option<Box<Fault>> {
    route.rules.settings.assert.iter().find_map(|(name, condition)| {
        let cell = |input: &String| {
            destination.table.column(input).map_or(Cell::Absent, |column| row[column].clone())
        };
        let rule = || format!("assert.{name}");
        let fault = match condition.evaluate(&condition.inputs.iter().map(cell).collect::<Vec<_>>()) {
            Ok(Cell::Bool(true) | Cell::Null | Cell::Unchanged) => return None,
            Ok(Cell::Bool(false)) => {
                Fault::new(Class::Data, Step::Check, &rule(), format!("the row breaks the rule `{}`", rule()))
            }
            Ok(_) => rule_fault(Step::Check, &rule(), NO_CONDITION),
            Err(error) => rule_fault(Step::Check, &rule(), error),
        };
        Some(if let [only] = &condition.inputs[..] { fault.in_column(only) } else { fault }.into())
    })
}

/// Gives `row` the cells that it lacks and `earlier` has.
pub fn fill(row: &mut SharedRow, earlier: &[Cell]) {
    let mut padding = document::MOST_PADDING;
    for (column, earlier) in earlier.iter().enumerate() {
        if let Cell::Patch(patches) = &row[column] {
            Arc::make_mut(row)[column] = document::patched(earlier, patches, &mut padding);
        } else if !row[column].is_given() && !matches!(earlier, Cell::Absent) {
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

pub fn key_is_not_sent() -> Fault {
    no_key("the before image does not hold the target's key")
}

fn no_key(what: &str) -> Fault {
    let advice = "if the source has the value, have it send whole before images (REPLICA IDENTITY FULL)";
    Fault::new(Class::NullKey, Step::Check, "null_key", format!("{what}; {advice}"))
}

fn makes_up_zeros(change: &Change) -> bool {
    change.image().is_some_and(|image| image.shape.notation == Notation::Connect)
}

/// Whether the before image has nothing but the record's key, NULLs and zeros.
pub fn is_only_key(change: &Change) -> bool {
    let (Some(key), Some(before)) = (&change.key, &change.before) else { return false };
    let mut fields = before.shape.fields.iter().zip(&*before.cells);
    makes_up_zeros(change)
        && fields.all(|(field, cell)| {
            !cell.is_value() || is_blank(cell) || key.shape.fields.iter().any(|own| own.name == field.name)
        })
}

fn is_blank(cell: &Cell) -> bool {
    match cell {
        Cell::Bool(false)
        | Cell::Int(0)
        | Cell::Date(0)
        | Cell::Time(0)
        | Cell::Timestamp(0)
        | Cell::Instant(0) => true,
        Cell::Text(text) => ["", "AA=="].contains(&&**text) || text.starts_with("1970-01-01T00:00:00"),
        Cell::Bytes(bytes) => bytes.is_empty(),
        Cell::Decimal(digits) => decimal::magnitudes(digits).is_none(),
        Cell::Float(value) => *value == 0.0,
        _ => false,
    }
}
