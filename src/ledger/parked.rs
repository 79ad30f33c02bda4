//! Parked changes. Each is an entry in a parcel; one that is pending also has a row, by which it is found.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashMap, HashSet};

use super::closed::Closed;
use super::schema::parked::*;
use super::{ExceptionFilter, Ledger, Parked, ParkedState, Slot, Summary};
use super::{damaged, delete, insert, int, optional, own, select, string, text, update};
use crate::ledger::{Sieve, Writer};
use crate::model::{Cell, Failure, Row, fingerprint};
use crate::target::{Query, Result, Target};

pub(super) const SHELF: &str = "parked";

/// Fingerprints of rows' keys, and of their `stack.key`s.
#[derive(Debug, Default)]
pub struct Keys {
    pub rows: Vec<i64>,
    pub groups: Vec<i64>,
    /// Of the changes that are held at a key and move no row, only those that were parked last are wanted.
    pub only_last_held: bool,
}

impl Ledger {
    pub async fn park(
        &self,
        target: &mut dyn Target,
        writer: &Writer,
        sieve: Option<&mut Sieve>,
        changes: &[Parked],
    ) -> Result<()> {
        let (parcels, slots) = self.wrap(SHELF, changes, Parked::pack);
        insert(target, &self.tables.parcels, &parcels).await?;
        self.note_writer(target, writer, &slots).await?;
        let (mut rows, mut closed) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for (parked @ Parked { summary, .. }, slot) in changes.iter().zip(slots.iter().copied()) {
            match summary.state.is_pending() {
                true => rows.push(self.parked_row(parked, slot)),
                false => {
                    closed.entry(summary.state).or_default().push(Closed { slot, ..Closed::of(summary) })
                }
            }
        }
        for (state, closed) in closed {
            self.note_closed(target, &closed, state).await?;
        }
        sieve.into_iter().for_each(|sieve| sieve.note_own(writer, &rows, &slots));
        insert(target, &self.tables.parked, &rows).await
    }

    /// Whether any change is in one of these pending states.
    pub async fn has_any(
        &self,
        target: &mut dyn Target,
        table: Option<&str>,
        states: &[ParkedState],
    ) -> Result<bool> {
        let filter = ExceptionFilter {
            states: states.into(),
            tables: table.map(String::from).into_iter().collect(),
            ..Default::default()
        };
        // In the order of the index, or the server may scan the whole table in the hope of an early match.
        let query = self.filtered(&filter).columns([]).order([STATE, TARGET]).limit(1);
        Ok(!select(target, &query).await?.is_empty())
    }

    /// How many of a table's changes are pending, and how many of those are waiting.
    pub async fn count_pending(&self, target: &mut dyn Target, table: &str) -> Result<(u64, u64)> {
        let counts = own(target.count(&self.pending(table).columns([STATE])).await)?;
        let waiting = counts.iter().filter(|(row, _)| string(&row[STATE]) == ParkedState::Waiting.name());
        Ok((counts.iter().map(|(_, count)| count).sum(), waiting.map(|(_, count)| count).sum()))
    }

    /// Of one pending state, by table. Records that belong to none count under the empty name.
    pub async fn count_parked(
        &self,
        target: &mut dyn Target,
        state: ParkedState,
    ) -> Result<BTreeMap<String, u64>> {
        let query = self.query(&self.tables.parked).with(STATE, text(state.name())).columns([TARGET]);
        let counts = own(target.count(&query).await)?;
        Ok(counts.iter().map(|(row, count)| (string(&row[TARGET]).into(), *count)).collect())
    }

    /// The pending changes that concern these keys, but for those in `known`, oldest first.
    pub async fn pending_for(
        &self,
        target: &mut dyn Target,
        table: &str,
        keys: Keys,
        known: &HashSet<Slot>,
    ) -> Result<Vec<Parked>> {
        if keys.rows.is_empty() && keys.groups.is_empty() {
            return Ok(Vec::new());
        }
        let (all, salt, mut slots) = (Query::all(&self.tables.parked), self.salt(table), Vec::new());
        let other_rows = if self.has_key_changes(target).await? { &keys.rows[..] } else { &[] };
        for (column, hashes) in
            [(KEY_HASH, &keys.rows[..]), (OTHER_HASH, other_rows), (GROUP_HASH, &keys.groups)]
        {
            if !hashes.is_empty() {
                let query = all.clone().among(column, hashes.iter().map(|hash| Cell::Int(hash ^ salt)));
                slots.extend(slots_of(target, query, keys.only_last_held.then_some(column)).await?);
            }
        }
        slots.retain(|slot| !known.contains(slot));
        let mut found = self.pending_at(target, &slots).await?;
        // One that is gone may be pending still, in another slot.
        if found.len() < HashSet::from_iter(slots).len() {
            return Err(Failure::Stale);
        }
        found.retain(|parked| parked.summary.table.as_deref().unwrap_or_default() == table);
        Ok(found)
    }

    /// Marks the changes if no other that is pending concerns any of their rows. A later one that bears on
    /// its predecessor closes that or relies on it, so whoever has read it finds out as it commits.
    pub async fn mark_if_alone(&self, target: &mut dyn Target, changes: &mut [Parked]) -> Result<()> {
        let mut hashes = Vec::new();
        for run in changes.chunk_by(|a, b| a.summary.table == b.summary.table) {
            let salt = self.salt(run[0].summary.table.as_deref().unwrap_or_default());
            hashes.extend(run.iter().filter_map(|parked| Some(parked.hashes.row? ^ salt)));
        }
        hashes.sort_unstable();
        if hashes.is_empty() || !hashes.is_sorted_by(|a, b| a < b) || self.has_key_changes(target).await? {
            return Ok(());
        }
        let query = Query::all(&self.tables.parked).among(KEY_HASH, hashes.iter().copied().map(Cell::Int));
        let (slots, mut are_alone) =
            (HashSet::from_iter(changes.iter().map(|parked| parked.summary.slot)), true);
        own(target
            .scan(&query.columns([SLOT]), &mut |row| are_alone &= slots.contains(&int(&row[SLOT])))
            .await)?;
        changes.iter_mut().for_each(|parked| parked.hashes.is_alone = are_alone);
        Ok(())
    }

    async fn has_key_changes(&self, target: &mut dyn Target) -> Result<bool> {
        let query = Query::all(&self.tables.parked).within(OTHER_HASH, i64::MIN..i64::MAX);
        Ok(!select(target, &query.columns([]).order([OTHER_HASH]).limit(1)).await?.is_empty())
    }

    /// Those of them that are still pending, oldest first.
    pub async fn pending_at(&self, target: &mut dyn Target, slots: &[Slot]) -> Result<Vec<Parked>> {
        if slots.is_empty() {
            return Ok(Vec::new());
        }
        let query = Query::all(&self.tables.parked).among(SLOT, slots.iter().copied().map(Cell::Int));
        let (query, mut revisions) = (query.columns([SLOT, REVISION]), HashMap::default());
        own(target
            .scan(&query, &mut |row| _ = revisions.insert(int(&row[SLOT]), int(&row[REVISION])))
            .await)?;
        let mut found = self.unshelve(target, &revisions.keys().copied().collect()).await?;
        found.iter_mut().for_each(|Parked { summary, .. }| summary.revision = revisions[&summary.slot]);
        Parked::sort(&mut found);
        Ok(found)
    }

    /// Makes sure that nobody else changes them at the same time. This, `close` and `remove` take what
    /// `pending_at` has read, and fail as `Stale` if one has changed since.
    pub async fn rely_on(&self, target: &mut dyn Target, changes: &[&Summary]) -> Result<()> {
        let at = |step| {
            changes
                .iter()
                .map(|change| self.revision_row(change.slot, change.revision + step))
                .collect::<Vec<_>>()
        };
        let raised = update(target, &self.tables.parked, &at(0), &at(1)).await?;
        (raised == changes.len() as u64).then_some(()).ok_or(Failure::Stale)
    }

    pub async fn close(
        &self,
        target: &mut dyn Target,
        changes: &[&Summary],
        state: ParkedState,
    ) -> Result<()> {
        self.delete_as_read(target, changes.iter().map(|change| (change.slot, change.revision)).collect())
            .await?;
        self.note_closed(target, &changes.iter().map(|change| Closed::of(change)).collect::<Vec<_>>(), state)
            .await
    }

    /// It takes closed ones too.
    pub async fn remove(&self, target: &mut dyn Target, changes: &[&Summary]) -> Result<()> {
        let pending = changes.iter().filter(|change| change.state.is_pending());
        self.delete_as_read(target, pending.map(|change| (change.slot, change.revision)).collect()).await?;
        self.release(target, SHELF, &changes.iter().map(|change| change.slot).collect()).await.map(drop)
    }

    /// Replaces each by what `change` makes of it, in a transaction of its own.
    pub async fn rewrite(
        &self,
        target: &mut dyn Target,
        old: Vec<Parked>,
        change: fn(Parked) -> Parked,
    ) -> Result<()> {
        target.begin().await?;
        self.remove(target, &old.iter().map(|parked| &parked.summary).collect::<Vec<_>>()).await?;
        self.park(target, &Writer::new(), None, &old.into_iter().map(change).collect::<Vec<_>>()).await?;
        target.commit().await
    }

    /// Removes them whatever their state. Fails as `Stale` if one is gone, since it may be in another slot.
    pub async fn forget(&self, target: &mut dyn Target, slots: BTreeSet<Slot>) -> Result<()> {
        let rows: Vec<_> =
            slots.iter().map(|slot| self.row(&self.tables.parked, [(SLOT, Cell::Int(*slot))])).collect();
        delete(target, &self.tables.parked, &rows).await?;
        (self.release(target, SHELF, &slots).await? == slots.len()).then_some(()).ok_or(Failure::Stale)
    }

    pub async fn supersede_all(&self, target: &mut dyn Target, table: &str) -> Result<()> {
        let rows = select(target, &self.pending(table).columns([SLOT, ID, REVISION, PARKED_AT])).await?;
        self.delete_as_read(target, rows.iter().map(|row| (int(&row[SLOT]), int(&row[REVISION]))).collect())
            .await?;
        let closed = |row: &Row| Closed::new(int(&row[SLOT]), string(&row[ID]), int(&row[PARKED_AT]));
        self.note_closed(target, &rows.iter().map(closed).collect::<Vec<_>>(), ParkedState::Superseded).await
    }

    async fn delete_as_read(&self, target: &mut dyn Target, read: Vec<(Slot, i64)>) -> Result<()> {
        let rows: Vec<_> =
            read.into_iter().map(|(slot, revision)| self.revision_row(slot, revision)).collect();
        let deleted = delete(target, &self.tables.parked, &rows).await?;
        (deleted == rows.len() as u64).then_some(()).ok_or(Failure::Stale)
    }

    pub(super) async fn unshelve(
        &self,
        target: &mut dyn Target,
        slots: &BTreeSet<Slot>,
    ) -> Result<Vec<Parked>> {
        let unpack = |(slot, packed)| {
            Parked::unpack(slot, packed).ok_or_else(|| damaged("a parked change is cut short"))
        };
        self.fetch(target, SHELF, slots).await?.into_iter().map(unpack).collect()
    }

    fn pending(&self, table: &str) -> Query<'_> {
        let states = ParkedState::PENDING.map(|state| text(state.name()));
        self.query(&self.tables.parked).among(STATE, states).with(TARGET, text(table))
    }

    /// With the task and the table mixed into a hash, a query needs no other column, and so has only one index to choose.
    pub(super) fn salt(&self, table: &str) -> i64 {
        fingerprint([string(&self.task).as_bytes(), table.as_bytes()])
    }

    fn revision_row(&self, slot: Slot, revision: i64) -> Row {
        let mut row = vec![Cell::Absent; REVISION + 1];
        (row[SLOT], row[REVISION]) = (Cell::Int(slot), Cell::Int(revision));
        row
    }

    fn parked_row(&self, Parked { summary, hashes, .. }: &Parked, slot: Slot) -> Row {
        let salt = self.salt(summary.table.as_deref().unwrap_or_default());
        let salted = |hash: Option<i64>| optional(hash, |hash| Cell::Int(hash ^ salt));
        let cells = [
            (SLOT, Cell::Int(slot)),
            (REVISION, Cell::Int(0)),
            (ID, text(&summary.id)),
            (STATE, text(summary.state.name())),
            (TARGET, text(summary.table.as_deref().unwrap_or_default())),
            (CLASS, text(summary.class.name())),
            (CODE, text(&summary.code)),
            (COLUMN, text(summary.column.as_deref().unwrap_or_default())),
            (KEY_HASH, salted(hashes.row)),
            (OTHER_HASH, salted(hashes.other_row)),
            (GROUP_HASH, salted(hashes.group)),
            (PARKED_AT, Cell::Int(summary.time.as_millisecond())),
        ];
        self.row(&self.tables.parked, cells)
    }
}

/// With `last_by`, of the held changes that move no row, only the latest for each value of that column.
async fn slots_of(target: &mut dyn Target, query: Query<'_>, last_by: Option<usize>) -> Result<Vec<Slot>> {
    let (mut slots, mut last) = (Vec::new(), HashMap::<i64, (i64, Vec<Slot>)>::default());
    let more = last_by.into_iter().flat_map(|column| [column, STATE, OTHER_HASH, PARKED_AT]);
    let query = query.columns(BTreeSet::from_iter(more.chain([SLOT])));
    let is_plain =
        |row: &Row| string(&row[STATE]) == ParkedState::Held.name() && row[OTHER_HASH] == Cell::Null;
    let note = &mut |row: Row| {
        let Some(column) = last_by.filter(|_| is_plain(&row)) else { return slots.push(int(&row[SLOT])) };
        let ((latest, kept), time) = (last.entry(int(&row[column])).or_default(), int(&row[PARKED_AT]));
        if time > *latest {
            (*latest, *kept) = (time, Vec::new());
        }
        kept.extend((time == *latest).then(|| int(&row[SLOT])));
    };
    own(target.scan(&query, note).await)?;
    slots.extend(last.into_values().flat_map(|(_, kept)| kept));
    Ok(slots)
}
