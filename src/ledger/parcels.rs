//! Where the ledger keeps records and messages: many to a row, compressed together.
//!
//! That stores a schema once for the records that repeat it, and makes a hundred of them one write.
//! An entry too large for one row is a parcel by itself, in several pieces. So a parcel that is
//! ever rewritten is a single row, and no reader can see half of that.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicI64, Ordering};

use bytes::{Buf, BufMut, Bytes};
use jiff::Timestamp;

use super::schema::parcels::*;
use super::{Ledger, bytes, damaged, delete, insert, int, select, text};
use crate::model::packing::{put_part, take_part};
use crate::model::{Cell, Failure, Row};
use crate::target::{Query, Result, Target};

/// Names an entry for good: its parcel's id plus its number there. Ids come from the clock, so a
/// slot from before a restore of the target is never taken for another.
pub type Slot = i64;

const SLOTS: i64 = 128;
const PARCEL_BYTES: usize = 250_000;
/// More than any parcel of several entries compresses to, and a quarter of the smallest packet that MySQL is run with.
const PIECE_BYTES: usize = 256 * 1024;
/// Bounds the memory of a query.
const PARCELS_AT_ONCE: usize = 32;

pub fn parcel_of(slot: Slot) -> i64 {
    slot - slot % SLOTS
}

/// How many of the slots make a page. Parcels are bounded in bytes, so that bounds the page too.
pub fn page_length(slots: impl Iterator<Item = Slot>) -> usize {
    let mut parcels = BTreeSet::new();
    slots.take_while(|slot| !parcels.insert(parcel_of(*slot)) || parcels.len() <= PARCELS_AT_ONCE).count()
}

/// A parcel before it is compressed.
struct Parcel {
    id: i64,
    count: i64,
    packed: Vec<u8>,
}

impl Parcel {
    fn new(id: i64) -> Self {
        Self { id, count: 0, packed: Vec::new() }
    }

    fn add(&mut self, slot: Slot, entry: &[u8]) {
        self.packed.put_u8((slot - self.id) as u8);
        put_part(&mut self.packed, Some(entry));
        self.count += 1;
    }
}

impl Ledger {
    /// The parcels' rows and the items' slots. `pack` appends an item's bytes. Slots rise in the order of the items.
    pub(super) fn wrap<T>(
        &self,
        shelf: &str,
        items: &[T],
        pack: fn(&T, &mut Vec<u8>),
    ) -> (Vec<Row>, Vec<Slot>) {
        let (mut rows, mut slots, mut entry, mut parcel) =
            (Vec::new(), Vec::new(), Vec::new(), Parcel::new(new_id()));
        for item in items {
            entry.clear();
            pack(item, &mut entry);
            if parcel.count == SLOTS || parcel.packed.len() + entry.len() > PARCEL_BYTES {
                rows.extend(self.pieces(shelf, std::mem::replace(&mut parcel, Parcel::new(new_id()))));
            }
            slots.push(parcel.id + parcel.count);
            parcel.add(parcel.id + parcel.count, &entry);
        }
        rows.extend(self.pieces(shelf, parcel));
        (rows, slots)
    }

    /// Hands over each of these parcels that is there, with its entries, in the order of their slots.
    pub(super) async fn open_parcels(
        &self,
        target: &mut dyn Target,
        shelf: &str,
        ids: BTreeSet<i64>,
        mut each: impl FnMut(i64, Vec<(Slot, Bytes)>) + Send,
    ) -> Result<()> {
        for ids in Vec::from_iter(ids).chunks(PARCELS_AT_ONCE) {
            let query = self.shelf(shelf).among(PARCEL, ids.iter().copied().map(Cell::Int));
            let mut rows = select(target, &query.columns([PARCEL, PIECE, PIECES, BYTES])).await?;
            // Asked for this order, a server may walk the whole shelf.
            rows.sort_by_key(|row| (int(&row[PARCEL]), int(&row[PIECE])));
            // One that lacks pieces is being removed.
            for pieces in
                rows.chunk_by(|a, b| a[PARCEL] == b[PARCEL]).filter(|p| p.len() as i64 == int(&p[0][PIECES]))
            {
                let id = int(&pieces[0][PARCEL]);
                each(id, entries(id, pieces).ok_or_else(|| damaged("a parcel cannot be unpacked"))?);
            }
        }
        Ok(())
    }

    /// Those of the entries that are there.
    pub(super) async fn fetch(
        &self,
        target: &mut dyn Target,
        shelf: &str,
        slots: &BTreeSet<Slot>,
    ) -> Result<BTreeMap<Slot, Bytes>> {
        let mut found = Vec::new();
        let take = |_, mut entries: Vec<(Slot, Bytes)>| {
            let count = entries.len();
            entries.retain(|(slot, _)| slots.contains(slot));
            // A few entries must not keep their whole parcel in memory.
            if 2 * entries.len() < count {
                entries.iter_mut().for_each(|(_, entry)| *entry = Bytes::copy_from_slice(entry));
            }
            found.extend(entries);
        };
        self.open_parcels(target, shelf, slots.iter().copied().map(parcel_of).collect(), take).await?;
        Ok(found.into_iter().collect())
    }

    /// Removes those of the entries that are there, and counts them. Fails as `Stale` if another does so in the same parcel.
    pub(super) async fn release(
        &self,
        target: &mut dyn Target,
        shelf: &str,
        slots: &BTreeSet<Slot>,
    ) -> Result<usize> {
        let (mut old, mut new, mut removed) = (Vec::new(), Vec::new(), 0);
        let repack = |id, entries: Vec<(Slot, Bytes)>| {
            let mut rest = Parcel::new(id);
            entries
                .iter()
                .filter(|(slot, _)| !slots.contains(slot))
                .for_each(|(slot, entry)| rest.add(*slot, entry));
            removed += entries.len() - rest.count as usize;
            old.push(self.parcel_row(shelf, id, entries.len() as i64));
            new.extend(self.pieces(shelf, rest));
        };
        self.open_parcels(target, shelf, slots.iter().copied().map(parcel_of).collect(), repack).await?;
        // The first pieces are counted by themselves, since only they are as many as the parcels.
        let firsts: Vec<_> = old
            .iter()
            .cloned()
            .map(|mut row| {
                row[PIECE] = Cell::Int(0);
                row
            })
            .collect();
        if delete(target, &self.tables.parcels, &firsts).await? != old.len() as u64 {
            return Err(Failure::Stale);
        }
        old.retain(|row| int(&row[COUNT]) == 1);
        delete(target, &self.tables.parcels, &old).await?;
        insert(target, &self.tables.parcels, &new).await.map(|()| removed)
    }

    /// The id, the number of entries and the bytes of each parcel, oldest first.
    pub(super) async fn oldest_parcels(
        &self,
        target: &mut dyn Target,
        shelf: &str,
        limit: Option<usize>,
    ) -> Result<Vec<(i64, u64, usize)>> {
        let query =
            self.shelf(shelf).with(PIECE, Cell::Int(0)).columns([PARCEL, COUNT, SIZE]).order([PARCEL]);
        let rows = select(target, &Query { limit, ..query }).await?;
        Ok(rows
            .iter()
            .map(|row| (int(&row[PARCEL]), int(&row[COUNT]) as u64, int(&row[SIZE]) as usize))
            .collect())
    }

    fn shelf(&self, shelf: &str) -> Query<'_> {
        self.query(&self.tables.parcels).with(SHELF, text(shelf))
    }

    fn parcel_row(&self, shelf: &str, id: i64, count: i64) -> Row {
        self.row(
            &self.tables.parcels,
            [(SHELF, text(shelf)), (PARCEL, Cell::Int(id)), (COUNT, Cell::Int(count))],
        )
    }

    fn pieces(&self, shelf: &str, Parcel { id, count, packed }: Parcel) -> Vec<Row> {
        if count == 0 {
            return Vec::new();
        }
        let compressed = lz4_flex::block::compress_prepend_size(&packed);
        let pieces = compressed.chunks(PIECE_BYTES);
        let total = pieces.len() as i64;
        let piece = |(number, piece)| {
            let mut row = self.parcel_row(shelf, id, count);
            (row[PIECE], row[PIECES], row[SIZE]) =
                (Cell::Int(number), Cell::Int(total), Cell::Int(packed.len() as i64));
            row[BYTES] = Cell::Bytes(Bytes::copy_from_slice(piece));
            row
        };
        (0..).zip(pieces).map(piece).collect()
    }
}

fn entries(id: i64, pieces: &[Row]) -> Option<Vec<(Slot, Bytes)>> {
    let compressed = pieces.iter().map(|piece| bytes(&piece[BYTES])).collect::<Option<Vec<_>>>()?.concat();
    let mut packed = Bytes::from(lz4_flex::block::decompress_size_prepended(&compressed).ok()?);
    let mut entries = Vec::new();
    while let Ok(number) = packed.try_get_u8() {
        entries.push((id + i64::from(number), take_part(&mut packed)??));
    }
    Some(entries)
}

/// Nanoseconds from 1970, rising within a process. Noise keeps members apart where the clock is coarse.
pub fn new_id() -> i64 {
    static LAST: AtomicI64 = AtomicI64::new(0);
    let now = Timestamp::now().as_nanosecond() as i64 - fastrand::i64(0..100 * SLOTS);
    LAST.fetch_max(parcel_of(now), Ordering::Relaxed);
    LAST.fetch_add(SLOTS, Ordering::Relaxed)
}
