//! Writes a stretch of the batch in as few attempts as it can, and finds the records that the
//! target refuses. A refused stretch is split in log order and folded anew, so that folding cannot
//! invent an error: two rows that swap a unique value through a third get through in two steps.

use super::books::{Books, Mark, UNKNOWN_ERROR};
use super::fold::{Findings, fold};
use super::job::{Job, Purpose};
use super::plan::Plan;
use super::transaction::{ROWS_AFFECTED, Transaction};
use crate::apply::wariness::{ByLook, Look};
use crate::model::{Class, Failure, Fault, Need, Step};
use crate::target::Result;

pub struct Isolator<'a, 't> {
    pub job: &'a Job<'a>,
    pub transaction: Transaction<'a, 't>,
    pub books: Books<'a>,
    pub findings: Findings,
    /// By destination, the looks to take, and those that this batch has shown a need for.
    pub(super) wary: Vec<ByLook<bool>>,
    pub surprised: Vec<ByLook<bool>>,
    /// By item.
    pub(super) screened: Vec<ByLook<bool>>,
    pub(super) has_been_refused: bool,
    /// Updates that were written ahead have had to be undone.
    was_hasty: bool,
    /// Items of which at least one has been refused.
    under_suspicion: Vec<usize>,
    /// How many items to try at once when none is under suspicion.
    stride: usize,
    last_refused: usize,
}

/// What the plan being tried would have to answer for.
#[derive(Default)]
struct Blame {
    items: Vec<usize>,
    /// The destinations whose guesses were not looked up.
    trusted: Vec<usize>,
}

impl<'a, 't> Isolator<'a, 't> {
    pub fn new(job: &'a Job<'a>, transaction: Transaction<'a, 't>, books: Books<'a>) -> Self {
        Self {
            job,
            transaction,
            books,
            findings: Findings::default(),
            wary: job.destinations.iter().map(|destination| destination.wariness.looks()).collect(),
            surprised: vec![ByLook::default(); job.destinations.len()],
            screened: vec![ByLook::default(); job.items.len()],
            has_been_refused: false,
            was_hasty: false,
            under_suspicion: Vec::new(),
            stride: job.items.len(),
            last_refused: 0,
        }
    }

    /// Gives each item up to `end` its outcome, unless the task stops first.
    ///
    /// With `may_end_early`, it also ends after a refused record on a target that had to start again:
    /// committing there keeps the next refusal from costing everything before it once more.
    pub async fn settle(&mut self, end: usize, may_end_early: bool) -> Result<()> {
        // A replayed change that is refused may be put right by the next of its key.
        let may_end_early =
            may_end_early && self.job.purpose != Purpose::Replay && !self.job.scene.is_dry_run;
        self.under_suspicion.clear();
        while self.books.next() < end && !self.books.is_stopped() {
            let (mark, mut blame) = (self.books.mark(), Blame::default());
            let until = self.next_end(end);
            let outcome = self.attempt(until, mark, &mut blame).await;
            self.findings.exists.clear();
            let blamed = |failure| match failure {
                Failure::Unknown(what) if self.job.scene.blames_unknown => {
                    Fault::new(Class::Data, Step::Write, UNKNOWN_ERROR, what).into()
                }
                failure => failure,
            };
            match outcome.map_err(blamed) {
                Ok(()) if self.under_suspicion.is_empty() => self.stride = self.stride.saturating_mul(2),
                Ok(()) => {}
                Err(Failure::Refused(fault)) => {
                    self.books.undo(mark);
                    self.transaction.undo_attempt().await?;
                    self.narrow(fault, blame);
                    continue;
                }
                Err(failure) => return Err(failure),
            }
            let has_passed_refusal = self.findings.refused.contains_key(&self.last_refused)
                && self.books.next() > self.last_refused;
            let next = self.books.next();
            let splits_pair =
                self.job.items.get(next).is_some_and(|item| item.twin.is_some_and(|twin| twin < next));
            if may_end_early && self.transaction.has_started_again && has_passed_refusal && !splits_pair {
                break;
            }
        }
        Ok(())
    }

    pub async fn start_over(&mut self, start: Mark) -> Result<()> {
        self.books.undo(start);
        self.findings.refused.clear();
        self.screened.fill(ByLook::default());
        self.transaction.start_over().await
    }

    fn next_end(&mut self, end: usize) -> usize {
        let next = self.books.next();
        self.under_suspicion.drain(..self.under_suspicion.partition_point(|item| *item < next));
        match self.under_suspicion[..] {
            [] => end.min(next.saturating_add(self.stride)),
            [only] => only + 1,
            ref several => several[several.len() / 2],
        }
    }

    fn narrow(&mut self, mut fault: Box<Fault>, blame: Blame) {
        self.has_been_refused = true;
        let look = match fault.need {
            Some(Need::Parent) => Look::Parents,
            Some(Need::FreeValue) if blame.trusted.is_empty() => Look::Uniques,
            Some(Need::FreeValue) => Look::Keys,
            _ if fault.code == ROWS_AFFECTED => Look::Keys,
            _ => Look::Checks,
        };
        if look == Look::Keys && !blame.trusted.is_empty() {
            return blame.trusted.into_iter().for_each(|destination| self.needs(destination, look));
        }
        blame.items.iter().for_each(|item| self.wary[self.job.route(*item).destination][look] = true);
        if let ([item], []) = (&blame.items[..], &blame.trusted[..]) {
            if fault.need == Some(Need::Parent)
                && self.job.items[*item].edit().is_some_and(|edit| edit.operation.removes())
            {
                fault.need = Some(Need::NoChildren);
            }
            self.refuse(*item, fault, look);
            // The next bad record is likely to be about as far away as the last one was.
            self.stride = (item.saturating_sub(self.last_refused) / 2).max(1);
            self.last_refused = *item;
        }
        self.under_suspicion = blame.items;
    }

    pub(super) fn needs(&mut self, destination: usize, look: Look) {
        (self.wary[destination][look], self.surprised[destination][look]) = (true, true);
    }

    pub(super) fn refuse(&mut self, item: usize, fault: Box<Fault>, look: Look) {
        self.findings.refused.insert(item, fault);
        self.needs(self.job.route(item).destination, look);
    }

    fn fold_from(&mut self, mark: Mark, end: usize, blame: &mut Blame) -> Plan {
        self.books.undo(mark);
        let plan = fold(self.job, end, &self.findings, &mut self.books);
        blame.items.clone_from(&plan.involved);
        plan
    }

    /// A refusal leaves an attempt open.
    async fn attempt(&mut self, mut end: usize, mark: Mark, blame: &mut Blame) -> Result<()> {
        blame.items = self.unchecked(end);
        let is_open = blame.items.len() > 1;
        if is_open {
            self.transaction.begin_attempt().await?;
            self.screen_checks(&blame.items).await?;
        }
        let mut plan = self.fold_from(mark, end, blame);
        match (plan.involved.is_empty(), is_open) {
            (true, false) => return Ok(()),
            (false, false) => self.transaction.begin_attempt().await?,
            (_, true) => {}
        }
        let may_go_ahead = plan.involved.len() > 1 && !self.has_been_refused && !self.was_hasty;
        let ahead = if may_go_ahead { self.update_ahead(&plan).await? } else { None };
        if ahead.is_some() {
            end = self.books.next();
            plan = self.fold_from(mark, end, blame);
        }
        while !self.passes_screens(&plan).await? {
            plan = self.fold_from(mark, end, blame);
        }
        if let Some(ahead) = ahead {
            let Some(written) = ahead.take_from(&mut plan) else {
                self.was_hasty = true;
                self.books.undo(mark);
                return self.transaction.undo_attempt().await;
            };
            self.transaction.journal.push(written);
        }
        let trusted = plan.nets.iter().filter(|net| net.guess.is_some() && !self.doubts(&plan, net));
        blame.trusted = trusted.map(|net| net.destination).collect();
        blame.trusted.dedup();
        let early = self.transaction.write(plan).await?;
        if early.is_empty() {
            return self.transaction.keep_attempt().await;
        }
        self.findings.refused.extend(early);
        self.books.undo(mark);
        self.transaction.undo_attempt().await
    }
}
