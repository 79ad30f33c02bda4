//! How far each partition has got. Taking a cursor raises its epoch, which fences its last owner.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::schema::cursors::*;
use super::{Ledger, from_json, insert, int, json, optional, select, string, text, update};
use crate::model::{Cell, Extent, Failure, Partition, Position, Row, SourceTable, named_enum};
use crate::target::{Result, Target};

named_enum! {
    /// Positions in dumps are kept apart from those in Kafka.
    Log {
        Kafka = "kafka",
        Dump = "dump",
    }
}

pub type Cursors = BTreeMap<Partition, Cursor>;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Cursor {
    pub topic_id: String,
    pub epoch: i64,
    /// Empty after a reload, which leaves it to whoever has the partition.
    pub owner: String,
    pub position: Position,
    /// Below this offset the target may have the changes already, so none is a conflict.
    pub upserts_until: i64,
    /// For a partition that was added to its topic: the older ones, and their ends once it had a record.
    /// A key's earlier changes are there, so this one is read only once they have been passed.
    pub gate: Vec<(i32, i64)>,
    /// The time of the last change, and whether more of a snapshot was to follow it.
    pub last_change: (i64, bool),
    /// Each is lower than `position`.
    pub behind: Vec<Behind>,
}

/// A table whose records are still to be applied from an earlier position on.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Behind {
    /// It goes by the source's name, since the repair may be to send it to another target table.
    pub source: SourceTable,
    pub table: String,
    pub offset: i64,
    pub row: u32,
    pub last_delete: Option<i64>,
    /// That of the record at `offset`, which tells when retention will delete it.
    pub timestamp: Option<i64>,
    /// It is behind because too many of its records were early.
    pub is_early: bool,
    /// As the cursor's, for a table that is being reloaded.
    pub upserts_until: i64,
}

impl Behind {
    pub fn new(source: SourceTable, table: String, offset: i64) -> Self {
        Self {
            source,
            table,
            offset,
            row: 0,
            last_delete: None,
            timestamp: None,
            is_early: false,
            upserts_until: 0,
        }
    }

    pub fn position(&self) -> Position {
        Position { offset: self.offset, row: self.row, last_delete: self.last_delete, last_record: None }
    }
}

impl Cursor {
    pub fn at(offset: i64, extent: &Extent) -> Self {
        Self { topic_id: extent.topic_id.clone(), position: Position::at(offset), ..Self::default() }
    }

    /// Whether it belongs to the topic as that is now, and not to an earlier one of its name.
    pub fn is_in(&self, extent: &Extent) -> bool {
        self.topic_id == extent.topic_id || self.topic_id.is_empty()
    }

    /// How many offsets a reload has still to read again.
    pub fn left_to_reload(&self) -> i64 {
        let tables = self.behind.iter().map(|behind| behind.upserts_until - behind.offset);
        tables.fold(self.upserts_until - self.position.offset, i64::max).max(0)
    }

    /// The lowest offset that some table still needs.
    pub fn lowest(&self) -> i64 {
        self.behind.iter().map(|behind| behind.offset).fold(self.position.offset, i64::min)
    }
}

impl Ledger {
    pub async fn cursors(&self, target: &mut dyn Target, log: Log) -> Result<Cursors> {
        let rows = select(target, &self.query(&self.tables.cursors).with(LOG, text(log.name()))).await?;
        let read = |row: &Row| {
            let cursor = Cursor {
                topic_id: string(&row[TOPIC_ID]).into(),
                epoch: int(&row[EPOCH]),
                owner: string(&row[OWNER]).into(),
                position: Position {
                    offset: int(&row[OFFSET]),
                    row: int(&row[ROW]) as u32,
                    last_delete: row[LAST_DELETE].as_int(),
                    last_record: row[LAST_RECORD].as_int(),
                },
                upserts_until: int(&row[UPSERTS_UNTIL]),
                gate: from_json(&row[GATE])?,
                last_change: (int(&row[LAST_CHANGE_AT]), int(&row[AMID_SNAPSHOT]) != 0),
                behind: from_json(&row[BEHIND])?,
            };
            Ok((Partition::new(string(&row[TOPIC]), int(&row[PARTITION]) as i32), cursor))
        };
        rows.iter().map(read).collect()
    }

    /// Fails as `Stale` if one of them exists.
    pub async fn add_cursors(&self, target: &mut dyn Target, log: Log, cursors: &Cursors) -> Result<()> {
        let rows: Vec<_> =
            cursors.iter().map(|(partition, cursor)| self.cursor_row(log, partition, cursor)).collect();
        insert(target, &self.tables.cursors, &rows).await
    }

    /// Raises the epochs of cursors just read, and returns them as they then are. The update waits
    /// for any commit in flight, so the positions are the last that the old owner will ever write.
    pub async fn take_cursors(
        &self,
        target: &mut dyn Target,
        log: Log,
        read: &Cursors,
        owner: &str,
    ) -> Result<Cursors> {
        let table = &self.tables.cursors;
        let old: Vec<_> = read.iter().map(|(partition, cursor)| self.fence(log, partition, cursor)).collect();
        let raised =
            |cursor: &Cursor| self.row(table, [(EPOCH, Cell::Int(cursor.epoch + 1)), (OWNER, text(owner))]);
        let new: Vec<_> = read.values().map(raised).collect();
        if update(target, table, &old, &new).await? != old.len() as u64 {
            return Err(Failure::Stale);
        }
        let mut taken = self.cursors(target, log).await?;
        taken.retain(|partition, _| read.contains_key(partition));
        Ok(taken)
    }

    /// Moves each cursor of `new`, if its epoch and position are still those in `old`.
    pub async fn move_cursors(
        &self,
        target: &mut dyn Target,
        log: Log,
        old: &Cursors,
        new: &Cursors,
    ) -> Result<()> {
        let expected = |partition| {
            let mut row = self.fence(log, partition, &old[partition]);
            row[OFFSET] = Cell::Int(old[partition].position.offset);
            row[ROW] = Cell::Int(old[partition].position.row.into());
            row
        };
        let old: Vec<_> = new.keys().map(expected).collect();
        let new: Vec<_> =
            new.iter().map(|(partition, cursor)| self.cursor_row(log, partition, cursor)).collect();
        match update(target, &self.tables.cursors, &old, &new).await? == old.len() as u64 {
            true => Ok(()),
            false => Err(Failure::Fenced),
        }
    }

    fn fence(&self, log: Log, partition: &Partition, cursor: &Cursor) -> Row {
        let cells = [
            (LOG, text(log.name())),
            (TOPIC, text(&partition.topic)),
            (PARTITION, Cell::Int(partition.index.into())),
            (EPOCH, Cell::Int(cursor.epoch)),
        ];
        self.row(&self.tables.cursors, cells)
    }

    fn cursor_row(&self, log: Log, partition: &Partition, cursor: &Cursor) -> Row {
        let mut row = self.fence(log, partition, cursor);
        row[TOPIC_ID] = text(&cursor.topic_id);
        row[OWNER] = text(&cursor.owner);
        row[OFFSET] = Cell::Int(cursor.position.offset);
        row[ROW] = Cell::Int(cursor.position.row.into());
        row[LAST_DELETE] = optional(cursor.position.last_delete, Cell::Int);
        row[LAST_RECORD] = optional(cursor.position.last_record, Cell::Int);
        row[UPSERTS_UNTIL] = Cell::Int(cursor.upserts_until);
        row[GATE] = json(&cursor.gate);
        (row[LAST_CHANGE_AT], row[AMID_SNAPSHOT]) =
            (Cell::Int(cursor.last_change.0), Cell::Int(cursor.last_change.1.into()));
        row[BEHIND] = json(&cursor.behind);
        row
    }
}
