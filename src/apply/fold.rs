//! Walks a stretch of the batch in log order, as if applying it one record at a time, and folds
//! each key's changes into one net effect. It stops where going on could change the result.

use std::borrow::Cow;

use foldhash::{HashMap, HashSet};

use super::Outcome;
use super::books::{Books, Subject};
use super::edit::{self, Edit, IfMissing};
use super::identity::Identity;
use super::job::{Job, Purpose, Work};
use super::plan::{Net, Plan};
use super::stack::Exception;
use crate::apply::Store;
use crate::ledger::ParkedState;
use crate::model::{Class, Fault, Need, Operation, SharedRow, Step};
use crate::policy::{Action, LaterChanges, Mode};

/// What the target has told about this batch.
#[derive(Default)]
pub struct Findings {
    /// Items that it has refused.
    pub refused: HashMap<usize, Box<Fault>>,
    /// The deletes of key changes that are to share the fault of their inserts.
    pub of_twin: HashMap<usize, Box<Fault>>,
    /// Items that must be written by themselves.
    pub suspects: HashSet<usize>,
    /// Whether rows exist, by destination. It holds until the next write.
    pub exists: HashMap<(usize, Identity), bool>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Effect {
    Insert,
    Update,
    Delete,
    Nothing,
}

/// The item needs what comes before it to be written first.
struct Cut;

struct Fold<'a, 'b> {
    job: &'a Job<'a>,
    findings: &'b Findings,
    books: &'b mut Books<'a>,
    plan: Plan,
    nets: HashMap<(usize, Identity), usize>,
}

/// Folds from the books' next item up to `end` at most, and enters the outcomes in the books.
pub fn fold<'a>(job: &'a Job<'a>, end: usize, findings: &Findings, books: &mut Books<'a>) -> Plan {
    let expected = if findings.suspects.is_empty() {
        (end - books.next()).min(if books.next() == 0 { 16_384 } else { 256 })
    } else {
        0
    };
    let nets = HashMap::with_capacity_and_hasher(expected, Default::default());
    let mut fold = Fold {
        job,
        findings,
        books,
        plan: Plan { nets: Vec::with_capacity(expected), ..Plan::default() },
        nets,
    };
    while fold.books.next() < end && !fold.books.is_stopped() {
        let item = fold.books.next();
        let is_alone = findings.suspects.contains(&item) || matches!(job.items[item].work, Work::Truncate);
        if (is_alone && !fold.plan.involved.is_empty()) || fold.item(item).is_err() {
            break;
        }
        if is_alone && !fold.plan.involved.is_empty() {
            break;
        }
    }
    // Its children may have a change that was rejected just now, and that was to move them away from it.
    let cascades = |net: &&Net| net.deleted && !job.destinations[net.destination].children.is_empty();
    if fold.plan.nets.iter().any(|net| cascades(&net)) {
        let first_open = fold.books.stack.first_open();
        let is_guarded = |net: &&Net| {
            let is_child = |other: usize| {
                job.destinations[net.destination]
                    .children
                    .iter()
                    .any(|link| link.other.name == job.destinations[other].table.name)
            };
            first_open.iter().any(|(other, item)| *item < net.deleter && is_child(*other))
        };
        fold.plan.guarded =
            fold.plan.nets.iter().filter(cascades).filter(is_guarded).map(|net| net.deleter).collect();
    }
    fold.plan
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
    fn item(&mut self, item: usize) -> Result<(), Cut> {
        match (&self.job.items[item].work, self.findings.refused.get(&item)) {
            (Work::Settled(outcome), _) => self.books.outcomes.push(*outcome),
            _ if self.books.is_held(item) => self.books.outcomes.push(Outcome::Deferred),
            (Work::Edit(edit), _) => return self.edit(item, edit),
            (Work::Faulty(fault, _), _) => self.reject(fault.clone(), None),
            // No later change of the table would be right without it.
            (Work::Truncate, Some(fault)) => {
                self.reject(Fault { class: Class::Table, ..*fault.clone() }.into(), None)
            }
            (Work::Truncate, None) => {
                let destination = self.job.route(item).destination;
                self.plan.emptied = Some(destination);
                self.plan.involved.push(item);
                self.books.stack.close_all(destination);
                self.books.accept(&[]);
            }
        }
        Ok(())
    }

    /// Takes the edit past the error stack and the checks.
    fn edit(&mut self, item: usize, own: &'a Edit) -> Result<(), Cut> {
        let (route, destination, stack) =
            (self.job.route(item), self.job.destination(item), &self.books.stack);
        let met = stack.met_by(route.destination, own, destination.key.columns.is_empty());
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
                [self.books.stack.met_by(route.destination, old_key, false), met].concat()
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
        let lost = (is_left_behind && edit.before.is_none() && edit.lacks_cells()).then(|| {
            let message = "the source did not send an unchanged value, and the row that has it could not be moved to this key";
            Fault::new(Class::Data, Step::Check, "unchanged", message).into()
        });
        match refusal.or(edit.fault.as_ref()).cloned().or(lost) {
            Some(fault) => self.reject(fault, Some(Subject { edit, met })),
            None => self.sound(item, Subject { edit, met })?,
        }
        Ok(())
    }

    /// Those that came before it. In a table with no key, no change moves a row.
    fn in_the_way(&self, item: usize, edit: &Edit, met: &[usize]) -> Vec<usize> {
        if self.books.stack.exceptions.is_empty() || self.job.destination(item).key.columns.is_empty() {
            return Vec::new();
        }
        let mut found = self.books.stack.in_the_way(self.job.route(item).destination, edit, met);
        found.retain(|index| {
            self.books.stack.exceptions[*index].summary().is_none_or(|other| self.job.is_earlier(other, item))
        });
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

    /// Looks for a conflict, and folds the edit in unless that rejects it.
    fn sound(&mut self, item: usize, mut subject: Subject<'a>) -> Result<(), Cut> {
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
        if self.is_key_taken(item, &subject.edit)?
            && subject.edit.if_missing == IfMissing::Nothing
            && route.rules.settings.store == Store::Mirror
        {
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
        let lacks = edit.unchanged_column().filter(|_| effect == Effect::Insert);
        let must_log = lacks.is_some() || edit.if_missing == IfMissing::NoKey;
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
            if decision.action == Action::Allow {
                self.plan.nets[net].is_sealed = true;
                (net, effect) = (self.plan.add(Net::appended(route.destination)), Effect::Insert);
            }
            if policy.mode != Mode::Merge {
                self.books.rule(fault, decision);
            }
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

    /// A change that could not overtake those waiting before it goes behind them as it came.
    fn wait(&mut self, fault: Box<Fault>, mut subject: Subject<'a>) {
        let own = self.job.items[self.books.next()].edit().expect("only an edit can be early");
        let is_bare_half = own.twin.is_some() && (own.operation.removes() || subject.met.is_empty());
        if self.books.has_waiting(&subject.met) || is_bare_half {
            subject = Subject { edit: Cow::Borrowed(own), met: vec![] };
        }
        self.books.put_off(ParkedState::Waiting, fault, subject);
    }

    fn reject(&mut self, fault: Box<Fault>, subject: Option<Subject<'a>>) {
        match subject {
            Some(subject) if self.books.is_early(&fault, &subject.met) => self.wait(fault, subject),
            mut subject => {
                // A move that is refused stays under its old key, so that a new row with that key closes it.
                let own = self.job.items[self.books.next()].edit();
                if let Some(half) = own.filter(|own| own.is_delete_half())
                    && self
                        .books
                        .stack
                        .met_by(self.job.route(self.books.next()).destination, half, false)
                        .is_empty()
                {
                    subject = Some(Subject { edit: Cow::Borrowed(half), met: vec![] });
                }
                let decision = self.books.decide(&fault);
                self.books.reject(fault, decision, subject);
            }
        }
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

fn key_in_use() -> Fault {
    let message =
        "a change takes a key that a pending change has yet to free; replay or discard that one first";
    Fault::new(Class::Table, Step::Check, "key_in_use", message)
}
