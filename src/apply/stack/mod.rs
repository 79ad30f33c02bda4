//! The error stack as a batch sees it: the open exceptions of its keys, and those that it adds.

mod absorb;
mod load;

use std::time::Instant;

use foldhash::HashMap;

use crate::apply::edit::Edit;
use crate::apply::identity::Identity;
use crate::apply::route::Router;
use crate::ledger::{Parked, ParkedState, Summary};
use crate::model::{Cell, Class, Fault, Need, Operation, Record};

pub struct Exception {
    pub provenance: Provenance,
    pub destination: usize,
    pub state: ParkedState,
    /// The row under which later changes meet it.
    pub key: Option<Identity>,
    /// `None` for a record that could not be put into the table's terms.
    pub edit: Option<Edit>,
    /// The records that `edit` is made of, oldest first.
    pub parts: Vec<Part>,
    pub has_absorbed: bool,
    pub is_closed: bool,
    /// A change is held behind it, so a replay at the same moment must not close it unaware.
    pub is_relied_on: bool,
}

pub enum Provenance {
    Ledger(Box<Parked>),
    Batch { item: usize, fault: Box<Fault> },
}

/// How many of a table's changes are parked and not closed.
#[derive(Debug, Clone, Copy, Default)]
pub struct Pending {
    pub all: i64,
    pub waiting: i64,
    counted_at: Option<Instant>,
}

#[derive(Clone)]
pub struct Part {
    pub record: Record,
    /// Which columns it gives. One more at the end says whether it gives the row to look for.
    gives: Vec<bool>,
    /// It changes parts of values, so earlier records still count for the columns that it gives.
    has_patches: bool,
}

#[derive(Default)]
pub struct Stack {
    pub exceptions: Vec<Exception>,
    index: HashMap<(usize, Identity), Vec<usize>>,
    /// The same by `stack.key`.
    groups: HashMap<(usize, Identity), Vec<usize>>,
    /// Those that are to move a row to another key, by its old one.
    moves: HashMap<(usize, Identity), Vec<usize>>,
    /// Those of them that have lost that row, each with the edit that it had.
    pub stranded: Vec<(usize, Edit)>,
    /// By destination, with this batch's changes.
    pub pending: Vec<Pending>,
    closed: Vec<usize>,
    /// The destinations that have been truncated.
    pub emptied: Vec<usize>,
}

#[derive(Clone, Copy)]
pub struct Mark {
    exceptions: usize,
    closed: usize,
    stranded: usize,
    emptied: usize,
}

impl Part {
    pub fn new(record: &Record, edit: Option<&Edit>) -> Self {
        let gives_old_row = |edit: &Edit| edit.before.is_some() || edit.is_delete_half();
        let gives = edit
            .into_iter()
            .flat_map(|edit| edit.row.iter().map(Cell::is_given).chain([gives_old_row(edit)]));
        Self {
            record: record.clone(),
            gives: gives.collect(),
            has_patches: edit.is_some_and(|edit| edit.row.iter().any(|cell| matches!(cell, Cell::Patch(_)))),
        }
    }
}

impl Exception {
    pub fn new(
        provenance: Provenance,
        destination: usize,
        state: ParkedState,
        key: Option<Identity>,
        edit: Option<Edit>,
        parts: Vec<Part>,
    ) -> Self {
        Self {
            provenance,
            destination,
            state,
            key,
            edit,
            parts,
            has_absorbed: false,
            is_closed: false,
            is_relied_on: false,
        }
    }

    pub fn class(&self) -> Class {
        match &self.provenance {
            Provenance::Ledger(parked) => parked.summary.class,
            Provenance::Batch { fault, .. } => fault.class,
        }
    }

    pub fn group(&self) -> Option<Identity> {
        self.edit.as_ref()?.group
    }

    pub fn summary(&self) -> Option<&Summary> {
        if let Provenance::Ledger(parked) = &self.provenance { Some(&parked.summary) } else { None }
    }

    pub fn lacks_unique_value(&self) -> bool {
        matches!(&self.provenance, Provenance::Batch { fault, .. } if fault.need == Some(Need::FreeValue))
    }
}

impl Stack {
    pub fn new(router: &Router) -> Self {
        Self {
            pending: router.destinations.iter().map(|destination| destination.pending).collect(),
            ..Self::default()
        }
    }

    pub fn push(&mut self, exception: Exception) {
        let index = self.exceptions.len();
        for (map, key) in self.indexes(&exception) {
            key.into_iter().for_each(|key| map.entry((exception.destination, key)).or_default().push(index));
        }
        self.exceptions.push(exception);
        self.count(index, 1);
    }

    #[expect(clippy::type_complexity)]
    fn indexes(
        &mut self,
        exception: &Exception,
    ) -> [(&mut HashMap<(usize, Identity), Vec<usize>>, Option<Identity>); 3] {
        let old_key = exception.edit.as_ref().and_then(Edit::old_key);
        [(&mut self.index, exception.key), (&mut self.groups, exception.group()), (&mut self.moves, old_key)]
    }

    /// A later change has taken the row at this key. What was to move that row must now make its own,
    /// or a replay would move the newer one. `is_earlier` is asked about those from the ledger.
    pub fn strand(&mut self, destination: usize, key: Identity, is_earlier: impl Fn(&Summary) -> bool) {
        for index in self.moves.get(&(destination, key)).into_iter().flatten() {
            let exception = &mut self.exceptions[*index];
            let is_due = !exception.is_closed && exception.summary().is_none_or(&is_earlier);
            if let Some(edit) = exception.edit.as_mut().filter(|edit| is_due && edit.before.is_some()) {
                let own_row =
                    Edit { operation: Operation::Upsert, before: None, finds: edit.leaves, ..edit.clone() };
                self.stranded.push((*index, std::mem::replace(edit, own_row)));
            }
        }
    }

    /// The pending changes, other than those that the edit meets, for which the target is behind the source at a key
    /// that it needs: they are to move a row away from there, or concern the key to which it moves one.
    pub fn in_the_way(&self, destination: usize, edit: &Edit, met: &[usize]) -> Vec<usize> {
        let moved_to =
            edit.new_key().or(edit.twin.as_ref().filter(|_| edit.is_delete_half()).map(|twin| twin.0));
        let places = [(&self.moves, edit.finds), (&self.moves, moved_to), (&self.index, moved_to)];
        let found =
            places.into_iter().filter_map(|(map, key)| map.get(&(destination, key?))).flatten().copied();
        // What has been stranded moves nothing any more.
        let counts = |one: &Exception| {
            !one.is_closed
                && (one.key == moved_to || one.edit.as_ref().is_some_and(|edit| edit.before.is_some()))
        };
        found.filter(|index| !met.contains(index) && counts(&self.exceptions[*index])).collect()
    }

    fn count(&mut self, index: usize, step: i64) {
        let exception = &self.exceptions[index];
        let pending = &mut self.pending[exception.destination];
        pending.all += step;
        pending.waiting += if exception.state == ParkedState::Waiting { step } else { 0 };
    }

    fn pending_at(&self, destination: usize, row: Identity) -> impl Iterator<Item = &Exception> {
        let known = self.index.get(&(destination, row)).into_iter().flatten();
        known.map(|index| &self.exceptions[*index]).filter(|exception| !exception.is_closed)
    }

    pub fn is_waiting(&self, destination: usize, row: Identity) -> bool {
        self.pending_at(destination, row).any(|exception| exception.state == ParkedState::Waiting)
    }

    /// Whether the row is an exception that needs unchanged cells from the row that is to move to its key.
    pub fn lacks_cells(&self, destination: usize, row: Identity) -> bool {
        let lacks = |edit: &Edit| edit.operation != Operation::Update && edit.lacks_cells();
        self.pending_at(destination, row).any(|exception| {
            exception.state != ParkedState::Waiting && exception.edit.as_ref().is_some_and(lacks)
        })
    }

    /// By destination, the first item of this batch that is an open exception.
    pub fn first_open(&self) -> HashMap<usize, usize> {
        let open =
            self.exceptions.iter().rev().filter(|one| !one.is_closed && one.state == ParkedState::Open);
        let item = |one: &Exception| match one.provenance {
            Provenance::Batch { item, .. } => Some((one.destination, item)),
            Provenance::Ledger(_) => None,
        };
        open.filter_map(item).collect()
    }

    /// The last exception of the edit's `stack.key`.
    pub fn in_group(&self, destination: usize, edit: &Edit) -> Option<usize> {
        let holds = |index: &usize| {
            !self.exceptions[*index].is_closed && self.exceptions[*index].state != ParkedState::Waiting
        };
        self.groups.get(&(destination, edit.group?))?.iter().copied().rfind(holds)
    }

    /// The row's last pending change, if this batch has held it and it moves no row. For a parked change, only
    /// where none from the ledger may stand between the two.
    pub fn just_held(&self, destination: usize, edit: &Edit, is_parked: bool) -> Option<usize> {
        let known = self.index.get(&(destination, edit.finds?))?;
        let (first, last) = (&self.exceptions[*known.first()?], &self.exceptions[*known.last()?]);
        let is_held = last.state == ParkedState::Held && last.summary().is_none() && !last.is_closed;
        let is_plain = last.edit.as_ref().is_some_and(|edit| edit.before.is_none());
        known.last().copied().filter(|_| is_held && is_plain && !(is_parked && first.summary().is_some()))
    }

    /// The pending exceptions that come before an edit of the same row, oldest first.
    pub fn met_by(&self, destination: usize, edit: &Edit, is_keyless: bool) -> Vec<usize> {
        let Some(known) = edit.finds.and_then(|key| self.index.get(&(destination, key))) else {
            return Vec::new();
        };
        let is_new_row =
            matches!(edit.operation, Operation::Insert | Operation::Upsert) && edit.twin.is_none();
        // An insert has nothing to do with its twin, nor with a row that was to move to its key.
        let concerns = |exception: &Exception| {
            !is_new_row || (!is_keyless && exception.edit.as_ref().is_none_or(|edit| edit.before.is_none()))
        };
        let pending = known
            .iter()
            .copied()
            .filter(|i| !self.exceptions[*i].is_closed && concerns(&self.exceptions[*i]));
        pending.take(if is_keyless { 1 } else { usize::MAX }).collect()
    }

    pub fn close(&mut self, indexes: &[usize]) {
        for index in indexes {
            self.exceptions[*index].is_closed = true;
            self.count(*index, -1);
        }
        self.closed.extend(indexes);
    }

    pub fn close_all(&mut self, destination: usize) {
        let is_pending = |index: &usize| {
            self.exceptions[*index].destination == destination && !self.exceptions[*index].is_closed
        };
        self.close(&(0..self.exceptions.len()).filter(is_pending).collect::<Vec<_>>());
        self.emptied.push(destination);
    }

    pub fn mark(&self) -> Mark {
        Mark {
            exceptions: self.exceptions.len(),
            closed: self.closed.len(),
            stranded: self.stranded.len(),
            emptied: self.emptied.len(),
        }
    }

    pub fn undo(&mut self, mark: Mark) {
        for (index, edit) in self.stranded.split_off(mark.stranded) {
            self.exceptions[index].edit = Some(edit);
        }
        for index in self.closed.split_off(mark.closed) {
            self.exceptions[index].is_closed = false;
            self.count(index, 1);
        }
        for index in (mark.exceptions..self.exceptions.len()).rev() {
            self.count(index, -1);
            let exception = self.exceptions.pop().expect("there is one at this index");
            for (map, key) in self.indexes(&exception) {
                key.and_then(|key| map.get_mut(&(exception.destination, key))?.pop());
            }
        }
        self.emptied.truncate(mark.emptied);
    }
}
