//! What is asked of the target before a stretch is written. Each answer that matters goes into the findings, and
//! a plan that was made without it is folded anew.

use std::collections::BTreeMap;

use foldhash::HashSet;

use super::isolate::Isolator;
use super::job::Purpose;
use super::links;
use super::plan::{self, Net, Plan};
use super::wariness::Look;
use crate::model::Fault;
use crate::target::{Constraints, Result};

impl Isolator<'_, '_> {
    pub(super) async fn passes_screens(&mut self, plan: &Plan) -> Result<bool> {
        let doubted = plan.nets.iter().filter(|net| {
            net.guess.is_some()
                && (self.doubts(plan, net) || !net.write_tests_guess(&self.job.destinations[net.destination]))
        });
        Ok(self.guesses_hold(doubted.collect()).await?
            && self.values_are_free(plan).await?
            && self.order_is_free(plan).await?
            && self.parents_exist(plan).await?)
    }

    /// No record is blamed for a refusal until it is known what it finds.
    pub(super) fn doubts(&self, plan: &Plan, net: &Net) -> bool {
        self.wary[net.destination][Look::Keys] || (self.has_been_refused && plan.involved.len() == 1)
    }

    async fn guesses_hold(&mut self, nets: Vec<&Net>) -> Result<bool> {
        let (destinations, mut all_hold) = (self.job.destinations, true);
        self.findings.exists.reserve(nets.len());
        for (find, nets) in plan::lookups(nets, destinations) {
            let found = self.transaction.target.find(&destinations[nets[0].destination].table, &find).await?;
            for (net, exists) in nets.into_iter().zip(found) {
                self.findings.exists.extend(net.guess.map(|row| ((net.destination, row), exists)));
                if net.existed != exists {
                    self.needs(net.destination, Look::Keys);
                    all_hold = false;
                }
            }
        }
        Ok(all_hold)
    }

    /// The items before `end` whose rows are yet to be held against their tables' CHECKs.
    pub(super) fn unchecked(&self, end: usize) -> Vec<usize> {
        let is_due = |item: &usize| {
            self.wary[self.job.route(*item).destination][Look::Checks]
                && !self.screened[*item][Look::Checks]
                && self.job.items[*item]
                    .edit()
                    .is_some_and(|edit| edit.fault.is_none() && !edit.operation.removes())
        };
        let is_any_wary = self.wary.iter().any(|wary| wary[Look::Checks]);
        if is_any_wary { (self.books.next()..end).filter(is_due).collect() } else { Vec::new() }
    }

    /// A CHECK reads nothing but its own row, so this needs no plan.
    pub(super) async fn screen_checks(&mut self, items: &[usize]) -> Result<()> {
        for (item, fault) in self.breaches(items, Constraints::Checks).await? {
            self.findings.breaches.entry(item).or_insert(fault);
            self.needs(self.job.route(item).destination, Look::Checks);
        }
        items.iter().for_each(|item| self.screened[*item][Look::Checks] = true);
        Ok(())
    }

    /// Rejects, with no write, the new rows whose unique values are taken.
    async fn values_are_free(&mut self, plan: &Plan) -> Result<bool> {
        let (job, look) = (self.job, Look::Uniques);
        // A value that is taken stays so while nothing is updated or deleted, and no trigger runs.
        let only_adds = || {
            plan.frees.is_empty()
                && plan.nets.iter().all(|net| job.destinations[net.destination].table.is_predictable)
        };
        if plan.involved.len() == 1 || !self.wary.iter().any(|wary| wary[look]) || !only_adds() {
            return Ok(true);
        }
        let is_due = |net: &&Net| {
            self.wary[net.destination][look]
                && net.row.is_some()
                && net.round == 0
                && !self.screened[net.item][look]
        };
        let items = Vec::from_iter(plan.nets.iter().filter(is_due).map(|net| net.item));
        let breaches = self.breaches(&items, Constraints::Uniques).await?;
        // A conflict is found before a constraint is. And any row that is taken for new could be one that frees a value.
        let unconfirmed = plan.nets.iter().filter(|net| net.guess.is_some() && !self.doubts(plan, net));
        if !breaches.is_empty() && !self.guesses_hold(unconfirmed.collect()).await? {
            return Ok(false);
        }
        items.iter().for_each(|item| self.screened[*item][look] = true);
        let are_free = breaches.is_empty();
        breaches.into_iter().rev().for_each(|(item, fault)| self.refuse(item, fault, look));
        Ok(are_free)
    }

    /// Those of the items whose rows the target is sure to refuse, in one look for each table.
    async fn breaches(
        &mut self,
        items: &[usize],
        constraints: Constraints,
    ) -> Result<Vec<(usize, Box<Fault>)>> {
        let (job, mut items, mut breaches) = (self.job, items.to_vec(), Vec::new());
        items.retain(|item| job.items[*item].edit().is_some_and(|edit| !edit.operation.removes()));
        items.sort_by_key(|item| job.route(*item).destination);
        for run in items.chunk_by(|a, b| job.route(*a).destination == job.route(*b).destination) {
            let rows = Vec::from_iter(run.iter().filter_map(|item| Some(&*job.items[*item].edit()?.row)));
            let found =
                self.transaction.target.breaches(&job.destination(run[0]).table, constraints, &rows).await?;
            breaches.extend(found.into_iter().map(|(index, fault)| (run[index], fault)));
        }
        Ok(breaches)
    }

    async fn parents_exist(&mut self, plan: &Plan) -> Result<bool> {
        let orphans =
            links::orphans(self.transaction.target, plan, self.job.destinations, &self.wary).await?;
        let known = self.findings.suspects.len();
        self.findings.suspects.extend(orphans.possible);
        // Whether these have parents depends on what is written before them, which suspects change.
        if self.findings.suspects.len() > known {
            return Ok(false);
        }
        let items: HashSet<_> = orphans.certain.iter().map(|(item, _)| *item).collect();
        let unconfirmed = plan
            .nets
            .iter()
            .filter(|net| items.contains(&net.item) && net.guess.is_some() && !self.doubts(plan, net));
        if items.is_empty() || !self.guesses_hold(unconfirmed.collect()).await? {
            return Ok(items.is_empty());
        }
        orphans.certain.into_iter().for_each(|(item, fault)| self.refuse(item, fault, Look::Parents));
        Ok(false)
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
