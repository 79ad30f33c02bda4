//! Walks a stretch of the batch in log order, as if applying it one record at a time, and folds
//! each key's changes into one net effect. It stops where going on could change the result.

use std::borrow::Cow;

use foldhash::{HashMap, HashSet};

use super::Outcome;
use super::books::{Books, Subject};
use super::edit::{self, Edit};
use super::identity::Identity;
use super::job::{Job, Work};
use super::plan::{Net, Plan};
use crate::ledger::ParkedState;
use crate::model::{Class, Fault, Operation, SharedRow, Step};
use crate::policy::{Action, LaterChanges, Mode};

/// What the target has told about this batch.
#[derive(Default)]
pub struct Findings {
    /// Items that it has refused.
    pub refused: HashMap<usize, Box<Fault>>,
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
    let expected = if findings.suspects.is_empty() { (end - books.next()).min(1024) } else { 0 };
    let nets = HashMap::with_capacity_and_hasher(expected, Default::default());
    let mut fold = Fold { job, findings, books, plan: Plan::default(), nets };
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
            (Work::Faulty(fault), _) => self.reject(fault.clone(), None),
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
    fn edit(&mut self, item: usize, edit: &'a Edit) -> Result<(), Cut> {
        let (route, destination, stack) =
            (self.job.route(item), self.job.destination(item), &self.books.stack);
        let met = stack.met_by(route.destination, edit, destination.key.columns.is_empty());
        if let Some(earlier) = met.last().map(|index| &stack.exceptions[*index]) {
            if edit.operation == Operation::Tombstone
                && earlier.edit.as_ref().is_some_and(|e| e.operation.removes())
            {
                self.books.outcomes.push(Outcome::Ignored);
                return Ok(());
            }
            if route.policy().later_changes == LaterChanges::Hold {
                let why = Fault::new(
                    earlier.class,
                    Step::Check,
                    "held",
                    "it waits behind an open exception of its key",
                );
                self.books.park(
                    ParkedState::Held,
                    why.into(),
                    Some(Subject { edit: Cow::Borrowed(edit), met: vec![] }),
                );
                return Ok(());
            }
        }
        let Some(edit) = stack.absorb(&met, edit, route.checks, destination) else {
            self.books.accept(&met);
            return Ok(());
        };
        match self.findings.refused.get(&item).or(edit.fault.as_ref()).cloned() {
            Some(fault) => self.reject(fault, Some(Subject { edit, met })),
            None => self.sound(item, Subject { edit, met })?,
        }
        Ok(())
    }

    /// Looks for a conflict, and folds the edit in unless that rejects it.
    fn sound(&mut self, item: usize, subject: Subject<'a>) -> Result<(), Cut> {
        let (edit, route, key) = (&*subject.edit, self.job.route(item), &self.job.destination(item).key);
        let (policy, is_repeat) = (route.policy(), self.job.items[item].is_repeat);
        let is_new_row = matches!(edit.operation, Operation::Insert | Operation::Upsert);
        // Only inserts into one table keep their order within a statement.
        let follows_inserts =
            |last: &Net| is_new_row && !last.existed && last.destination == route.destination;
        if policy.mode == Mode::Transactional && !self.plan.nets.last().is_none_or(follows_inserts) {
            return Err(Cut);
        }
        let allows_twins = edit.operation == Operation::Insert
            && !(key.is_unique || is_repeat)
            && policy.action(Class::DuplicateInsert) == Action::Allow
            && policy.escalate_conflicts.is_none();
        let appends = is_new_row && (key.columns.is_empty() || edit.finds.is_none() || allows_twins);
        let mut net = self.net(item, &subject.edit, appends)?;

        let (mut effect, conflict) = meaning(edit.operation, self.plan.nets[net].exists());
        let lacks = edit.unchanged_column().filter(|_| effect == Effect::Insert);
        let must_log = lacks.is_some() || (edit.key_is_doubtful && conflict.is_some());
        if let Some(class) = conflict.filter(|_| !is_repeat || must_log) {
            let fault = conflict_fault(class, edit);
            let mut decision = self.books.decide(fault.class, fault.step);
            let is_impossible = must_log || (decision.action == Action::Allow && key.is_unique);
            if decision.action.resolves() && is_impossible {
                decision.action = Action::Log;
            }
            // The earlier change that this one conflicts with may yet be refused.
            let is_silent = decision.action == Action::Update && decision.counted.is_zero();
            if self.plan.nets[net].is_written && !is_silent {
                return Err(Cut);
            }
            if !decision.action.resolves() {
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
            let name = &self.job.destination(item).table.columns[column].name;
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
        self.write(item, net, effect, subject.edit.row.clone());
        Ok(())
    }

    /// The net effect that the edit belongs to. A new one guesses that the row is as its first change expects.
    fn net(&mut self, item: usize, edit: &Edit, appends: bool) -> Result<usize, Cut> {
        let (route, is_keyless) = (self.job.route(item), self.job.destination(item).key.columns.is_empty());
        let keys = [edit.finds, edit.leaves.filter(|_| edit.before.is_some())]
            .map(|key| Some((route.destination, key?)));
        let is_sealed = appends || is_keyless || edit.before.is_some();
        if let Some(index) = keys.iter().flatten().find_map(|key| self.nets.get(key)) {
            let net = &self.plan.nets[*index];
            if !(is_sealed || net.is_sealed) && (!net.is_written || route.policy().skips_versions()) {
                return Ok(*index);
            } else if !appends || net.finder.is_some() {
                return Err(Cut);
            }
        }
        let mut net = Net { is_sealed, ..Net::appended(route.destination) };
        if let Some(key) = keys[0].filter(|_| !appends) {
            let expects_row = !matches!(edit.operation, Operation::Insert | Operation::Upsert);
            let known = self.findings.exists.get(&key).copied();
            (net.existed, net.guess) = (known.unwrap_or(expects_row), known.is_none().then_some(key.1));
            net.moves = edit.before.is_some();
            net.finder = Some(edit.before.as_ref().unwrap_or(&edit.row).clone());
            self.plan.involved.push(item);
        }
        let index = self.plan.add(net);
        self.nets.extend(keys.into_iter().flatten().map(|key| (key, index)));
        Ok(index)
    }

    fn write(&mut self, item: usize, index: usize, effect: Effect, mut row: SharedRow) {
        let net = &mut self.plan.nets[index];
        match effect {
            Effect::Nothing => return,
            Effect::Delete => (net.deleted, net.row) = (true, None),
            Effect::Insert | Effect::Update => {
                if let Some(earlier) = net.row.take() {
                    edit::fill(&mut row, &earlier);
                }
                if !self.job.destination(item).table.uniques.is_empty() {
                    self.plan.versions.push((item, row.clone()));
                }
                net.row = Some(row);
            }
        }
        net.is_written = true;
        if effect != Effect::Insert {
            self.plan.frees.insert(net.destination);
        }
        if self.plan.involved.last() != Some(&item) {
            self.plan.involved.push(item);
        }
    }

    fn reject(&mut self, fault: Box<Fault>, subject: Option<Subject>) {
        let decision = self.books.decide(fault.class, fault.step);
        self.books.reject(fault, decision, subject);
    }
}

fn conflict_fault(class: Class, edit: &Edit) -> Box<Fault> {
    let message = match class {
        _ if edit.key_is_doubtful => {
            return edit::no_key("the before image does not hold the target's key").into();
        }
        Class::DuplicateInsert => "the insert finds a row with its key",
        Class::MissingUpdate => "the update finds no row",
        _ => "the delete finds no row",
    };
    Fault::new(class, Step::Write, class.name(), message).into()
}
