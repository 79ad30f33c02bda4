//! Takes a change past its key's pending changes and the other half of its key change.

use std::borrow::Cow;

use super::{Cut, Fold, row_not_moved};
use crate::apply::Outcome;
use crate::apply::books::Subject;
use crate::apply::edit::Edit;
use crate::apply::job::Purpose;
use crate::apply::stack::{Exception, Provenance};
use crate::ledger::ParkedState;
use crate::model::{Class, Fault, Need, Operation, Step};
use crate::policy::{Action, LaterChanges};

const KEY_IN_USE: &str = "key_in_use";

impl<'a> Fold<'a, '_> {
    /// Takes the edit past the error stack and the checks.
    pub(super) fn edit(&mut self, item: usize, own: &'a Edit) -> Result<(), Cut> {
        let (route, destination, stack) =
            (self.job.route(item), self.job.destination(item), &self.books.stack);
        // What is held behind a held change has no need of all those before that.
        let holds = route.policy().later_changes == LaterChanges::Hold && !destination.key.columns.is_empty();
        let just_held =
            stack.just_held(route.destination, own, self.job.parked(item).is_some()).filter(|_| holds);
        let met = just_held.map_or_else(|| self.met_by(item, own), |last| vec![last]);
        let alone = || Subject { edit: Cow::Borrowed(own), met: vec![] };
        let last = met.last().map(|index| &stack.exceptions[*index]);
        if own.operation == Operation::Tombstone
            && last.and_then(|last| last.edit.as_ref()).is_some_and(|e| e.operation.removes())
        {
            self.books.outcomes.push(Outcome::Ignored);
            return Ok(());
        }
        // Another row may have taken an old version's unique value for good, so a replay goes on to the next version.
        let is_outdated =
            self.job.purpose == Purpose::Replay && last.is_some_and(Exception::lacks_unique_value);
        let in_the_way = self.in_the_way(item, own, &met);
        let holder = in_the_way
            .iter()
            .chain(&met)
            .copied()
            .rfind(|index| stack.exceptions[*index].state != ParkedState::Waiting);
        let holder = holder.or_else(|| stack.in_group(route.destination, own)).filter(|_| !is_outdated);
        if let Some(holder) = holder.filter(|_| route.policy().later_changes == LaterChanges::Hold) {
            let why = Fault::new(
                stack.exceptions[holder].class(),
                Step::Check,
                "held",
                "it waits behind an open exception of its key",
            );
            self.books.stack.exceptions[holder].is_relied_on = true;
            self.books.put_off(ParkedState::Held, why.into(), alone());
            return Ok(());
        }
        if self.must_yield(item, own, &in_the_way) {
            let why = key_in_use();
            match in_the_way.iter().all(|index| stack.exceptions[*index].state == ParkedState::Waiting) {
                true => self.books.put_off(
                    ParkedState::Waiting,
                    Fault { class: Class::Data, ..why }.into(),
                    alone(),
                ),
                false => self.reject(why.into(), None),
            }
            return Ok(());
        }
        let Some(edit) = self.past_twins(item, own, &met) else {
            let why = Fault::new(
                Class::Data,
                Step::Write,
                "key_change",
                "it waits for the other half of a key change",
            );
            self.books.put_off(ParkedState::Waiting, why.into(), alone());
            return Ok(());
        };
        let refusal = self.findings.refused.get(&item).or(self.findings.of_twin.get(&item));
        // The row moves as it is, which frees its old key. The insert takes over the exceptions of both keys.
        let met = match self.job.items[item].twin {
            Some(insert)
                if insert > item
                    && !edit.operation.removes()
                    && refusal.or(edit.fault.as_ref()).is_none() =>
            {
                Vec::new()
            }
            Some(delete) if delete < item && self.books.outcomes[delete] == Outcome::Applied => {
                let old_key = self.job.items[delete].edit().expect("a half is an edit");
                [self.met_by(delete, old_key), met].concat()
            }
            _ => met,
        };
        let Some(edit) = self.books.stack.absorb(&met, edit, route, destination) else {
            self.books.accept(&met);
            return Ok(());
        };
        // Where the row has not moved, what has its new key is another row.
        let is_left_behind = self.job.items[item]
            .twin
            .is_some_and(|delete| delete < item && self.books.outcomes[delete] != Outcome::Applied);
        let lost = (is_left_behind && edit.before.is_none() && edit.lacks_cells()).then(row_not_moved);
        match refusal.or(edit.fault.as_ref()).cloned().or(lost) {
            Some(fault) => self.reject(fault, Some(Subject { edit, met })),
            None => self.sound(item, Subject { edit, met })?,
        }
        Ok(())
    }

    /// The pending changes of the edit's row that came before the item. A parked one may have later ones too:
    /// another member may just have parked them, and a record that cannot be put into the table's terms absorbs nothing.
    pub(super) fn met_by(&self, item: usize, edit: &Edit) -> Vec<usize> {
        let is_keyless = self.job.destination(item).key.columns.is_empty();
        let mut met = self.books.stack.met_by(self.job.route(item).destination, edit, is_keyless);
        if is_keyless || met.is_empty() || self.job.parked(item).is_none() {
            return met;
        }
        let exceptions = &self.books.stack.exceptions;
        // A key change from another partition may have been parked after what follows it in this one, unless it yields to that.
        let has_crossed = |index: usize| match &exceptions[index].provenance {
            Provenance::Ledger(other) => {
                other.hashes.other_row.is_some()
                    && other.summary.origin.partition != self.job.origin(item).partition
                    && other.summary.code != KEY_IN_USE
            }
            Provenance::Batch { .. } => false,
        };
        met.retain(|index| self.came_before(*index, item) || has_crossed(*index));
        // One that has just failed again may be older than those from the ledger.
        if met.iter().any(|index| exceptions[*index].summary().is_some()) {
            met.sort_by_key(|index| match &exceptions[*index].provenance {
                Provenance::Ledger(other) => Some(other.summary.age()),
                Provenance::Batch { item, .. } => self.job.parked(*item).map(|other| other.summary.age()),
            });
        }
        met
    }

    fn came_before(&self, exception: usize, item: usize) -> bool {
        self.books.stack.exceptions[exception].summary().is_none_or(|other| self.job.is_earlier(other, item))
    }

    /// Those that came before it. In a table with no key, no change moves a row.
    fn in_the_way(&self, item: usize, edit: &Edit, met: &[usize]) -> Vec<usize> {
        if self.books.stack.exceptions.is_empty() || self.job.destination(item).key.columns.is_empty() {
            return Vec::new();
        }
        let mut found = self.books.stack.in_the_way(self.job.route(item).destination, edit, met);
        found.retain(|index| self.came_before(*index, item));
        found
    }

    /// Whether the edit could mix up two rows that have had the same key. It cannot if it only removes one, or if it
    /// is sure to replace a row whose pending move can do without it.
    fn must_yield(&self, item: usize, edit: &Edit, in_the_way: &[usize]) -> bool {
        let replaces = || {
            let resolves = || self.job.route(item).policy().action(Class::DuplicateInsert) == Action::Update;
            (edit.operation == Operation::Upsert || (edit.operation == Operation::Insert && resolves()))
                && edit.fault.is_none()
                && !edit.lacks_cells()
                && !self.findings.refused.contains_key(&item)
                && !self.findings.breaches.contains_key(&item)
        };
        let needs_its_row =
            |index: &usize| self.books.stack.exceptions[*index].edit.as_ref().is_some_and(Edit::lacks_cells);
        !in_the_way.is_empty()
            && !edit.operation.removes()
            && (!replaces() || in_the_way.iter().any(needs_its_row))
    }

    /// What the edit is in the light of key changes. `None` if it must wait for one, since nothing may overtake a half.
    fn past_twins(&self, item: usize, edit: &'a Edit, met: &[usize]) -> Option<Cow<'a, Edit>> {
        let (own, route, stack) = (&self.job.items[item], self.job.route(item), &self.books.stack);
        let is_waiting_half = |index: &usize| {
            let earlier = &stack.exceptions[*index];
            earlier.state == ParkedState::Waiting
                && earlier.edit.as_ref().is_some_and(|edit| edit.twin.is_some())
        };
        let Some((other_key, _)) = edit.twin.as_deref() else {
            return (!met.iter().any(is_waiting_half)).then_some(Cow::Borrowed(edit));
        };
        let is_ready = match own.twin {
            _ if self.books.has_waiting(met) => return None,
            Some(insert) if insert > item => !stack.is_waiting(route.destination, *other_key),
            Some(delete) => self.books.outcomes[delete] != Outcome::Waiting,
            None => false,
        };
        // Once the delete has moved the row, the insert updates it. A half that goes alone is no conflict either.
        // A row with open exceptions is not worth moving if the insert brings all of it anew.
        let needs_old_row =
            |insert: usize| met.is_empty() || self.job.items[insert].edit().is_some_and(Edit::lacks_cells);
        let moved = edit.as_key_change(route, self.job.destination(item)).filter(|_| {
            (is_ready && own.twin.is_some_and(needs_old_row))
                || stack.lacks_cells(route.destination, *other_key)
        });
        let goes_alone = own.twin.is_none() && !own.waits_for(Need::Twin);
        (is_ready || goes_alone).then(|| Cow::Owned(moved.unwrap_or_else(|| edit.lenient())))
    }
}

fn key_in_use() -> Fault {
    let message =
        "a change takes a key that a pending change has yet to free; replay or discard that one first";
    Fault::new(Class::Table, Step::Check, KEY_IN_USE, message)
}
