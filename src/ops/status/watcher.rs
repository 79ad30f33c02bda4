//! Puts a status together, and keeps its connections for the next.

use super::{Backlog, Counter, Outage, PartitionStatus, Progress, Status, TableState, TaskState};
use crate::model::Extent;
use crate::source::KafkaSource;
use crate::target::Link;
use std::collections::BTreeMap;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use crate::control::{OUTAGE_LASTS, recent_events};
use crate::kafka::blocking;
use crate::ledger::{Behind, Cursor, Lane, Log, ParkedState};
use crate::member::kafka_source;
use crate::model::{Counts, Event, EventKind, HoldKind, Origin, Partition, Reload, Standing};
use crate::policy::{Action, Escalation, Policy};
use crate::source::{Extents, Source};
use crate::target::{Result, Target};
use crate::topology::Topology;

pub struct Watcher {
    topology: Arc<Topology>,
    link: Link,
    has_ledger: bool,
    kafka: Option<Arc<KafkaSource>>,
    /// By topic, with when it was asked for.
    retentions: BTreeMap<Arc<str>, (Instant, Option<Duration>)>,
}

const RETENTION_HOLDS: Duration = Duration::from_secs(60);

pub async fn status(topology: &Topology) -> Status {
    Watcher::new(topology.clone().into()).look().await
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

impl Watcher {
    pub fn new(topology: Arc<Topology>) -> Self {
        Self {
            link: Link::new(&topology.connector),
            topology,
            has_ledger: false,
            kafka: None,
            retentions: BTreeMap::new(),
        }
    }

    pub async fn look(&mut self) -> Status {
        self.read(true).await
    }

    /// Without the control topic, so with no outages or counters.
    pub async fn glance(&mut self) -> Status {
        self.read(false).await
    }

    async fn read(&mut self, wants_events: bool) -> Status {
        let mut status = Status { task: self.topology.name.clone(), ..Status::default() };
        let asked = self.ask_kafka(wants_events).await;
        let (events, extents) =
            asked.map_err(|failure| status.unreachable.push(failure.to_string())).unwrap_or_default();
        let is_recent =
            |event: &&Event| event.kind == EventKind::Outage && event.time + OUTAGE_LASTS > Timestamp::now();
        let outage = |e: &Event| Outage {
            member: e.member.clone(),
            part: e.part.clone(),
            cause: e.reason.clone().unwrap_or_default(),
        };
        status.outages = events.iter().filter(is_recent).map(outage).collect();
        // A look that is given up halfway must not leave its connection to the next.
        let mut link = self.link.another();
        std::mem::swap(&mut link, &mut self.link);
        match async { self.read_ledger(&mut status, link.target().await?, &events, &extents).await }.await {
            Ok(()) => self.link = link,
            Err(failure) => status.unreachable.push(failure.to_string()),
        }
        if status.state != TaskState::Stopped && status.outages.iter().any(|outage| outage.part == "apply") {
            status.state = TaskState::Retrying;
        }
        status
    }

    async fn ask_kafka(&mut self, wants_events: bool) -> Result<(Vec<Event>, Extents)> {
        let source = match &self.kafka {
            _ if self.topology.kafka.is_none() => return Ok(Default::default()),
            Some(source) => source.clone(),
            None => self.kafka.insert(kafka_source(&self.topology)?).clone(),
        };
        blocking(move || {
            let extents = source.extents(&source.partitions()?)?;
            Ok((if wants_events { recent_events(&source.cluster)? } else { Vec::new() }, extents))
        })
        .await
    }

    async fn retention(&mut self, topic: &Arc<str>) -> Option<Duration> {
        if self.retentions.get(topic).is_none_or(|(asked, _)| asked.elapsed() > RETENTION_HOLDS) {
            let (cluster, name) = (self.kafka.as_ref()?.cluster.clone(), topic.clone());
            self.retentions
                .insert(topic.clone(), (Instant::now(), blocking(move || cluster.retention(&name)).await));
        }
        self.retentions[topic].1
    }

    async fn read_ledger(
        &mut self,
        status: &mut Status,
        target: &mut dyn Target,
        events: &[Event],
        extents: &Extents,
    ) -> Result<()> {
        let topology = self.topology.clone();
        let ledger = &topology.ledger;
        self.has_ledger = self.has_ledger || ledger.exists(target).await?;
        if !self.has_ledger {
            status.state = TaskState::Idle;
            return Ok(());
        }
        let (standing, routes) = (ledger.standing(target).await?, ledger.routes(target).await?);
        status.member_reports = ledger.living_members(target).await?;
        status.members = status.member_reports.keys().cloned().collect();
        status.state = match (&standing.stop, status.members.is_empty()) {
            (Some(_), _) => TaskState::Stopped,
            (None, true) => TaskState::Idle,
            (None, false) => TaskState::Running,
        };
        let mut policies = BTreeMap::new();
        for route in &routes {
            status.tables.entry(route.table.clone()).or_default();
            policies.insert(route.table.clone(), topology.rulebook.rules_for(&route.source).policy());
        }
        for (table, count) in ledger.count_parked(target, ParkedState::Open).await? {
            status.open_exceptions += count;
            status.tables.entry(table).or_default().open_exceptions = count;
        }
        for (table, count) in ledger.count_parked(target, ParkedState::Held).await? {
            status.tables.entry(table).or_default().held = count;
        }
        for (table, count) in ledger.count_parked(target, ParkedState::Waiting).await? {
            status.tables.entry(table).or_default().waiting = count;
        }
        status.reload = reload_progress(&topology, target).await?;
        for (table, run) in ledger.follow_ups(target).await? {
            status.tables.entry(table).or_default().follow_up_error = run.error;
        }
        for lane in Lane::ALL {
            status.unpublished += ledger.unpublished(target, *lane).await?;
        }
        for log in Log::ALL {
            for (partition, cursor) in ledger.cursors(target, *log).await? {
                let extent = extents.get(&partition).filter(|_| *log == Log::Kafka);
                let retention = if extent.is_some() && !cursor.behind.is_empty() {
                    self.retention(&partition.topic).await
                } else {
                    None
                };
                let carried =
                    routes.iter().filter(|route| route.partition == partition).map(|route| &*route.table);
                status.add_cursor(*log, &partition, &cursor, extent, retention, carried.collect());
            }
        }
        let is_active =
            |member: &&String| status.partitions.iter().any(|partition| partition.owner == **member);
        status.standing_by = topology
            .rulebook
            .framing
            .as_ref()
            .map(|_| status.members.iter().filter(|member| !is_active(member)).cloned().collect());
        status.add_standing(standing, events, &policies, topology.rulebook.task_policy());
        status.tables.remove("");
        Ok(())
    }
}

impl Status {
    fn add_cursor<'a>(
        &mut self,
        log: Log,
        partition: &Partition,
        cursor: &'a Cursor,
        extent: Option<&Extent>,
        retention: Option<Duration>,
        mut carried: BTreeSet<&'a str>,
    ) {
        let at = |offset| Origin { partition: partition.clone(), offset, row: 0 };
        let lag_from = |offset: i64| extent.map(|extent| (extent.end - offset).max(0));
        let (position, owner) = (at(cursor.position.offset), cursor.owner.clone());
        self.partitions.push(PartitionStatus {
            position,
            source: log,
            lag: lag_from(cursor.lowest()),
            owner,
        });
        for Behind { table, offset, timestamp, .. } in &cursor.behind {
            let expires_at =
                (|| Timestamp::from_millisecond((*timestamp)?).ok()?.checked_add(retention?).ok())();
            carried.insert(table);
            let table = self.tables.entry(table.clone()).or_default();
            table.state = TableState::CatchingUp;
            table.behind.push(Backlog {
                position: at(*offset),
                records_before_loss: extent.map(|extent| offset - extent.first),
                expires_at,
            });
        }
        for name in carried {
            let own = cursor.behind.iter().filter(|behind| behind.table == name).map(|behind| behind.offset);
            if let Some(lag) = lag_from(own.fold(cursor.position.offset, i64::min)) {
                *self.tables.entry(name.into()).or_default().lag.get_or_insert(0) += lag;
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
