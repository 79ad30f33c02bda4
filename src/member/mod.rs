//! One member of the group, from its start to its end.

mod chores;
pub mod csv_file;
mod error_file;
pub mod first_start;
mod group;
mod lag;
mod retry;
mod work;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::control::{Health, runs};
use crate::kafka::{Cluster, blocking, close_aside};
use crate::ledger::Lane;
use crate::metrics::Metrics;
use crate::model::{Failure, Halt, Hold};
use crate::pipeline::{self, Parts, follow_up};
use crate::source::{Dump, Extents, KafkaSource, Source};
use crate::state::{Folder, State};
use crate::target::{Link, Result};
use crate::topology::Topology;
use error_file::Copier;
use group::Group;
use retry::Retry;
use work::Work;

/// How long a batch may take to commit once the member is told to shut down.
const LAST_BATCH: Duration = Duration::from_secs(3);
/// How long each step of leaving may go without progress: when told to shut down, and otherwise.
const PATIENCE: (Duration, Duration) = (Duration::from_millis(1500), Duration::from_secs(15));

#[derive(Default, Clone)]
pub struct Options {
    pub until_idle: bool,
    /// Read this instead of Kafka.
    pub dump: Option<Arc<Dump>>,
    pub waits_on_stop: bool,
    /// Begin a new run even if other members are alive.
    pub anew: bool,
    pub metrics: Metrics,
    pub shutdown: CancellationToken,
}

#[derive(Debug)]
pub enum Ending {
    /// A bounded run has reached its end, but for these tables.
    Done {
        holds: BTreeMap<String, Hold>,
    },
    ShutDown,
    Stopped(Halt),
}

struct Member {
    topology: Arc<Topology>,
    parts: Arc<Parts>,
    health: Arc<Health>,
    /// It publishes the outbox, and tends what is parked, for the whole group.
    is_leader: watch::Sender<bool>,
    _folder: Folder,
}

pub async fn run(topology: Arc<Topology>, options: Options) -> Result<Ending> {
    let (source, kafka): (Arc<dyn Source>, _) = match &options.dump {
        Some(dump) => (dump.clone(), None),
        None => kafka_source(&topology).map(|kafka| (kafka.clone() as _, Some(kafka)))?,
    };
    let member = Arc::new(Member::new(topology, source, kafka.as_deref(), &options.metrics)?);
    let mut link = Link::new(&member.topology.connector);
    let Some(joined) =
        options.shutdown.run_until_cancelled(member.join(kafka.as_ref(), &options, &mut link)).await
    else {
        return Ok(Ending::ShutDown);
    };
    let (group, extents) = joined?;

    options.metrics.has_joined.store(true, std::sync::atomic::Ordering::Relaxed);
    let is_bounded = options.until_idle || group.is_none();
    let (positions, mut background, mut copier) = (watch::Sender::default(), JoinSet::new(), None);
    let mut lease = JoinSet::new();
    lease.spawn(chores::keep_lease(member.clone()));
    if let Some(group) = &group {
        background.spawn(chores::watch_topics(member.clone(), group.clone(), positions.subscribe()));
        for lane in Lane::ALL {
            background.spawn(chores::publish(member.clone(), group.clone(), *lane));
        }
        let (cluster, format, health) =
            (group.source.cluster.clone(), member.parts.rulebook.decoding.clone(), member.health.clone());
        copier = member.topology.error_file.clone().map(|path| Copier::start(path, cluster, format, health));
    }
    if !is_bounded {
        background.spawn(chores::tend_exceptions(member.clone()));
    }
    // A bounded run follows up once, at its end.
    if follow_up::is_wanted(&member.parts.rulebook) && !is_bounded {
        background.spawn(chores::follow_up(member.clone()));
    }
    let whole_dump = || watch::channel(BTreeSet::from_iter(extents.keys().cloned())).1;
    let work = Work {
        member: &member,
        group: group.as_deref(),
        options: &options,
        assignment: group.as_ref().map_or_else(whole_dump, |group| group.membership.assignment.clone()),
        ends: is_bounded.then_some(extents),
        positions,
        retry: member.retry("apply"),
        has_taken: false,
    };
    let out_of_time = async {
        options.shutdown.cancelled().await;
        tokio::time::sleep(LAST_BATCH).await;
    };
    let ending = tokio::select! {
        ending = work.run(&mut link) => ending,
        () = out_of_time => Ok(Ending::ShutDown),
    };

    // Whatever the old connection was in the middle of ends with it.
    link = Link::new(&member.topology.connector);
    // A renewal that is under way must not land after the lease has been ended.
    lease.shutdown().await;
    let patience = if options.shutdown.is_cancelled() { PATIENCE.0 } else { PATIENCE.1 };
    let left = member.leave(group.as_deref(), copier, is_bounded, patience, &mut link).await;
    background.shutdown().await;
    match (left, &ending) {
        (Err(failure), Ok(Ending::Done { .. })) => return Err(failure),
        (Err(failure), _) => tracing::warn!("{failure}"),
        (Ok(()), _) => {}
    }
    if group.is_some() && matches!(ending, Ok(Ending::Done { .. })) {
        close_aside((group, kafka, member));
    }
    ending
}

pub fn kafka_source(topology: &Topology) -> Result<Arc<KafkaSource>> {
    let missing = || {
        Failure::Misconfigured(
            "the topology has no `source.brokers`; add them, or read a dump with --input".into(),
        )
    };
    let cluster = Cluster::new(topology.kafka.as_ref().ok_or_else(missing)?, &topology.own_topics)?;
    Ok(KafkaSource { cluster: cluster.into(), subscription: topology.subscription.clone() }.into())
}

impl Member {
    fn new(
        topology: Arc<Topology>,
        source: Arc<dyn Source>,
        kafka: Option<&KafkaSource>,
        metrics: &Metrics,
    ) -> Result<Self> {
        let folder = Folder::claim(&topology.state_dir, &topology.name).map_err(|error| {
            Failure::Fatal(format!(
                "cannot use {} ({error}); name a folder that can be written in `state_dir`",
                topology.state_dir.display()
            ))
        })?;
        let parts = Parts {
            task: topology.name.clone(),
            member: folder.member().into(),
            fingerprint: topology.fingerprint.clone(),
            rulebook: topology.rulebook.clone(),
            source,
            ledger: topology.ledger.clone(),
            state: State::open(&folder)?,
            metrics: metrics.clone(),
            topics: kafka.map(|_| topology.own_topics.clone()),
            posted: Notify::new(),
            lack: watch::Sender::default(),
        };
        let health = Health::new(folder.member(), metrics, kafka.map(|kafka| kafka.cluster.clone())).into();
        Ok(Self {
            topology,
            parts: parts.into(),
            health,
            is_leader: watch::Sender::new(false),
            _folder: folder,
        })
    }

    /// Reaches Kafka and the target, and takes part in a run. Returns what the source holds now.
    async fn join(
        &self,
        kafka: Option<&Arc<KafkaSource>>,
        options: &Options,
        link: &mut Link,
    ) -> Result<(Option<Arc<Group>>, Extents)> {
        let Parts { ledger, source, state, member, .. } = &*self.parts;
        tracing::info!("{member} of `{}` starts, writing to {}", self.topology.name, self.topology.address);
        let (group, extents) = match kafka {
            Some(kafka) => {
                Group::reach(kafka, state, self.parts.rulebook.framing.is_some(), &mut self.retry("kafka"))
                    .await
                    .map(|(group, extents)| (Some(group), extents))?
            }
            None => (None, source.extents(&source.partitions()?)?),
        };
        if extents.is_empty() && options.until_idle && group.is_some() {
            return Err(Failure::Fatal(
                "no topic matches `source.topics`, so there is nothing to read".into(),
            ));
        }
        let enter = async || {
            let entered = async {
                let target = link.target().await?;
                ledger.create(target).await?;
                target.evict_frozen().await?;
                if let Some(group) = &group {
                    first_start::place_cursors(&self.topology, &group.source, &extents, target).await?;
                    runs::restore_stop(&self.parts, target, &group.listener).await?;
                    // A bounded run may find nothing left to read, and must not take a gap for that.
                    let cursors = ledger.cursors(target, source.log()).await?;
                    let (source, extents) = (source.clone(), extents.clone());
                    if let Some(gap) = blocking(move || source.verify(&cursors, &extents)).await? {
                        pipeline::stop(&self.parts, target, Halt::new(gap, vec![])).await?;
                    }
                }
                runs::join(&self.parts, target, options.anew).await
            };
            let entered = entered.await;
            link.checked(entered)
        };
        self.retry("apply").until_done(enter).await?;
        Ok((group.map(Arc::new), extents))
    }

    async fn leave(
        &self,
        group: Option<&Group>,
        copier: Option<Copier>,
        is_bounded: bool,
        patience: Duration,
        link: &mut Link,
    ) -> Result<()> {
        let Parts { ledger, rulebook, member, .. } = &*self.parts;
        let leave_group = async {
            if let Some(group) = group {
                _ = timeout(patience, group.membership.leave()).await;
            }
        };
        let finish = async {
            ledger.end_lease(link.target().await?, Some(member)).await?;
            if is_bounded && follow_up::is_wanted(rulebook) {
                follow_up::run_due(rulebook, ledger, link.target().await?).await?;
            }
            match (group, &self.topology.error_file) {
                (Some(_), _) => chores::drain_outbox(self, link, patience).await?,
                (None, Some(path)) => {
                    error_file::copy_ledger(&self.topology, path, link.target().await?).await?
                }
                (None, None) => {}
            }
            if is_bounded {
                ledger.clean_up(link.target().await?, rulebook.task_policy().stack_keep).await?;
            }
            if let Some(copier) = copier {
                _ = timeout(patience, copier.finish()).await;
            }
            Ok(())
        };
        tokio::join!(finish, leave_group).0
    }

    fn retry(&self, part: &'static str) -> Retry {
        Retry::new(part, &self.health, self.parts.rulebook.task_policy().retry_attempts)
    }

    fn chore(&self, part: &'static str) -> (Link, Retry) {
        (Link::new(&self.topology.connector), Retry::new(part, &self.health, None))
    }
}
