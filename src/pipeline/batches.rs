//! Commits a batch: whole as a rule, in parts where the target or a stop calls for that, and never within a source transaction.

use std::collections::BTreeMap;
use std::time::Instant;

use super::{Delivery, Pipeline, progress};
use crate::apply::{Input, Outcome, Reading, Report, Scene};
use crate::ledger::Cursors;
use crate::model::Failure;
use crate::policy::Action;
use crate::target::{Result, Target};

fn ends_amid(delivery: &Delivery) -> bool {
    delivery.batch.entries.last().is_some_and(|last| last.is_amid_transaction)
}

impl Pipeline {
    /// If it ends within a source transaction, this goes on with the next batches until that is whole.
    pub async fn apply(&mut self, target: &mut dyn Target, delivery: Delivery) -> Result<()> {
        let (mut records, mut is_amid) = (delivery.batch.entries.len(), ends_amid(&delivery));
        let (spans_batches, mut applied) = (is_amid, self.apply_one(target, delivery).await);
        while applied.is_ok() && is_amid && !self.uncommitted.is_empty() {
            let delivery =
                self.live.as_mut().expect("it is reading").receive().await.unwrap_or(Err(Failure::Stale))?;
            records += delivery.batch.entries.len();
            is_amid = if delivery.batch.entries.is_empty() { is_amid } else { ends_amid(&delivery) };
            applied = self.apply_one(target, delivery).await;
        }
        if applied.is_ok() && !self.uncommitted.is_empty() {
            applied = self.commit_with_early(target).await;
        }
        self.waiting.last_batch_at = Some(Instant::now());
        self.plan_catch_up();
        match applied {
            // If it is the transaction's size that the target cannot take, trying for ever would not help.
            Err(Failure::Outage(why) | Failure::Unknown(why))
                if spans_batches && !self.uncommitted.is_empty() =>
            {
                Err(Failure::Unknown(format!(
                    "a source transaction of at least {records} records does not go into one of the target's: {why}"
                )))
            }
            other => other,
        }
    }

    async fn apply_one(&mut self, target: &mut dyn Target, delivery: Delivery) -> Result<()> {
        let (began, Delivery { batch, prefits, .. }) = (Instant::now(), &delivery);
        self.is_on_backlog = delivery.is_full;
        let (mut done, mut window, mut rest) = (0, batch.entries.len(), batch.spans.clone());
        while self.standing.stop.is_none() {
            let reading = Reading {
                log: self.parts.source.log(),
                cursors: &self.cursors,
                spans: &rest,
                unordered_topics: &self.unordered_topics,
            };
            let mut scene = Scene {
                reading: Some(reading),
                continues: !self.uncommitted.is_empty(),
                ..self.parts.scene(&self.standing, self.blames_unknown)?
            };
            for (table, counts) in self.uncommitted.iter().flat_map(|written| &written.report.counts) {
                *scene.counts.entry(table.clone()).or_default() += *counts;
            }
            let range = done..batch.entries.len().min(done + window);
            let committed = match self
                .applier
                .apply(target, Input::Read(&batch.entries[range.clone()], &prefits[range]), &scene)
                .await
            {
                Ok(report) => {
                    let (settled, counts) = (&batch.entries[done..done + report.settled], scene.counts);
                    let is_amid = settled.last().map_or(scene.continues, |last| last.is_amid_transaction);
                    if is_amid && report.stop.is_some() {
                        let Some(last) = settled
                            .iter()
                            .rposition(|entry| !entry.is_amid_transaction)
                            .filter(|_| !scene.continues)
                        else {
                            return self.stop_before_transaction(target, report).await;
                        };
                        // The whole transactions before it commit first.
                        window = last + 1;
                        self.applier.forget();
                        target.rollback().await?;
                        continue;
                    }
                    let part = batch.cut(&rest, done + settled.len());
                    let moved = progress::advance(&self.cursors, &part, settled, &report.deferred);
                    // Where constraints are deferred, a child may come before its parent within a transaction.
                    let reports = self.uncommitted.iter().map(|written| &written.report).chain([&report]);
                    let has_waiting = reports
                        .flat_map(|report| report.outcomes.keys())
                        .any(|(.., outcome)| *outcome == Outcome::Waiting);
                    let may_have_early = self.parts.rulebook.framing.is_some()
                        && report.stop.is_none()
                        && !target.capabilities().stores_documents;
                    let holds = is_amid || (may_have_early && has_waiting);
                    self.commit(target, report, moved, counts, holds).await.map(|()| (settled.len(), part))
                }
                Err(failure) => Err(failure),
            };
            let Some((settled, part)) = self.unless_stale(target, committed).await? else { continue };
            // What is prepared and not reached is wasted, so the next part is not much longer than this one.
            (done, window) = (
                done + settled,
                if self.parts.rulebook.framing.is_some() { batch.entries.len() } else { 2 * settled },
            );
            rest.values_mut().zip(part.values()).for_each(|(rest, part)| rest.from = part.to);
            if done == batch.entries.len() {
                break;
            }
        }
        self.parts.metrics.batch_records.observe(done as f64);
        self.parts.metrics.batch_seconds.observe(began.elapsed().as_secs_f64());
        Ok(())
    }

    async fn commit_with_early(&mut self, target: &mut dyn Target) -> Result<()> {
        self.retry_all(target, &BTreeMap::new()).await?;
        let counts = self.parts.state.counts(&self.standing)?;
        self.commit(target, Report::default(), Cursors::new(), counts, false).await
    }

    /// Nothing of the source transaction lands. The pipeline is then ahead of the ledger, and must start over.
    async fn stop_before_transaction(
        &mut self,
        target: &mut dyn Target,
        Report { stop, mut errors, .. }: Report,
    ) -> Result<()> {
        target.rollback().await?;
        self.uncommitted.clear();
        self.standing = self.parts.ledger.standing(target).await?;
        errors.retain(|error| error.action == Action::Stop);
        target.begin().await?;
        let counts = self.parts.state.counts(&self.standing)?;
        self.commit(target, Report { stop, errors, ..Report::default() }, Cursors::new(), counts, false)
            .await?;
        Err(Failure::Stale)
    }
}
