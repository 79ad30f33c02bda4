//! What is asked of the target before a plan is written. Each answer that matters goes into the findings, and the
//! stretch is folded anew.

use std::collections::BTreeMap;

use foldhash::HashSet;

use super::isolate::Isolator;
use super::job::Purpose;
use super::links;
use super::plan::{self, Net, Plan};
use super::wariness::Look;
use crate::target::{Constraints, Result};

impl Isolator<'_, '_> {
    pub(super) async fn passes_screens(&mut self, plan: &Plan) -> Result<bool> {
        let doubted = plan.nets.iter().filter(|net| {
            net.guess.is_some()
                && (self.doubts(plan, net) || !net.write_tests_guess(&self.job.destinations[net.destination]))
        });
        Ok(self.guesses_hold(doubted.collect()).await?
            && self.constraints_hold(plan, Constraints::Checks).await?
            && self.constraints_hold(plan, Constraints::Uniques).await?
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

    /// Rejects, with no write, the rows that the target is sure to refuse.
    async fn constraints_hold(&mut self, plan: &Plan, constraints: Constraints) -> Result<bool> {
        let (job, look) =
            (self.job, if constraints == Constraints::Checks { Look::Checks } else { Look::Uniques });
        if plan.involved.len() == 1 || !self.wary.iter().any(|wary| wary[look]) {
            return Ok(true);
        }
        // A value that is taken stays so while nothing is updated or deleted, and no trigger runs.
        let only_adds = plan.frees.is_empty()
            && plan.nets.iter().all(|net| job.destinations[net.destination].table.is_predictable);
        let mut groups = BTreeMap::<_, (Vec<_>, Vec<_>)>::new();
        for net in plan
            .nets
            .iter()
            .filter(|net| self.wary[net.destination][look] && net.row.is_some() && net.round == 0)
        {
            let is_due = !self.screened[net.item][look] && (only_adds || look == Look::Checks);
            if let Some(edit) = job.items[net.item].edit().filter(|edit| is_due && !edit.operation.removes())
            {
                let (nets, rows) = groups.entry(net.destination).or_default();
                nets.push(net);
                rows.push(&*edit.row);
            }
        }
        let mut breaches = Vec::new();
        for (destination, (nets, rows)) in &groups {
            let found = self
                .transaction
                .target
                .breaches(&job.destinations[*destination].table, constraints, rows)
                .await?;
            breaches.extend(found.into_iter().map(|(index, fault)| (nets[index], fault)));
        }
        // A conflict is found before a constraint is. And any row that is taken for new could be one that frees a value.
        let mut unconfirmed = Vec::from_iter(breaches.iter().map(|(net, _)| *net));
        if look == Look::Uniques && !breaches.is_empty() {
            unconfirmed = plan.nets.iter().collect();
        }
        let unconfirmed =
            unconfirmed.into_iter().filter(|net| net.guess.is_some() && !self.doubts(plan, net));
        if !self.guesses_hold(unconfirmed.collect()).await? {
            return Ok(false);
        }
        groups.values().flat_map(|(nets, _)| nets).for_each(|net| self.screened[net.item][look] = true);
        let all_hold = breaches.is_empty();
        for (net, fault) in breaches.into_iter().rev() {
            self.refuse(net.item, fault, look);
        }
        Ok(all_hold)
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
