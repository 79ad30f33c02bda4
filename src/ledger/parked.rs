//! Changes that are not applied yet, with their bytes and the reason.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::value::RawValue;

use super::schema::parked::*;
use super::{Ledger, bytes, damaged, insert, int, optional, own, select, string, text, update};
use crate::model::{Cell, Class, Failure, Operation, Origin, Partition, Record, Row, Step, named_enum};
use crate::target::{Query, Result, Target};

named_enum! {
    ParkedState {
        Open = "open",
        /// Behind an open exception of its key.
        Held = "held",
        Replayed = "replayed",
        Superseded = "superseded",
        Discarded = "discarded",
    }
}

impl ParkedState {
    const PENDING: [Self; 2] = [Self::Open, Self::Held];
    /// Those of changes that were themselves rejected.
    pub const EXCEPTIONS: [Self; 4] = [Self::Open, Self::Replayed, Self::Superseded, Self::Discarded];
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
}

#[derive(Debug, Clone)]
pub struct Parked {
    pub summary: Summary,
    /// The fingerprint of the key under which later changes meet it.
    pub key_hash: Option<i64>,
    /// Those that it absorbed, oldest first, and then its own.
    pub records: Vec<Record>,
}

impl Parked {
    pub fn record(&self) -> &Record {
        self.records.last().expect("it has its own record")
    }
}

/// An empty list lets everything through.
#[derive(Debug, Clone, Default)]
pub struct ExceptionFilter {
    pub ids: Vec<String>,
    pub states: Vec<ParkedState>,
    pub tables: Vec<String>,
    pub classes: Vec<Class>,
}

impl Ledger {
    pub async fn park(&self, target: &mut dyn Target, changes: &[Parked]) -> Result<()> {
        let rows: Vec<_> = changes.iter().map(|parked| self.parked_row(parked)).collect();
        insert(target, &self.tables.parked, &rows).await
    }

    pub async fn has_pending(&self, target: &mut dyn Target, table: &str) -> Result<bool> {
        Ok(!select(target, &self.pending(table).columns([]).limit(1)).await?.is_empty())
    }

    /// The open and held changes of these keys, in log order.
    pub async fn pending_for(
        &self,
        target: &mut dyn Target,
        table: &str,
        keys: Vec<i64>,
    ) -> Result<Vec<Parked>> {
        let query =
            self.pending(table).among(KEY_HASH, keys.into_iter().map(Cell::Int)).order([PARKED_AT, OFFSET]);
        select(target, &query).await?.iter().map(parked).collect()
    }

    /// Fails as `Stale` if one of them is no longer in the state given with its id.
    pub async fn close(
        &self,
        target: &mut dyn Target,
        changes: &[(String, ParkedState)],
        to: ParkedState,
    ) -> Result<()> {
        let table = &self.tables.parked;
        let old: Vec<_> = changes
            .iter()
            .map(|(id, state)| self.row(table, [(ID, text(id)), (STATE, text(state.name()))]))
            .collect();
        match update(target, table, &old, &vec![self.closed(to); old.len()]).await? == old.len() as u64 {
            true => Ok(()),
            false => Err(Failure::Stale),
        }
    }

    pub async fn supersede_all(&self, target: &mut dyn Target, name: &str) -> Result<()> {
        let table = &self.tables.parked;
        let old = ParkedState::PENDING
            .map(|state| self.row(table, [(STATE, text(state.name())), (TARGET, text(name))]));
        update(target, table, &old, &vec![self.closed(ParkedState::Superseded); old.len()]).await.map(drop)
    }

    /// By table. Records that belong to none count under the empty name.
    pub async fn count_parked(
        &self,
        target: &mut dyn Target,
        state: ParkedState,
    ) -> Result<BTreeMap<String, u64>> {
        let query = self.query(&self.tables.parked).with(STATE, text(state.name())).columns([TARGET]);
        let counts = own(target.count(&query).await)?;
        Ok(counts.iter().map(|(row, count)| (string(&row[TARGET]).into(), *count)).collect())
    }

    /// Hands over the exceptions one by one, oldest first.
    pub async fn each_summary(
        &self,
        target: &mut dyn Target,
        filter: &ExceptionFilter,
        each: impl FnMut(Summary) + Send,
    ) -> Result<()> {
        scan(target, &self.filtered(filter).columns(0..RECORDS), summary, each).await
    }

    pub async fn each_parked(
        &self,
        target: &mut dyn Target,
        filter: &ExceptionFilter,
        each: impl FnMut(Parked) + Send,
    ) -> Result<()> {
        scan(target, &self.filtered(filter), parked, each).await
    }

    fn filtered(&self, filter: &ExceptionFilter) -> Query<'_> {
        let mut query = self.query(&self.tables.parked).order([PARKED_AT, TOPIC, PARTITION, OFFSET]);
        query.filter.extend([
            (ID, filter.ids.iter().map(|id| text(id)).collect()),
            (STATE, filter.states.iter().map(|state| text(state.name())).collect()),
            (TARGET, filter.tables.iter().map(|table| text(table)).collect()),
            (CLASS, filter.classes.iter().map(|class| text(class.name())).collect()),
        ]);
        query.filter.retain(|(_, values)| !values.is_empty());
        query
    }

    fn pending(&self, table: &str) -> Query<'_> {
        let states = ParkedState::PENDING.map(|state| text(state.name()));
        self.query(&self.tables.parked).among(STATE, states).with(TARGET, text(table))
    }

    fn closed(&self, state: ParkedState) -> Row {
        let now = Cell::Int(Timestamp::now().as_millisecond());
        self.row(&self.tables.parked, [(STATE, text(state.name())), (CLOSED_AT, now)])
    }

    fn parked_row(&self, Parked { summary, key_hash, records }: &Parked) -> Row {
        let mut packed = Vec::new();
        records.iter().for_each(|record| record.pack(&mut packed));
        let time = summary.time.as_millisecond();
        let cells = [
            (ID, text(&summary.id)),
            (STATE, text(summary.state.name())),
            (TARGET, optional(summary.table.as_deref(), text)),
            (KEY_HASH, optional(*key_hash, Cell::Int)),
            (KEY, optional(summary.key.as_deref().map(RawValue::get), text)),
            (OPERATION, optional(summary.operation.map(Operation::name), text)),
            (TOPIC, text(&summary.origin.partition.topic)),
            (PARTITION, Cell::Int(summary.origin.partition.index.into())),
            (OFFSET, Cell::Int(summary.origin.offset)),
            (CLASS, text(summary.class.name())),
            (STEP, text(summary.step.name())),
            (COLUMN, optional(summary.column.as_deref(), text)),
            (CODE, text(&summary.code)),
            (MESSAGE, text(&summary.message)),
            (PARKED_AT, Cell::Int(time)),
            (
                CLOSED_AT,
                optional((!ParkedState::PENDING.contains(&summary.state)).then_some(time), Cell::Int),
            ),
            (RECORDS, Cell::Bytes(packed.into())),
        ];
        self.row(&self.tables.parked, cells)
    }
}

async fn scan<T>(
    target: &mut dyn Target,
    query: &Query<'_>,
    read: fn(&Row) -> Result<T>,
    mut each: impl FnMut(T) + Send,
) -> Result<()> {
    let mut outcome = Ok(());
    let mut visit = |row: Row| match read(&row) {
        Ok(item) => each(item),
        Err(failure) => outcome = Err(failure),
    };
    own(target.scan(query, &mut visit).await)?;
    outcome
}

fn summary(row: &Row) -> Result<Summary> {
    let owned = |column: usize| row[column].as_str().map(String::from);
    let partition = Partition::new(string(&row[TOPIC]), int(&row[PARTITION]) as i32);
    Ok(Summary {
        id: string(&row[ID]).into(),
        state: string(&row[STATE]).parse().map_err(damaged)?,
        class: string(&row[CLASS]).parse().map_err(damaged)?,
        step: string(&row[STEP]).parse().map_err(damaged)?,
        table: owned(TARGET),
        operation: row[OPERATION].as_str().map(str::parse).transpose().map_err(damaged)?,
        origin: Origin { partition, offset: int(&row[OFFSET]), row: 0 },
        key: owned(KEY).and_then(|key| RawValue::from_string(key).ok()),
        column: owned(COLUMN),
        code: string(&row[CODE]).into(),
        message: string(&row[MESSAGE]).into(),
        time: Timestamp::from_millisecond(int(&row[PARKED_AT])).map_err(damaged)?,
    })
}

fn parked(row: &Row) -> Result<Parked> {
    let mut packed = bytes(&row[RECORDS]).unwrap_or_default();
    let mut records = Vec::new();
    while records.is_empty() || !packed.is_empty() {
        records.push(Record::unpack(&mut packed).ok_or_else(|| damaged("a parked record is cut short"))?);
    }
    Ok(Parked { summary: summary(row)?, key_hash: row[KEY_HASH].as_int(), records })
}
