//! Parked changes by what a person asks for.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};
use smol_str::SmolStr;

use super::parcels::page_length;
use super::schema::parked::*;
use super::{Ledger, Parked, ParkedState, Slot, Summary, int, own, select, string, text};
use crate::model::{Class, Row};
use crate::target::{Query, Result, Target};

/// An empty list lets everything through.
#[derive(Debug, Clone, Default)]
pub struct ExceptionFilter {
    pub ids: Vec<String>,
    pub states: Vec<ParkedState>,
    pub tables: Vec<String>,
    pub classes: Vec<Class>,
    /// A code, and a column or the empty name.
    pub cause: Option<(String, String)>,
}

/// The open exceptions that have one table, class, code and column.
pub struct Cause {
    pub count: u64,
    pub example: Summary,
}

/// What passes a filter, pending or closed, oldest first and a page at a time.
pub struct Listing<'a> {
    filter: &'a ExceptionFilter,
    places: Vec<Place>,
    /// How many of them have been read.
    read: usize,
    /// When those were parked that had left their slots by the time that they were read. A change keeps that time when it moves.
    moved: HashSet<i64>,
}

/// When a change was parked, its slot, and its state if it is closed.
type Place = (i64, Slot, Option<ParkedState>);

impl Listing<'_> {
    pub async fn next(&mut self, ledger: &Ledger, target: &mut dyn Target) -> Result<Option<Vec<Parked>>> {
        if self.read == self.places.len() && !self.moved.is_empty() {
            let (moved, known) = (
                std::mem::take(&mut self.moved),
                HashSet::from_iter(self.places.iter().map(|place| place.1)),
            );
            let places = ledger.places(target, self.filter).await?.into_iter();
            self.places
                .extend(places.filter(|(time, slot, _)| moved.contains(time) && !known.contains(slot)));
        }
        let unread = &self.places[self.read..];
        let places = &unread[..page_length(unread.iter().map(|place| place.1))];
        self.read += places.len();
        let found = ledger.unshelve(target, &places.iter().map(|(_, slot, _)| *slot).collect()).await?;
        let mut found: HashMap<_, _> =
            found.into_iter().map(|parked| (parked.summary.slot, parked)).collect();
        self.moved
            .extend(places.iter().filter(|(_, slot, _)| !found.contains_key(slot)).map(|place| place.0));
        let ExceptionFilter { tables, classes, cause, .. } = self.filter;
        let passes = |Summary { table, class, code, column, .. }: &Summary| {
            (tables.is_empty() || table.as_ref().is_some_and(|table| tables.contains(table)))
                && (classes.is_empty() || classes.contains(class))
                && cause.as_ref().is_none_or(|cause| {
                    (&*cause.0, &*cause.1) == (code, column.as_deref().unwrap_or_default())
                })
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
        Ok(Listing { filter, places: self.places(target, filter).await?, read: 0, moved: HashSet::default() })
    }

    async fn places(&self, target: &mut dyn Target, filter: &ExceptionFilter) -> Result<Vec<Place>> {
        let pending =
            self.pending_places(target, filter).await?.into_iter().map(|(time, slot)| (time, slot, None));
        let closed = self.closed(target, filter).await?.into_iter();
        let mut places: Vec<_> =
            pending.chain(closed.map(|(one, state)| (one.parked_at, one.slot, Some(state)))).collect();
        places.sort_unstable();
        Ok(places)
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

    /// Their slots and ids, oldest first.
    pub async fn pending_ids(
        &self,
        target: &mut dyn Target,
        filter: &ExceptionFilter,
    ) -> Result<Vec<(Slot, SmolStr)>> {
        let (query, mut found) = (self.filtered(filter).columns([SLOT, ID, PARKED_AT]), Vec::new());
        let note =
            &mut |row: Row| found.push((int(&row[PARKED_AT]), int(&row[SLOT]), string(&row[ID]).into()));
        own(target.scan(&query, note).await)?;
        found.sort_unstable();
        Ok(found.into_iter().map(|(_, slot, id)| (slot, id)).collect())
    }

    /// The commonest first.
    pub async fn causes(&self, target: &mut dyn Target, most: usize) -> Result<Vec<Cause>> {
        const PARTS: [usize; 4] = [TARGET, CLASS, CODE, COLUMN];
        let open = self.query(&self.tables.parked).with(STATE, text(ParkedState::Open.name()));
        let (mut counts, mut causes) = (own(target.count(&open.clone().columns(PARTS)).await)?, Vec::new());
        counts.sort_by_cached_key(|(row, count)| (Reverse(*count), PARTS.map(|part| row[part].to_text())));
        for (row, count) in counts.into_iter().take(most) {
            let like =
                PARTS.into_iter().fold(open.clone(), |query, part| query.with(part, row[part].clone()));
            let slots: Vec<_> = select(target, &like.columns([SLOT]).limit(1))
                .await?
                .iter()
                .map(|row| int(&row[SLOT]))
                .collect();
            causes.extend(
                self.pending_at(target, &slots)
                    .await?
                    .pop()
                    .map(|parked| Cause { count, example: parked.summary }),
            );
        }
        Ok(causes)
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
        query.filter.extend(
            filter
                .cause
                .iter()
                .flat_map(|(code, column)| [(CODE, vec![text(code)]), (COLUMN, vec![text(column)])]),
        );
        query.filter.retain(|(_, values)| !values.is_empty());
        query
    }
}
