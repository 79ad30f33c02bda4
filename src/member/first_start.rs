//! Where a task that has no position begins.

use std::sync::Arc;

use crate::apply;
use crate::kafka::blocking;
use crate::ledger::{Cursor, Cursors, Log};
use crate::model::{Entry, Failure};
use crate::source::{Extents, KafkaSource, Start};
use crate::target::{Query, Result, Target};
use crate::topology::Topology;

/// Makes a cursor for every partition that there is now. Those that appear later start at their beginning.
pub async fn place_cursors(
    topology: &Topology,
    source: &Arc<KafkaSource>,
    extents: &Extents,
    target: &mut dyn Target,
) -> Result<()> {
    let ledger = &topology.ledger;
    let mut standing = ledger.standing(target).await?;
    if standing.has_begun {
        return Ok(());
    }
    let cursors = first_cursors(topology, source, extents, target).await;
    // Another member may have begun meanwhile, and these may be its rows.
    if ledger.standing_revision(target).await? != standing.revision {
        return Err(Failure::Stale);
    }
    let cursors = cursors?;
    target.begin().await?;
    standing.has_begun = true;
    ledger.save_standing(target, &mut standing).await?;
    ledger.add_cursors(target, Log::Kafka, &cursors).await?;
    target.commit().await
}

pub async fn first_cursors(
    topology: &Topology,
    source: &Arc<KafkaSource>,
    extents: &Extents,
    target: &mut dyn Target,
) -> Result<Cursors> {
    let previews = survey(topology, source, extents, target).await?;
    let filled = filled_tables(&previews, target).await?;
    let is_keyless = |preview: &&apply::Preview| {
        preview.is_seen && preview.key.is_empty() && filled.contains(&preview.label)
    };
    if let (Some(keyless), Some(Start::Earliest)) = (previews.iter().find(is_keyless), &topology.start) {
        return Err(Failure::Misconfigured(format!(
            "`{}` has no key and holds rows, which `start: earliest` would add again; empty it first, or start later",
            keyless.label
        )));
    }
    let start = match &topology.start {
        None if !filled.is_empty() => return Err(Failure::Misconfigured(start_is_needed(&filled))),
        start => start.clone().unwrap_or(Start::Earliest),
    };
    let (source, known) = (source.clone(), extents.clone());
    let offsets = blocking(move || source.offsets_at(&start, &known)).await?;
    let cursor = |(partition, offset)| {
        let extent = &extents[&partition];
        (
            partition,
            Cursor {
                upserts_until: if filled.is_empty() { 0 } else { extent.end },
                ..Cursor::at(offset, extent)
            },
        )
    };
    Ok(offsets.into_iter().map(cursor).collect())
}

/// The tables that the topics lead to, judged by their first records.
pub async fn survey(
    topology: &Topology,
    source: &Arc<KafkaSource>,
    extents: &Extents,
    target: &mut dyn Target,
) -> Result<Vec<apply::Preview>> {
    let (sampled, known, mut decoder) =
        (source.clone(), extents.clone(), topology.rulebook.decoding.decoder());
    let records = blocking(move || sampled.sample(&known)).await?;
    let samples = records
        .into_iter()
        .map(|record| decoder.decode(&record).map(|content| Entry::new(record, content)))
        .collect::<Result<Vec<_>>>()?;
    let mut topics: Vec<_> = extents.keys().map(|partition| partition.topic.clone()).collect();
    topics.dedup();
    let ledger = topology.ledger.exists(target).await?.then_some(&topology.ledger);
    apply::preview(&topology.rulebook, ledger, target, &samples, &topics).await
}

pub async fn filled_tables(previews: &[apply::Preview], target: &mut dyn Target) -> Result<Vec<String>> {
    let mut filled = Vec::new();
    for table in previews.iter().filter_map(|preview| preview.table.as_ref()) {
        match target.select(&Query::all(table).columns([]).limit(1)).await {
            Ok(rows) => filled.extend(rows.first().map(|_| table.name.to_string())),
            // Its records will meet the same refusal, as a `table` error.
            Err(Failure::Refused(_)) => {}
            Err(failure) => return Err(failure),
        }
    }
    Ok(filled)
}

pub fn start_is_needed(filled: &[String]) -> String {
    format!(
        "the task has no position yet, and the target already holds rows (in {}). Say where to begin with `source.start`: \
         `group:NAME` to take over from another sink, `earliest`, `latest`, or a time",
        filled.join(", ")
    )
}
