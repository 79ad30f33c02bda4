//! Makes a batch's items: of entries that have been read, or of parked changes.

use std::sync::Arc;

use foldhash::HashMap;

use super::edit::Edit;
use super::job::{Item, Purpose, Reading, Scene, Work};
use super::prefit::Prefit;
use super::revive::{self, Revived, revive};
use super::route::{Destination, NOWHERE, Route, Router};
use super::{Outcome, twins};
use crate::apply::Store;
use crate::format::Decoder;
use crate::ledger::{Behind, Cursor, Parked};
use crate::model::{Change, Content, Entry, Fault, Need, Operation, Origin, Partition, Span};
use crate::target::{Result, Target};

pub const EVERY_NEED: &[Need] = &[Need::Twin, Need::NoChildren, Need::FreeValue, Need::Parent, Need::Row];

/// Either of its methods stops early where a table's key changes, since one batch tells rows apart in one way only,
/// and where a collection has been shown a great many new fields, since each row is as wide as all of them.
pub struct Preparer<'r> {
    router: &'r mut Router,
    target: &'r mut dyn Target,
    /// For each destination, the route and the shape of record key that its key was last chosen for.
    keys: HashMap<usize, (usize, Option<usize>)>,
}

/// Where an entry goes, and what is to be done there as far as that is known without its rows.
struct Routed {
    route: usize,
    work: Option<Work>,
}

/// A partition's part in the batch.
struct Place<'a> {
    cursor: &'a Cursor,
    span: &'a Span,
    /// The route of its last record, which the next one mostly takes too.
    last: usize,
}

impl<'r> Preparer<'r> {
    pub fn new(router: &'r mut Router, target: &'r mut dyn Target) -> Self {
        Self { router, target, keys: HashMap::default() }
    }

    pub async fn read<'a>(
        mut self,
        entries: &'a [Entry],
        prefits: &[Option<Prefit>],
        reading: Reading<'_>,
    ) -> Result<Vec<Item<'a>>> {
        let mut items = Vec::with_capacity(entries.len());
        let mut places = HashMap::<&Partition, Place>::default();
        for (entry, prefit) in entries.iter().zip(prefits) {
            let Origin { partition, offset, .. } = &entry.record.origin;
            let Place { cursor, span, last } = places.entry(partition).or_insert_with(|| Place {
                cursor: &reading.cursors[partition],
                span: &reading.spans[partition],
                last: NOWHERE,
            });
            let source = entry.change().and_then(|change| change.table.as_ref());
            let Routed { route, work } = match source {
                Some(source) if *last != NOWHERE && *source == self.router.routes[*last].source => {
                    Routed { route: *last, work: None }
                }
                _ if *offset < cursor.lowest() => Routed { route: NOWHERE, work: None },
                _ => self.route(entry).await?,
            };
            *last = route;
            let behind = cursor
                .behind
                .iter()
                .find(|behind| route != NOWHERE && behind.source.is(&self.router.routes[route].source));
            let is_due = (span.from.place()..=entry.record.origin.place())
                .contains(&behind.map_or(cursor.position, Behind::position).place());
            let work = match (work, entry.change()) {
                (Some(work), _) if is_due => work,
                (None, Some(change)) if is_due && self.empties(route, change) => {
                    self.truncate(route, reading).await?
                }
                (None, Some(change)) if is_due => {
                    let edit = |route: &mut Route, destination: &_, index| match prefit
                        .as_ref()
                        .and_then(|prefit| prefit.edit(index, destination))
                    {
                        Some(edit) => Ok(Some(edit)),
                        None => Edit::of(change, route, destination),
                    };
                    let Some(work) = self.edit(route, change, edit) else { break };
                    work
                }
                _ => Work::Settled(Outcome::Passed),
            };
            let is_repeat =
                *offset < behind.map_or(0, |behind| behind.upserts_until).max(cursor.upserts_until);
            // What waits could be rejected only after the rest of its transaction has landed.
            let is_all_or_none = self.router.rulebook.rejects_transactions()
                && entry.change().is_some_and(|change| change.seat().is_some());
            let impatience = if is_all_or_none || self.router.routes[route].policy().wait.is_zero() {
                EVERY_NEED
            } else {
                &[]
            };
            items.push(Item { entry, route, work, is_repeat, impatience, twin: None, parked: None });
        }
        twins::link(&mut items, false);
        Ok(items)
    }

    /// `entries` are the changes' own records, decoded.
    pub async fn parked<'a>(
        mut self,
        changes: impl Iterator<Item = (&'a Parked, &'a Entry)>,
        decoder: &mut Decoder,
        purpose: Purpose,
        scene: &'a Scene<'_>,
    ) -> Result<Vec<Item<'a>>> {
        let mut items = Vec::new();
        for (parked, entry) in changes {
            let (Routed { route, work }, mut parts) = (self.route(entry).await?, Vec::new());
            let work = work.or_else(|| self.rerouted(parked, route).filter(|_| purpose == Purpose::Replay));
            let work = match (work, entry.change()) {
                (None, Some(change)) if !self.empties(route, change) => {
                    let absorbed = revive::absorbed(parked, decoder)?;
                    let edit = |route: &mut Route, destination: &_, _| {
                        let Revived { edit, parts: revived } =
                            revive(parked, change, &absorbed, route, destination);
                        parts = revived;
                        edit
                    };
                    let Some(work) = self.edit(route, change, edit) else { break };
                    work
                }
                (Some(work), _) => work,
                _ => Work::Faulty(
                    Fault::of_table(
                        "truncate",
                        "a truncate is never replayed, as it would take newer rows; discard it",
                    )
                    .into(),
                    None,
                ),
            };
            let (origin, table) = (&entry.record.origin, &self.router.routes[route]);
            let expiry = scene.expired.get(&self.router.destinations[table.destination].label);
            let impatience = match expiry.filter(|expiry| expiry.covers(origin)) {
                _ if purpose == Purpose::Replay || table.policy().wait.is_zero() => EVERY_NEED,
                expiry => expiry.map_or(&[][..], |expiry| &expiry.needs),
            };
            items.push(Item {
                entry,
                route,
                work,
                is_repeat: false,
                impatience,
                twin: None,
                parked: Some((parked, parts).into()),
            });
        }
        // Offsets order the changes of a source transaction only within each partition.
        if self.router.rulebook.rejects_transactions() {
            items.sort_by_key(|item| {
                (
                    item.parked.as_ref().map(|parked| parked.0.summary.time),
                    item.seat().and_then(|seat| seat.order),
                )
            });
        }
        twins::bring_together(&mut items);
        twins::link(&mut items, purpose == Purpose::Retry);
        Ok(items)
    }

    async fn route(&mut self, entry: &Entry) -> Result<Routed> {
        let (topic, nowhere) =
            (&entry.record.origin.partition.topic, |work| Routed { route: NOWHERE, work: Some(work) });
        let (fault, key) = match &entry.content {
            Content::Nothing | Content::Boundary(_) => return Ok(nowhere(Work::Settled(Outcome::Ignored))),
            Content::Undecodable { fault, key } => (fault, key),
            Content::Change(change) => {
                return Ok(match self.router.source_of(topic, change) {
                    Ok(source) => {
                        Routed { route: self.router.route(self.target, topic, source).await?, work: None }
                    }
                    Err(fault) => nowhere(Work::Faulty(fault, None)),
                });
            }
        };
        // Its key may still name a row, whose later changes must know of it.
        let tombstone = Change::tombstone(key.clone());
        if let Some(source) = self.router.source_of(topic, &tombstone).ok().filter(|_| key.is_some()) {
            let route = self.router.route(self.target, topic, source).await?;
            let (found, destination) = (&mut self.router.routes[route], &self.router.destinations);
            let destination = &destination[found.destination];
            if let Some(row) = found.fault.is_none().then(|| found.row_of(&tombstone, destination)).flatten()
            {
                return Ok(Routed { route, work: Some(Work::Faulty(fault.clone(), Some(row))) });
            }
        }
        Ok(nowhere(Work::Faulty(fault.clone(), None)))
    }

    /// `None` where the batch must end.
    fn edit(
        &mut self,
        index: usize,
        change: &Change,
        make: impl FnOnce(&mut Route, &Destination, usize) -> std::result::Result<Option<Edit>, Box<Fault>>,
    ) -> Option<Work> {
        if let Some(work) = self.unrouted(index) {
            return Some(work);
        }
        let destination = self.router.routes[index].destination;
        if self.router.routes[index].bindings.is_swamped()
            && self.router.destinations[destination].table.is_open
        {
            return None;
        }
        let chosen_for = (index, change.key.as_ref().map(|key| Arc::as_ptr(&key.shape).addr()));
        if self.keys.get(&destination) != Some(&chosen_for) {
            let key = match self.router.key_for(index, Some(change)) {
                Ok(key) => key,
                Err(fault) => {
                    self.router.meet(index, change);
                    return Some(Work::Faulty(fault, None));
                }
            };
            if self.keys.insert(destination, chosen_for).is_some()
                && key != self.router.destinations[destination].key
            {
                return None;
            }
            self.router.destinations[destination].set_key(key);
        }
        let (route, destination) = (&mut self.router.routes[index], &self.router.destinations[destination]);
        Some(match make(route, destination, index) {
            Ok(Some(edit)) => Work::Edit(edit),
            Ok(None) => Work::Settled(Outcome::Filtered),
            Err(fault) => Work::Faulty(fault, route.row_of(change, destination)),
        })
    }

    /// Later changes close an exception only while they go to its table, so elsewhere it could put old over new.
    fn rerouted(&self, parked: &Parked, route: usize) -> Option<Work> {
        let (route, was) = (&self.router.routes[route], parked.summary.table.as_ref()?);
        let now = &self.router.destinations[route.destination].label;
        let message = match &route.fault {
            _ if route.rules.settings.skip => {
                format!("the topology skips `{was}` now; discard its exceptions")
            }
            None if now != was => {
                format!(
                    "it was rejected for `{was}`, and its records go to `{now}` now; reload that table, and discard this"
                )
            }
            _ => return None,
        };
        Some(Work::Faulty(Fault::of_table("rerouted", message).into(), None))
    }

    /// A changelog only notes a truncate.
    fn empties(&self, route: usize, change: &Change) -> bool {
        change.operation == Operation::Truncate
            && self.router.routes[route].rules.settings.store != Store::Changelog
    }

    /// What becomes of every record of a route that is skipped or has no table.
    fn unrouted(&self, route: usize) -> Option<Work> {
        let route = &self.router.routes[route];
        match &route.fault {
            _ if route.rules.settings.skip => Some(Work::Settled(Outcome::Filtered)),
            fault => fault.clone().map(|fault| Work::Faulty(fault.into(), None)),
        }
    }

    /// A truncate that could take rows which it should not is the table's error.
    async fn truncate(&mut self, route: usize, reading: Reading<'_>) -> Result<Work> {
        if let Some(work) = self.unrouted(route) {
            // A table that is yet to be created has no rows.
            let is_empty = self.router.rulebook.extends
                && matches!(&work, Work::Faulty(fault, _) if fault.code == "no_table");
            return Ok(if is_empty { Work::Settled(Outcome::Ignored) } else { work });
        }
        let Route { source, topic, destination, .. } = &self.router.routes[route];
        let label = &self.router.destinations[*destination].label;
        let why = match self.router.rivals(source, label).next() {
            Some(rival) => format!("`{label}` also holds the rows of `{rival}`"),
            None if self.router.routes[route].rules.settings.store == Store::SoftDelete => {
                "`store: soft_delete` keeps rows".into()
            }
            None if reading.unordered_topics.contains(topic) => {
                "it has no order against the topic's other partitions".into()
            }
            None => return Ok(Work::Truncate),
        };
        let advice = "delete or flag the rows that it was meant for yourself, then resume with --skip";
        Ok(Work::Faulty(
            Fault::of_table(
                "truncate",
                format!("the truncate of `{source}` cannot be applied, since {why}; {advice}"),
            )
            .into(),
            None,
        ))
    }
}
