//! Looks at the whole group every few seconds, for the console's charts and the group's gauges.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use jiff::Timestamp;

use crate::metrics::Metrics;
use crate::ops::status::{Status, TaskState, Watcher};
use crate::topology::Topology;

pub const EVERY: Duration = Duration::from_secs(4);
pub const SAMPLES: usize = 225;
/// Counting a million exceptions takes the target a while, so looking may take only this share of the time.
const SHARE_OF_TIME: u32 = 20;

#[derive(Clone, Copy, Default)]
pub struct Sample {
    pub lag: i64,
    pub records_per_second: f64,
}

pub struct History {
    pub watcher: tokio::sync::Mutex<Watcher>,
    /// By table, oldest first.
    samples: Mutex<BTreeMap<String, VecDeque<Sample>>>,
}

impl History {
    pub fn new(topology: &Arc<Topology>) -> Self {
        Self { watcher: Watcher::new(topology.clone()).into(), samples: Mutex::default() }
    }

    pub fn of(&self, table: &str) -> Vec<Sample> {
        self.samples.lock().expect("never poisoned").get(table).into_iter().flatten().copied().collect()
    }

    /// Never ends.
    pub async fn keep(&self, metrics: &Metrics) {
        let (mut last, mut pause) = (None::<(Instant, Status)>, EVERY / 2);
        loop {
            tokio::time::sleep(pause).await;
            let began = Instant::now();
            let status = self.watcher.lock().await.glance().await;
            pause = (began.elapsed() * SHARE_OF_TIME).clamp(EVERY, 4 * EVERY);
            if status.state != TaskState::Unknown {
                set_gauges(&status, metrics);
                self.note(&status, last.as_ref());
                last = Some((began, status));
            }
        }
    }

    fn note(&self, status: &Status, last: Option<&(Instant, Status)>) {
        let mut samples = self.samples.lock().expect("never poisoned");
        for (name, table) in &status.tables {
            // Each member counts from its own start.
            let rate = |(at, before): &(Instant, Status)| {
                let gained =
                    status.member_reports.iter().filter_map(|(member, now)| {
                        Some(now.records.get(name)?.saturating_sub(
                            *before.member_reports.get(member)?.records.get(name).unwrap_or(&0),
                        ))
                    });
                gained.sum::<u64>() as f64 / at.elapsed().as_secs_f64()
            };
            let samples = samples.entry(name.clone()).or_default();
            samples.push_back(Sample {
                lag: table.lag.unwrap_or(0),
                records_per_second: last.map_or(0.0, rate),
            });
            samples.drain(..samples.len().saturating_sub(SAMPLES));
        }
    }
}

fn set_gauges(status: &Status, metrics: &Metrics) {
    metrics.outbox.set(status.unpublished as i64);
    metrics.topologies.set(status.topologies() as i64);
    let in_tables: u64 = status.tables.values().map(|table| table.open_exceptions).sum();
    metrics.open_exceptions.with_label_values(&[""]).set((status.open_exceptions - in_tables) as i64);
    for (name, table) in &status.tables {
        metrics.open_exceptions.with_label_values(&[metrics.label(name)]).set(table.open_exceptions as i64);
        match table.behind.iter().filter_map(|backlog| backlog.expires_at).min() {
            Some(time) => metrics
                .retention_left
                .with_label_values(&[name])
                .set(time.duration_since(Timestamp::now()).as_secs().max(0)),
            None => _ = metrics.retention_left.remove_label_values(&[name]),
        }
    }
}
