//! Everything that commits with a batch's rows, and what is done once it has.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::{Pipeline, letters};
use crate::apply::{Outcome, Report};
use crate::ledger::{Cursors, Lane, Message};
use crate::model::{Counts, Event, EventKind, Halt, HoldKind, Standing};
use crate::policy::Action;
use crate::target::{Result, Target};

/// A storm of bad rows is one line in the log this often.
const LOG_EVERY: Duration = Duration::from_secs(10);

/// A pipeline's own errors. They go under a name of its own, since a commit in doubt may or may not be in them.
pub struct Tally {
    writer: String,
    /// By table and run.
    totals: BTreeMap<(String, i64), Counts>,
    unlogged: usize,
    logged_at: Option<Instant>,
}

/// What is to be told once it has committed.
pub struct Written {
    pub report: Report,
    counted: Vec<Event>,
    has_posted: bool,
}

impl Default for Tally {
    fn default() -> Self {
        Self {
            writer: format!("{:08x}", fastrand::u32(..)),
            totals: BTreeMap::new(),
            unlogged: 0,
            logged_at: None,
        }
    }
}

impl Pipeline {
    /// `counts` are the group's, before the batch. With `is_amid`, the target's transaction stays open for the next batch.
    pub(super) async fn commit(
        &mut self,
        target: &mut dyn Target,
        mut report: Report,
        moved: Cursors,
        mut counts: BTreeMap<String, Counts>,
        is_amid: bool,
    ) -> Result<()> {
        let parts = self.parts.clone();
        let mut events = self.count(&report, &mut counts);
        if report.stop.is_none() && report.settled > 0 && !is_amid {
            report.stop = self.threshold_stop(&counts);
        }
        let mut standing = self.halts(&report, &counts, &mut events);
        if let Some(standing) = &mut standing {
            parts.ledger.save_standing(target, standing).await?;
        }
        let (mut letters, mut announced) = (Vec::new(), Vec::new());
        if let Some(topics) = &parts.topics {
            letters
                .extend(report.errors.iter().filter_map(|error| letters::letter(error, &parts.task, topics)));
            letters.extend(topics.trace.iter().flat_map(|(topic, _)| {
                report.traces.drain(..).map(|json| Message::of_json(topic, None, json)).collect::<Vec<_>>()
            }));
            announced = Message::of_events(&events, Some(&topics.control));
        }
        parts.ledger.post(target, &[(Lane::Letters, &letters), (Lane::Events, &announced)]).await?;
        parts.ledger.move_cursors(target, parts.source.log(), &self.cursors, &moved).await?;
        if !is_amid {
            target.commit().await?;
        }

        self.cursors.extend(moved);
        events.retain(|event| event.kind == EventKind::Counts);
        for event in &events {
            self.tally
                .totals
                .extend(event.counts.iter().map(|(table, total)| ((table.clone(), event.run), *total)));
        }
        for (_, behind) in report.deferred.iter().filter(|(_, behind)| behind.is_early) {
            self.waiting.released.remove(&behind.table);
            self.waiting.fell_behind_at = Some(Instant::now());
        }
        self.uncommitted.push(Written {
            report,
            counted: events,
            has_posted: !letters.is_empty() || !announced.is_empty(),
        });
        for written in if is_amid { Vec::new() } else { std::mem::take(&mut self.uncommitted) } {
            self.tell(&written.report);
            written.counted.iter().try_for_each(|event| parts.state.record(event))?;
            self.has_untold_posts |= written.has_posted;
        }
        // On a backlog the publisher finds them by itself, many batches' worth at a time.
        let may_wait = self.is_on_backlog && standing.is_none() && !parts.rulebook.has_thresholds();
        if !may_wait && std::mem::take(&mut self.has_untold_posts) {
            parts.posted.notify_waiters();
        }
        standing.map_or(Ok(()), |standing| self.adopt(standing))
    }

    /// The stop that `stop_after` calls for at the end of a batch.
    pub(super) fn threshold_stop(&self, counts: &BTreeMap<String, Counts>) -> Option<Halt> {
        let total: u64 = counts.values().map(|counts| counts.errors).sum();
        let limit =
            self.parts.rulebook.task_policy().stop_after.filter(|limit| *limit > 1 && total >= *limit)?;
        Some(Halt::new(format!("the run has had {total} errors, and `stop_after` is {limit}"), vec![]))
    }

    /// Adds the batch's errors to the group's and to this writer's, and returns the latter as events.
    fn count(&self, report: &Report, group: &mut BTreeMap<String, Counts>) -> Vec<Event> {
        let event = |(table, added): (&String, &Counts)| {
            let run = self.standing.run_of(table);
            let mut total = self.tally.totals.get(&(table.clone(), run)).copied().unwrap_or_default();
            total += *added;
            *group.entry(table.clone()).or_default() += *added;
            let event = Event::new(EventKind::Counts, run, &self.parts.member).of_table(Some(table));
            Event { part: self.tally.writer.clone(), counts: [(table.clone(), total)].into(), ..event }
        };
        report.counts.iter().map(event).collect()
    }

    /// The new standing, if the batch changes it.
    fn halts(
        &self,
        report: &Report,
        counts: &BTreeMap<String, Counts>,
        events: &mut Vec<Event>,
    ) -> Option<Standing> {
        if report.holds.is_empty() && report.stop.is_none() {
            return None;
        }
        let (mut standing, member) = (self.standing.clone(), &self.parts.member);
        for (table, hold) in &report.holds {
            let hold = standing.holds.entry(table.clone()).or_insert(hold.clone());
            hold.halt.counts.extend(counts.get(table).map(|counts| (table.clone(), *counts)));
            let kind = if hold.kind == HoldKind::Suspended {
                EventKind::SuspendTable
            } else {
                EventKind::AwaitRelease
            };
            events.push(Event::new(kind, self.standing.run_of(table), member).because(&hold.halt));
        }
        if let Some(halt) = &report.stop {
            let halt = standing.stop.insert(Halt { counts: counts.clone(), ..halt.clone() });
            events.push(Event::new(EventKind::StopTask, self.standing.run, member).because(halt));
        }
        Some(standing)
    }

    fn tell(&mut self, report: &Report) {
        let metrics = &self.parts.metrics;
        for ((table, operation, outcome), count) in
            report.outcomes.iter().filter(|((.., outcome), _)| *outcome < Outcome::Waiting)
        {
            metrics
                .records
                .with_label_values(&[
                    metrics.label(table),
                    operation.map_or("none", |operation| operation.name()),
                    outcome.name(),
                ])
                .inc_by(*count);
        }
        for error in &report.errors {
            metrics
                .errors
                .with_label_values(&[
                    metrics.label(&error.table),
                    error.fault.class.name(),
                    error.action.name(),
                ])
                .inc();
            if let Some(threshold) = &error.escalation {
                tracing::warn!(
                    "`{}`: {threshold}, so the action escalates to `{}`",
                    error.table,
                    error.action
                );
            }
        }
        let mut logged = report.errors.iter().filter(|error| error.action == Action::Log);
        if let Some(last) = logged.next_back() {
            self.tally.unlogged += 1 + logged.count();
            if self.tally.logged_at.is_none_or(|at| at.elapsed() >= LOG_EVERY) {
                let (count, origin) = (std::mem::take(&mut self.tally.unlogged), &last.record.origin);
                tracing::warn!(
                    "new exceptions: {count}; the last is {} at {origin}: {}",
                    last.id,
                    last.fault
                );
                self.tally.logged_at = Some(Instant::now());
            }
        }
    }
}
