//! Batches from a source to a target. It knows nothing of groups: it is given its partitions.
//! After any failure it is dropped, and a new one starts from what the ledger says.

mod commit;
pub mod follow_up;
pub mod letters;
mod progress;
mod reader;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use tokio::sync::Notify;

use crate::apply::{Applier, Rulebook, Scene};
use crate::kafka::{OwnTopics, blocking};
use crate::ledger::{Behind, Cursor, Cursors, Ledger, Log};
use crate::metrics::Metrics;
use crate::model::{Batch, Counts, Event, EventKind, Extent, Failure, Halt, Partition, Position, Standing};
use crate::source::{Extents, Source};
use crate::state::State;
use crate::target::{Result, Target};
use reader::Reader;

/// What every pipeline of a member is made of.
pub struct Parts {
    pub task: String,
    pub member: String,
    pub rulebook: Arc<Rulebook>,
    pub source: Arc<dyn Source>,
    pub ledger: Ledger,
    pub state: State,
    pub metrics: Metrics,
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
    extents: Extents,
    unordered_topics: BTreeSet<Arc<str>>,
    live: Option<Reader>,
    /// Reads for the tables that are behind, so that the others keep flowing.
    catch_up: Option<Reader>,
    /// Its error counts go under a name of its own, since a commit in doubt may or may not be in them.
    writer: String,
    /// By table and run.
    totals: BTreeMap<(String, i64), Counts>,
    unlogged: usize,
    logged_at: Option<Instant>,
}

impl Pipeline {
    /// Fences the partitions' earlier owners and starts reading. With `were_ours`, this member has had
    /// them since it was last told so, and must not take them back from a successor.
    pub async fn start(
        parts: &Arc<Parts>,
        target: &mut dyn Target,
        partitions: &BTreeSet<Partition>,
        were_ours: bool,
    ) -> Result<Self> {
        let (source, wanted) = (parts.source.clone(), Vec::from_iter(partitions.iter().cloned()));
        let (extents, unordered_topics) =
            blocking(move || Ok::<_, Failure>((source.extents(&wanted)?, source.unordered_topics()?)))
                .await?;
        let cursors = take(parts, target, &extents, were_ours).await?;
        let mut pipeline = Self {
            parts: parts.clone(),
            applier: Applier::new(parts.rulebook.clone(), parts.ledger.clone()),
            cursors,
            standing: parts.ledger.standing(target).await?,
            extents,
            unordered_topics,
            live: None,
            catch_up: None,
            writer: format!("{:08x}", fastrand::u32(..)),
            totals: BTreeMap::new(),
            unlogged: 0,
            logged_at: None,
        };
        pipeline.align()?;
        if pipeline.standing.stop.is_none() && !partitions.is_empty() {
            let mut from: BTreeMap<_, _> =
                pipeline.cursors.iter().map(|(p, cursor)| (p.clone(), cursor.position)).collect();
            // A dump has an order across partitions, which one reader keeps.
            if parts.source.log() == Log::Dump {
                from.extend(pipeline.to_catch_up());
            }
            pipeline.live = Some(Reader::start(&parts.source, &parts.rulebook, from));
            pipeline.plan_catch_up();
        }
        Ok(pipeline)
    }

    /// The next batch of either reader. `None` when one of them has ended. It is safe to cancel.
    pub async fn next_batch(&mut self) -> Result<Option<Batch>> {
        async fn from(reader: &mut Option<Reader>) -> Option<Result<Batch>> {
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

    /// Commits the batch: whole as a rule, in parts where the target or a stop calls for that.
    pub async fn apply(&mut self, target: &mut dyn Target, batch: &Batch) -> Result<()> {
        let (mut done, mut window, mut rest) = (0, batch.entries.len(), batch.spans.clone());
        while self.standing.stop.is_none() {
            let counts = self.parts.state.counts(&self.standing)?;
            let scene = Scene {
                log: self.parts.source.log(),
                cursors: &self.cursors,
                spans: &rest,
                unordered_topics: &self.unordered_topics,
                standing: &self.standing,
                state: &self.parts.state,
                counts: &counts,
            };
            let report = self
                .applier
                .apply(target, &batch.entries[done..batch.entries.len().min(done + window)], &scene)
                .await?;
            // What is prepared and not reached is wasted, so the next part is not much longer than this one.
            (done, window) = (done + report.settled, 2 * report.settled);
            let part = batch.cut(&rest, done);
            self.commit(target, report, &part, counts).await?;
            rest.values_mut().zip(part.values()).for_each(|(rest, part)| rest.from = part.to);
            if done == batch.entries.len() {
                break;
            }
        }
        self.plan_catch_up();
        Ok(())
    }

    /// Learns what other members and commands have done.
    pub async fn refresh(&mut self, target: &mut dyn Target) -> Result<()> {
        let ledger = &self.parts.ledger;
        if ledger.standing_revision(target).await? != self.standing.revision {
            let (standing, was_stopped) = (ledger.standing(target).await?, self.standing.stop.is_some());
            if was_stopped && standing.stop.is_none() {
                return Err(Failure::Stale);
            }
            self.adopt(standing)?;
            self.plan_catch_up();
        }
        // Batches of several members can reach the limit together, and none of them alone.
        if self.standing.stop.is_none()
            && let Some(halt) = self.threshold_stop(&self.parts.state.counts(&self.standing)?)
        {
            let standing = stop(&self.parts, target, halt).await?;
            self.adopt(standing)?;
        }
        Ok(())
    }

    /// Whether everything before `ends` has its outcome, but for the records of tables that are held.
    pub fn has_reached<'a>(
        &self,
        cursors: &Cursors,
        ends: impl IntoIterator<Item = (&'a Partition, &'a Extent)>,
    ) -> bool {
        ends.into_iter().all(|(partition, extent)| {
            let is_done = |behind: &Behind| behind.offset >= extent.end || !self.may_go_on(partition, behind);
            let has_reached =
                |cursor: &Cursor| cursor.position.offset >= extent.end && cursor.behind.iter().all(is_done);
            cursors.get(partition).map_or(extent.first >= extent.end, has_reached)
        })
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
        stopped.with_label_values::<&str>(&[]).set(self.standing.stop.is_some().into());
        held.reset();
        self.standing
            .holds
            .iter()
            .for_each(|(table, hold)| held.with_label_values(&[table, hold.kind.name()]).set(1));
        self.parts.state.align(&self.standing)
    }

    /// A dump may begin after the place where a table fell behind. The table then waits for one that does not.
    fn may_go_on(&self, partition: &Partition, behind: &Behind) -> bool {
        !self.standing.holds.contains_key(&behind.table)
            && self.extents.get(partition).is_none_or(|extent| extent.first <= behind.offset)
    }

    fn to_catch_up(&self) -> BTreeMap<Partition, Position> {
        progress::to_catch_up(&self.cursors, |partition, behind| self.may_go_on(partition, behind))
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
            self.catch_up =
                (!wanted.is_empty()).then(|| Reader::start(&self.parts.source, &self.parts.rulebook, wanted));
        }
    }
}

/// Latches a stop that no batch has caused, unless the task is stopped already.
pub async fn stop(parts: &Parts, target: &mut dyn Target, halt: Halt) -> Result<Standing> {
    let mut standing = parts.ledger.standing(target).await?;
    if standing.stop.is_none() {
        let halt = Halt { counts: parts.state.counts(&standing)?, ..halt };
        let event = Event::new(EventKind::StopTask, standing.run, &parts.member).because(&halt);
        standing.stop = Some(halt);
        parts
            .ledger
            .announce(target, &mut standing, &[event], parts.topics.as_ref().map(|topics| &*topics.control))
            .await?;
        parts.posted.notify_waiters();
    }
    Ok(standing)
}

/// A partition that has no cursor yet starts at its beginning.
async fn take(parts: &Parts, target: &mut dyn Target, extents: &Extents, were_ours: bool) -> Result<Cursors> {
    let (ledger, log) = (&parts.ledger, parts.source.log());
    if target.evict_frozen().await? > 0 {
        tracing::warn!("ended a transaction that a frozen member had left open");
    }
    let mut cursors = ledger.cursors(target, log).await?;
    cursors.retain(|partition, _| extents.contains_key(partition));
    if were_ours && cursors.values().any(|cursor| cursor.owner != parts.member) {
        return Err(Failure::Fenced);
    }
    let (source, known, held) = (parts.source.clone(), cursors.clone(), extents.clone());
    blocking(move || source.verify(&known, &held)).await?;
    let new = extents.iter().filter(|(partition, _)| !cursors.contains_key(partition));
    let new: Cursors =
        new.map(|(partition, extent)| (partition.clone(), Cursor::at(extent.first, extent))).collect();
    target.begin().await?;
    ledger.add_cursors(target, log, &new).await?;
    cursors.extend(new);
    let taken = ledger.take_cursors(target, log, &cursors, &parts.member).await?;
    target.commit().await?;
    Ok(taken)
}
