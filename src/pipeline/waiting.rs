//! Tries early records again as others land, and ends their waits.
//! One member does this for the whole group, since the halves of a key change may be with two.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::Pipeline;
use super::chains::Chains;
use super::clock::{Clock, Moment};
use crate::apply::{EVERY_NEED, Expiry, Input, MOST_WAITING, Outcome, Purpose, Scene};
use crate::kafka::blocking;
use crate::ledger::{Cursors, ExceptionFilter, Parked, ParkedState};
use crate::model::Need;
use crate::source::Extents;
use crate::target::{Result, Target};

/// Trying again may take this share of the writer's time, and no more.
const SHARE_OF_TIME: u32 = 10;
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
/// A table that fell behind for being early goes on when the others rest, or after the longer time in any case.
const OTHERS_REST: (Duration, Duration) = (Duration::from_millis(300), Duration::from_secs(10));

#[derive(Default)]
pub struct Waiting {
    clock: Clock,
    not_before: Option<Instant>,
    /// The tables that fell behind for being early, and may catch up.
    pub released: BTreeSet<String>,
    pub fell_behind_at: Option<Instant>,
    pub last_batch_at: Option<Instant>,
}

impl Pipeline {
    /// For the one member whose turn it is.
    pub async fn tend_waiting(&mut self, target: &mut dyn Target) -> Result<()> {
        let (began, parts) = (Instant::now(), self.parts.clone());
        if self.standing.stop.is_some() || self.waiting.not_before.is_some_and(|at| began < at) {
            return Ok(());
        }
        if parts.ledger.has_any(target, None, &[ParkedState::Waiting]).await? {
            self.read_clock(target).await?;
            self.retry_all(target, &BTreeMap::new()).await?;
            let mut expired = BTreeMap::new();
            for route in parts.ledger.routes(target).await? {
                let (wait, relatives) = (
                    parts.rulebook.rules_for(&route.source).policy().wait,
                    self.applier.relatives(&route.table),
                );
                expired.extend(
                    self.waiting
                        .clock
                        .expiry(&route.table, &relatives, wait)
                        .map(|expiry| (route.table, expiry)),
                );
            }
            self.expire(target, expired).await?;
        } else {
            self.waiting.clock.pause();
        }
        self.waiting.not_before = Some(began + SHORTEST_PAUSE.max(began.elapsed() * SHARE_OF_TIME));
        Ok(())
    }

    /// Ends the waits of a bounded run that has read to its `ends`. Afterwards there may be more to read.
    pub async fn end_waiting(&mut self, target: &mut dyn Target, ends: &Extents) -> Result<()> {
        let (ledger, log) = (self.parts.ledger.clone(), self.parts.source.log());
        self.retry_all(target, &BTreeMap::new()).await?;
        let cursors = ledger.cursors(target, log).await?;
        if !self.release(target, &cursors).await? {
            let noted = (
                Instant::now(),
                ends.iter().map(|(partition, extent)| (partition.clone(), extent.end)).collect(),
            );
            let mut moment = Moment::new(noted, &cursors, &self.standing);
            moment.is_amid_snapshot = false;
            let tables = ledger.count_parked(target, ParkedState::Waiting).await?.into_keys();
            let expired = tables.filter_map(|table| {
                Some((table.clone(), moment.expiry(&table, &self.applier.relatives(&table))?))
            });
            self.expire(target, expired.collect()).await?;
            self.release(target, &cursors).await?;
        }
        Ok(())
    }

    /// Lets this member's early tables catch up when it is time.
    pub(super) async fn release_in_time(&mut self, target: &mut dyn Target) -> Result<()> {
        let is_past = |at: Option<Instant>, time| at.is_none_or(|at| at.elapsed() > time);
        if is_past(self.waiting.last_batch_at, OTHERS_REST.0)
            || is_past(self.waiting.fell_behind_at, OTHERS_REST.1)
        {
            self.release(target, &self.cursors.clone()).await?;
        }
        Ok(())
    }

    /// Releases the early tables that have room to park again. Whether there were any.
    async fn release(&mut self, target: &mut dyn Target, cursors: &Cursors) -> Result<bool> {
        let early = cursors.values().flat_map(|cursor| &cursor.behind).filter(|behind| behind.is_early);
        let known = self.waiting.released.len();
        for table in early.map(|behind| &behind.table).collect::<BTreeSet<_>>() {
            if !self.waiting.released.contains(table)
                && (self.parts.ledger.count_pending(target, table).await?.1 as i64) < MOST_WAITING / 2
            {
                self.waiting.released.insert(table.clone());
            }
        }
        self.plan_catch_up();
        Ok(self.waiting.released.len() > known)
    }

    async fn read_clock(&mut self, target: &mut dyn Target) -> Result<()> {
        let (source, now) = (self.parts.source.clone(), Instant::now());
        let (noted_at, ends) = match self.waiting.clock.goal.take() {
            Some(goal) => goal,
            None => (
                now,
                blocking(move || source.extents(&source.partitions()?))
                    .await?
                    .into_iter()
                    .filter(|(_, e)| e.first < e.end)
                    .map(|(p, e)| (p, e.end))
                    .collect(),
            ),
        };
        let cursors = self.parts.ledger.cursors(target, self.parts.source.log()).await?;
        if ends.iter().all(|(partition, end)| {
            cursors.get(partition).is_some_and(|cursor| cursor.position.offset >= *end)
        }) {
            let longest = self.parts.rulebook.policies().map(|policy| policy.wait).max().unwrap_or_default();
            self.waiting.clock.caught_up(Moment::new((noted_at, ends), &cursors, &self.standing), longest);
        } else {
            self.waiting.clock.goal = Some((noted_at, ends));
        }
        Ok(())
    }

    /// Halves of key changes go alone first, and then deletes cascade, since either may be what others wait for.
    async fn expire(&mut self, target: &mut dyn Target, expired: BTreeMap<String, Expiry>) -> Result<()> {
        let filter = ExceptionFilter {
            states: vec![ParkedState::Waiting],
            tables: expired.keys().cloned().collect(),
            ..Default::default()
        };
        for stage in [&[Need::Twin], &[Need::Twin, Need::NoChildren][..], EVERY_NEED] {
            let mut is_any_due = false;
            if !expired.is_empty() {
                let look = |Parked { summary, .. }| {
                    is_any_due |= expired.values().any(|expiry| expiry.covers(&summary.origin))
                };
                self.parts.ledger.each_parked(target, &filter, look).await?;
            }
            if !is_any_due {
                break;
            }
            let mut staged = expired.clone();
            staged.values_mut().for_each(|expiry| expiry.needs.retain(|need| stage.contains(need)));
            self.retry_all(target, &staged).await?;
        }
        Ok(())
    }

    /// Goes round until nothing more lands.
    pub(super) async fn retry_all(
        &mut self,
        target: &mut dyn Target,
        expired: &BTreeMap<String, Expiry>,
    ) -> Result<()> {
        let (parts, filter) = (
            self.parts.clone(),
            ExceptionFilter { states: vec![ParkedState::Waiting], ..Default::default() },
        );
        let mut has_landed = true;
        while std::mem::take(&mut has_landed) {
            let slots = parts.ledger.pending_slots(target, &filter).await?;
            let mut chains = Chains::new(slots, parts.rulebook.apply.batch_bytes.0);
            while self.standing.stop.is_none() {
                let page = chains.next(&parts.ledger, target).await?;
                if page.is_empty() {
                    break;
                }
                let scene = Scene {
                    expired: expired.clone(),
                    continues: !self.uncommitted.is_empty(),
                    ..parts.scene(&self.standing, self.blames_unknown)?
                };
                let committed =
                    match self.applier.apply(target, Input::Parked(&page, Purpose::Retry), &scene).await {
                        Ok(mut report) => {
                            has_landed |=
                                report.outcomes.keys().any(|(.., outcome)| *outcome < Outcome::Waiting);
                            let (tried, counts) = (std::mem::take(&mut report.tried), scene.counts);
                            self.commit(target, report, Cursors::new(), counts, scene.continues)
                                .await
                                .map(|()| tried)
                        }
                        Err(failure) => Err(failure),
                    };
                chains.mark_tried(self.unless_stale(target, committed).await?.unwrap_or_default());
            }
        }
        Ok(())
    }
}
