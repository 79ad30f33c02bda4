use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Extents, Feed, Source, Start};
use crate::format::Decoder;
use crate::kafka::{Cluster, Moment, Polled, Result, Subscription, Tail};
use crate::ledger::{Cursors, Log};
use crate::model::{Failure, Partition, Record};

pub struct KafkaSource {
    pub cluster: Arc<Cluster>,
    pub subscription: Subscription,
}

impl KafkaSource {
    pub fn offsets_at(&self, start: &Start, extents: &Extents) -> Result<BTreeMap<Partition, i64>> {
        let partitions: Vec<_> = extents.keys().cloned().collect();
        let (found, otherwise_end) = match start {
            Start::Earliest => (BTreeMap::new(), false),
            Start::Latest => (BTreeMap::new(), true),
            Start::At(time) => (self.cluster.offsets(&partitions, Moment::At(*time))?, true),
            Start::Group(group) => (self.cluster.committed(group, &partitions)?, false),
        };
        if let (Start::Group(group), true) = (start, found.is_empty() && !partitions.is_empty()) {
            return Err(Failure::Misconfigured(format!(
                "source.start: the group `{group}` has no offsets for these topics; Kafka Connect's are named connect-CONNECTOR"
            )));
        }
        let default =
            |partition| if otherwise_end { extents[partition].end } else { extents[partition].first };
        Ok(partitions
            .iter()
            .map(|p| (p.clone(), found.get(p).copied().unwrap_or_else(|| default(p))))
            .collect())
    }

    /// The first records of each partition, which show what tables it carries.
    pub fn sample(&self, extents: &Extents) -> Result<Vec<Record>> {
        const RECORDS: i64 = 5000;
        const MOST_BYTES: usize = 32 << 20;
        const PATIENCE: Duration = Duration::from_secs(10);
        let share = (RECORDS / extents.len().max(1) as i64).max(10);
        let filled = || extents.iter().filter(|(_, extent)| extent.first < extent.end);
        let mut wanted: BTreeMap<_, _> =
            filled().map(|(p, extent)| (p, extent.end.min(extent.first + share))).collect();
        if wanted.is_empty() {
            return Ok(Vec::new());
        }
        let mut tail = Tail::new(
            &self.cluster.settings,
            &filled().map(|(p, extent)| (p.clone(), extent.first)).collect(),
        )?;
        let (mut records, mut bytes, began) = (Vec::new(), 0, Instant::now());
        while !wanted.is_empty() && began.elapsed() < PATIENCE {
            let passed = match tail.poll(Duration::from_millis(100))? {
                Polled::Record(record) => {
                    bytes += record.size();
                    let next = if bytes > MOST_BYTES { i64::MAX } else { record.origin.offset + 1 };
                    let passed = BTreeMap::from([(record.origin.partition.clone(), next)]);
                    records.push(record);
                    passed
                }
                Polled::Passed(passed) => passed,
                Polled::Nothing | Polled::End => continue,
            };
            for (partition, offset) in passed {
                if wanted.get(&partition).is_some_and(|end| offset >= *end) {
                    wanted.remove(&partition);
                    tail.pause(&partition)?;
                }
            }
        }
        // Closing a consumer takes a while, and nothing depends on it.
        std::thread::spawn(move || drop(tail));
        Ok(records)
    }
}

impl Source for KafkaSource {
    fn log(&self) -> Log {
        Log::Kafka
    }

    fn partitions(&self) -> Result<Vec<Partition>> {
        self.cluster.subscribed(&self.subscription)
    }

    fn extents(&self, partitions: &[Partition]) -> Result<Extents> {
        self.cluster.extents(partitions)
    }

    fn verify(&self, cursors: &Cursors, extents: &Extents) -> Result<()> {
        for (partition, cursor, extent) in
            cursors.iter().filter_map(|(p, cursor)| Some((p, cursor, extents.get(p)?)))
        {
            let (offset, lowest) = (cursor.position.offset, cursor.lowest());
            let gap = if cursor.topic_id != extent.topic_id && !cursor.topic_id.is_empty() {
                format!(
                    "the topic has been deleted and made again; of the old one, offsets from {lowest} on were not read"
                )
            } else if lowest < extent.first {
                format!("offsets {lowest} to {} were deleted before they were applied", extent.first - 1)
            } else if offset > extent.end {
                format!(
                    "it ends at offset {}, though offsets up to {} have been applied",
                    extent.end,
                    offset - 1
                )
            } else {
                continue;
            };
            return Err(Failure::Fatal(format!("cannot go on in {partition}: {gap}")));
        }
        Ok(())
    }

    fn unordered_topics(&self) -> Result<BTreeSet<Arc<str>>> {
        Ok(self
            .partitions()?
            .into_iter()
            .filter(|partition| partition.index > 0)
            .map(|partition| partition.topic)
            .collect())
    }

    fn open(&self, from: &BTreeMap<Partition, i64>) -> Result<Box<dyn Feed>> {
        Ok(Box::new(Tail::new(&self.cluster.settings, from)?))
    }
}

impl Feed for Tail {
    fn poll(&mut self, wait: Duration, decoder: &dyn Decoder) -> Result<Polled> {
        self.poll_sharing(wait, |topic, value| decoder.known_start(topic, value))
    }
}
