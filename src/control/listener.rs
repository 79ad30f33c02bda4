//! Follows the control topic. Counts go into sled. Any other event only says that the ledger has news.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use crate::kafka::{Cluster, Moment, Result, Tail, close_aside};
use crate::model::{Event, EventKind, Failure, Partition};
use crate::state::State;

const PATIENCE: Duration = Duration::from_secs(45);

#[derive(Default)]
pub struct Listener {
    pub bell: Notify,
    /// The latest run that has begun, and the latest stop.
    latest: Mutex<(i64, Option<Event>)>,
}

impl Listener {
    /// Returns once it has read all that the topic holds. It goes on until it is dropped.
    pub fn start(cluster: &Arc<Cluster>, state: &State) -> Result<Arc<Self>> {
        let listener = Arc::new(Self::default());
        let events = Events::read(cluster, |event| listener.hear(event, state))?;
        let (weak, cluster, state) = (Arc::downgrade(&listener), cluster.clone(), state.clone());
        std::thread::spawn(move || Self::follow(&weak, events, &cluster, &state));
        Ok(listener)
    }

    /// A stop with no later resume.
    pub fn standing_stop(&self) -> Option<Event> {
        let (run, stop) = &*self.latest.lock().expect("never poisoned");
        stop.clone().filter(|stop| stop.run >= *run)
    }

    fn follow(listener: &Weak<Self>, mut events: Events, cluster: &Cluster, state: &State) {
        let mut reopenings = state.reopenings();
        while let Some(listener) = listener.upgrade() {
            let has_lost_counts = std::mem::replace(&mut reopenings, state.reopenings()) != reopenings;
            if has_lost_counts || events.poll(&mut |event| listener.hear(event, state)).is_err() {
                // Events may be heard twice, so starting over is the way out of any trouble.
                std::thread::sleep(Duration::from_secs(1));
                events = Events::read(cluster, |event| listener.hear(event, state)).unwrap_or(events);
            }
        }
    }

    fn hear(&self, event: Event, state: &State) {
        let mut latest = self.latest.lock().expect("never poisoned");
        match event.kind {
            EventKind::Outage | EventKind::Recovered => return,
            // The next batch reports a failure, and the topic is read again once that is over.
            EventKind::Counts => _ = state.record(&event),
            EventKind::StopTask if latest.1.as_ref().is_none_or(|stop| stop.run <= event.run) => {
                latest.1 = Some(event)
            }
            EventKind::Resume | EventKind::Reload | EventKind::NewRun if event.table.is_none() => {
                latest.0 = latest.0.max(event.run)
            }
            _ => {}
        }
        self.bell.notify_one();
    }
}

/// The latest event of each key.
pub fn recent_events(cluster: &Cluster) -> Result<Vec<Event>> {
    let mut latest = BTreeMap::new();
    let events = Events::read(cluster, |event| _ = latest.insert(event.key(), event))?;
    close_aside(events);
    Ok(latest.into_values().collect())
}

struct Events {
    tail: Tail,
    next: BTreeMap<Partition, i64>,
}

impl Events {
    fn read(cluster: &Cluster, mut each: impl FnMut(Event)) -> Result<Self> {
        let partitions = cluster.partitions(|topic| topic == cluster.own.control)?;
        let (next, ends) =
            (cluster.offsets(&partitions, Moment::First)?, cluster.offsets(&partitions, Moment::End)?);
        let (mut events, began) = (Self { tail: Tail::new(&cluster.settings, &next)?, next }, Instant::now());
        while ends.iter().any(|(partition, end)| events.next.get(partition).is_some_and(|next| next < end)) {
            events.poll(&mut each)?;
            if began.elapsed() > PATIENCE {
                return Err(Failure::Outage(format!("cannot read `{}` to its end", cluster.own.control)));
            }
        }
        Ok(events)
    }

    /// What is not an event that this build knows is passed over.
    fn poll(&mut self, each: &mut impl FnMut(Event)) -> Result<()> {
        let value = self.tail.next_record(&mut self.next)?.and_then(|record| record.whole_value());
        value.and_then(|value| serde_json::from_slice(&value).ok()).into_iter().for_each(each);
        Ok(())
    }
}
