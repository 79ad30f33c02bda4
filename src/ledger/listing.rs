//! Parked changes by what a person asks for.

use foldhash::HashMap;

use super::schema::parked::*;
use super::{Ledger, Parked, ParkedState, Slot, Summary, int, own, text};
use crate::model::Class;
use crate::target::{Query, Result, Target};

const PAGE: usize = 512;

/// An empty list lets everything through.
#[derive(Debug, Clone, Default)]
pub struct ExceptionFilter {
    pub ids: Vec<String>,
    pub states: Vec<ParkedState>,
    pub tables: Vec<String>,
    pub classes: Vec<Class>,
}

/// What passes a filter, pending or closed, oldest first and a page at a time.
pub struct Listing<'a> {
    filter: &'a ExceptionFilter,
    /// When each was parked, its slot, and the state of one that is closed.
    places: std::vec::IntoIter<(i64, Slot, Option<ParkedState>)>,
}

impl Listing<'_> {
    pub async fn next(&mut self, ledger: &Ledger, target: &mut dyn Target) -> Result<Option<Vec<Parked>>> {
        let places: Vec<_> = self.places.by_ref().take(PAGE).collect();
        let found = ledger.unshelve(target, &places.iter().map(|(_, slot, _)| *slot).collect()).await?;
        let mut found: HashMap<_, _> =
            found.into_iter().map(|parked| (parked.summary.slot, parked)).collect();
        let ExceptionFilter { tables, classes, .. } = self.filter;
        let passes = |Summary { table, class, .. }: &Summary| {
            (tables.is_empty() || table.as_ref().is_some_and(|table| tables.contains(table)))
                && (classes.is_empty() || classes.contains(class))
        };
        let page = places.iter().filter_map(|(_, slot, closed_as)| {
            let mut parked = found.remove(slot).filter(|parked| passes(&parked.summary))?;
            parked.summary.state = closed_as.unwrap_or(parked.summary.state);
            Some(parked)
        });
        Ok((!places.is_empty()).then(|| page.collect()))
    }
}

impl Ledger {
    pub async fn listing<'a>(
        &self,
        target: &mut dyn Target,
        filter: &'a ExceptionFilter,
    ) -> Result<Listing<'a>> {
        let pending =
            self.pending_places(target, filter).await?.into_iter().map(|(time, slot)| (time, slot, None));
        let closed = self.closed(target, filter).await?.into_iter();
        let mut places: Vec<_> =
            pending.chain(closed.map(|(one, state)| (one.parked_at, one.slot, Some(state)))).collect();
        places.sort_unstable();
        Ok(Listing { filter, places: places.into_iter() })
    }

    pub async fn each_parked(
        &self,
        target: &mut dyn Target,
        filter: &ExceptionFilter,
        mut each: impl FnMut(Parked) + Send,
    ) -> Result<()> {
        let mut listing = self.listing(target, filter).await?;
        while let Some(page) = listing.next(self, target).await? {
            page.into_iter().for_each(&mut each);
        }
        Ok(())
    }

    /// Of the pending changes that pass the filter, oldest first.
    pub async fn pending_slots(
        &self,
        target: &mut dyn Target,
        filter: &ExceptionFilter,
    ) -> Result<Vec<Slot>> {
        Ok(self.pending_places(target, filter).await?.into_iter().map(|(_, slot)| slot).collect())
    }

    async fn pending_places(
        &self,
        target: &mut dyn Target,
        filter: &ExceptionFilter,
    ) -> Result<Vec<(i64, Slot)>> {
        let (query, mut places) = (self.filtered(filter).columns([SLOT, PARKED_AT]), Vec::new());
        own(target.scan(&query, &mut |row| places.push((int(&row[PARKED_AT]), int(&row[SLOT])))).await)?;
        places.sort_unstable();
        Ok(places)
    }

    pub(super) fn filtered(&self, filter: &ExceptionFilter) -> Query<'_> {
        let mut query = self.query(&self.tables.parked);
        query.filter.extend([
            (ID, filter.ids.iter().map(|id| text(id)).collect()),
            (STATE, filter.states.iter().map(|state| text(state.name())).collect()),
            (TARGET, filter.tables.iter().map(|table| text(table)).collect()),
            (CLASS, filter.classes.iter().map(|class| text(class.name())).collect()),
        ]);
        query.filter.retain(|(_, values)| !values.is_empty());
        query
    }
}
