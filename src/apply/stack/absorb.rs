//! What a later change takes over from the exceptions that it supersedes.

use std::borrow::Cow;

use super::{Part, Stack};
use crate::apply::edit::IfMissing;
use crate::apply::edit::{self, Edit};
use crate::apply::route::{Destination, Route};
use crate::apply::store;
use crate::ledger::ParkedState;
use crate::model::{Class, Fault, Operation, Step};

impl Stack {
    /// What an edit amounts to together with the exceptions that it meets. `None` if that is nothing:
    /// the delete of a row that never landed.
    pub fn absorb<'a>(
        &self,
        met: &[usize],
        edit: Cow<'a, Edit>,
        route: &Route,
        destination: &Destination,
    ) -> Option<Cow<'a, Edit>> {
        use Operation::*;
        if met.is_empty() {
            return Some(edit);
        }
        if store::flags_its_row(&edit, route, destination) {
            // Like any delete it needs none of their values, and their row may never have landed.
            return Some(Cow::Owned(Edit { if_missing: IfMissing::Nothing, ..edit.into_owned() }));
        }
        let Edit { mut operation, mut row, mut before, .. } = (*edit).clone();
        for exception in met.iter().rev().map(|index| &self.exceptions[*index]) {
            let Some(earlier) = &exception.edit else {
                let message = "the row's open exception cannot be read for this table, so its unchanged values are not known";
                let lost = edit
                    .unchanged_column()
                    .map(|_| Fault::new(Class::Data, Step::Check, "unchanged", message).into());
                return Some(Cow::Owned(Edit { fault: edit.fault.clone().or(lost), ..(*edit).clone() }));
            };
            // After a conflict the target's row is as the later change expects it. After bad data it is one step behind.
            let is_behind = exception.state == ParkedState::Held || !exception.class().is_conflict();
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
                // A row that was to be overwritten may be there, and must not stay behind under its old key.
                (Upsert, Update) if before.is_some() && !destination.key.columns.is_empty() => {}
                (Insert | Upsert, Update) if is_behind => (operation, before) = (earlier.operation, None),
                (Update, Upsert) if earlier.before.is_some() => {
                    (operation, before) = (Update, earlier.before.clone())
                }
                _ => before = earlier.before.clone().or(before),
            }
            if earlier.operation.removes() {
                break;
            } else if !operation.removes() {
                edit::fill(&mut row, &earlier.row);
            }
        }
        Some(Cow::Owned(edit.with_rows(operation, row, before, route, destination)))
    }

    /// The records of the exceptions met and then `parts`, less those that give nothing any more:
    /// a row that is rejected for ever must not grow for ever.
    pub fn parts(&self, met: &[usize], mut parts: Vec<Part>) -> Vec<Part> {
        let mut covered = parts
            .last()
            .map(|own| own.gives.iter().map(|gives| *gives && !own.has_patches).collect::<Vec<_>>())
            .unwrap_or_default();
        let earlier: Vec<_> = met.iter().flat_map(|index| &self.exceptions[*index].parts).collect();
        let gives_old_row = earlier.iter().position(|part| part.gives.last() == Some(&true));
        for (age, part) in earlier.into_iter().enumerate().rev() {
            if gives_old_row == Some(age)
                || part.gives.iter().zip(&covered).any(|(gives, covered)| *gives && !covered)
            {
                covered
                    .iter_mut()
                    .zip(&part.gives)
                    .for_each(|(covered, gives)| *covered |= *gives && !part.has_patches);
                parts.insert(0, part.clone());
            }
        }
        parts
    }
}
