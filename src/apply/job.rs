//! A batch made ready: each entry routed, bound and checked, before anything is written.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::edit::Edit;
use super::identity::Identity;
use super::route::{Destination, Route};
use super::stack::Part;
use super::{Outcome, Rulebook};
use crate::ledger::{Cursors, Log, Parked, Summary};
use crate::model::{Counts, Entry, Fault, Need, Origin, Partition, Seat, Span, Standing, fingerprint};

/// How things stand as a batch begins.
#[derive(Default)]
pub struct Scene<'a> {
    /// `None` for parked changes, which have no place in a reading.
    pub reading: Option<Reading<'a>>,
    pub standing: Option<&'a Standing>,
    /// The tables that are suspended or unreleased.
    pub held: BTreeSet<String>,
    pub counts: BTreeMap<String, Counts>,
    /// By table, the waits that have ended.
    pub expired: BTreeMap<String, Expiry>,
    /// An error that is not known has outlasted its retries, so the record that causes it is to be found.
    pub blames_unknown: bool,
    /// It will be rolled back, so it must alter no table.
    pub is_dry_run: bool,
    /// The target's transaction is open already, with the first part of a source transaction.
    pub continues: bool,
}

#[derive(Clone, Copy)]
pub struct Reading<'a> {
    pub log: Log,
    pub cursors: &'a Cursors,
    pub spans: &'a BTreeMap<Partition, Span>,
    /// Topics whose partitions are read in no order against each other.
    pub unordered_topics: &'a BTreeSet<Arc<str>>,
}

/// The records before `ends` wait no longer for `needs`.
#[derive(Debug, Clone)]
pub struct Expiry {
    pub ends: BTreeMap<Partition, i64>,
    pub needs: Vec<Need>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Purpose {
    Read,
    /// Waiting changes are tried again.
    Retry,
    /// A person, or a schedule, tries exceptions again. Nothing waits, halts or counts.
    Replay,
}

pub struct Item<'a> {
    pub entry: &'a Entry,
    pub route: usize,
    pub work: Work,
    /// The target may have this change already, so it is an upsert and never a conflict.
    pub is_repeat: bool,
    /// What it does not wait for.
    pub impatience: &'a [Need],
    /// The other half of its key change.
    pub twin: Option<usize>,
    /// Where it comes from the ledger: its row there, and its records.
    pub parked: Option<Box<(&'a Parked, Vec<Part>)>>,
}

pub enum Work {
    Settled(Outcome),
    /// With the row that it was about, where its key tells.
    Faulty(Box<Fault>, Option<Identity>),
    Truncate,
    Edit(Edit),
}

pub struct Job<'a> {
    pub items: Vec<Item<'a>>,
    pub purpose: Purpose,
    pub scene: &'a Scene<'a>,
    pub rulebook: &'a Rulebook,
    pub routes: &'a [Route],
    pub destinations: &'a [Destination],
    /// The destinations whose deletes must not cascade, since a child may have a parked change that moves it away.
    pub guarded: Vec<usize>,
    /// By destination: nothing in the target can tell in which order its different rows are written.
    pub hides_order: Vec<bool>,
}

impl Expiry {
    pub fn covers(&self, origin: &Origin) -> bool {
        self.ends.get(&origin.partition).is_none_or(|end| origin.offset < *end)
    }
}

impl Item<'_> {
    pub fn edit(&self) -> Option<&Edit> {
        if let Work::Edit(edit) = &self.work { Some(edit) } else { None }
    }

    pub fn seat(&self) -> Option<&Seat> {
        self.entry.change()?.seat()
    }

    pub fn waits_for(&self, need: Need) -> bool {
        !self.impatience.contains(&need)
    }
}

impl<'a> Job<'a> {
    pub fn route(&self, item: usize) -> &'a Route {
        &self.routes[self.items[item].route]
    }

    pub fn destination(&self, item: usize) -> &'a Destination {
        &self.destinations[self.route(item).destination]
    }

    pub fn origin(&self, item: usize) -> &'a Origin {
        &self.items[item].entry.record.origin
    }

    /// Whether a change from the ledger came before the item.
    pub fn is_earlier(&self, other: &Summary, item: usize) -> bool {
        self.parked(item).is_none_or(|own| other.age() < own.summary.age())
    }

    pub fn parked(&self, item: usize) -> Option<&'a Parked> {
        self.items[item].parked.as_ref().map(|parked| parked.0)
    }

    /// It comes from the record's place in the log, so a record rejected again gets the same one.
    pub fn exception_id(&self, item: usize) -> String {
        let (origin, Some(Reading { log, cursors, .. })) = (self.origin(item), self.scene.reading) else {
            return self.parked(item).expect("it is read or parked").summary.id.clone();
        };
        let place = format!("{log}/{}/{origin}/{}", cursors[&origin.partition].topic_id, origin.row);
        format!("x{:016x}", fingerprint([place.as_bytes()]))
    }
}
