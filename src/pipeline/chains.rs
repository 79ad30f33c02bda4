//! Parked changes in pages, each with all the others of its keys, so that none overtakes another.

use std::collections::{BTreeMap, VecDeque};

use foldhash::HashSet;

use crate::ledger::{Keys, Ledger, Parked, ParkedState};
use crate::target::{Result, Target};

/// The first page is short, since nothing is known yet of how large its records are.
const FIRST_PAGE: usize = 100;
const LONGEST_PAGE: usize = 10_000;

pub struct Chains {
    ids: VecDeque<String>,
    tried: HashSet<String>,
    page: usize,
    max_bytes: usize,
}

impl Chains {
    /// The ids come oldest first.
    pub fn new(ids: impl IntoIterator<Item = String>, max_bytes: usize) -> Self {
        Self { ids: ids.into_iter().collect(), tried: HashSet::default(), page: FIRST_PAGE, max_bytes }
    }

    /// The same changes come again until they have been marked as tried. Empty at the end.
    pub async fn next(&mut self, ledger: &Ledger, target: &mut dyn Target) -> Result<Vec<Parked>> {
        loop {
            self.ids.drain(..self.ids.iter().take_while(|id| self.tried.contains(*id)).count());
            let ids: Vec<_> =
                self.ids.iter().filter(|id| !self.tried.contains(*id)).take(self.page).cloned().collect();
            let mut page = ledger.pending_by_id(target, &ids).await?;
            if ids.is_empty() {
                return Ok(page);
            } else if page.is_empty() {
                self.tried.extend(ids);
                continue;
            }
            let bytes: usize =
                page.iter().flat_map(|parked| &parked.records).map(|record| record.size() + 1).sum();
            self.page = (self.max_bytes.saturating_mul(page.len()) / bytes).clamp(1, LONGEST_PAGE);
            let mut new = 0;
            while new < page.len() {
                let companions = companions(ledger, target, &page, new).await?;
                new = page.len();
                page.extend(companions.into_iter().filter(|parked| !self.tried.contains(&parked.summary.id)));
            }
            Parked::sort(&mut page);
            return Ok(page);
        }
    }

    pub fn mark_tried(&mut self, ids: Vec<String>) {
        self.tried.extend(ids);
    }
}

/// What belongs with the changes from `new` on, and is not in the page yet.
async fn companions(
    ledger: &Ledger,
    target: &mut dyn Target,
    page: &[Parked],
    new: usize,
) -> Result<Vec<Parked>> {
    let is_retry = page[0].summary.state == ParkedState::Waiting;
    let mut keys = BTreeMap::<&str, Keys>::new();
    for parked in &page[new..] {
        let keys = keys.entry(parked.summary.table.as_deref().unwrap_or_default()).or_default();
        keys.rows.extend(parked.key_hash.into_iter().chain(parked.group_hash));
        keys.groups.extend(parked.group_hash.filter(|_| !is_retry));
    }
    let (known, mut found) = (page.iter().map(|parked| &*parked.summary.id).collect(), Vec::new());
    for (table, keys) in keys {
        // Where nothing is held, two open exceptions of one row are twins in a table with no key, and independent.
        if is_retry || ledger.has_any(target, Some(table), &[ParkedState::Held]).await? {
            found.extend(ledger.pending_for(target, table, keys, &known).await?);
        }
    }
    found.retain(|parked| (parked.summary.state == ParkedState::Waiting) == is_retry);
    Ok(found)
}

/// The ids of the changes that were held behind these, now closed, and behind no exception that is still open.
pub async fn freed_by(ledger: &Ledger, target: &mut dyn Target, closed: &[Parked]) -> Result<Vec<String>> {
    let exceptions: Vec<_> =
        closed.iter().filter(|parked| parked.summary.state != ParkedState::Waiting).cloned().collect();
    let found =
        if exceptions.is_empty() { Vec::new() } else { companions(ledger, target, &exceptions, 0).await? };
    let hashes = |parked: &Parked| [parked.key_hash, parked.group_hash].into_iter().flatten();
    let open: HashSet<_> =
        found.iter().filter(|parked| parked.summary.state == ParkedState::Open).flat_map(hashes).collect();
    Ok(found
        .into_iter()
        .filter(|parked| hashes(parked).all(|hash| !open.contains(&hash)))
        .filter(|p| p.summary.state == ParkedState::Held)
        .map(|p| p.summary.id)
        .collect())
}
