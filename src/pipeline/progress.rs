//! How a batch moves cursors. A partition has one, and so has each table that is behind in it.
//! A batch from any reader moves exactly those that lie within its span.

use std::collections::BTreeMap;

use foldhash::HashMap;

use crate::ledger::{Behind, Cursor, Cursors};
use crate::model::{Entry, Partition, Position, Span};

/// The cursors that change when these entries, which lie in these spans, have their outcomes.
pub fn advance(
    cursors: &Cursors,
    spans: &BTreeMap<Partition, Span>,
    entries: &[Entry],
    deferred: &[(Partition, Behind)],
) -> Cursors {
    let mut last_changes = HashMap::default();
    for run in entries.chunk_by(|a, b| a.record.origin.partition == b.record.origin.partition) {
        let last = run
            .iter()
            .rev()
            .find_map(|entry| Some((entry.record.timestamp?, entry.change()?.is_amid_snapshot)));
        last_changes.extend(last.map(|last| (&run[0].record.origin.partition, last)));
    }
    let moved = spans.iter().map(|(partition, span)| {
        let deferred = deferred.iter().filter(|(other, _)| other == partition).map(|(_, behind)| behind);
        let mut cursor = advance_one(&cursors[partition], span, deferred);
        if let Some(last) =
            last_changes.get(partition).filter(|_| cursor.position != cursors[partition].position)
        {
            cursor.last_change = *last;
        }
        (partition.clone(), cursor)
    });
    moved.filter(|(partition, cursor)| *cursor != cursors[partition]).collect()
}

fn advance_one<'a>(cursor: &Cursor, span: &Span, deferred: impl Iterator<Item = &'a Behind>) -> Cursor {
    let is_within = |position: Position| (span.from.place()..span.to.place()).contains(&position.place());
    let mut moved = cursor.clone();
    if is_within(cursor.position) {
        moved.position = span.to;
    }
    for behind in moved.behind.iter_mut().filter(|behind| is_within(behind.position())) {
        ((behind.offset, behind.row), behind.last_delete, behind.timestamp) =
            (span.to.place(), span.to.last_delete, None);
    }
    for first in deferred {
        match moved.behind.iter_mut().find(|behind| behind.source.is(&first.source)) {
            Some(behind) if first.position().place() < behind.position().place() => {
                *behind = Behind { upserts_until: behind.upserts_until, ..first.clone() }
            }
            Some(_) => {}
            None => moved.behind.push(first.clone()),
        }
    }
    moved.behind.retain(|behind| behind.position().place() < moved.position.place());
    moved
}

/// For each partition, the lowest position of the tables that are behind and may go on.
pub fn to_catch_up(
    cursors: &Cursors,
    may_go_on: impl Fn(&Partition, &Behind) -> bool,
) -> BTreeMap<Partition, Position> {
    let lowest = |(partition, cursor): (&Partition, &Cursor)| {
        let behind = cursor.behind.iter().filter(|behind| may_go_on(partition, behind));
        Some((partition.clone(), behind.min_by_key(|behind| behind.offset)?.position()))
    };
    cursors.iter().filter_map(lowest).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::SourceTable;

    fn behind(offset: i64) -> Behind {
        Behind::new(SourceTable::guess("t"), "t".into(), offset)
    }

    /// The partition's offset and those of its tables, after a batch.
    fn after(before: (i64, &[i64]), (from, to): (i64, i64), deferred: &[i64]) -> (i64, Vec<i64>) {
        let all = |offsets: &[i64]| offsets.iter().copied().map(behind).collect::<Vec<_>>();
        let cursor = Cursor { position: Position::at(before.0), behind: all(before.1), ..Cursor::default() };
        let moved = advance_one(
            &cursor,
            &Span { from: Position::at(from), to: Position::at(to) },
            all(deferred).iter(),
        );
        (moved.position.offset, moved.behind.iter().map(|behind| behind.offset).collect())
    }

    #[test]
    fn a_table_falls_behind_at_its_first_deferred_record_and_stays_there() {
        assert_eq!(after((10, &[]), (10, 20), &[13]), (20, vec![13]));
        assert_eq!(after((20, &[13]), (20, 30), &[]), (30, vec![13]));
    }

    #[test]
    fn catching_up_moves_the_table_until_it_joins_its_partition() {
        assert_eq!(after((30, &[13]), (13, 25), &[]), (30, vec![25]));
        assert_eq!(after((30, &[13]), (13, 25), &[17]), (30, vec![17]));
        assert_eq!(after((30, &[25]), (25, 30), &[]), (30, vec![]));
    }

    #[test]
    fn a_reader_that_overtakes_the_other_moves_the_partition_too() {
        assert_eq!(after((30, &[25]), (25, 40), &[]), (40, vec![]));
        assert_eq!(after((40, &[]), (30, 35), &[]), (40, vec![]));
    }
}
