//! Writes a stretch of the batch in as few attempts as it can, and finds the records that the
//! target refuses. A refused stretch is split in log order and folded anew, so that folding cannot
//! invent an error: two rows that swap a unique value through a third get through in two steps.

use std::collections::BTreeMap;

use super::books::{Books, Mark, UNKNOWN_ERROR};
use super::fold::{Findings, fold};
use super::job::{Job, Purpose};
use super::links;
use super::plan::{self, Plan};
use super::transaction::Transaction;
use crate::model::{Class, Failure, Fault, Need, Step};
use crate::target::Result;

pub struct Isolator<'a, 't> {
    pub job: &'a Job<'a>,
    pub transaction: Transaction<'a, 't>,
    pub books: Books<'a>,
    pub findings: Findings,
    /// By destination: look for keys before writing, instead of trusting the changes.
    wary: Vec<bool>,
    /// By destination: a guess has been wrong, or a write refused.
    pub surprised: Vec<bool>,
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
            wary: job.destinations.iter().map(|destination| destination.wariness > 0).collect(),
            surprised: vec![false; job.destinations.len()],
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
        if let ([item], []) = (&blame.items[..], &blame.trusted[..]) {
            if fault.need == Some(Need::Parent)
                && self.job.items[*item].edit().is_some_and(|edit| edit.operation.removes())
            {
                fault.need = Some(Need::NoChildren);
            }
            self.findings.refused.insert(*item, fault);
            self.surprised[self.job.route(*item).destination] = true;
            // The next bad record is likely to be about as far away as the last one was.
            self.stride = (item.saturating_sub(self.last_refused) / 2).max(1);
            self.last_refused = *item;
        }
        for item in &blame.items {
            self.wary[self.job.route(*item).destination] = true;
        }
        if blame.trusted.is_empty() {
            self.under_suspicion = blame.items;
        }
        for destination in blame.trusted {
            (self.wary[destination], self.surprised[destination]) = (true, true);
        }
    }

    /// A refusal leaves an attempt open.
    async fn attempt(&mut self, end: usize, mark: Mark, blame: &mut Blame) -> Result<()> {
        let mut plan = fold(self.job, end, &self.findings, &mut self.books);
        if plan.involved.is_empty() {
            return Ok(());
        }
        self.transaction.begin_attempt().await?;
        loop {
            *blame = Blame { items: plan.involved.clone(), trusted: Vec::new() };
            if self.guesses_hold(&plan).await?
                && self.order_is_free(&plan).await?
                && self.parents_exist(&plan).await?
            {
                break;
            }
            self.books.undo(mark);
            plan = fold(self.job, end, &self.findings, &mut self.books);
        }
        let trusted = plan.nets.iter().filter(|net| net.guess.is_some() && !self.wary[net.destination]);
        blame.trusted = trusted.map(|net| net.destination).collect();
        let early = self.transaction.write(plan).await?;
        if early.is_empty() {
            return self.transaction.keep_attempt().await;
        }
        self.findings.refused.extend(early);
        self.books.undo(mark);
        self.transaction.undo_attempt().await
    }

    async fn parents_exist(&mut self, plan: &Plan) -> Result<bool> {
        let orphans =
            links::orphans(self.transaction.target, plan, self.job.destinations, &self.wary).await?;
        let known = self.findings.suspects.len();
        self.findings.suspects.extend(orphans.possible);
        // Whether these have parents depends on what is written before them, which suspects change.
        let is_settled = self.findings.suspects.len() == known;
        let all_exist = is_settled && orphans.certain.is_empty();
        for (item, fault) in orphans.certain.into_iter().filter(|_| is_settled) {
            self.surprised[self.job.route(item).destination] = true;
            self.findings.refused.insert(item, fault);
        }
        Ok(all_exist)
    }

    /// Looks for the rows whose existence the plan has guessed, where the write itself will not do.
    async fn guesses_hold(&mut self, plan: &Plan) -> Result<bool> {
        let destinations = self.job.destinations;
        let guessed = plan.nets.iter().filter(|net| net.guess.is_some());
        let doubted = guessed.filter(|net| {
            self.wary[net.destination] || !net.write_tests_guess(&destinations[net.destination])
        });
        let mut found = Vec::new();
        for (find, nets) in plan::lookups(doubted.collect(), destinations) {
            let exists =
                self.transaction.target.find(&destinations[nets[0].destination].table, &find).await?;
            found.extend(nets.into_iter().zip(exists));
        }
        let mut all_hold = true;
        for (net, _) in found.iter().filter(|(net, exists)| net.existed != *exists) {
            (all_hold, self.surprised[net.destination]) = (false, true);
        }
        if !all_hold {
            let known =
                found.iter().filter_map(|(net, exists)| Some(((net.destination, net.guess?), *exists)));
            self.findings.exists.extend(known);
        }
        Ok(all_hold)
    }

    /// Set-wise, a change could get a unique value that only a later one frees, and so land where one
    /// at a time it is refused. Such suspects are written by themselves. Parked changes are
    /// tried together for the very reason that one may free what another needs.
    async fn order_is_free(&mut self, plan: &Plan) -> Result<bool> {
        let mut claims = BTreeMap::<_, (Vec<_>, Vec<_>)>::new();
        for (item, row) in
            plan.versions.iter().filter(|_| plan.involved.len() > 1 && self.job.purpose == Purpose::Read)
        {
            let (items, rows) = claims.entry(self.job.route(*item).destination).or_default();
            items.push(*item);
            rows.push(&**row);
        }
        let known = self.findings.suspects.len();
        for (destination, (items, rows)) in
            claims.into_iter().filter(|(destination, _)| plan.frees.contains(destination))
        {
            let destination = &self.job.destinations[destination];
            let suspects =
                self.transaction.target.screen(&destination.table, &destination.key.columns, &rows).await?;
            self.findings.suspects.extend(suspects.into_iter().map(|index| items[index]));
        }
        Ok(self.findings.suspects.len() == known)
    }
}
