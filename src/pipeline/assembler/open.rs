//! A source transaction of which some changes have gone on, and not yet all.

use std::collections::BTreeMap;

use foldhash::HashMap;
use smol_str::SmolStr;

use crate::model::Origin;

#[derive(Default)]
pub struct Open {
    pub time: Option<i64>,
    /// A bit for each change that has gone, by its order, so that one which is sent twice counts once.
    gone: BTreeMap<u64, u64>,
    pub count: u64,
    by_table: HashMap<SmolStr, u64>,
    pub last_order: u64,
    /// Once its end has come: how many changes it has for this task, and that record.
    pub end: Option<(u64, Origin)>,
    pub tables: Vec<(SmolStr, u64)>,
}

impl Open {
    pub fn at(time: Option<i64>) -> Self {
        Self { time, ..Self::default() }
    }

    pub fn note_gone(&mut self, order: u64, table: &str) {
        let (word, bit) = (self.gone.entry(order / 64).or_default(), 1 << (order % 64));
        if *word & bit == 0 {
            (*word, self.count, self.last_order) = (*word | bit, self.count + 1, self.last_order.max(order));
            *self.by_table.entry(table.into()).or_default() += 1;
        }
    }

    pub fn is_whole(&self) -> bool {
        self.end.as_ref().is_some_and(|(count, _)| self.count >= *count)
    }

    pub fn lacking(&self) -> impl Iterator<Item = (&str, u64)> {
        let gone = |table: &str| {
            table.rsplit('.').next().and_then(|name| self.by_table.get(name)).copied().unwrap_or(0)
        };
        self.tables
            .iter()
            .map(move |(table, count)| (&**table, count.saturating_sub(gone(table))))
            .filter(|(_, lacks)| *lacks > 0)
    }
}
