//! Tells of outages: in the log, in a metric, and on the control topic, where `status` finds them
//! even while the target is down.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use crate::kafka::{Announcer, Cluster};
use crate::ledger::Message;
use crate::metrics::Metrics;
use crate::model::{Event, EventKind};

const REPEAT_EVERY: Duration = Duration::from_secs(15);
/// An outage that has not been repeated for this long is over, or its member is gone.
pub const OUTAGE_LASTS: Duration = Duration::from_secs(60);

pub struct Health {
    member: String,
    metrics: Metrics,
    cluster: Option<Arc<Cluster>>,
    announcer: OnceLock<Option<Announcer>>,
    /// When each part that has an outage last told of it.
    told: Mutex<HashMap<&'static str, Instant>>,
}

impl Health {
    pub fn new(member: &str, metrics: &Metrics, cluster: Option<Arc<Cluster>>) -> Self {
        Self {
            member: member.into(),
            metrics: metrics.clone(),
            cluster,
            announcer: OnceLock::new(),
            told: Mutex::default(),
        }
    }

    pub fn failing(&self, part: &'static str, cause: &dyn std::fmt::Display) {
        self.metrics.retries.with_label_values(&[part]).inc();
        let mut told = self.told.lock().expect("never poisoned");
        if told.get(part).is_none_or(|at| at.elapsed() >= REPEAT_EVERY) {
            told.insert(part, Instant::now());
            tracing::warn!("{part}: {cause}; trying again");
            self.metrics.outage.with_label_values(&[part]).set(1);
            self.announce(EventKind::Outage, part, Some(cause.to_string()));
        }
    }

    pub fn fine(&self, part: &'static str) {
        if self.told.lock().expect("never poisoned").remove(part).is_some() {
            tracing::info!("{part}: working again");
            self.metrics.outage.with_label_values(&[part]).set(0);
            self.announce(EventKind::Recovered, part, None);
        }
    }

    fn announce(&self, kind: EventKind, part: &str, reason: Option<String>) {
        let Some(cluster) = &self.cluster else { return };
        let Some(announcer) = self.announcer.get_or_init(|| Announcer::new(cluster).ok()) else { return };
        let event = Event { part: part.into(), reason, ..Event::new(kind, 0, &self.member) };
        Message::of_events(&[event], Some(&cluster.own.control))
            .iter()
            .for_each(|message| announcer.send(message));
    }
}
