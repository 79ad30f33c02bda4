//! What a run would do next. The records are applied in one transaction, which is rolled back.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::apply::{Applier, Input, Reading, Report, Scene};
use crate::kafka::blocking;
use crate::ledger::{Cursor, Cursors};
use crate::member::{first_start, kafka_source};
use crate::model::{Position, Span, Standing};
use crate::pipeline::{Delivery, Reader, ReadingPlan};
use crate::source::{Dump, Source};
use crate::target::Result;
use crate::topology::Topology;

/// The transaction holds its locks against any running members, so it must be short.
const MOST_RECORDS: usize = 100_000;
const MOST_BYTES: usize = 256 << 20;

pub struct DryRun {
    pub report: Report,
    /// Offsets beyond those that were tried.
    pub untried: i64,
    pub standing: Standing,
}

pub async fn dry_run(topology: &Topology, dump: Option<Arc<Dump>>) -> Result<DryRun> {
    let (source, kafka): (Arc<dyn Source>, _) = match dump {
        Some(dump) => (dump, None),
        None => kafka_source(topology).map(|kafka| (kafka.clone() as _, Some(kafka)))?,
    };
    let (asked, target) = (source.clone(), &mut *topology.connector.connect().await?);
    let extents = blocking(move || asked.extents(&asked.partitions()?)).await?;
    let ledger = topology.ledger.exists(target).await?.then_some(&topology.ledger);
    let (standing, mut cursors) = match ledger {
        Some(ledger) => (ledger.standing(target).await?, ledger.cursors(target, source.log()).await?),
        None => Default::default(),
    };
    if let Some(kafka) = kafka.as_ref().filter(|_| !standing.has_begun) {
        cursors = first_start::first_cursors(topology, kafka, &extents, target).await?;
    }
    let cursors: Cursors = extents
        .iter()
        .map(|(partition, extent)| {
            (partition.clone(), cursors.remove(partition).unwrap_or_else(|| Cursor::at(extent.first, extent)))
        })
        .collect();
    if let Some(gap) = source.verify(&cursors, &extents)? {
        return Err(crate::model::Failure::Fatal(gap));
    }

    let from: BTreeMap<_, _> =
        cursors.iter().map(|(partition, cursor)| (partition.clone(), cursor.position)).collect();
    let left = |reader: &Reader| {
        extents.iter().map(|(partition, extent)| (extent.end - reader.next[partition]).max(0)).sum::<i64>()
    };
    let mut reader = Reader::start(ReadingPlan {
        source: &source,
        rulebook: &topology.rulebook,
        extents: extents.clone(),
        recipes: &Default::default(),
        from: from.clone(),
        lack: None,
    });
    let (mut entries, mut bytes) = (Vec::new(), 0);
    while left(&reader) > 0 && entries.len() < MOST_RECORDS && bytes < MOST_BYTES {
        let Some(Delivery { batch, .. }) = &mut reader.receive().await.transpose()? else { break };
        bytes += batch.entries.iter().map(|entry| entry.size()).sum::<usize>();
        entries.append(&mut batch.entries);
    }

    let spans = from
        .into_iter()
        .map(|(partition, from)| (partition, Span { from, to: Position::at(i64::MAX) }))
        .collect();
    let unordered_topics: BTreeSet<_> =
        extents.keys().filter(|p| p.index > 0 && kafka.is_some()).map(|p| p.topic.clone()).collect();
    let reading = Some(Reading {
        log: source.log(),
        cursors: &cursors,
        spans: &spans,
        unordered_topics: &unordered_topics,
    });
    let held = standing.holds.keys().cloned().collect();
    let scene = Scene { reading, standing: Some(&standing), held, is_dry_run: true, ..Scene::default() };
    let prefits: Vec<_> = entries.iter().map(|_| None).collect();
    let mut applier = Applier::new(topology.rulebook.clone(), topology.ledger.clone());
    applier.has_ledger = ledger.is_some();
    let report = applier.apply(target, Input::Read(&entries, &prefits), &scene).await?;
    target.rollback().await?;
    Ok(DryRun { untried: left(&reader) + (entries.len() - report.settled) as i64, report, standing })
}
