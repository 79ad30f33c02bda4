use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Extents, Feed, Source, Start};
use crate::format::Decoder;
use crate::kafka::{Cluster, Moment, Polled, Result, Subscription, Tail, close_aside};
use crate::ledger::{Cursors, Log};
use crate::model::{Extent, Failure, Partition, Record};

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
                    Tail::set_paused(&tail, &partition, true)?;
                }
            }
        }
        close_aside(tail);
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

    fn verify(&self, cursors: &Cursors, extents: &Extents) -> Result<Option<String>> {
        let suspects = Vec::from_iter(gaps(cursors, extents).map(|(partition, _)| partition.clone()));
        // Members may have moved on since the first look, so a gap counts only if a second one shows it too.
        let extents = self.extents(&suspects)?;
        Ok(gaps(cursors, &extents).next().map(|(partition, what)| {
            format!(
                "cannot go on in {partition}: {what}. To go on from what Kafka has now, use `sluicegate reload --from earliest`"
            )
        }))
    }

    /// A consumer goes on at its old offset in a topic that has been made again, and says nothing.
    fn confirm(&self, extents: &Extents) -> Result<()> {
        let ids = self.cluster.topic_ids(extents.keys())?;
        let is_same = |(partition, extent): (&Partition, &Extent)| {
            ids.get(&*partition.topic).map_or("", String::as_str) == extent.topic_id
        };
        extents.iter().all(is_same).then_some(()).ok_or(Failure::Stale)
    }

    fn open(&self, from: &BTreeMap<Partition, i64>) -> Result<Box<dyn Feed>> {
        Ok(Box::new(Tail::new(&self.cluster.settings, from)?))
    }
}

fn gaps<'a>(cursors: &'a Cursors, extents: &'a Extents) -> impl Iterator<Item = (&'a Partition, String)> {
    cursors.iter().filter_map(|(partition, cursor)| {
        let (extent, offset) = (extents.get(partition)?, cursor.position.offset);
        let what = if !cursor.is_in(extent) {
            format!(
                "the topic has been deleted and made again, and the old one was read only up to offset {}",
                cursor.lowest()
            )
        } else if offset < extent.first {
            format!("offsets {offset} to {} were deleted before they were applied", extent.first - 1)
        } else if offset > extent.end {
            format!("it ends at offset {}, though offsets up to {} have been applied", extent.end, offset - 1)
        } else {
            return None;
        };
        Some((partition, what))
    })
}

impl Feed for Tail {
    fn set_paused(&mut self, partition: &Partition, is_paused: bool) -> Result<()> {
        Tail::set_paused(self, partition, is_paused)
    }

    fn poll(&mut self, wait: Duration, decoder: &Decoder) -> Result<Polled> {
        self.poll_sharing(wait, |topic, value| decoder.known_start(topic, value))
    }
}
