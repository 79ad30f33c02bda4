//! Folds a sound change into its row's net effect, and finds its conflict if it has one.

use std::borrow::Cow;

use super::{Cut, Fold, row_not_moved};
use crate::apply::Outcome;
use crate::apply::Store;
use crate::apply::books::Subject;
use crate::apply::edit::{self, Edit, IfMissing};
use crate::apply::identity::Identity;
use crate::apply::plan::Net;
use crate::model::{Class, Fault, Need, Operation, SharedRow, Step};
use crate::policy::{Action, Mode};

#[derive(Debug, Clone, Copy, PartialEq)]
enum Effect {
    Insert,
    Update,
    Delete,
    Nothing,
}

/// What a change does to a row that exists or does not, and the conflict that this is.
fn meaning(operation: Operation, exists: bool) -> (Effect, Option<Class>) {
    use Operation::*;
    match (operation, exists) {
        (Insert | Upsert, false) => (Effect::Insert, None),
        (Insert, true) => (Effect::Update, Some(Class::DuplicateInsert)),
        (Update | Upsert, true) => (Effect::Update, None),
        (Update, false) => (Effect::Insert, Some(Class::MissingUpdate)),
        (Delete | Tombstone | Truncate, true) => (Effect::Delete, None),
        (Delete, false) => (Effect::Nothing, Some(Class::MissingDelete)),
        (Tombstone | Truncate, false) => (Effect::Nothing, None),
    }
}

impl<'a> Fold<'a, '_> {
    /// Looks for a conflict, and folds the edit in unless that rejects it.
    pub(super) fn sound(&mut self, item: usize, mut subject: Subject<'a>) -> Result<(), Cut> {
        let (route, destination) = (self.job.route(item), self.job.destination(item));
        let (policy, key, is_repeat) = (route.policy(), &destination.key, self.job.items[item].is_repeat);
        // Only inserts into one table keep their order within a statement.
        let shows_order =
            |last: &&Net| !self.job.hides_order[last.destination] || !self.job.hides_order[route.destination];
        let last_written =
            self.plan.nets.last().filter(|last| policy.mode == Mode::Transactional && shows_order(last));
        let follows_inserts = last_written.map(|last| {
            !last.existed && last.destination == route.destination && last.has_columns_of(&subject.edit.row)
        });
        if follows_inserts == Some(false) {
            return Err(Cut);
        }
        let meets_new_key =
            self.is_key_taken(item, &subject.edit)? && subject.edit.if_missing == IfMissing::Nothing;
        if meets_new_key && route.rules.settings.store == Store::Mirror {
            // The source has sent the key change before. The insert that follows brings the new row up to date.
            let old_key = subject.edit.before.clone().expect("it changes the key");
            subject.edit = Cow::Owned(Edit::checked(Operation::Tombstone, old_key, None, route, destination));
        }
        let edit = &*subject.edit;
        let allows_twins = edit.operation == Operation::Insert
            && !(key.is_unique || is_repeat)
            && policy.action(Class::DuplicateInsert) == Action::Allow
            && policy.escalate_conflicts.is_none();
        let is_new_row = matches!(edit.operation, Operation::Insert | Operation::Upsert);
        let mut net = self.net(
            item,
            edit,
            is_new_row && (key.columns.is_empty() || edit.finds.is_none() || allows_twins),
        )?;

        let exists = self.plan.nets[net].exists();
        let (mut effect, conflict) = match edit.if_missing {
            IfMissing::Filtered | IfMissing::Nothing if !exists && !is_new_row => (Effect::Nothing, None),
            IfMissing::MissingDelete if !exists && !is_new_row => meaning(Operation::Delete, exists),
            _ => meaning(edit.operation, exists),
        };
        if follows_inserts.is_some() && (effect != Effect::Insert || self.plan.nets[net].is_written) {
            return Err(Cut);
        }
        // With no row to move, the insert would take its unchanged values from a row that may be flagged as deleted.
        let insert = self.job.items[item].twin.and_then(|twin| self.job.items[twin].edit());
        if meets_new_key
            && edit.before.is_some()
            && !exists
            && !is_repeat
            && insert.is_some_and(Edit::lacks_cells)
        {
            self.reject(row_not_moved(), Some(subject));
            return Ok(());
        }
        let lacks = edit.unchanged_column().filter(|_| effect == Effect::Insert);
        let must_log = lacks.is_some() || edit.if_missing == IfMissing::NoKey;
        let mut resolved = None;
        if let Some(class) = conflict.filter(|_| !is_repeat || must_log) {
            let fault = conflict_fault(class, edit, key.columns.is_empty());
            let mut decision = self.books.decide(&fault);
            if decision.action.resolves() && (must_log || (decision.action == Action::Allow && key.is_unique))
            {
                decision.action = Action::Log;
            }
            // The earlier change that this one conflicts with may yet be refused.
            let is_silent = decision.action == Action::Update && decision.counted.is_zero();
            if self.plan.nets[net].is_written && !is_silent {
                return Err(Cut);
            } else if self.books.is_early(&fault, &subject.met) {
                self.wait(fault, subject);
                return Ok(());
            } else if !decision.action.resolves() {
                self.books.reject(fault, decision, Some(subject));
                return Ok(());
            }
            resolved = Some((fault, decision));
        } else if let Some(column) = lacks {
            let name = &destination.table.columns[column].name;
            let message = format!(
                "the source did not send the unchanged value of `{name}`, and there is no row to take it from"
            );
            self.reject(
                Fault::new(Class::Data, Step::Check, "unchanged", message).in_column(name).into(),
                Some(subject),
            );
            return Ok(());
        }
        if let (Some(breach), Effect::Insert | Effect::Update) = (self.findings.breaches.get(&item), effect) {
            self.reject(breach.clone(), Some(subject));
            return Ok(());
        }
        if let Some((fault, decision)) = resolved {
            if decision.action == Action::Allow {
                self.plan.nets[net].is_sealed = true;
                (net, effect) = (self.plan.add(Net::appended(route.destination)), Effect::Insert);
            }
            if policy.mode != Mode::Merge {
                self.books.rule(fault, decision);
            }
        }
        self.books.accept(&subject.met);
        if effect == Effect::Nothing && edit.if_missing == IfMissing::Filtered {
            self.books.outcomes[item] = Outcome::Filtered;
        }
        if let Some(key) = edit.finds.filter(|_| effect != Effect::Nothing && !key.columns.is_empty()) {
            self.books.stack.strand(route.destination, key, |other| self.job.is_earlier(other, item));
        }
        self.write(item, net, effect, edit);
        Ok(())
    }

    /// Whether the edit changes a key to one that a row has. The plan then depends on the answer.
    fn is_key_taken(&mut self, item: usize, edit: &Edit) -> Result<bool, Cut> {
        let is_keyless = self.job.destination(item).key.columns.is_empty();
        let Some(key) = edit.leaves.filter(|_| edit.before.is_some() && !is_keyless) else {
            return Ok(false);
        };
        let key = (self.job.route(item).destination, key);
        if !self.nets.contains_key(&key) {
            let net = self.guessed(item, key, &edit.row, false);
            self.nets.insert(key, net);
        }
        let net = &self.plan.nets[self.nets[&key]];
        if net.is_sealed || net.row.is_some() || net.round > 0 { Err(Cut) } else { Ok(net.exists()) }
    }

    /// The net effect that the edit belongs to.
    fn net(&mut self, item: usize, edit: &Edit, appends: bool) -> Result<usize, Cut> {
        let (route, is_keyless) = (self.job.route(item), self.job.destination(item).key.columns.is_empty());
        let keys =
            [edit.finds, edit.leaves.filter(|_| is_keyless)].map(|key| Some((route.destination, key?)));
        let is_sealed = appends || is_keyless;
        if let Some(index) = keys.iter().flatten().find_map(|key| self.nets.get(key)) {
            let net = &self.plan.nets[*index];
            if !(is_sealed || net.is_sealed)
                && ((!net.is_written && (net.round == 0 || edit.before.is_none()))
                    || route.policy().skips_versions())
            {
                return Ok(*index);
            }
            let follows = match is_keyless {
                true => net.finder.is_none() && net.row.is_some() && edit.operation.removes(),
                false => !(is_sealed || net.is_sealed || net.moves) && edit.before.is_none(),
            };
            if follows && self.job.hides_order[route.destination] {
                let (finder, existed, round) = (Some(edit.row.clone()), net.exists(), net.round + 1);
                let next = self.plan.add(Net {
                    finder,
                    existed,
                    round,
                    is_sealed,
                    ..Net::appended(route.destination)
                });
                self.nets.extend(keys[0].map(|key| (key, next)));
                return Ok(next);
            } else if !appends || net.finder.is_some() {
                return Err(Cut);
            }
        }
        let expects_row = !matches!(edit.operation, Operation::Insert | Operation::Upsert);
        let index = match keys[0].filter(|_| !appends) {
            Some(key) => self.guessed(item, key, edit.before.as_ref().unwrap_or(&edit.row), expects_row),
            None => self.plan.add(Net::appended(route.destination)),
        };
        self.plan.nets[index].is_sealed = is_sealed;
        self.nets.extend(keys.into_iter().flatten().map(|key| (key, index)));
        Ok(index)
    }

    /// A new net effect. Unless the target has told, the row is taken to be as its first change expects.
    fn guessed(
        &mut self,
        item: usize,
        key: (usize, Identity),
        finder: &SharedRow,
        expects_row: bool,
    ) -> usize {
        let known = self.findings.exists.get(&key).copied();
        self.plan.involve(item);
        let (finder, existed, guess) =
            (Some(finder.clone()), known.unwrap_or(expects_row), known.is_none().then_some(key.1));
        self.plan.add(Net { finder, existed, guess, is_sealed: false, ..Net::appended(key.0) })
    }

    fn write(&mut self, item: usize, index: usize, effect: Effect, edit: &Edit) {
        let (net, mut row) = (&mut self.plan.nets[index], edit.row.clone());
        let destination = net.destination;
        match effect {
            Effect::Nothing => {
                self.plan.uneven.insert(destination);
                return;
            }
            Effect::Delete if net.deleted => net.row = None,
            Effect::Delete => (net.deleted, net.deleter, net.row) = (true, item, None),
            Effect::Insert | Effect::Update => {
                if let Some(earlier) = net.row.take() {
                    edit::fill(&mut row, &earlier);
                }
                if !self.job.destination(item).table.uniques.is_empty() {
                    self.plan.versions.push((item, row.clone()));
                }
                (net.row, net.is_whole) = (Some(row), edit.is_whole);
            }
        }
        (net.item, net.is_written, net.moves) = (item, true, net.moves || edit.before.is_some());
        if let (Some(_), Some(old), Some(new), false) = (&edit.before, edit.finds, edit.leaves, net.is_sealed)
        {
            // Later changes find the row under its new key. Its old one is free only once this is written.
            self.nets.insert((destination, new), index);
            self.nets.insert(
                (destination, old),
                self.plan.add(Net { finder: edit.before.clone(), ..Net::appended(destination) }),
            );
        }
        if effect != Effect::Insert {
            self.plan.frees.insert(destination);
        }
        self.plan.involve(item);
    }
}

fn conflict_fault(class: Class, edit: &Edit, is_keyless: bool) -> Box<Fault> {
    let message = match class {
        _ if edit.if_missing == IfMissing::NoKey => return edit::key_is_not_sent().into(),
        Class::DuplicateInsert => "the insert finds a row with its key",
        Class::MissingUpdate => "the update finds no row",
        _ => "the delete finds no row",
    };
    // Records with no key are spread over partitions, so the row may be yet to come.
    Fault { need: is_keyless.then_some(Need::Row), ..Fault::new(class, Step::Write, class.name(), message) }
        .into()
}
