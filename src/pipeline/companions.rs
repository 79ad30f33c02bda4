//! Finds the pending changes that must go with others: those of the same row, `stack.key` or rejected source transaction.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashSet;

use crate::ledger::{Keys, Ledger, Parked, ParkedState, Slot};
use crate::target::{Result, Target};

/// For changes that were all parked before it was made.
#[derive(Default)]
pub struct Companions {
    /// Those with open exceptions. It takes a count of them all to learn them, so that is done once.
    tables: Vec<String>,
}

impl Companions {
    /// What belongs with the changes from `new` on, and is not in the page yet.
    pub async fn of(
        &mut self,
        ledger: &Ledger,
        target: &mut dyn Target,
        page: &[Parked],
        new: usize,
    ) -> Result<Vec<Parked>> {
        let is_retry = page[0].summary.state == ParkedState::Waiting;
        let mut keys = BTreeMap::<&str, Keys>::new();
        for Parked { summary, hashes, .. } in &page[new..] {
            let keys = keys.entry(summary.table.as_deref().unwrap_or_default()).or_default();
            keys.rows.extend(hashes.row.into_iter().chain(hashes.other_row));
            keys.groups.extend(hashes.group.filter(|_| !is_retry));
        }
        // A source transaction that was rejected whole may have exceptions in any table.
        let rejected = page[new..].iter().filter(|parked| parked.summary.transaction.is_some());
        let rejected = BTreeSet::from_iter(rejected.filter_map(|parked| parked.hashes.group));
        if !rejected.is_empty() {
            if self.tables.is_empty() {
                self.tables.extend(ledger.count_parked(target, ParkedState::Open).await?.into_keys());
            }
            self.tables.iter().for_each(|table| keys.entry(table).or_default().groups.extend(&rejected));
        }
        let mut found = Vec::new();
        for (table, keys) in keys {
            // Where nothing is held, two open exceptions of one row are twins in a table with no key, and independent.
            if is_retry
                || !rejected.is_empty()
                || ledger.has_any(target, Some(table), &[ParkedState::Held]).await?
            {
                let known = page.iter().map(|parked| parked.summary.slot).collect();
                found.extend(ledger.pending_for(target, table, keys, &known).await?);
            }
        }
        found.retain(|parked| (parked.summary.state == ParkedState::Waiting) == is_retry);
        Ok(found)
    }

    /// The changes that were held behind these, now closed, and behind no exception that is still open.
    pub async fn freed_by(
        &mut self,
        ledger: &Ledger,
        target: &mut dyn Target,
        closed: &[Parked],
    ) -> Result<Vec<Slot>> {
        let exceptions: Vec<_> =
            closed.iter().filter(|parked| parked.summary.state != ParkedState::Waiting).cloned().collect();
        let found =
            if exceptions.is_empty() { Vec::new() } else { self.of(ledger, target, &exceptions, 0).await? };
        let hashes = |parked: &Parked| parked.hashes.all().into_iter().flatten();
        let open: HashSet<_> = found
            .iter()
            .filter(|parked| parked.summary.state == ParkedState::Open)
            .flat_map(hashes)
            .collect();
        let is_free = |parked: &&Parked| {
            parked.summary.state == ParkedState::Held && hashes(parked).all(|hash| !open.contains(&hash))
        };
        Ok(found.iter().filter(is_free).map(|parked| parked.summary.slot).collect())
    }
}
