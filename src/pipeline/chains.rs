//! Parked changes in pages, each with all the others of its keys, so that none overtakes another.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashSet;
use tokio::sync::Mutex;
use tokio::task::JoinHandle;

use super::companions::Companions;
use crate::ledger::{Ledger, Parked, Slot};
use crate::target::{Link, Result, Target};

/// The first page is short, since nothing is known yet of how large its records are.
const FIRST_PAGE: usize = 100;
const LONGEST_PAGE: usize = 10_000;

pub struct Chains {
    slots: VecDeque<Slot>,
    /// Of the last page, those not yet tried. A change that is tried may get another slot, and keeps its id.
    untried: Vec<(Slot, String)>,
    tried: HashSet<String>,
    companions: Companions,
    page: usize,
    max_bytes: usize,
    reader: Option<Arc<Mutex<Link>>>,
    /// The next page. What has changed since it was read fails its compare-and-set, and is read again.
    ahead: Option<JoinHandle<Result<Vec<Parked>>>>,
    /// Since that was begun, a change has been parked again, and maybe under a key that it did not have.
    pub has_parked_again: bool,
}

impl Chains {
    /// The slots come oldest first.
    pub fn new(slots: Vec<Slot>, max_bytes: usize) -> Self {
        Self {
            slots: slots.into(),
            untried: Vec::new(),
            tried: HashSet::default(),
            companions: Companions::default(),
            page: FIRST_PAGE,
            max_bytes,
            reader: None,
            ahead: None,
            has_parked_again: false,
        }
    }

    /// Reads each page on this connection while the one before is applied.
    pub fn reading_ahead(self, link: Link) -> Self {
        Self { reader: Some(Arc::new(Mutex::new(link))), ..self }
    }

    /// The same changes come again until they have been marked as tried. Empty at the end.
    pub async fn next(&mut self, ledger: &Ledger, target: &mut dyn Target) -> Result<Vec<Parked>> {
        let mut page = Vec::new();
        while page.is_empty() {
            let fresh = if self.untried.is_empty() { self.page.min(self.slots.len()) } else { 0 };
            let slots = self.untried.iter().map(|(slot, _)| slot).chain(self.slots.range(..fresh));
            let slots: Vec<_> = slots.copied().collect();
            if slots.is_empty() {
                return Ok(page);
            }
            page = match self.ahead.take_if(|_| fresh > 0) {
                Some(ahead) => ahead.await.expect("it does not panic")?,
                None => ledger.pending_at(target, &slots).await?,
            };
            page.iter_mut().for_each(|parked| parked.hashes.is_alone &= !self.has_parked_again);
            page.retain(|parked| !self.tried.contains(&parked.summary.id));
            self.slots.drain(..fresh);
            self.untried =
                page.iter().map(|Parked { summary, .. }| (summary.slot, summary.id.clone())).collect();
        }
        if self.ahead.is_none() {
            let bytes: usize =
                page.iter().flat_map(|parked| &parked.records).map(|record| record.size() + 1).sum();
            self.page = (self.max_bytes.saturating_mul(page.len()) / bytes).clamp(1, LONGEST_PAGE);
            self.read_ahead(ledger);
        }
        let mut new = 0;
        while new < page.len() {
            let companions = self.companions.of(ledger, target, &page, new).await?;
            new = page.len();
            page.extend(companions.into_iter().filter(|parked| !self.tried.contains(&parked.summary.id)));
        }
        Parked::sort(&mut page);
        Ok(page)
    }

    fn read_ahead(&mut self, ledger: &Ledger) {
        let (slots, ledger) = (Vec::from_iter(self.slots.iter().take(self.page).copied()), ledger.clone());
        self.has_parked_again = false;
        self.ahead = self.reader.clone().filter(|_| !slots.is_empty()).map(|link| {
            tokio::spawn(async move {
                let mut link = link.lock().await;
                let read = async {
                    let mut page = ledger.pending_at(link.target().await?, &slots).await?;
                    ledger.mark_if_alone(link.target().await?, &mut page).await.map(|()| page)
                };
                let read = read.await;
                link.checked(read)
            })
        });
    }

    pub fn mark_tried(&mut self, ids: Vec<String>) {
        self.tried.extend(ids);
        self.untried.retain(|(_, id)| !self.tried.contains(id));
    }
}
