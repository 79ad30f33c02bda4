//! A member's main loop: one pipeline for each assignment, and a new one after each failure.

use super::lag::Positions;
use crate::ledger::Cursor;
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::time::{MissedTickBehavior, interval, timeout};

use super::group::Group;
use super::retry::Retry;
use super::{Ending, Member, Options};
use crate::control::runs;
use crate::ledger::Cursors;
use crate::model::{Failure, Halt, Partition};
use crate::pipeline::{self, Pipeline};
use crate::source::Extents;
use crate::target::{Link, Result, Target};

/// How often the ledger is asked for news, should the control topic be late with it.
const TICK: Duration = Duration::from_millis(500);
/// A pipeline that has had nothing to do for this long is taken to work.
const QUIET: Duration = Duration::from_secs(2);
/// A member that has been fenced hears of the rebalance within this time, if there was one.
const REBALANCE_NEWS: Duration = Duration::from_secs(3);

pub struct Work<'a> {
    pub member: &'a Member,
    pub group: Option<&'a Group>,
    pub options: &'a Options,
    /// Where a bounded run ends.
    pub ends: Option<Extents>,
    pub assignment: watch::Receiver<BTreeSet<Partition>>,
    pub positions: watch::Sender<Positions>,
    pub retry: Retry,
    /// The assigned partitions have been taken in the ledger.
    pub has_taken: bool,
}

impl Work<'_> {
    pub async fn run(mut self, link: &mut Link) -> Result<Ending> {
        loop {
            let outcome = async { self.follow_assignment(link.target().await.map_err(passing)?).await }.await;
            let failure = match link.checked(outcome) {
                Ok(Some(ending)) => return Ok(ending),
                Ok(None) => continue,
                Err(failure) => failure,
            };
            let shutdown = self.options.shutdown.clone();
            match shutdown.run_until_cancelled(self.recover(failure, link)).await {
                Some(recovered) => recovered?,
                None => return Ok(Ending::ShutDown),
            }
        }
    }

    /// `None` when the assignment has changed.
    async fn follow_assignment(&mut self, target: &mut dyn Target) -> Result<Option<Ending>> {
        let (parts, group) = (&self.member.parts, self.group);
        if let Some(group) = group {
            runs::restore_stop(parts, target, &group.listener).await?;
        }
        let assigned = self.assignment.borrow_and_update();
        self.has_taken &= !assigned.has_changed();
        let partitions = assigned.clone();
        drop(assigned);
        let mut pipeline = Pipeline::start(parts, target, &partitions, self.has_taken).await?;
        pipeline.blames_unknown = self.retry.is_last_try_of_unknown();
        if !std::mem::replace(&mut self.has_taken, true) && !pipeline.cursors.is_empty() {
            tracing::info!("reading {}", describe(&pipeline.cursors));
            group.inspect(|group| group.membership.compare(lowest(&pipeline.cursors)));
        }

        let (began, mut tick, mut has_told_stop) = (Instant::now(), interval(TICK), false);
        tick.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            self.show(&pipeline.cursors);
            match &pipeline.standing.stop {
                Some(halt) if !self.options.waits_on_stop => {
                    tracing::error!("the task is stopped");
                    return Ok(Some(Ending::Stopped(halt.clone())));
                }
                Some(halt) if !std::mem::replace(&mut has_told_stop, true) => {
                    tracing::error!(
                        "the task is stopped, and this member waits for `sluicegate resume`: {}",
                        halt.reason
                    );
                }
                Some(_) => {}
                None if self.is_done(&pipeline, target).await? => {
                    pipeline.refresh(target).await?;
                    pipeline.end_waiting(target, self.ends.as_ref().expect("it is bounded")).await?;
                    if pipeline.standing.stop.is_none() && self.is_done(&pipeline, target).await? {
                        return Ok(Some(Ending::Done { holds: pipeline.standing.holds }));
                    }
                    continue;
                }
                // A dump's records wait for its end, so that its outcome does not depend on the clock.
                None if group.is_some() && *self.member.is_leader.borrow() => {
                    pipeline.tend_waiting(target).await?
                }
                None => {}
            }
            tokio::select! {
                biased;
                () = self.options.shutdown.cancelled() => return Ok(Some(Ending::ShutDown)),
                Ok(()) = self.assignment.changed() => {
                    self.has_taken = false;
                    return Ok(None);
                }
                () = news(group) => pipeline.refresh(target).await?,
                _ = tick.tick() => {
                    pipeline.refresh(target).await?;
                    if began.elapsed() > QUIET {
                        self.retry.succeeded();
                    }
                }
                batch = pipeline.next_batch() => if let Some(batch) = batch? {
                    pipeline.apply(target, batch).await?;
                    pipeline.blames_unknown = false;
                    self.retry.succeeded();
                },
            }
        }
    }

    async fn recover(&mut self, failure: Failure, link: &mut Link) -> Result<()> {
        match (failure, self.group) {
            (Failure::Fenced, Some(group)) => {
                tracing::info!("another member has taken over a partition");
                if timeout(REBALANCE_NEWS, self.assignment.changed()).await.is_err() {
                    group.membership.rejoin();
                    _ = self.assignment.changed().await;
                }
                self.has_taken = false;
                Ok(())
            }
            (Failure::Fenced, None) => Err(Failure::Fatal(
                "another process is applying a dump of this task; run one at a time".into(),
            )),
            (failure, _) => match self.retry.pause(failure).await {
                Err(failure @ (Failure::Outage(_) | Failure::Unknown(_) | Failure::Refused(_))) => {
                    let reason = format!("a failure has outlasted its retries: {failure}");
                    let halt = Halt::new(&reason, vec![]);
                    let stopped =
                        async { pipeline::stop(&self.member.parts, link.target().await?, halt).await }.await;
                    link.checked(stopped).map(drop).or(Err(Failure::Fatal(reason)))
                }
                other => other,
            },
        }
    }

    /// Other members' partitions count too, since theirs become ours if they die.
    async fn is_done(&self, pipeline: &Pipeline, target: &mut dyn Target) -> Result<bool> {
        let Some(ends) = &self.ends else { return Ok(false) };
        let ours = ends.iter().filter(|(partition, _)| pipeline.cursors.contains_key(partition));
        let parts = &self.member.parts;
        Ok(pipeline.has_reached(&pipeline.cursors, ours)
            && pipeline.has_reached(&parts.ledger.cursors(target, parts.source.log()).await?, ends))
    }

    fn show(&self, cursors: &Cursors) {
        // For a table that is behind, the time is that of the record that it waits at.
        let position = |cursor: &Cursor| match cursor.behind.iter().min_by_key(|behind| behind.offset) {
            Some(behind) => (behind.offset, behind.timestamp.unwrap_or(0)),
            None => (cursor.position.offset, cursor.last_change.0),
        };
        let positions: Positions =
            cursors.iter().map(|(partition, cursor)| (partition.clone(), position(cursor))).collect();
        if let Some(group) = self.group.filter(|_| *self.positions.borrow() != positions) {
            group.membership.mirror(lowest(cursors));
            self.positions.send_replace(positions);
        }
    }
}

/// A target that has let this member in before will do so again, whatever it says now.
fn passing(failure: Failure) -> Failure {
    Failure::Outage(failure.to_string())
}

async fn news(group: Option<&Group>) {
    match group {
        Some(group) => group.listener.bell.notified().await,
        None => std::future::pending().await,
    }
}

fn lowest(cursors: &Cursors) -> BTreeMap<Partition, i64> {
    cursors.iter().map(|(partition, cursor)| (partition.clone(), cursor.lowest())).collect()
}

fn describe(cursors: &Cursors) -> String {
    const NAMED: usize = 6;
    let named: Vec<_> = cursors
        .iter()
        .take(NAMED)
        .map(|(partition, cursor)| format!("{partition} from {}", cursor.lowest()))
        .collect();
    match cursors.len().saturating_sub(NAMED) {
        0 => named.join(", "),
        more => format!("{} and {more} more partitions", named.join(", ")),
    }
}
