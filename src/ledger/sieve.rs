//! Which keys may have a pending change, known in memory, so that a batch need not ask the ledger about each of its own.
//!
//! Any member or command may park a change. So each notes, in the same transaction, the last slot that it has filled, and
//! a sieve catches up by reading the slots that are new.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use foldhash::HashSet;
use jiff::Timestamp;

use super::schema::parked::{GROUP_HASH, KEY_HASH, OTHER_HASH, SLOT, TARGET};
use super::schema::writers::{FIRST_SLOT, LAST_SLOT, WRITER};
use super::{Ledger, Slot, delete, insert, int, own, select, string, update};
use crate::model::{Cell, Row};
use crate::target::{Query, Result, Target};

/// With a million keys in it, one in a hundred others gets through.
const BITS: usize = 1 << 24;
/// Keys are never taken out, so after this many more the sieve is made anew.
const MOST_ADDED: usize = 1_000_000;
/// A writer that has been quiet for this long is forgotten. A sieve is made anew after a small part of that.
const QUIET: Duration = Duration::from_secs(3600);
const TRIES: usize = 4;

/// Has one transaction at a time, so its slots commit in rising order. Its name is used again once it is dropped.
pub struct Writer(i64);

static FREE_NAMES: Mutex<Vec<i64>> = Mutex::new(Vec::new());

impl Writer {
    #[expect(clippy::new_without_default)]
    pub fn new() -> Self {
        Self(FREE_NAMES.lock().expect("never poisoned").pop().unwrap_or_else(|| fastrand::i64(..)))
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        FREE_NAMES.lock().expect("never poisoned").push(self.0);
    }
}

#[derive(Default)]
pub struct Sieve {
    bits: Vec<u64>,
    tables: HashSet<String>,
    added: usize,
    /// By writer, the last slot that has been read.
    seen: BTreeMap<i64, Slot>,
    refreshed_at: Timestamp,
}

impl Sieve {
    /// `None` if others park faster than it can catch up.
    pub async fn refreshed(&mut self, ledger: &Ledger, target: &mut dyn Target) -> Result<Option<&Self>> {
        let writers = ledger.query(&ledger.tables.writers);
        if self.refreshed_at + QUIET / 6 < Timestamp::now() || self.added > MOST_ADDED {
            let seen = select(target, &writers)
                .await?
                .iter()
                .map(|row| (int(&row[WRITER]), int(&row[LAST_SLOT])))
                .collect();
            *self = Self { seen, ..Self::default() };
            self.read(target, ledger.query(&ledger.tables.parked)).await?;
            self.added = 0;
        }
        self.refreshed_at = Timestamp::now();
        // A change may move to a newer slot while its old one is being read, so this ends only when nothing is new.
        for _ in 0..TRIES {
            let mut new = select(target, &writers).await?;
            new.retain(|row| self.seen.get(&int(&row[WRITER])) != Some(&int(&row[LAST_SLOT])));
            if new.is_empty() {
                return Ok(Some(self));
            }
            for [writer, first, last] in
                new.iter().map(|row| [WRITER, FIRST_SLOT, LAST_SLOT].map(|column| int(&row[column])))
            {
                let from = self
                    .seen
                    .get(&writer)
                    .filter(|seen| (first..last).contains(seen))
                    .map_or(first, |seen| seen + 1);
                self.read(target, Query::all(&ledger.tables.parked).within(SLOT, from..last + 1)).await?;
                self.seen.insert(writer, last);
            }
        }
        Ok(None)
    }

    pub fn may_have(&self, table: &str) -> bool {
        self.tables.contains(table)
    }

    /// Tells whether a key of the table, by its hash, may have a pending change.
    pub fn test<'s>(&'s self, ledger: &Ledger, table: &str) -> impl Fn(i64) -> bool + use<'s> {
        let salt = ledger.salt(table);
        move |hash| {
            places(hash ^ salt)
                .iter()
                .all(|(word, bit)| self.bits.get(*word).is_some_and(|word| word & bit != 0))
        }
    }

    async fn read(&mut self, target: &mut dyn Target, query: Query<'_>) -> Result<()> {
        own(target
            .scan(&query.columns([TARGET, KEY_HASH, OTHER_HASH, GROUP_HASH]), &mut |row| self.add(&row))
            .await)
    }

    fn add(&mut self, row: &Row) {
        self.bits.resize(BITS / 64, 0);
        let hashes = [KEY_HASH, OTHER_HASH, GROUP_HASH].into_iter().filter_map(|column| row[column].as_int());
        hashes.flat_map(places).for_each(|(word, bit)| self.bits[word] |= bit);
        if !self.tables.contains(string(&row[TARGET])) {
            self.tables.insert(string(&row[TARGET]).into());
        }
        self.added += 1;
    }

    /// Spares it reading back what its own writer parks. Should that not commit, the ledger's last slot differs from the one seen.
    pub(super) fn note_own(&mut self, writer: &Writer, rows: &[Row], slots: &[Slot]) {
        rows.iter().for_each(|row| self.add(row));
        self.seen.extend(slots.last().map(|last| (writer.0, *last)));
    }
}

/// The words and the bits in them that stand for a hash.
fn places(hash: i64) -> [(usize, u64); 2] {
    [hash, hash >> 32].map(|part| part as usize % BITS).map(|place| (place / 64, 1 << (place % 64)))
}

impl Ledger {
    pub(super) async fn note_writer(
        &self,
        target: &mut dyn Target,
        writer: &Writer,
        slots: &[Slot],
    ) -> Result<()> {
        let (Some(first), Some(last), table) = (slots.first(), slots.last(), &self.tables.writers) else {
            return Ok(());
        };
        let cells = [(WRITER, writer.0), (LAST_SLOT, *last), (FIRST_SLOT, *first)]
            .map(|(column, number)| (column, Cell::Int(number)));
        let row = |count: usize| [self.row(table, cells[..count].iter().cloned())];
        if update(target, table, &row(1), &row(2)).await? == 0 {
            insert(target, table, &row(3)).await?;
        }
        Ok(())
    }

    pub(super) async fn forget_writers(&self, target: &mut dyn Target) -> Result<()> {
        let (table, oldest) = (&self.tables.writers, (Timestamp::now() - QUIET).as_nanosecond() as i64);
        let quiet = select(target, &self.query(table).within(LAST_SLOT, 0..oldest)).await?;
        delete(target, table, &quiet).await.map(drop)
    }
}
