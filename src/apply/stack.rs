//! The error stack as a batch sees it: the open exceptions of its keys, and those that it adds.

use std::borrow::Cow;

use foldhash::{HashMap, HashSet};

use super::check::Checks;
use super::edit::{self, Edit};
use super::identity::Identity;
use super::job::{Item, Work};
use super::route::{Destination, Router};
use crate::format::Decoder;
use crate::ledger::{Ledger, Parked, ParkedState};
use crate::model::{Cell, Class, Content, Fault, Operation, Record, Step};
use crate::target::{Result, Target};

pub struct Exception {
    pub provenance: Provenance,
    pub destination: usize,
    pub state: ParkedState,
    pub class: Class,
    /// `None` for a record that could not be put into the table's terms.
    pub edit: Option<Edit>,
    /// The records that `edit` is made of, oldest first.
    pub parts: Vec<Part>,
    pub is_closed: bool,
}

pub enum Provenance {
    Ledger { id: String },
    Batch { item: usize, fault: Box<Fault> },
}

#[derive(Clone)]
pub struct Part {
    pub record: Record,
    /// Which columns it gives. One more at the end says whether it gives the row to look for.
    gives: Vec<bool>,
}

#[derive(Default)]
pub struct Stack {
    pub exceptions: Vec<Exception>,
    index: HashMap<(usize, Identity), Vec<usize>>,
    closed: Vec<usize>,
    /// The destinations that have been truncated.
    pub emptied: Vec<usize>,
}

#[derive(Clone, Copy)]
pub struct Mark {
    exceptions: usize,
    closed: usize,
    emptied: usize,
}

impl Part {
    pub fn new(record: &Record, edit: Option<&Edit>) -> Self {
        let gives = edit
            .into_iter()
            .flat_map(|edit| edit.row.iter().map(Cell::is_given).chain([edit.before.is_some()]));
        Self { record: record.clone(), gives: gives.collect() }
    }
}

impl Exception {
    /// The row under which later changes meet it. In a table with no key, a delete leaves none.
    pub fn identity(&self, destination: &Destination) -> Option<Identity> {
        let is_twins = |edit: &&Edit| edit.operation.removes() && destination.key.columns.is_empty();
        self.edit.as_ref().filter(|edit| !is_twins(edit))?.leaves
    }
}

impl Stack {
    /// Reads the pending exceptions of the items' keys. A table that has none costs one query.
    pub async fn load(
        ledger: &Ledger,
        target: &mut dyn Target,
        router: &mut Router,
        decoder: &mut dyn Decoder,
        items: &[Item<'_>],
    ) -> Result<Self> {
        let edits = || {
            items.iter().filter_map(|item| {
                if let Work::Edit(edit) = &item.work { Some((item.route, edit)) } else { None }
            })
        };
        let mut stack = Self::default();
        let mut loaded = HashSet::default();
        for route in edits().map(|(route, _)| route).collect::<HashSet<_>>() {
            let destination = router.routes[route].destination;
            let label = router.destinations[destination].label.clone();
            if !loaded.insert(destination) || !ledger.has_pending(target, &label).await? {
                continue;
            }
            let keys = edits().filter(|(route, _)| router.routes[*route].destination == destination);
            let keys: HashMap<_, _> =
                keys.filter_map(|(_, edit)| edit.finds).map(|key| (key.stored(), key)).collect();
            for parked in ledger.pending_for(target, &label, keys.keys().copied().collect()).await? {
                let key = parked.key_hash.map(|hash| keys[&hash]);
                stack.push(revive(parked, route, router, decoder), key);
            }
        }
        Ok(stack)
    }

    pub fn push(&mut self, exception: Exception, key: Option<Identity>) {
        if let Some(key) = key {
            self.index.entry((exception.destination, key)).or_default().push(self.exceptions.len());
        }
        self.exceptions.push(exception);
    }

    /// The pending exceptions that come before an edit of the same row, oldest first.
    pub fn met_by(&self, destination: usize, edit: &Edit, is_keyless: bool) -> Vec<usize> {
        let Some(known) = edit.finds.and_then(|key| self.index.get(&(destination, key))) else {
            return Vec::new();
        };
        let is_new_row = matches!(edit.operation, Operation::Insert | Operation::Upsert);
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

    /// What an edit amounts to together with the exceptions that it meets. `None` if that is nothing:
    /// the delete of a row that never landed.
    pub fn absorb<'a>(
        &self,
        met: &[usize],
        edit: &'a Edit,
        checks: Checks,
        destination: &Destination,
    ) -> Option<Cow<'a, Edit>> {
        use Operation::*;
        if met.is_empty() {
            return Some(Cow::Borrowed(edit));
        }
        let Edit { mut operation, mut row, mut before, .. } = edit.clone();
        for exception in met.iter().rev().map(|index| &self.exceptions[*index]) {
            let Some(earlier) = &exception.edit else {
                let message = "the row's open exception no longer fits the table, so its unchanged values are not known";
                let lost = edit
                    .unchanged_column()
                    .map(|_| Fault::new(Class::Data, Step::Check, "unchanged", message).into());
                return Some(Cow::Owned(Edit { fault: edit.fault.clone().or(lost), ..edit.clone() }));
            };
            // After a conflict the target's row is as the later change expects it. After bad data it is one step behind.
            let is_behind = exception.state == ParkedState::Held || !exception.class.is_conflict();
            match (earlier.operation, operation) {
                (Delete | Tombstone, Insert) if is_behind => operation = Upsert,
                (Delete | Tombstone, _) => {}
                (Insert | Upsert, Delete | Tombstone) if is_behind => {
                    if edit.fault.is_some() || destination.key.columns.is_empty() {
                        return None;
                    }
                    operation = Tombstone;
                }
                (_, Delete | Tombstone) => row = earlier.before.clone().unwrap_or(row),
                (Insert | Upsert, Update) if is_behind => (operation, before) = (earlier.operation, None),
                _ => before = earlier.before.clone().or(before),
            }
            if earlier.operation.removes() {
                break;
            } else if !operation.removes() {
                edit::fill(&mut row, &earlier.row);
            }
        }
        Some(Cow::Owned(Edit::checked(operation, row, before, checks, destination)))
    }

    /// The records of the exceptions met and then `own`, less those that give nothing any more:
    /// a row that is rejected for ever must not grow for ever.
    pub fn parts(&self, met: &[usize], own: Part) -> Vec<Part> {
        let mut covered = own.gives.clone();
        let mut parts = vec![own];
        let earlier: Vec<_> = met.iter().flat_map(|index| &self.exceptions[*index].parts).collect();
        for (age, part) in earlier.into_iter().enumerate().rev() {
            let gives_old_row = age == 0 && part.gives.last() == Some(&true);
            if gives_old_row || part.gives.iter().zip(&covered).any(|(gives, covered)| *gives && !covered) {
                covered.iter_mut().zip(&part.gives).for_each(|(covered, gives)| *covered |= gives);
                parts.insert(0, part.clone());
            }
        }
        parts
    }

    pub fn close(&mut self, indexes: &[usize]) {
        for index in indexes {
            self.exceptions[*index].is_closed = true;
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
        Mark { exceptions: self.exceptions.len(), closed: self.closed.len(), emptied: self.emptied.len() }
    }

    pub fn undo(&mut self, mark: Mark) {
        for index in self.closed.drain(mark.closed..) {
            self.exceptions[index].is_closed = false;
        }
        for exception in self.exceptions.drain(mark.exceptions..) {
            let key = exception.edit.and_then(|edit| edit.leaves);
            if let Some(known) = key.and_then(|key| self.index.get_mut(&(exception.destination, key))) {
                known.retain(|index| *index < mark.exceptions);
            }
        }
        self.emptied.truncate(mark.emptied);
    }
}

/// Puts a parked change's records through today's topology and catalog.
fn revive(parked: Parked, route: usize, router: &mut Router, decoder: &mut dyn Decoder) -> Exception {
    let route = &mut router.routes[route];
    let destination = &router.destinations[route.destination];
    let mut read = |record| match decoder.decode(record) {
        Content::Change(change) => Edit::of(&change, route, destination).ok(),
        _ => None,
    };
    let edits: Vec<_> = parked.records.iter().map(&mut read).collect();
    let parts =
        parked.records.iter().zip(&edits).map(|(record, edit)| Part::new(record, edit.as_ref())).collect();
    let edit = edits.into_iter().collect::<Option<Vec<_>>>().zip(parked.summary.operation).map(
        |(edits, operation)| {
            let before = edits[0]
                .before
                .clone()
                .filter(|_| !matches!(operation, Operation::Insert | Operation::Upsert));
            let mut row = destination.absent_row();
            edits.iter().rev().for_each(|earlier| edit::fill(&mut row, &earlier.row));
            match before {
                Some(before) if operation.removes() => {
                    Edit::checked(operation, before, None, route.checks, destination)
                }
                before => Edit::checked(operation, row, before, route.checks, destination),
            }
        },
    );
    let (summary, destination) = (parked.summary, route.destination);
    let provenance = Provenance::Ledger { id: summary.id };
    Exception {
        provenance,
        destination,
        state: summary.state,
        class: summary.class,
        edit,
        parts,
        is_closed: false,
    }
}
