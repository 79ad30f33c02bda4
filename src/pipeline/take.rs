//! Taking partitions in the ledger.

use std::collections::BTreeSet;

use super::Parts;
use crate::kafka::blocking;
use crate::ledger::{Cursor, Cursors, Log};
use crate::model::{Extent, Failure, Partition};
use crate::source::Extents;
use crate::target::{Result, Target};

/// Fences the partitions' earlier owners. With `were_ours`, this member has had them since it was
/// last told so, and must not take them back from a successor.
pub async fn take(
    parts: &Parts,
    target: &mut dyn Target,
    ours: &Extents,
    all: &[Partition],
    were_ours: bool,
) -> Result<Cursors> {
    let (ledger, log) = (&parts.ledger, parts.source.log());
    if target.evict_frozen().await? > 0 {
        tracing::warn!("ended a transaction that a frozen member had left open");
    }
    let mut cursors = ledger.cursors(target, log).await?;
    let is_anothers = |(partition, cursor): (&Partition, &Cursor)| {
        ours.contains_key(partition) && ![&*parts.member, ""].contains(&&*cursor.owner)
    };
    if were_ours && cursors.iter().any(is_anothers) {
        return Err(Failure::Fenced);
    }
    let new = new_cursors(parts, &cursors, ours, all).await?;
    target.begin().await?;
    ledger.add_cursors(target, log, &new).await?;
    cursors.extend(new);
    cursors.retain(|partition, _| ours.contains_key(partition));
    let taken = ledger.take_cursors(target, log, &cursors, &parts.member).await?;
    target.commit().await?;
    Ok(taken)
}

/// A topic's partitions get their cursors together, so one that comes later is known to have been added. It gets its
/// cursor and its gate only once it has a record, since producers go on with the older ones until they hear of it.
async fn new_cursors(parts: &Parts, known: &Cursors, ours: &Extents, all: &[Partition]) -> Result<Cursors> {
    let topics: BTreeSet<_> = ours
        .keys()
        .filter(|partition| !known.contains_key(partition))
        .map(|partition| &partition.topic)
        .collect();
    let siblings: Vec<_> = all
        .iter()
        .chain(ours.keys())
        .filter(|partition| topics.contains(&partition.topic))
        .cloned()
        .collect();
    let (source, siblings) = (parts.source.clone(), Vec::from_iter(BTreeSet::from_iter(siblings)));
    // The second look comes after whatever record the first has seen.
    let (first_look, extents) =
        blocking(move || Ok::<_, Failure>((source.extents(&siblings)?, source.extents(&siblings)?))).await?;
    let needs_gates = parts.source.log() == Log::Kafka && !parts.rulebook.orders_partitions();
    let cursor = |(partition, extent): (&Partition, &Extent)| {
        let is_gated = needs_gates && known.keys().any(|other| other.topic == partition.topic);
        let older =
            extents.range(..partition).filter(|(other, _)| is_gated && other.topic == partition.topic);
        let gate = older.map(|(other, extent)| (other.index, extent.end)).collect();
        (!is_gated || first_look[partition].end > 0)
            .then(|| (partition.clone(), Cursor { gate, ..Cursor::at(extent.first, extent) }))
    };
    Ok(extents.iter().filter(|(partition, _)| !known.contains_key(partition)).filter_map(cursor).collect())
}

/// The cursors of the older partitions that have not yet passed this one's gate, each with the offset to pass.
pub fn blockers<'a>(partition: &'a Partition, all: &'a Cursors) -> impl Iterator<Item = (&'a Cursor, i64)> {
    all.get(partition).into_iter().flat_map(|cursor| &cursor.gate).filter_map(move |(index, end)| {
        let cursor = all.get(&Partition { topic: partition.topic.clone(), index: *index })?;
        (cursor.lowest() < *end).then_some((cursor, *end))
    })
}
