//! Applies open exceptions again, with what is held behind them. It needs no partition: each
//! exception is closed by compare-and-set in the transaction that applies it, so of a replay and a
//! later change that meet, one commits and the other starts over.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::chains::Chains;
use super::letters;
use crate::apply::{Applier, Incident, Input, Outcome, Purpose, Report, Rulebook, Scene};
use crate::kafka::OwnTopics;
use crate::ledger::{ExceptionFilter, Lane, Ledger, Parked, Slot};
use crate::model::{Correction, Failure, Fault};
use crate::policy::Action;
use crate::target::{Link, Result};

/// Members may supersede a page's exceptions, or deadlock with it, again and again.
const TRIES: u32 = 20;

pub struct Replay<'a> {
    pub task: &'a str,
    pub rulebook: &'a Arc<Rulebook>,
    pub ledger: &'a Ledger,
    /// Where a held change that fails for the first time gets its dead letter.
    pub topics: Option<&'a OwnTopics>,
    /// By id, bytes to use in place of the ledger's.
    pub corrections: BTreeMap<String, Correction>,
    pub is_dry_run: bool,
    /// It is told how many have been tried, and of how many.
    pub progress: Option<Progress>,
}

pub type Progress = Box<dyn Fn(u64, u64) + Send + Sync>;

#[derive(Default)]
pub struct Replayed {
    pub applied: u64,
    /// Closed with nothing to write: today's filter takes them, or their row is gone.
    pub dropped: u64,
    /// Those that were asked for by id, and are not open.
    pub not_open: usize,
    /// By id, the errors of those that stay open.
    pub failed: BTreeMap<String, Box<Fault>>,
}

impl Replayed {
    /// For a person.
    pub fn summary(&self, is_dry_run: bool) -> String {
        const NAMED: usize = 20;
        let (applied, failed) = (self.applied, self.failed.len());
        let heading = match is_dry_run {
            true => {
                format!(
                    "Would be replayed: {applied}. Would stay open: {failed}. Nothing has been committed."
                )
            }
            false => format!("Replayed: {applied}. Still open: {failed}."),
        };
        let lines = self
            .failed
            .iter()
            .take(NAMED)
            .map(|(id, fault)| format!("\n  {id} {}: {}", fault.class, fault.in_full()));
        let others = [(self.dropped as usize, "Filtered out or without effect"), (self.not_open, "Not open")];
        let others =
            others.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!(" {what}: {count}."));
        heading
            + &others.collect::<String>()
            + &lines
                .chain((failed > NAMED).then(|| "\n  and more: see `exceptions list`".into()))
                .collect::<String>()
    }
}

impl Replay<'_> {
    pub async fn run(&self, link: &mut Link, mut slots: Vec<Slot>) -> Result<Replayed> {
        let (mut applier, mut replayed) =
            (Applier::new(self.rulebook.clone(), self.ledger.clone()), Replayed::default());
        // A child may come before its parent, so what lacked another row goes round again while anything lands.
        loop {
            let (mut tried, total) = (0, slots.len() as u64);
            let mut chains =
                Chains::new(slots, self.rulebook.apply.batch_bytes.0).reading_ahead(link.another());
            let (mut ids, before) = (Vec::new(), replayed.applied);
            while let Some(report) = self.next_page(link, &mut applier, &mut chains).await? {
                for ((.., outcome), count) in &report.outcomes {
                    match outcome {
                        Outcome::Applied => replayed.applied += count,
                        Outcome::Filtered | Outcome::Ignored => replayed.dropped += count,
                        _ => chains.has_parked_again = true,
                    }
                }
                if !replayed.failed.is_empty() {
                    report.tried.iter().for_each(|id| drop(replayed.failed.remove(id)));
                }
                for Incident { id, fault, .. } in
                    report.errors.into_iter().filter(|error| error.action == Action::Log)
                {
                    ids.extend(fault.need.map(|_| id.clone()));
                    replayed.failed.insert(id, fault);
                }
                tried += report.tried.len() as u64;
                self.progress.iter().for_each(|tell| tell(tried.min(total), total));
                chains.mark_tried(report.tried);
            }
            if replayed.applied == before || ids.is_empty() || self.is_dry_run {
                return Ok(replayed);
            }
            let filter = ExceptionFilter { ids, ..ExceptionFilter::default() };
            slots = self.ledger.pending_slots(link.target().await?, &filter).await?;
        }
    }

    async fn next_page(
        &self,
        link: &mut Link,
        applier: &mut Applier,
        chains: &mut Chains,
    ) -> Result<Option<Report>> {
        let mut tries = 0;
        loop {
            let tried = self.try_page(link, applier, chains).await;
            match link.checked(tried) {
                Err(Failure::Stale | Failure::Outage(_)) if tries < TRIES => tries += 1,
                other => return other,
            }
            applier.forget();
            tokio::time::sleep(Duration::from_millis(fastrand::u64(..20 * u64::from(tries)))).await;
        }
    }

    async fn try_page(
        &self,
        link: &mut Link,
        applier: &mut Applier,
        chains: &mut Chains,
    ) -> Result<Option<Report>> {
        let target = link.target().await?;
        let mut page = chains.next(self.ledger, target).await?;
        if page.is_empty() {
            return Ok(None);
        }
        for Parked { summary, records, .. } in &mut page {
            if let Some((correction, own)) = self.corrections.get(&summary.id).zip(records.last_mut()) {
                own.correction = Some(correction.clone().into());
            }
        }
        let report = applier
            .apply(
                target,
                Input::Parked(&page, Purpose::Replay),
                &Scene { is_dry_run: self.is_dry_run, ..Scene::default() },
            )
            .await?;
        if self.is_dry_run {
            applier.forget();
            return target.rollback().await.map(|()| Some(report));
        }
        let letters = self.topics.iter().flat_map(|topics| {
            report.errors.iter().filter_map(|error| letters::letter(error, self.task, topics))
        });
        self.ledger.post(target, &[(Lane::Letters, &letters.collect::<Vec<_>>())]).await?;
        target.commit().await.map(|()| Some(report))
    }
}
