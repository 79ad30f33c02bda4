//! A change that is not applied yet, with its bytes and the reason.

use bytes::{Buf, BufMut, Bytes};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::value::RawValue;

use super::Slot;
use crate::model::packing::{put_part, put_text, take_part, take_text};
use crate::model::{Class, Operation, Origin, Record, Step, named_enum};

named_enum! {
    ParkedState {
        Open = "open",
        /// Behind an open exception of its key.
        Held = "held",
        /// Early, or behind a change of its key that is.
        Waiting = "waiting",
        Replayed = "replayed",
        Superseded = "superseded",
        Discarded = "discarded",
    }
}

impl ParkedState {
    pub const PENDING: [Self; 3] = [Self::Open, Self::Held, Self::Waiting];
    /// Those of changes that were themselves rejected.
    pub const EXCEPTIONS: [Self; 4] = [Self::Open, Self::Replayed, Self::Superseded, Self::Discarded];

    pub fn is_pending(self) -> bool {
        Self::PENDING.contains(&self)
    }
}

/// All that is known of a parked change, but for its bytes.
#[derive(Debug, Clone, Serialize)]
pub struct Summary {
    pub id: String,
    pub state: ParkedState,
    pub class: Class,
    pub step: Step,
    pub table: Option<String>,
    /// What it amounts to with all that it absorbed.
    pub operation: Option<Operation>,
    #[serde(flatten)]
    pub origin: Origin,
    pub key: Option<Box<RawValue>>,
    pub column: Option<String>,
    pub code: String,
    pub message: String,
    pub time: Timestamp,
    /// The source transaction that was rejected whole with it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub transaction: Option<String>,
    /// With `revision`, it names what was read from the ledger.
    #[serde(skip)]
    pub slot: Slot,
    #[serde(skip)]
    pub revision: i64,
}

impl Summary {
    /// For one key, it rises in the order of the log.
    pub fn age(&self) -> (Timestamp, (i64, u32)) {
        (self.time, self.origin.place())
    }
}

#[derive(Debug, Clone)]
pub struct Parked {
    pub summary: Summary,
    pub hashes: Hashes,
    /// Those that it absorbed, oldest first, and then its own.
    pub records: Vec<Record>,
}

impl Parked {
    pub fn sort(changes: &mut [Self]) {
        changes.sort_by_key(|parked| parked.summary.age());
    }

    pub fn record(&self) -> &Record {
        self.records.last().expect("it has its own record")
    }

    pub(super) fn pack(&self, out: &mut Vec<u8>) {
        let Summary {
            id,
            state,
            class,
            step,
            table,
            operation,
            key,
            column,
            code,
            message,
            time,
            transaction,
            ..
        } = &self.summary;
        for text in [id, state.name(), class.name(), step.name(), code, message] {
            put_text(out, Some(text));
        }
        for text in [
            table.as_deref(),
            operation.map(Operation::name),
            key.as_deref().map(RawValue::get),
            column.as_deref(),
            transaction.as_deref(),
        ] {
            put_text(out, text);
        }
        out.put_i64(time.as_millisecond());
        for hash in self.hashes.all() {
            put_part(out, hash.map(i64::to_be_bytes).as_ref().map(|bytes| &bytes[..]));
        }
        self.records.iter().for_each(|record| record.pack(out));
    }

    /// `None` if it is damaged.
    pub(super) fn unpack(slot: Slot, mut packed: Bytes) -> Option<Self> {
        let mut text = || take_text(&mut packed);
        let (id, state, class, step, code, message) =
            (text()??, text()??, text()??, text()??, text()??, text()??);
        let (table, operation, key, column, transaction) = (text()?, text()?, text()?, text()?, text()?);
        let time = Timestamp::from_millisecond(packed.try_get_i64().ok()?).ok()?;
        let mut hash = || take_part(&mut packed)?.map(|mut bytes| bytes.try_get_i64()).transpose().ok();
        let hashes = Hashes { row: hash()?, other_row: hash()?, group: hash()?, is_alone: false };
        let mut records = Vec::with_capacity(1);
        while !packed.is_empty() {
            records.push(Record::unpack(&mut packed)?);
        }
        let summary = Summary {
            id,
            state: state.parse().ok()?,
            class: class.parse().ok()?,
            step: step.parse().ok()?,
            table,
            operation: operation.map(|name| name.parse()).transpose().ok()?,
            origin: records.last()?.origin.clone(),
            key: key.map(RawValue::from_string).transpose().ok()?,
            column,
            code,
            message,
            time,
            transaction,
            slot,
            revision: 0,
        };
        Some(Self { summary, hashes, records })
    }
}

/// The fingerprints under which later changes find a parked one.
#[derive(Debug, Clone, Copy, Default)]
pub struct Hashes {
    /// Of its row's key.
    pub row: Option<i64>,
    /// For a key change or half of one, of the other key.
    pub other_row: Option<i64>,
    /// Of its `stack.key`.
    pub group: Option<i64>,
    /// Since it was read, no other pending change has been found to concern its row. It is not stored.
    pub is_alone: bool,
}

impl Hashes {
    pub fn all(self) -> [Option<i64>; 3] {
        [self.row, self.other_row, self.group]
    }
}
