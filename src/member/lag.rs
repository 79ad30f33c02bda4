//! How far this member's partitions are behind, in records and in time.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::metrics::Metrics;
use crate::model::Partition;

/// The next offset that some table needs, and when the last change before it was written, in milliseconds.
pub type Positions = BTreeMap<Partition, (i64, i64)>;

/// A partition that has been quiet for a day is not a day behind when its next record comes. So
/// the wait counts from the last moment whose end has been passed, if that is later.
#[derive(Default)]
pub struct Lag {
    partitions: BTreeMap<Partition, Seen>,
}

#[derive(Default)]
struct Seen {
    caught_up_at: i64,
    /// An end, and when it was that.
    goal: Option<(i64, i64)>,
}

impl Lag {
    pub fn measure(&mut self, ends: &BTreeMap<Partition, i64>, positions: &Positions, metrics: &Metrics) {
        let (labels, now) = (
            |partition: &Partition| [partition.topic.to_string(), partition.index.to_string()],
            Timestamp::now().as_millisecond(),
        );
        for (gone, _) in self.partitions.extract_if(.., |partition, _| !ends.contains_key(partition)) {
            [&metrics.lag, &metrics.lag_seconds]
                .into_iter()
                .for_each(|gauge| _ = gauge.remove_label_values(&labels(&gone)));
        }
        for (partition, end) in ends {
            let Some((offset, last_change)) = positions.get(partition) else { continue };
            let seen = self.partitions.entry(partition.clone()).or_default();
            if let Some((_, at)) = seen.goal.take_if(|(goal, _)| offset >= goal) {
                seen.caught_up_at = at;
            }
            let (_, goal_at) = *seen.goal.get_or_insert((*end, now));
            let since =
                Some(seen.caught_up_at.max(*last_change)).filter(|since| *since > 0).unwrap_or(goal_at);
            metrics.lag.with_label_values(&labels(partition)).set((end - offset).max(0));
            metrics.lag_seconds.with_label_values(&labels(partition)).set(if offset < end {
                (now - since).max(0) / 1000
            } else {
                0
            });
        }
    }
}
