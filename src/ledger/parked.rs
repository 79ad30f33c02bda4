//! Changes that are not applied yet, with their bytes and the reason.

use std::collections::BTreeMap;
use std::time::Duration;

use foldhash::HashSet;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::value::RawValue;

use super::schema::parked::*;
use super::{Ledger, bytes, damaged, delete, insert, int, optional, own, select, string, text, update};
use crate::model::{Cell, Class, Failure, Operation, Origin, Partition, Record, Row, Step, named_enum};
use crate::target::{Query, Result, Target};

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
    #[serde(skip)]
    pub revision: i64,
}

#[derive(Debug, Clone)]
pub struct Parked {
    pub summary: Summary,
    /// The fingerprint of the key under which later changes meet it.
    pub key_hash: Option<i64>,
    /// The same for its `stack.key` or, for half of a key change that waits or has none, for the other half's key.
    pub group_hash: Option<i64>,
    /// Those that it absorbed, oldest first, and then its own.
    pub records: Vec<Record>,
}

impl Parked {
    /// Oldest first, which for one key is the order of the log.
    pub fn sort(changes: &mut [Self]) {
        changes.sort_by_key(|parked| (parked.summary.time, parked.summary.origin.offset));
    }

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

/// Fingerprints of rows' keys, and of their `stack.key`s.
#[derive(Debug, Default)]
pub struct Keys {
    pub rows: Vec<i64>,
    pub groups: Vec<i64>,
}

impl Ledger {
    pub async fn park(&self, target: &mut dyn Target, changes: &[Parked]) -> Result<()> {
        let rows: Vec<_> = changes.iter().map(|parked| self.parked_row(parked)).collect();
        insert(target, &self.tables.parked, &rows).await
    }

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
        Ok(!select(target, &self.filtered(&filter).columns([]).order([]).limit(1)).await?.is_empty())
    }

    /// How many of a table's changes are pending, and how many of those are waiting.
    pub async fn count_pending(&self, target: &mut dyn Target, table: &str) -> Result<(u64, u64)> {
        let counts = own(target.count(&self.pending(table).columns([STATE])).await)?;
        let waiting = counts.iter().filter(|(row, _)| string(&row[STATE]) == ParkedState::Waiting.name());
        Ok((counts.iter().map(|(_, count)| count).sum(), waiting.map(|(_, count)| count).sum()))
    }

    /// The pending changes of these keys but for those in `known`, oldest first.
    pub async fn pending_for(
        &self,
        target: &mut dyn Target,
        table: &str,
        keys: Keys,
        known: &HashSet<&str>,
    ) -> Result<Vec<Parked>> {
        let mut ids = HashSet::default();
        for (column, hashes) in [(KEY_HASH, keys.rows), (GROUP_HASH, keys.groups)] {
            if !hashes.is_empty() {
                let query =
                    self.pending(table).among(column, hashes.into_iter().map(Cell::Int)).columns([ID]);
                let rows = select(target, &query).await?;
                ids.extend(
                    rows.iter()
                        .map(|row| string(&row[ID]))
                        .filter(|id| !known.contains(id))
                        .map(String::from),
                );
            }
        }
        self.pending_by_id(target, &Vec::from_iter(ids)).await
    }

    /// Those of them that are still pending, oldest first.
    pub async fn pending_by_id(&self, target: &mut dyn Target, ids: &[String]) -> Result<Vec<Parked>> {
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let rows =
            select(target, &self.query(&self.tables.parked).among(ID, ids.iter().map(|id| text(id)))).await?;
        let mut found = rows.iter().map(parked).collect::<Result<Vec<_>>>()?;
        found.retain(|parked| ParkedState::PENDING.contains(&parked.summary.state));
        Parked::sort(&mut found);
        Ok(found)
    }

    /// The ids and origins of what passes the filter, oldest first.
    pub async fn ids(
        &self,
        target: &mut dyn Target,
        filter: &ExceptionFilter,
    ) -> Result<Vec<(String, Origin)>> {
        let (mut ids, query) = (Vec::new(), self.filtered(filter).columns([ID, TOPIC, PARTITION, OFFSET]));
        scan(target, &query, |row| Ok((string(&row[ID]).into(), origin(row))), |id| ids.push(id)).await?;
        Ok(ids)
    }

    /// Closes them, or with no state only makes sure that nobody else changes them at the same time.
    /// This and `remove` fail as `Stale` if one has changed since it was read.
    pub async fn revise(
        &self,
        target: &mut dyn Target,
        changes: &[&Summary],
        to: Option<ParkedState>,
    ) -> Result<()> {
        let (table, old) = (&self.tables.parked, self.as_read(changes));
        let template = to.map_or_else(|| self.row(table, []), |state| self.closed(state));
        let mut new = vec![template; old.len()];
        new.iter_mut().zip(changes).for_each(|(row, change)| row[REVISION] = Cell::Int(change.revision + 1));
        if update(target, table, &old, &new).await? == old.len() as u64 {
            Ok(())
        } else {
            Err(Failure::Stale)
        }
    }

    pub async fn remove(&self, target: &mut dyn Target, changes: &[&Summary]) -> Result<()> {
        let removed = delete(target, &self.tables.parked, &self.as_read(changes)).await?;
        if removed == changes.len() as u64 { Ok(()) } else { Err(Failure::Stale) }
    }

    /// Removes them whatever has become of them.
    pub async fn forget(&self, target: &mut dyn Target, ids: Vec<&str>) -> Result<()> {
        let rows: Vec<_> =
            ids.into_iter().map(|id| self.row(&self.tables.parked, [(ID, text(id))])).collect();
        delete(target, &self.tables.parked, &rows).await.map(drop)
    }

    /// Removes the exceptions that were closed longer ago than `keep`.
    pub async fn clean_up(&self, target: &mut dyn Target, keep: Duration) -> Result<()> {
        let oldest = Timestamp::now().as_millisecond() - keep.as_millis() as i64 + 1;
        let query = Query {
            below: Some((CLOSED_AT, oldest)),
            ..self.query(&self.tables.parked).columns([ID]).limit(10_000)
        };
        loop {
            let rows = select(target, &query).await?;
            if rows.is_empty() {
                return Ok(());
            }
            target.begin().await?;
            self.forget(target, rows.iter().map(|row| string(&row[ID])).collect()).await?;
            target.commit().await?;
        }
    }

    fn as_read(&self, changes: &[&Summary]) -> Vec<Row> {
        let row = |change: &&Summary| {
            self.row(&self.tables.parked, [(ID, text(&change.id)), (REVISION, Cell::Int(change.revision))])
        };
        changes.iter().map(row).collect()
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

    /// Its revision is one that no reader of a pending row can have seen.
    fn closed(&self, state: ParkedState) -> Row {
        let now = Cell::Int(Timestamp::now().as_millisecond());
        self.row(
            &self.tables.parked,
            [(STATE, text(state.name())), (CLOSED_AT, now), (REVISION, Cell::Int(i64::MAX / 2))],
        )
    }

    fn parked_row(&self, Parked { summary, key_hash, group_hash, records }: &Parked) -> Row {
        let mut packed = Vec::new();
        records.iter().for_each(|record| record.pack(&mut packed));
        let time = summary.time.as_millisecond();
        let cells = [
            (ID, text(&summary.id)),
            (STATE, text(summary.state.name())),
            (TARGET, optional(summary.table.as_deref(), text)),
            (KEY_HASH, optional(*key_hash, Cell::Int)),
            (GROUP_HASH, optional(*group_hash, Cell::Int)),
            (REVISION, Cell::Int(summary.revision)),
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

fn origin(row: &Row) -> Origin {
    Origin {
        partition: Partition::new(string(&row[TOPIC]), int(&row[PARTITION]) as i32),
        offset: int(&row[OFFSET]),
        row: 0,
    }
}

fn summary(row: &Row) -> Result<Summary> {
    let owned = |column: usize| row[column].as_str().map(String::from);
    Ok(Summary {
        id: string(&row[ID]).into(),
        state: string(&row[STATE]).parse().map_err(damaged)?,
        class: string(&row[CLASS]).parse().map_err(damaged)?,
        step: string(&row[STEP]).parse().map_err(damaged)?,
        table: owned(TARGET),
        operation: row[OPERATION].as_str().map(str::parse).transpose().map_err(damaged)?,
        origin: origin(row),
        revision: int(&row[REVISION]),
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
    Ok(Parked {
        summary: summary(row)?,
        key_hash: row[KEY_HASH].as_int(),
        group_hash: row[GROUP_HASH].as_int(),
        records,
    })
}
