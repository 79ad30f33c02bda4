//! Exceptions that have been closed. Their entries stay in their parcels, and one row lists those that were closed together.

use std::time::Duration;

use bytes::{Buf, BufMut};
use foldhash::HashSet;
use jiff::Timestamp;

use super::schema::closed::*;
use super::{ExceptionFilter, Ledger, ParkedState, Slot, Summary, parcels, parked};
use super::{bytes, damaged, delete, insert, select, string, text};
use crate::model::{Cell, Row, fingerprint};
use crate::target::{Result, Target};

const MOST_IN_A_ROW: usize = 10_000;

pub(super) struct Closed {
    pub slot: Slot,
    pub id_hash: i64,
    pub parked_at: i64,
}

impl Closed {
    pub fn new(slot: Slot, id: &str, parked_at: i64) -> Self {
        Self { slot, id_hash: fingerprint([id.as_bytes()]), parked_at }
    }

    pub fn of(summary: &Summary) -> Self {
        Self::new(summary.slot, &summary.id, summary.time.as_millisecond())
    }

    fn listed(row: &Row) -> impl Iterator<Item = Self> + use<> {
        let mut list = bytes(&row[LIST]).unwrap_or_default();
        let mut word = move || list.try_get_i64().ok();
        std::iter::from_fn(move || Some(Self { slot: word()?, id_hash: word()?, parked_at: word()? }))
    }
}

impl Ledger {
    pub(super) async fn note_closed(
        &self,
        target: &mut dyn Target,
        closed: &[Closed],
        state: ParkedState,
    ) -> Result<()> {
        let row = |closed: &[Closed]| {
            let mut list = Vec::new();
            closed
                .iter()
                .flat_map(|one| [one.slot, one.id_hash, one.parked_at])
                .for_each(|word| list.put_i64(word));
            let cells = [
                (CLOSED_AT, Cell::Int(parcels::new_id())),
                (STATE, text(state.name())),
                (LIST, Cell::Bytes(list.into())),
            ];
            self.row(&self.tables.closed, cells)
        };
        insert(target, &self.tables.closed, &closed.chunks(MOST_IN_A_ROW).map(row).collect::<Vec<_>>()).await
    }

    /// Those with the filter's states and ids. Some may have been removed since.
    pub(super) async fn closed(
        &self,
        target: &mut dyn Target,
        filter: &ExceptionFilter,
    ) -> Result<Vec<(Closed, ParkedState)>> {
        let states = if filter.states.is_empty() { ParkedState::ALL } else { &filter.states };
        let query =
            self.query(&self.tables.closed).among(STATE, states.iter().map(|state| text(state.name())));
        let ids: HashSet<_> = filter.ids.iter().map(|id| fingerprint([id.as_bytes()])).collect();
        let mut found = Vec::new();
        for row in select(target, &query).await? {
            let state = string(&row[STATE]).parse().map_err(damaged)?;
            let wanted =
                Closed::listed(&row).filter(|closed| ids.is_empty() || ids.contains(&closed.id_hash));
            found.extend(wanted.map(|closed| (closed, state)));
        }
        Ok(found)
    }

    /// Removes the exceptions that were closed longer ago than `keep`.
    pub async fn clean_up(&self, target: &mut dyn Target, keep: Duration) -> Result<()> {
        let oldest = Timestamp::now().as_nanosecond() - keep.as_nanos() as i128;
        let query = self.query(&self.tables.closed).within(CLOSED_AT, i64::MIN..oldest as i64).limit(50);
        self.forget_writers(target).await?;
        loop {
            let rows = select(target, &query).await?;
            if rows.is_empty() {
                return Ok(());
            }
            let slots = rows.iter().flat_map(Closed::listed).map(|closed| closed.slot).collect();
            let keys: Vec<_> = rows.iter().map(|row| row[..=CLOSED_AT].to_vec()).collect();
            target.begin().await?;
            self.release(target, parked::SHELF, &slots).await?;
            delete(target, &self.tables.closed, &keys).await?;
            target.commit().await?;
        }
    }
}
