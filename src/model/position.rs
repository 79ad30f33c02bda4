//! Places between records, and the batches that lead from one to the next.

use std::collections::BTreeMap;

use super::{Entry, Partition};

/// The place just before a record, with what a reader must know to go on from there.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Position {
    /// The next offset to read.
    pub offset: i64,
    /// How many rows of the message there are done.
    pub row: u32,
    /// The fingerprint of the last record's key, if it was a delete: its tombstone comes next.
    pub last_delete: Option<i64>,
    /// The fingerprint of the last record. It tells one dump from another.
    pub last_record: Option<i64>,
}

impl Position {
    pub fn place(&self) -> (i64, u32) {
        (self.offset, self.row)
    }

    pub fn at(offset: i64) -> Self {
        Self { offset, ..Self::default() }
    }
}

/// What a source holds of a partition.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Extent {
    pub first: i64,
    /// The offset after the last one that can be read.
    pub end: i64,
    /// Tells a topic from an earlier one of the same name. Empty if the source does not say.
    pub topic_id: String,
}

/// A stretch of a partition. Every record in it is in the batch.
#[derive(Debug, Clone, Copy)]
pub struct Span {
    pub from: Position,
    pub to: Position,
}

/// Entries in the order read. Any prefix of them can commit.
#[derive(Debug, Default)]
pub struct Batch {
    pub entries: Vec<Entry>,
    pub spans: BTreeMap<Partition, Span>,
}

impl Batch {
    /// What is left of `spans` up to the first `count` entries.
    pub fn cut(&self, spans: &BTreeMap<Partition, Span>, count: usize) -> BTreeMap<Partition, Span> {
        let mut spans = spans.clone();
        let (done, rest) = self.entries.split_at(count);
        let mut unfinished: BTreeMap<_, _> =
            rest.iter().map(|e| (&e.record.origin.partition, None)).collect();
        if !unfinished.is_empty() {
            for entry in done {
                unfinished.entry(&entry.record.origin.partition).and_modify(|last| *last = Some(entry));
            }
        }
        for (partition, last) in unfinished {
            let span = spans.get_mut(partition).expect("every entry lies in a span");
            span.to = last.map_or(span.from, Entry::position_after);
        }
        spans
    }
}
