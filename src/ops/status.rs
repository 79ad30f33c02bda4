//! How a task stands, from the ledger and from Kafka. Either may be out of reach: that is when it is needed most.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde::Serialize;

use crate::control::{OUTAGE_LASTS, recent_events};
use crate::kafka::{Cluster, blocking};
use crate::ledger::{Behind, Cursor, Cursors, Lane, Log, ParkedState};
use crate::member::kafka_source;
use crate::model::{
    Counts, Event, EventKind, Failure, Finding, Halt, HoldKind, Origin, Partition, Reload, Standing,
    named_enum,
};
use crate::policy::{Action, Escalation, Policy};
use crate::source::{Extents, Source};
use crate::target::{Result, Target};
use crate::topology::Topology;

named_enum! {
    #[derive(Default)]
    TaskState {
        Running = "running",
        /// Its members wait for an outage to end.
        Retrying = "retrying",
        Stopped = "stopped",
        /// No member is running.
        Idle = "idle",
        /// The ledger is out of reach, and no member has said anything.
        #[default]
        Unknown = "unknown",
    }
}

named_enum! {
    #[derive(Default)]
    TableState {
        #[default]
        Active = "active",
        Suspended = "suspended",
        CatchingUp = "catching_up",
        Unreleased = "unreleased",
    }
}

#[derive(Default, Serialize)]
pub struct Status {
    pub task: String,
    pub state: TaskState,
    pub stop: Option<Halt>,
    pub members: Vec<String>,
    pub outages: Vec<Outage>,
    /// The run's errors against `stop_after`.
    pub errors: Counter,
    pub open_exceptions: u64,
    /// Dead letters and events that are in the outbox.
    pub unpublished: u64,
    pub reload: Option<Progress>,
    pub tables: BTreeMap<String, TableStatus>,
    pub partitions: Vec<PartitionStatus>,
    /// What this command could not reach.
    pub unreachable: Vec<String>,
}

/// Of a reload, in offsets.
#[derive(Serialize)]
pub struct Progress {
    pub done: i64,
    pub total: i64,
    pub seconds_left: Option<u64>,
}

#[derive(Serialize)]
pub struct Outage {
    pub member: String,
    pub part: String,
    pub cause: String,
}

#[derive(Default, Serialize)]
pub struct Counter {
    pub count: u64,
    pub threshold: Option<u64>,
    pub action: Option<Action>,
}

#[derive(Default, Serialize)]
pub struct TableStatus {
    pub state: TableState,
    pub open_exceptions: u64,
    /// Changes behind an open exception of their key.
    pub held: u64,
    /// Changes that are early.
    pub waiting: u64,
    pub data_errors: Counter,
    pub conflicts: Counter,
    pub reason: Option<String>,
    pub faults: Vec<Finding>,
    pub behind: Vec<Backlog>,
    pub follow_up_error: Option<String>,
}

/// A table's records that are still only in the source.
#[derive(Serialize)]
pub struct Backlog {
    #[serde(flatten)]
    pub position: Origin,
    /// How many older records Kafka would delete first. Negative if it has deleted some of these.
    pub records_before_loss: Option<i64>,
    /// The earliest that retention by time can delete the first of them.
    pub expires_at: Option<Timestamp>,
}

#[derive(Serialize)]
pub struct PartitionStatus {
    /// The next offset to read.
    #[serde(flatten)]
    pub position: Origin,
    pub source: Log,
    pub lag: Option<i64>,
    /// The member that last took it.
    pub owner: String,
}

#[derive(Default)]
struct FromKafka {
    events: Vec<Event>,
    extents: Extents,
    cluster: Option<Arc<Cluster>>,
}

pub async fn status(topology: &Topology) -> Status {
    let mut status = Status { task: topology.name.clone(), ..Status::default() };
    let kafka = ask_kafka(topology)
        .await
        .map_err(|failure| status.unreachable.push(failure.to_string()))
        .unwrap_or_default();
    let is_recent =
        |event: &&Event| event.kind == EventKind::Outage && event.time + OUTAGE_LASTS > Timestamp::now();
    let outage = |e: &Event| Outage {
        member: e.member.clone(),
        part: e.part.clone(),
        cause: e.reason.clone().unwrap_or_default(),
    };
    status.outages = kafka.events.iter().filter(is_recent).map(outage).collect();
    if let Err(failure) = status.read_ledger(topology, &kafka).await {
        status.unreachable.push(failure.to_string());
    }
    if status.state != TaskState::Stopped && status.outages.iter().any(|outage| outage.part == "apply") {
        status.state = TaskState::Retrying;
    }
    status
}

/// `None` when no reload is under way.
pub async fn reload_progress(topology: &Topology, target: &mut dyn Target) -> Result<Option<Progress>> {
    let Some(Reload { began, total }) = topology.ledger.standing(target).await?.reload else {
        return Ok(None);
    };
    let left = topology
        .ledger
        .cursors(target, Log::Kafka)
        .await?
        .values()
        .map(Cursor::left_to_reload)
        .sum::<i64>()
        .min(total);
    let (done, elapsed) = (total - left, Timestamp::now().duration_since(began).as_secs_f64());
    Ok((left > 0).then(|| Progress {
        done,
        total,
        seconds_left: (done > 0).then(|| (elapsed * left as f64 / done as f64) as u64),
    }))
}

async fn ask_kafka(topology: &Topology) -> Result<FromKafka> {
    if topology.kafka.is_none() {
        return Ok(FromKafka::default());
    }
    let source = kafka_source(topology)?;
    blocking(move || {
        let extents = source.extents(&source.partitions()?)?;
        Ok::<_, Failure>(FromKafka {
            events: recent_events(&source.cluster)?,
            extents,
            cluster: Some(source.cluster.clone()),
        })
    })
    .await
}

impl Status {
    async fn read_ledger(&mut self, topology: &Topology, kafka: &FromKafka) -> Result<()> {
        let (ledger, target) = (&topology.ledger, &mut *topology.connector.connect().await?);
        if !ledger.exists(target).await? {
            self.state = TaskState::Idle;
            return Ok(());
        }
        let standing = ledger.standing(target).await?;
        self.members = ledger.living_members(target).await?;
        self.state = match (&standing.stop, self.members.is_empty()) {
            (Some(_), _) => TaskState::Stopped,
            (None, true) => TaskState::Idle,
            (None, false) => TaskState::Running,
        };
        let mut policies = BTreeMap::new();
        for route in ledger.routes(target).await? {
            self.tables.entry(route.table.clone()).or_default();
            policies.insert(route.table, topology.rulebook.rules_for(&route.source).policy());
        }
        for (table, count) in ledger.count_parked(target, ParkedState::Open).await? {
            self.open_exceptions += count;
            self.tables.entry(table).or_default().open_exceptions = count;
        }
        for (table, count) in ledger.count_parked(target, ParkedState::Held).await? {
            self.tables.entry(table).or_default().held = count;
        }
        for (table, count) in ledger.count_parked(target, ParkedState::Waiting).await? {
            self.tables.entry(table).or_default().waiting = count;
        }
        self.reload = reload_progress(topology, target).await?;
        for (table, run) in ledger.follow_ups(target).await? {
            self.tables.entry(table).or_default().follow_up_error = run.error;
        }
        for lane in Lane::ALL {
            self.unpublished += ledger.unpublished(target, *lane).await?;
        }
        for log in Log::ALL {
            self.add_cursors(*log, ledger.cursors(target, *log).await?, kafka).await;
        }
        self.add_standing(standing, &kafka.events, &policies, topology.rulebook.task_policy());
        self.tables.remove("");
        Ok(())
    }

    async fn add_cursors(&mut self, log: Log, cursors: Cursors, kafka: &FromKafka) {
        let mut retentions = BTreeMap::new();
        for (partition, cursor) in cursors {
            let extent = kafka.extents.get(&partition).filter(|_| log == Log::Kafka);
            let at = |offset| Origin { partition: partition.clone(), offset, row: 0 };
            let lag = extent.map(|extent| (extent.end - cursor.position.offset).max(0));
            self.partitions.push(PartitionStatus { position: at(cursor.position.offset), source: log, lag, owner: cursor.owner });
            for Behind { table, offset, timestamp, .. } in cursor.behind {
                if let Some(cluster) = kafka
                    .cluster
                    .clone()
                    .filter(|_| extent.is_some() && !retentions.contains_key(&partition.topic))
                {
                    let Partition { topic, .. } = partition.clone();
                    retentions.insert(topic.clone(), blocking(move || cluster.retention(&topic)).await);
                }
                let retention = retentions.get(&partition.topic).copied().flatten();
                let expires_at =
                    (|| Timestamp::from_millisecond(timestamp?).ok()?.checked_add(retention?).ok())();
                let table = self.tables.entry(table).or_default();
                table.state = TableState::CatchingUp;
                table.behind.push(Backlog {
                    position: at(offset),
                    records_before_loss: extent.map(|e| offset - e.first),
                    expires_at,
                });
            }
        }
    }

    fn add_standing(
        &mut self,
        standing: Standing,
        events: &[Event],
        policies: &BTreeMap<String, &Policy>,
        task: &Policy,
    ) {
        let mut counts = BTreeMap::<&str, Counts>::new();
        for event in events.iter().filter(|event| event.kind == EventKind::Counts) {
            for (table, added) in event.counts.iter().filter(|(table, _)| standing.run_of(table) == event.run)
            {
                *counts.entry(table).or_default() += *added;
            }
        }
        // With no control topic, a halt's own counts are all that there is.
        for (table, at_halt) in
            standing.holds.values().map(|hold| &hold.halt).chain(&standing.stop).flat_map(|halt| &halt.counts)
        {
            let known = counts.entry(table).or_default();
            *known = known.max(*at_halt);
        }
        for (name, hold) in &standing.holds {
            let table = self.tables.entry(name.clone()).or_default();
            table.state =
                if hold.kind == HoldKind::Suspended { TableState::Suspended } else { TableState::Unreleased };
            (table.reason, table.faults) = (Some(hold.halt.reason.clone()), hold.halt.faults.clone());
        }
        let counter = |count, limit: Option<Escalation>| Counter {
            count,
            threshold: limit.map(|l| l.after),
            action: limit.map(|l| l.action),
        };
        for (name, table) in &mut self.tables {
            let (counts, policy) =
                (counts.get(&**name).copied().unwrap_or_default(), policies.get(name).unwrap_or(&task));
            table.data_errors = counter(counts.data, policy.escalate_data);
            table.conflicts = counter(counts.conflicts, policy.escalate_conflicts);
        }
        let stop_after = task.stop_after.map(|after| Escalation { after, action: Action::Stop });
        self.errors = counter(counts.values().map(|counts| counts.errors).sum(), stop_after);
        self.stop = standing.stop.clone();
    }
}
