//! What has become of a batch's records so far. Any of it can be undone, so that a part of the
//! batch that is tried several times counts once.

use std::borrow::Cow;

use foldhash::HashSet;

use super::Outcome;
use super::edit::Edit;
use super::job::{Job, Purpose, Work};
use super::route::NOWHERE;
use super::stack::{self, Exception, Part, Provenance, Stack};
use crate::ledger::ParkedState;
use crate::model::{Class, Counts, Fault, Need, Origin, Waiver};
use crate::policy::{Action, Decision, Error};

/// The code of an error that is not known to be the row's fault. It stops the task, whatever the policy.
pub const UNKNOWN_ERROR: &str = "unknown_error";
/// The code of a record on a topic where none can be read. It stops the task instead of being logged.
pub const WRONG_TOPIC: &str = "wrong_topic";
/// With this many changes waiting for their parents, a table falls behind instead of parking more.
pub const MOST_WAITING: i64 = 10_000;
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
    /// The items at which tables have fallen behind because they are early.
    pub fell_behind: Vec<usize>,
}

#[derive(Clone, Copy)]
pub struct Mark {
    pub outcomes: usize,
    pub rulings: usize,
    stack: stack::Mark,
}

impl<'a> Books<'a> {
    pub fn open(job: &'a Job<'a>, stack: Stack) -> Self {
        let scene = job.scene;
        let labels = || job.destinations.iter().map(|destination| &destination.label);
        let waivers = scene.standing.iter().flat_map(|standing| &standing.waivers);
        Self {
            job,
            outcomes: Vec::with_capacity(job.items.len()),
            rulings: Vec::new(),
            stack,
            counts: labels().map(|label| scene.counts.get(label).copied().unwrap_or_default()).collect(),
            held_from: labels().map(|label| if scene.held.contains(label) { 0 } else { NOT_HELD }).collect(),
            skipped: waivers
                .filter_map(|waiver| if let Waiver::Skip(origin) = waiver { Some(origin) } else { None })
                .collect(),
            fell_behind: Vec::new(),
        }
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

    /// Whether a person has said to log this record, or the other half of its key change, and go on.
    pub fn is_skipped(&self, item: usize) -> bool {
        [item]
            .into_iter()
            .chain(self.job.items[item].twin)
            .any(|half| self.skipped.contains(self.job.origin(half)))
    }

    /// What an error in the next item would lead to.
    pub fn decide(&self, fault: &Fault) -> Decision {
        let (item, route) = (self.next(), self.job.route(self.next()));
        let (policy, uncounted) =
            (route.policy(), |action| Decision { action, counted: Counts::default(), threshold: None });
        let operation = self.job.items[item].entry.change().map(|change| change.operation);
        let decision = policy.decide(
            Error { class: fault.class, step: fault.step, operation },
            self.counts[route.destination],
        );
        let is_full =
            self.job.purpose == Purpose::Read && route.destination != NOWHERE && self.is_stack_full();
        // In a table with no key, the row may yet come from another exception.
        let is_row_gone = fault.class == Class::MissingDelete && fault.need.is_none();
        let decision = match (self.job.purpose, policy.action(fault.class)) {
            (Purpose::Replay, own) if own.resolves() || (own == Action::Ignore && is_row_gone) => {
                uncounted(own)
            }
            (Purpose::Replay, _) => uncounted(Action::Log),
            _ if fault.code == UNKNOWN_ERROR
                || (fault.code == WRONG_TOPIC && decision.action == Action::Log) =>
            {
                uncounted(Action::Stop)
            }
            _ if decision.action == Action::Log && is_full => Decision {
                action: Action::Suspend,
                threshold: Some(("stack.limit", policy.stack_limit)),
                ..decision
            },
            _ => decision,
        };
        match decision.action {
            Action::Suspend | Action::Stop if self.is_skipped(item) => {
                Decision { action: Action::Log, threshold: None, ..decision }
            }
            _ => decision,
        }
    }

    fn is_stack_full(&self) -> bool {
        let route = self.job.route(self.next());
        self.stack.pending[route.destination].all >= route.policy().stack_limit as i64
    }

    /// Whether the next item's fault is only that it is early, or that it could not overtake a change which is.
    pub fn is_early(&self, fault: &Fault, met: &[usize]) -> bool {
        fault.need.is_some_and(|need| self.job.items[self.next()].waits_for(need)) || self.has_waiting(met)
    }

    pub fn has_waiting(&self, met: &[usize]) -> bool {
        met.iter().any(|index| self.stack.exceptions[*index].state == ParkedState::Waiting)
    }

    /// The next item waits or is held, in the given state, unless its table has too many parked changes.
    pub fn put_off(&mut self, state: ParkedState, fault: Box<Fault>, subject: Subject) {
        let (item, is_read) = (self.next(), self.job.purpose == Purpose::Read);
        let destination = self.job.destination(item);
        // A table that its own parents may wait for must go on.
        let has_too_many = fault.need == Some(Need::Parent)
            && self.stack.pending[self.job.route(item).destination].waiting >= MOST_WAITING
            && !destination.ancestors.contains(&destination.table.name);
        if is_read && has_too_many {
            self.hold_from(item);
            self.fell_behind.push(item);
            self.outcomes.push(Outcome::Deferred);
        } else if is_read && self.is_stack_full() && !self.is_skipped(item) {
            let threshold = Some(("stack.limit", self.job.route(item).policy().stack_limit));
            self.reject(
                fault,
                Decision { action: Action::Suspend, counted: Counts::default(), threshold },
                None,
            );
        } else {
            self.park(state, fault, Some(subject));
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

    fn park(&mut self, state: ParkedState, fault: Box<Fault>, subject: Option<Subject>) {
        let (item, job) = (self.next(), self.job);
        let (own, destination) = (&job.items[item], job.destination(item));
        let (edit, met) =
            subject.map_or((None, vec![]), |subject| (Some(subject.edit.into_owned()), subject.met));
        let key = match (&edit, &own.work) {
            (Some(edit), _) => edit.parking_key(destination),
            (None, Work::Faulty(_, key)) => *key,
            (None, _) => None,
        };
        let parts = match &own.parked {
            Some(parked) if parked.1.is_empty() => {
                parked.0.records.iter().map(|record| Part::new(record, None)).collect()
            }
            Some(parked) => parked.1.clone(),
            None => vec![Part::new(&own.entry.record, own.edit())],
        };
        let parts = self.stack.parts(&met, parts);
        self.stack.close(&met);
        let exception = Exception::new(
            Provenance::Batch { item, fault },
            job.route(item).destination,
            state,
            key,
            edit,
            parts,
        );
        self.stack.push(Exception { has_absorbed: !met.is_empty(), ..exception });
        self.outcomes.push(if state == ParkedState::Waiting { Outcome::Waiting } else { Outcome::Parked });
    }

    pub fn mark(&self) -> Mark {
        Mark { outcomes: self.outcomes.len(), rulings: self.rulings.len(), stack: self.stack.mark() }
    }

    pub fn undo(&mut self, mark: Mark) {
        self.outcomes.truncate(mark.outcomes);
        self.stack.undo(mark.stack);
        for item in self.fell_behind.extract_if(.., |item| *item >= mark.outcomes) {
            self.held_from[self.job.route(item).destination] = NOT_HELD;
        }
        for ruling in self.rulings.drain(mark.rulings..) {
            let destination = self.job.route(ruling.item).destination;
            self.counts[destination] -= ruling.decision.counted;
            if ruling.decision.action == Action::Suspend {
                self.held_from[destination] = NOT_HELD;
            }
        }
    }
}
