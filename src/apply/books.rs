//! What has become of a batch's records so far. Any of it can be undone, so that a part of the
//! batch that is tried several times counts once.

use std::borrow::Cow;

use foldhash::HashSet;

use super::Outcome;
use super::edit::Edit;
use super::job::{Job, Work};
use super::stack::{self, Exception, Part, Provenance, Stack};
use crate::ledger::ParkedState;
use crate::model::{Class, Counts, Fault, Origin, Step, Waiver};
use crate::policy::{Action, Decision, Error};
use crate::target::Result;

const NOT_HELD: usize = usize::MAX;

/// An error, and what was done about it.
#[derive(Clone)]
pub struct Ruling {
    pub item: usize,
    pub fault: Box<Fault>,
    pub decision: Decision,
}

/// A change as it is about to be applied, with the exceptions that it has absorbed.
pub struct Subject<'a> {
    pub edit: Cow<'a, Edit>,
    pub met: Vec<usize>,
}

pub struct Books<'a> {
    job: &'a Job<'a>,
    pub outcomes: Vec<Outcome>,
    pub rulings: Vec<Ruling>,
    pub stack: Stack,
    /// By destination, with the run's earlier batches.
    counts: Vec<Counts>,
    /// By destination: the item from which on its records stay in the source.
    held_from: Vec<usize>,
    skipped: HashSet<&'a Origin>,
}

#[derive(Clone, Copy)]
pub struct Mark {
    pub outcomes: usize,
    pub rulings: usize,
    stack: stack::Mark,
}

impl<'a> Books<'a> {
    pub fn open(job: &'a Job<'a>, stack: Stack) -> Result<Self> {
        let scene = job.scene;
        let labels = || job.destinations.iter().map(|destination| &destination.label);
        let held_from = labels().map(|label| Ok(if scene.state.is_held(label)? { 0 } else { NOT_HELD }));
        let skipped = scene
            .standing
            .waivers
            .iter()
            .filter_map(|w| if let Waiver::Skip(origin) = w { Some(origin) } else { None });
        Ok(Self {
            job,
            outcomes: Vec::with_capacity(job.items.len()),
            rulings: Vec::new(),
            stack,
            counts: labels().map(|label| scene.counts.get(label).copied().unwrap_or_default()).collect(),
            held_from: held_from.collect::<Result<_>>()?,
            skipped: skipped.collect(),
        })
    }

    /// The first item that has no outcome yet.
    pub fn next(&self) -> usize {
        self.outcomes.len()
    }

    pub fn is_stopped(&self) -> bool {
        self.rulings.last().is_some_and(|ruling| ruling.decision.action == Action::Stop)
    }

    pub fn is_held(&self, item: usize) -> bool {
        item >= self.held_from[self.job.route(item).destination]
    }

    pub fn hold_from(&mut self, item: usize) {
        self.held_from[self.job.route(item).destination] = item;
    }

    /// Whether a person has said to log this record and go on.
    pub fn is_skipped(&self, item: usize) -> bool {
        self.skipped.contains(self.job.origin(item))
    }

    /// What an error in the next item would lead to.
    pub fn decide(&self, class: Class, step: Step) -> Decision {
        let (item, route) = (self.next(), self.job.route(self.next()));
        let operation = self.job.items[item].entry.change().map(|change| change.operation);
        let decision =
            route.policy().decide(Error { class, step, operation }, self.counts[route.destination]);
        match decision.action {
            Action::Suspend | Action::Stop if self.is_skipped(item) => {
                Decision { action: Action::Log, threshold: None, ..decision }
            }
            _ => decision,
        }
    }

    /// The next item is written, and closes what it has absorbed.
    pub fn accept(&mut self, met: &[usize]) {
        self.stack.close(met);
        self.outcomes.push(Outcome::Applied);
    }

    /// Notes an error in the next item.
    pub fn rule(&mut self, fault: Box<Fault>, decision: Decision) {
        let item = self.next();
        self.counts[self.job.route(item).destination] += decision.counted;
        self.rulings.push(Ruling { item, fault, decision });
    }

    /// The next item is not written.
    pub fn reject(&mut self, fault: Box<Fault>, decision: Decision, subject: Option<Subject>) {
        let (item, class) = (self.next(), fault.class);
        self.rule(fault.clone(), decision);
        match decision.action {
            Action::Stop => {}
            Action::Suspend => {
                self.hold_from(item);
                self.outcomes.push(Outcome::Deferred);
            }
            Action::Ignore => {
                // A dropped change leaves its key's exceptions open, or their values would be lost with it.
                // A delete that finds no row has still dealt with them.
                self.stack
                    .close(&subject.filter(|_| class == Class::MissingDelete).map_or(vec![], |s| s.met));
                self.outcomes.push(Outcome::Ignored);
            }
            _ => self.park(ParkedState::Open, fault, subject),
        }
    }

    pub fn park(&mut self, state: ParkedState, fault: Box<Fault>, subject: Option<Subject>) {
        let (item, job) = (self.next(), self.job);
        let (edit, met) =
            subject.map_or((None, vec![]), |subject| (Some(subject.edit.into_owned()), subject.met));
        let own = if let Work::Edit(own) = &job.items[item].work { Some(own) } else { None };
        let parts = self.stack.parts(&met, Part::new(&job.items[item].entry.record, own));
        self.stack.close(&met);
        let (destination, class) = (job.route(item).destination, fault.class);
        let provenance = Provenance::Batch { item, fault };
        let exception = Exception { provenance, destination, state, class, edit, parts, is_closed: false };
        let key = exception.identity(job.destination(item));
        self.stack.push(exception, key);
        self.outcomes.push(Outcome::Parked);
    }

    pub fn mark(&self) -> Mark {
        Mark { outcomes: self.outcomes.len(), rulings: self.rulings.len(), stack: self.stack.mark() }
    }

    pub fn undo(&mut self, mark: Mark) {
        self.outcomes.truncate(mark.outcomes);
        self.stack.undo(mark.stack);
        for ruling in self.rulings.drain(mark.rulings..) {
            let destination = self.job.route(ruling.item).destination;
            self.counts[destination] -= ruling.decision.counted;
            if ruling.decision.action == Action::Suspend {
                self.held_from[destination] = NOT_HELD;
            }
        }
    }
}
