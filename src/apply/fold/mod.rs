//! Walks a stretch of the batch in log order, as if applying it one record at a time, and folds
//! each key's changes into one net effect. It stops where going on could change the result.

mod admit;
mod net;

use std::borrow::Cow;

use foldhash::{HashMap, HashSet};

use crate::apply::Outcome;
use crate::apply::books::{Books, Subject};
use crate::apply::identity::Identity;
use crate::apply::job::{Job, Work};
use crate::apply::plan::{Net, Plan};
use crate::ledger::ParkedState;
use crate::model::{Class, Fault, Step};

/// What the target has told about this batch.
#[derive(Default)]
pub struct Findings {
    /// Items that it has refused.
    pub refused: HashMap<usize, Box<Fault>>,
    /// Items whose rows break a CHECK. A conflict comes before that, as it does in the target.
    pub breaches: HashMap<usize, Box<Fault>>,
    /// The deletes of key changes that are to share the fault of their inserts.
    pub of_twin: HashMap<usize, Box<Fault>>,
    /// Items that must be written by themselves.
    pub suspects: HashSet<usize>,
    /// Whether rows exist, by destination. It holds until the next write.
    pub exists: HashMap<(usize, Identity), bool>,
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
                    && self.met_by(self.books.next(), half).is_empty()
                {
                    subject = Some(Subject { edit: Cow::Borrowed(half), met: vec![] });
                }
                let decision = self.books.decide(&fault);
                self.books.reject(fault, decision, subject);
            }
        }
    }
}

fn row_not_moved() -> Box<Fault> {
    let message =
        "the source did not send an unchanged value, and the row that has it could not be moved to this key";
    Fault::new(Class::Data, Step::Check, "unchanged", message).into()
}
