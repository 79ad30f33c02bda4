//! Batches from a source to a target. It knows nothing of groups: it is given its partitions.
//! After any failure it is dropped, and a new one starts from what the ledger says.

mod assembler;
mod batcher;
mod batches;
mod chains;
mod clock;
mod commit;
pub mod companions;
mod decoders;
pub mod follow_up;
mod halts;
pub mod letters;
mod progress;
mod reader;
pub mod replay;
mod take;
mod waiting;

use crate::ledger::MemberReport;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{Notify, watch};

pub use batcher::{Delivery, ReadingPlan};
pub use halts::stop;
pub use reader::Reader;

use crate::apply::{Applier, Framing, Rulebook, Scene};
use crate::kafka::{OwnTopics, blocking};
use crate::ledger::{Behind, Cursor, Cursors, Ledger, Log};
use crate::metrics::Metrics;
use crate::model::{Event, Extent, Failure, Halt, Partition, Position, Standing};
use crate::source::{Extents, Source};
use crate::state::State;
use crate::target::{Result, Target};
use waiting::Waiting;

/// After this many commits in a row have lost a race, the pipeline starts over.
const MOST_RACES: u32 = 10;
const COMPARE_EVERY: Duration = Duration::from_secs(5);

/// What every pipeline of a member is made of.
pub struct Parts {
    pub task: String,
    pub member: String,
    /// Of the topology.
    pub fingerprint: String,
    pub rulebook: Arc<Rulebook>,
    pub source: Arc<dyn Source>,
    pub ledger: Ledger,
    pub state: State,
    pub metrics: Metrics,
    /// What a source transaction has long been lacking.
    pub lack: watch::Sender<Option<String>>,
    /// `None` without a broker.
    pub topics: Option<OwnTopics>,
    /// Rung when a commit has put something into the outbox.
    pub posted: Notify,
}

pub struct Pipeline {
    parts: Arc<Parts>,
    applier: Applier,
    pub cursors: Cursors,
    pub standing: Standing,
    /// See `Scene::blames_unknown`.
    pub blames_unknown: bool,
    /// All of the source's, and what it held of ours at the start.
    partitions: Vec<Partition>,
    extents: Extents,
    unordered_topics: BTreeSet<Arc<str>>,
    /// Ours that were added to their topic, and are not read until the older ones have passed their gate.
    gated: BTreeSet<Partition>,
    live: Option<Reader>,
    /// Reads for the tables that are behind, so that the others keep flowing.
    catch_up: Option<Reader>,
    waiting: Waiting,
    tally: commit::Tally,
    races: u32,
    /// When the cursors were last held against the ledger's.
    compared_at: Instant,
    /// The last batch was full.
    is_on_backlog: bool,
    has_untold_posts: bool,
    /// What has been written of a source transaction, in a transaction of the target that is still open.
    uncommitted: Vec<commit::Written>,
}

impl Parts {
    pub async fn renew_lease(&self, target: &mut dyn Target) -> Result<()> {
        let report =
            MemberReport { topology: self.fingerprint.clone(), records: self.metrics.records_by("table") };
        self.ledger.renew_lease(target, &self.member, &report).await
    }

    fn scene<'a>(&self, standing: &'a Standing, blames_unknown: bool) -> Result<Scene<'a>> {
        let (held, counts) = (self.state.held()?, self.state.counts(standing)?);
        Ok(Scene { standing: Some(standing), held, counts, blames_unknown, ..Scene::default() })
    }

    async fn announce(
        &self,
        target: &mut dyn Target,
        standing: &mut Standing,
        events: &[Event],
    ) -> Result<()> {
        self.ledger
            .announce(target, standing, events, self.topics.as_ref().map(|topics| &*topics.control))
            .await?;
        self.posted.notify_waiters();
        Ok(())
    }
}

impl Pipeline {
    /// Takes the partitions and starts reading. See `take` for `were_ours`.
    pub async fn start(
        parts: &Arc<Parts>,
        target: &mut dyn Target,
        ours: &BTreeSet<Partition>,
        were_ours: bool,
    ) -> Result<Self> {
        let (source, mut ours) = (parts.source.clone(), Vec::from_iter(ours.iter().cloned()));
        let (partitions, extents) = blocking(move || {
            let all = source.partitions()?;
            ours.retain(|partition| all.iter().any(|other| other.topic == partition.topic));
            Ok::<_, Failure>((all, source.extents(&ours)?))
        })
        .await?;
        // Read before the cursors, so that a reload in between is noticed later.
        let mut standing = parts.ledger.standing(target).await?;
        let cursors = take::take(parts, target, &extents, &partitions, were_ours).await?;
        let (source, known, held) = (parts.source.clone(), cursors.clone(), extents.clone());
        if let Some(gap) = blocking(move || source.verify(&known, &held)).await? {
            standing = stop(parts, target, Halt::new(gap, vec![])).await?;
        }
        // A dump's lines are in the order of production, and so is what follows a transaction topic.
        let is_dump = parts.source.log() == Log::Dump;
        let is_ordered = is_dump || matches!(parts.rulebook.framing, Some(Framing::Topic { .. }));
        parts.rulebook.framing.iter().try_for_each(|framing| framing.check(&partitions))?;
        let mut pipeline = Self {
            parts: parts.clone(),
            applier: Applier::new(parts.rulebook.clone(), parts.ledger.clone()),
            unordered_topics: partitions
                .iter()
                .filter(|p| p.index > 0 && !is_ordered)
                .map(|p| p.topic.clone())
                .collect(),
            cursors,
            standing,
            blames_unknown: false,
            partitions,
            extents,
            gated: BTreeSet::new(),
            live: None,
            catch_up: None,
            waiting: Waiting::default(),
            tally: commit::Tally::default(),
            races: 0,
            compared_at: Instant::now(),
            is_on_backlog: false,
            has_untold_posts: false,
            uncommitted: Vec::new(),
        };
        pipeline.align()?;
        pipeline.suspend_at_gaps(target).await?;
        pipeline.gated = pipeline.closed_gates(target).await?;
        let open = pipeline.cursors.iter().filter(|(partition, _)| !pipeline.gated.contains(partition));
        let mut from: BTreeMap<_, _> =
            open.map(|(partition, cursor)| (partition.clone(), cursor.position)).collect();
        if pipeline.standing.stop.is_none() && !from.is_empty() {
            // One reader keeps a dump's order.
            from.extend(
                pipeline.to_catch_up().into_iter().filter(|_| is_dump && parts.rulebook.framing.is_none()),
            );
            pipeline.live = Some(pipeline.read(from, true));
            pipeline.plan_catch_up();
        }
        Ok(pipeline)
    }

    /// The next batch of either reader. `None` when one of them has ended. It is safe to cancel.
    pub async fn next_batch(&mut self) -> Result<Option<Delivery>> {
        async fn from(reader: &mut Option<Reader>) -> Option<Result<Delivery>> {
            match reader {
                Some(reader) => reader.receive().await,
                None => std::future::pending().await,
            }
        }
        let received = tokio::select! {
            received = from(&mut self.live) => received,
            received = from(&mut self.catch_up) => received,
        };
        if received.is_none() && self.parts.source.log() == Log::Kafka {
            return Err(Failure::Unknown("the reader has ended unexpectedly".into()));
        }
        received.transpose()
    }

    /// Learns what other members and commands have done.
    pub async fn refresh(&mut self, target: &mut dyn Target) -> Result<()> {
        let ledger = &self.parts.ledger;
        if ledger.standing_revision(target).await? != self.standing.revision {
            let (standing, was_stopped) = (ledger.standing(target).await?, self.standing.stop.is_some());
            if (was_stopped && standing.stop.is_none()) || standing.reload != self.standing.reload {
                return Err(Failure::Stale);
            }
            self.adopt(standing)?;
            self.suspend_at_gaps(target).await?;
        }
        if !self.gated.is_empty() && self.closed_gates(target).await? != self.gated {
            return Err(Failure::Stale);
        }
        if self.compared_at.elapsed() > COMPARE_EVERY
            && (self.is_ahead_of_ledger(target).await? || self.has_first_records().await?)
        {
            return Err(Failure::Stale);
        }
        // Batches of several members can reach the limit together, and none of them alone.
        if self.standing.stop.is_none()
            && let Some(halt) = self.threshold_stop(&self.parts.state.counts(&self.standing)?)
        {
            let standing = stop(&self.parts, target, halt).await?;
            self.adopt(standing)?;
        }
        self.release_in_time(target).await?;
        self.plan_catch_up();
        Ok(())
    }

    /// Whether everything before `ends` has its outcome, but for what waits for a table that may not go on.
    pub fn has_reached<'a>(
        &self,
        cursors: &Cursors,
        ends: impl IntoIterator<Item = (&'a Partition, &'a Extent)>,
    ) -> bool {
        let has_reached = |cursor: &Cursor, end| {
            cursor.position.offset >= end
                && cursor.behind.iter().all(|behind| behind.offset >= end || !self.may_go_on(behind))
        };
        ends.into_iter().all(|(partition, extent)| {
            take::blockers(partition, cursors).any(|(older, end)| has_reached(older, end))
                || cursors
                    .get(partition)
                    .map_or(extent.first >= extent.end, |cursor| has_reached(cursor, extent.end))
        })
    }

    /// A commit that has lost a race with a command or another member is made again, with no need to read again.
    async fn unless_stale<T>(&mut self, target: &mut dyn Target, committed: Result<T>) -> Result<Option<T>> {
        match committed {
            Err(Failure::Stale) if self.races < MOST_RACES && self.uncommitted.is_empty() => {
                self.races += 1;
                self.applier.forget();
                target.rollback().await?;
                self.refresh(target).await.map(|()| None)
            }
            // Taking the partitions again tells whether a successor has them, or a reload has moved them.
            Err(Failure::Fenced) => Err(Failure::Stale),
            other => other.inspect(|_| self.races = 0).map(Some),
        }
    }

    fn adopt(&mut self, standing: Standing) -> Result<()> {
        for (table, hold) in
            standing.holds.iter().filter(|(table, hold)| self.standing.holds.get(*table) != Some(hold))
        {
            tracing::warn!("`{table}` is {}: {}", hold.kind, hold.halt.reason);
        }
        for table in self.standing.holds.keys().filter(|table| !standing.holds.contains_key(*table)) {
            tracing::info!("`{table}` goes on");
        }
        if standing.stop.is_some() {
            (self.live, self.catch_up) = (None, None);
        }
        self.standing = standing;
        self.align()
    }

    fn align(&self) -> Result<()> {
        let Metrics { stopped, held, .. } = &self.parts.metrics;
        stopped.set(self.standing.stop.is_some().into());
        held.reset();
        self.standing
            .holds
            .iter()
            .for_each(|(table, hold)| held.with_label_values(&[table, hold.kind.name()]).set(1));
        self.parts.state.align(&self.standing)
    }

    /// The target has been restored under an open connection. Where no new record comes, no commit would find that out.
    async fn is_ahead_of_ledger(&mut self, target: &mut dyn Target) -> Result<bool> {
        let stored = self.parts.ledger.cursors(target, self.parts.source.log()).await?;
        self.compared_at = Instant::now();
        Ok(self.cursors.iter().any(|(partition, own)| {
            stored.get(partition).is_none_or(|stored| {
                stored.position.offset < own.position.offset || stored.lowest() < own.lowest()
            })
        }))
    }

    /// In a partition that was added, and that has no cursor for having been empty.
    async fn has_first_records(&self) -> Result<bool> {
        let empty = Vec::from_iter(
            self.extents.keys().filter(|partition| !self.cursors.contains_key(partition)).cloned(),
        );
        let source = self.parts.source.clone();
        Ok(!empty.is_empty()
            && blocking(move || source.extents(&empty)).await?.values().any(|extent| extent.end > 0))
    }

    async fn closed_gates(&self, target: &mut dyn Target) -> Result<BTreeSet<Partition>> {
        let all = self.parts.ledger.cursors(target, self.parts.source.log()).await?;
        Ok(self
            .cursors
            .keys()
            .filter(|partition| take::blockers(partition, &all).next().is_some())
            .cloned()
            .collect())
    }

    fn may_go_on(&self, behind: &Behind) -> bool {
        !self.standing.holds.contains_key(&behind.table)
            && (!behind.is_early || self.waiting.released.contains(&behind.table))
    }

    fn to_catch_up(&self) -> BTreeMap<Partition, Position> {
        progress::to_catch_up(&self.cursors, |partition, behind| {
            !self.gated.contains(partition) && self.may_go_on(behind)
        })
    }

    fn plan_catch_up(&mut self) {
        let Some(live) = &self.live else { return };
        let mut wanted = self.to_catch_up();
        wanted.retain(|partition, from| from.offset < live.next[partition]);
        let will_do = |reader: &Reader| {
            reader.next.len() <= 2 * wanted.len()
                && wanted.iter().all(|(partition, from)| {
                    reader.next.get(partition).is_some_and(|next| *next <= from.offset)
                })
        };
        if !self.catch_up.as_ref().is_some_and(will_do) {
            self.catch_up = (!wanted.is_empty()).then(|| self.read(wanted, false));
        }
    }

    fn read(&self, from: BTreeMap<Partition, Position>, is_live: bool) -> Reader {
        let Parts { source, rulebook, .. } = &*self.parts;
        Reader::start(ReadingPlan {
            source,
            rulebook,
            extents: self.extents.clone(),
            recipes: &self.applier.recipes,
            from,
            lack: is_live.then(|| self.parts.lack.clone()),
        })
    }
}
