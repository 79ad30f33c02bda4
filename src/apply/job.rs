//! A batch made ready: each entry routed, bound and checked, before anything is written.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::edit::Edit;
use super::route::{Destination, NOWHERE, Route, Router};
use super::{Outcome, Rulebook};
use crate::ledger::{Cursor, Cursors, Log};
use crate::model::{
    Change, Content, Counts, Entry, Fault, Operation, Origin, Partition, SourceTable, Span, Standing,
    fingerprint,
};
use crate::state::State;
use crate::target::{Result, Target};

/// How things stand as a batch begins.
pub struct Scene<'a> {
    pub log: Log,
    pub cursors: &'a Cursors,
    pub spans: &'a BTreeMap<Partition, Span>,
    /// Topics whose partitions are read in no order against each other.
    pub unordered_topics: &'a BTreeSet<Arc<str>>,
    pub standing: &'a Standing,
    pub state: &'a State,
    pub counts: &'a BTreeMap<String, Counts>,
}

pub struct Item<'a> {
    pub entry: &'a Entry,
    pub route: usize,
    /// The target may have this change already, so it is an upsert and never a conflict.
    pub is_repeat: bool,
    pub work: Work,
}

pub enum Work {
    Settled(Outcome),
    Faulty(Box<Fault>),
    Truncate,
    Edit(Edit),
}

pub struct Job<'a> {
    pub items: Vec<Item<'a>>,
    pub scene: &'a Scene<'a>,
    pub rulebook: &'a Rulebook,
    pub routes: &'a [Route],
    pub destinations: &'a [Destination],
}

impl Scene<'_> {
    /// It comes from the record's place in the log, so a record rejected again gets the same one.
    pub fn exception_id(&self, origin: &Origin) -> String {
        let place =
            format!("{}/{}/{origin}/{}", self.log, self.cursors[&origin.partition].topic_id, origin.row);
        format!("x{:016x}", fingerprint([place.as_bytes()]))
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
}

/// Stops early where a table's key changes, since one batch tells rows apart in one way only.
pub async fn prepare<'a>(
    router: &mut Router,
    target: &mut dyn Target,
    entries: &'a [Entry],
    scene: &Scene<'_>,
) -> Result<Vec<Item<'a>>> {
    let mut items = Vec::with_capacity(entries.len());
    let mut keys = Keys::default();
    let mut place: Option<(&Partition, &Cursor, &Span)> = None;
    for entry in entries {
        let Origin { partition, offset, .. } = &entry.record.origin;
        place.take_if(|(last, ..)| *last != partition);
        let (_, cursor, span) =
            *place.get_or_insert_with(|| (partition, &scene.cursors[partition], &scene.spans[partition]));
        let is_due = |source: &SourceTable| {
            let behind = cursor.behind.iter().find(|behind| behind.source.is(source));
            (span.from.offset..=*offset)
                .contains(&behind.map_or(cursor.position.offset, |behind| behind.offset))
        };
        let (mut route, mut change) = (NOWHERE, None);
        let mut work = match &entry.content {
            Content::Nothing => Work::Settled(Outcome::Ignored),
            Content::Undecodable(fault) => Work::Faulty(fault.clone()),
            Content::Change(_) if *offset < cursor.lowest() => Work::Settled(Outcome::Passed),
            Content::Change(sent) => match find_route(router, target, &partition.topic, sent).await? {
                Ok(found) => {
                    (route, change) = (found, Some(sent));
                    Work::Settled(Outcome::Filtered)
                }
                Err(fault) => Work::Faulty(fault),
            },
        };
        if !is_due(&router.routes[route].source) {
            work = Work::Settled(Outcome::Passed);
        } else if let Some(change) = change.filter(|_| !router.routes[route].rules.settings.skip) {
            let Some(found) = work_for(router, route, change, &mut keys, scene) else { break };
            work = found;
        }
        items.push(Item { entry, route, is_repeat: *offset < cursor.upserts_until, work });
    }
    Ok(items)
}

async fn find_route(
    router: &mut Router,
    target: &mut dyn Target,
    topic: &Arc<str>,
    change: &Change,
) -> Result<std::result::Result<usize, Box<Fault>>> {
    if let Some(route) = router.same_as_last(topic, change) {
        return Ok(Ok(route));
    }
    match router.source_of(topic, change) {
        Ok(source) => router.route(target, topic, source).await.map(Ok),
        Err(fault) => Ok(Err(fault)),
    }
}

/// For each destination, the route and the shape of record key that its key was last chosen for.
#[derive(Default)]
struct Keys(foldhash::HashMap<usize, (usize, Option<usize>)>);

/// `None` if the change needs another key than the batch has used for its table.
fn work_for(
    router: &mut Router,
    route: usize,
    change: &Change,
    keys: &mut Keys,
    scene: &Scene,
) -> Option<Work> {
    if let Some(fault) = &router.routes[route].fault {
        return Some(Work::Faulty(fault.clone().into()));
    }
    if change.operation == Operation::Truncate {
        return Some(
            unsafe_truncate(router, route, scene).map_or(Work::Truncate, |fault| Work::Faulty(fault.into())),
        );
    }
    let destination = router.routes[route].destination;
    let chosen_for = (route, change.key.as_ref().map(|key| Arc::as_ptr(&key.shape).addr()));
    if keys.0.get(&destination) != Some(&chosen_for) {
        let key = match router.key_for(route, Some(change)) {
            Ok(key) => key,
            Err(fault) => return Some(Work::Faulty(fault)),
        };
        if keys.0.insert(destination, chosen_for).is_some() && key != router.destinations[destination].key {
            return None;
        }
        router.destinations[destination].key = key;
    }
    Some(
        Edit::of(change, &mut router.routes[route], &router.destinations[destination])
            .map_or_else(Work::Faulty, Work::Edit),
    )
}

/// Why a truncate could take rows that it should not.
fn unsafe_truncate(router: &Router, route: usize, scene: &Scene) -> Option<Fault> {
    let Route { source, topic, destination, .. } = &router.routes[route];
    let label = &router.destinations[*destination].label;
    let why = match router.rivals(source, label).next() {
        Some(rival) => format!("`{label}` also holds the rows of `{rival}`"),
        None if scene.unordered_topics.contains(topic) => {
            "it has no order against the topic's other partitions".into()
        }
        None => return None,
    };
    let advice = "delete the rows that it was meant for yourself, then resume with --skip";
    Some(Fault::of_table(
        "truncate",
        format!("the truncate of `{source}` cannot be applied, since {why}; {advice}"),
    ))
}
