//! Looking at exceptions, and putting them right. All of it is safe while members run.

use std::collections::BTreeMap;

use bytes::Bytes;
use foldhash::HashSet;
use serde::Serialize;

use super::{publish, table_named};
use crate::apply::{Applier, Retraced, StepImage};
use crate::kafka::{Moment, Tail, blocking};
use crate::ledger::{Cause, ExceptionFilter, Lane, Ledger, Parked, ParkedState, Slot, Summary, page_length};
use crate::member::kafka_source;
use crate::model::{Class, Correction, Failure, Record};
use crate::pipeline::companions::Companions;
use crate::pipeline::replay::{Progress, Replay, Replayed};
use crate::target::{Link, Result, Target};
use crate::topology::Topology;

#[derive(Serialize)]
pub struct Shown {
    #[serde(flatten)]
    pub summary: Summary,
    pub steps: Vec<StepImage>,
    /// Those of its table, which `edit` can set.
    #[serde(skip)]
    pub columns: Vec<String>,
    pub remedy: &'static str,
    /// The record as it came.
    pub record_key: Option<String>,
    pub record_value: Option<String>,
    /// The columns that `edit` has set.
    pub edited: BTreeMap<String, Option<String>>,
    pub edited_value: Option<String>,
    /// The positions of earlier exceptions that it takes values from.
    pub absorbed: Vec<String>,
}

#[derive(Default)]
pub struct ReplayOptions {
    pub is_dry_run: bool,
    /// Take the bytes from this topic, or from the dead-letter topics if it has no name.
    pub from_topic: Option<Option<String>>,
    pub progress: Option<Progress>,
}

/// Connects, and puts the filter's tables into the ledger's terms. `None` if there is no ledger yet.
async fn open(topology: &Topology, filter: &mut ExceptionFilter) -> Result<Option<Link>> {
    let (ledger, mut link) = (&topology.ledger, Link::new(&topology.connector));
    let target = link.target().await?;
    if !ledger.exists(target).await? {
        return Ok(None);
    }
    let standing = ledger.standing(target).await?;
    for table in &mut filter.tables {
        // The topology may send its records elsewhere by now.
        if !ledger.has_any(target, Some(table), &ParkedState::PENDING).await? {
            *table = table_named(topology, target, &standing, table).await?;
        }
    }
    Ok(Some(link))
}

/// Like `open`, for commands that must not pass over an id that is misspelt.
async fn open_known(topology: &Topology, filter: &mut ExceptionFilter) -> Result<Link> {
    let mut link = open(topology, filter)
        .await?
        .ok_or(Failure::Fatal("the task has not run yet, so it has no exceptions".into()))?;
    if !filter.ids.is_empty() {
        let by_id = ExceptionFilter { ids: filter.ids.clone(), ..ExceptionFilter::default() };
        let mut known = HashSet::default();
        topology
            .ledger
            .each_parked(link.target().await?, &by_id, |parked| _ = known.insert(parked.summary.id))
            .await?;
        if let Some(id) = filter.ids.iter().find(|id| !known.contains(*id)) {
            return Err(Failure::Fatal(format!(
                "there is no exception `{id}`; `exceptions list --state all` shows those that there are"
            )));
        }
    }
    Ok(link)
}

pub async fn list(
    topology: &Topology,
    mut filter: ExceptionFilter,
    mut each: impl FnMut(Summary) + Send,
) -> Result<()> {
    let Some(mut link) = open(topology, &mut filter).await? else { return Ok(()) };
    topology.ledger.each_parked(link.target().await?, &filter, |parked| each(parked.summary)).await
}

/// The oldest of those that hold the text, in any case.
pub async fn search(
    topology: &Topology,
    mut filter: ExceptionFilter,
    text: &str,
    most: usize,
) -> Result<Vec<Summary>> {
    let Some(mut link) = open(topology, &mut filter).await? else { return Ok(Vec::new()) };
    let (target, text, mut found) = (link.target().await?, text.trim().to_lowercase(), Vec::new());
    let holds_text = |Summary { id, table, key, class, origin, message, .. }: &Summary| {
        let (table, key) = (table.as_deref().unwrap_or_default(), key.as_ref().map_or("", |key| key.get()));
        format!("{id} {table} {key} {class} {origin} {message}").to_lowercase().contains(&text)
    };
    let mut listing = topology.ledger.listing(target, &filter).await?;
    while found.len() < most
        && let Some(page) = listing.next(&topology.ledger, target).await?
    {
        found.extend(page.into_iter().map(|parked| parked.summary).filter(holds_text));
    }
    found.truncate(most);
    Ok(found)
}

pub async fn causes(topology: &Topology) -> Result<Vec<Cause>> {
    const MOST: usize = 30;
    let Some(mut link) = open(topology, &mut ExceptionFilter::default()).await? else {
        return Ok(Vec::new());
    };
    topology.ledger.causes(link.target().await?, MOST).await
}

pub async fn show(
    topology: &Topology,
    mut filter: ExceptionFilter,
    mut each: impl FnMut(Shown),
) -> Result<()> {
    let (mut link, ledger) = (open_known(topology, &mut filter).await?, &topology.ledger);
    let (target, mut applier) =
        (link.target().await?, Applier::new(topology.rulebook.clone(), ledger.clone()));
    let mut listing = ledger.listing(target, &filter).await?;
    while let Some(page) = listing.next(ledger, target).await? {
        for parked in page {
            let (record, Retraced { steps, columns, .. }) =
                (parked.record(), applier.retrace(target, &parked).await?);
            let text = |bytes: Option<Bytes>| bytes.map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
            let Correction { bytes, cells } = record.correction.as_deref().cloned().unwrap_or_default();
            each(Shown {
                steps,
                columns,
                remedy: remedy(&parked.summary),
                record_key: text(record.key.clone()),
                record_value: text(record.whole_value()),
                edited: cells,
                edited_value: text(bytes.and_then(|(_, value)| value)),
                absorbed: parked.records[..parked.records.len() - 1]
                    .iter()
                    .map(|record| record.origin.to_string())
                    .collect(),
                summary: parked.summary,
            });
        }
    }
    Ok(())
}

fn remedy(summary: &Summary) -> &'static str {
    match (summary.state, summary.class) {
        (ParkedState::Held, _) => "Replay or discard the open exception of its key, and this follows.",
        (ParkedState::Waiting, _) => {
            "None yet: it is applied once what it needs has landed, or rejected when its wait ends."
        }
        (ParkedState::Replayed | ParkedState::Superseded | ParkedState::Discarded, _) => {
            "None: it is closed."
        }
        (_, Class::Truncation) => {
            "Widen the column and replay it; or correct the row at the source, which supersedes this."
        }
        (_, Class::NotNull) => {
            "Let the column take NULL, or give it a value with `edit --set`; then replay it."
        }
        (_, Class::Data) => {
            "Correct the row at the source, which supersedes this; or change the target or `edit` it, and replay it."
        }
        (_, Class::NullKey) => {
            "Give it its key with `edit --set` and replay it, and have the source send the key from now on."
        }
        (_, Class::Undecodable) => "Give it a sound value with `edit --value` and replay it, or discard it.",
        (_, Class::DuplicateInsert) => {
            "Discard it if the target's row is right. If not, set `duplicate_insert: update` and replay it."
        }
        (_, Class::MissingUpdate) => {
            "Set `missing_update: insert` and replay it, or reload the table if more rows are missing."
        }
        (_, Class::MissingDelete) => "Discard it: the row is gone already.",
        (_, Class::Collateral) => "Nothing is wrong with it: replay it.",
        (_, Class::Table) => "Put the table right, and replay it.",
    }
}

pub async fn replay(
    topology: &Topology,
    mut filter: ExceptionFilter,
    options: ReplayOptions,
) -> Result<Replayed> {
    let mut link = open_known(topology, &mut filter).await?;
    // Waiting changes are the members' to try.
    let wanted = std::mem::replace(&mut filter.states, vec![ParkedState::Open, ParkedState::Held]);
    filter.states.retain(|state| wanted.is_empty() || wanted.contains(state));
    let (ledger, target) = (&topology.ledger, link.target().await?);
    let mut slots =
        if filter.states.is_empty() { Vec::new() } else { ledger.pending_slots(target, &filter).await? };
    let (not_open, mut corrections) = (filter.ids.len().saturating_sub(slots.len()), BTreeMap::new());
    if let Some(topic) = options.from_topic.filter(|_| !filter.states.is_empty()) {
        let mut found = Vec::new();
        ledger
            .each_parked(target, &filter, |Parked { summary, .. }| found.push((summary.id, summary.slot)))
            .await?;
        let copies = read_copies(topology, topic, found.iter().map(|(id, _)| id.clone()).collect()).await?;
        slots = found.into_iter().filter(|(id, _)| copies.contains_key(id)).map(|(_, slot)| slot).collect();
        corrections.extend(copies.into_iter().filter_map(|(id, correction)| Some((id, correction?))));
    }
    let replay = Replay {
        corrections,
        is_dry_run: options.is_dry_run,
        progress: options.progress,
        ..topology.replay()
    };
    let replayed = replay.run(&mut link, slots).await?;
    if !options.is_dry_run {
        publish(topology, link.target().await?, Lane::Letters).await?;
    }
    Ok(Replayed { not_open, ..replayed })
}

/// The last copy of each of these exceptions. `None` for a letter that went without its bytes.
async fn read_copies(
    topology: &Topology,
    topic: Option<String>,
    ids: HashSet<String>,
) -> Result<BTreeMap<String, Option<Correction>>> {
    let cluster = kafka_source(topology)?.cluster.clone();
    blocking(move || {
        let partitions = cluster.partitions(|name| {
            topic.as_ref().map_or_else(|| cluster.own.holds_letters(name), |topic| topic == name)
        })?;
        if let (Some(topic), []) = (&topic, &partitions[..]) {
            return Err(Failure::Fatal(format!("the topic `{topic}` does not exist")));
        }
        let (mut next, ends) =
            (cluster.offsets(&partitions, Moment::First)?, cluster.offsets(&partitions, Moment::End)?);
        let (mut tail, mut copies) = (Tail::new(&cluster.settings, &next)?, BTreeMap::<_, Record>::new());
        while ends.iter().any(|(partition, end)| next[partition] < *end) {
            if let Some(copy) = tail.next_record(&mut next)?
                && let Some(id) =
                    copy.headers.get("sluicegate.id").and_then(|id| ids.get(str::from_utf8(&id).ok()?))
                && copies.get(id).is_none_or(|earlier| earlier.timestamp <= copy.timestamp)
            {
                copies.insert(id.clone(), copy);
            }
        }
        let correction = |copy: Record| {
            let has_bytes = copy.headers.get("sluicegate.omitted").is_none();
            has_bytes.then(|| Correction {
                bytes: Some((copy.key.clone(), copy.whole_value())),
                cells: BTreeMap::new(),
            })
        };
        Ok(copies.into_iter().map(|(id, copy)| (id, correction(copy))).collect())
    })
    .await
}

/// Adds to what earlier edits have changed. The record itself stays as it came.
pub async fn edit(
    topology: &Topology,
    id: &str,
    value: Option<Vec<u8>>,
    cells: BTreeMap<String, Option<String>>,
) -> Result<()> {
    let (ledger, mut filter) =
        (&topology.ledger, ExceptionFilter { ids: vec![id.into()], ..ExceptionFilter::default() });
    let mut link = open_known(topology, &mut filter).await?;
    let target = link.target().await?;
    let closed = || Failure::Fatal(format!("`{id}` is closed, so there is nothing left to edit"));
    let slots = ledger.pending_slots(target, &filter).await?;
    let mut parked = ledger.pending_at(target, &slots).await?.pop().ok_or_else(closed)?;
    let own = parked.records.last_mut().expect("it has its own record");
    let mut correction = own.correction.as_deref().cloned().unwrap_or_default();
    correction.bytes = value.map(|value| (own.key.clone(), Some(value.into()))).or(correction.bytes);
    correction.cells.extend(cells.clone());
    own.correction = Some(correction.into());
    let Retraced { columns, indexed, .. } =
        Applier::new(topology.rulebook.clone(), ledger.clone()).retrace(target, &parked).await?;
    if let Some(name) = cells.keys().find(|name| !columns.contains(name)) {
        return Err(Failure::Misconfigured(match &columns[..] {
            [] => "this record has no row to set a column in; give it a whole value with --value".into(),
            _ => format!("there is no column `{name}`; the columns are {}", columns.join(", ")),
        }));
    }
    ledger.rewrite(target, vec![indexed], |same| same).await
}

pub struct Discarded {
    pub count: usize,
    /// What became of the changes that were held behind them.
    pub followers: Replayed,
}

impl Discarded {
    pub fn summary(&self) -> String {
        match self.followers.applied > 0 || !self.followers.failed.is_empty() {
            true => format!(
                "Discarded: {}. Of the changes held behind them:\n{}",
                self.count,
                self.followers.summary(false)
            ),
            false => format!("Discarded: {}.", self.count),
        }
    }
}

/// Closes them unapplied, if `confirm` agrees to their number. What was held behind them is then applied.
pub async fn discard(
    topology: &Topology,
    mut filter: ExceptionFilter,
    confirm: impl Fn(usize) -> bool,
) -> Result<Discarded> {
    let (mut link, ledger) = (open_known(topology, &mut filter).await?, &topology.ledger);
    let mut chosen = ledger.pending_ids(link.target().await?, &filter).await?;
    if !chosen.is_empty() && !confirm(chosen.len()) {
        return Err(Failure::Fatal("nothing was discarded".into()));
    }
    let (mut discarded, mut freed, mut companions) = (0, Vec::new(), Companions::default());
    while !chosen.is_empty() {
        let (target, mut rest, mut missed) = (link.target().await?, &chosen[..], HashSet::default());
        while !rest.is_empty() {
            let page;
            (page, rest) = rest.split_at(page_length(rest.iter().map(|(slot, _)| *slot)));
            let slots = Vec::from_iter(page.iter().map(|(slot, _)| *slot));
            let closed = match discard_page(ledger, target, &slots, &mut companions).await {
                Err(Failure::Stale) => target.rollback().await.map(|()| Default::default()),
                other => other,
            };
            let (closed, followers) = closed?;
            discarded += closed.len();
            freed.extend(followers);
            missed.extend(page.iter().filter(|(slot, _)| !closed.contains(slot)).map(|(_, id)| id.clone()));
        }
        // One that a member has changed meanwhile may be pending still, in another slot.
        chosen = match missed.is_empty() {
            true => Vec::new(),
            false => ledger.pending_ids(target, &ExceptionFilter::default()).await?,
        };
        chosen.retain(|(_, id)| missed.contains(id));
    }
    let replayed = topology.replay().run(&mut link, freed).await?;
    publish(topology, link.target().await?, Lane::Letters).await?;
    Ok(Discarded { count: discarded, followers: replayed })
}

/// Those that it has closed, and the changes that were held behind them.
async fn discard_page(
    ledger: &Ledger,
    target: &mut dyn Target,
    slots: &[Slot],
    companions: &mut Companions,
) -> Result<(HashSet<Slot>, Vec<Slot>)> {
    let page = ledger.pending_at(target, slots).await?;
    let summaries = Vec::from_iter(page.iter().map(|parked| &parked.summary));
    target.begin().await?;
    ledger.close(target, &summaries, ParkedState::Discarded).await?;
    let freed = companions.freed_by(ledger, target, &page).await?;
    target.commit().await.map(|()| (summaries.iter().map(|summary| summary.slot).collect(), freed))
}
