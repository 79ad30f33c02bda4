//! A target in memory that is no SQL database. Like MongoDB, it has no savepoints, and any refusal
//! ends the transaction. It panics if the product goes on in a transaction that has ended.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use async_trait::async_trait;
use sluicegate::model::*;
use sluicegate::target::{
    Alteration, Capabilities, Connector, Constraints, Find, Query, Result, Rows, Target, Undone, Write,
};
use tokio::sync::{Mutex, OwnedMutexGuard};

use super::database::{Database, TextRow};
use super::table::TableSpec;
use crate::support::table::ColumnSpec;

type Tables = BTreeMap<String, Stored>;

#[derive(Clone)]
struct Stored {
    table: Table,
    /// `None` for the ledger's tables.
    spec: Option<TableSpec>,
    rows: Arc<Vec<Row>>,
}

#[derive(Clone, Default)]
pub struct Memory {
    tables: Arc<Mutex<Tables>>,
    writes: Arc<AtomicUsize>,
}

struct Session {
    memory: Memory,
    capabilities: Capabilities,
    /// The committed tables, locked, and the transaction's own copy of them.
    transaction: Option<(OwnedMutexGuard<Tables>, Tables)>,
    is_aborted: bool,
}

impl Database for Memory {
    fn url(&self) -> String {
        "sqlite://unused".into()
    }

    fn connector(&self) -> Option<Arc<dyn Connector>> {
        Some(Arc::new(self.clone()))
    }

    fn abilities(&self) -> &'static [&'static str] {
        &["stores-nul", "refuses-nulls"]
    }

    fn create(&mut self, spec: &TableSpec) {
        let columns = spec
            .columns
            .iter()
            .map(|c| Column { nullable: !c.has("not-null"), ..Column::new(&c.name, kind(&c.kind), &c.kind) });
        let mut table = Table::new(TableName::bare(&spec.name), columns.collect(), spec.flagged("key"));
        table.is_predictable = true;
        let unique = |column| Unique { columns: vec![column], plain: true, ..Unique::default() };
        table.uniques = spec.flagged("unique").into_iter().map(unique).collect();
        table.version = super::unique_name();
        self.tables
            .blocking_lock()
            .insert(spec.name.clone(), Stored { table, spec: Some(spec.clone()), rows: Arc::default() });
    }

    fn insert(&mut self, spec: &TableSpec, row: &[String]) {
        let mut tables = self.tables.blocking_lock();
        Arc::make_mut(&mut tables.get_mut(&spec.name).unwrap().rows)
            .push(row.iter().map(|text| cell(text)).collect());
    }

    fn read(&mut self, spec: &TableSpec) -> Vec<TextRow> {
        let text = |cell: &Cell| if cell.is_value() { cell.to_text() } else { "null".into() };
        self.tables.blocking_lock()[&spec.name]
            .rows
            .iter()
            .map(|row| row.iter().map(text).collect())
            .collect()
    }

    fn writes(&self) -> Option<usize> {
        Some(self.writes.load(Ordering::Relaxed))
    }
}

fn cell(text: &str) -> Cell {
    if text == "null" { Cell::Null } else { text.parse().map_or_else(|_| Cell::text(text), Cell::Int) }
}

fn kind(spelled: &str) -> Type {
    if let Some(items) = spelled.strip_suffix("[]") {
        return Type::Array(kind(items).into());
    }
    let parts: Vec<_> = spelled.split(['(', ',', ')']).collect();
    let number = |index: usize| parts.get(index).and_then(|part| part.parse::<i32>().ok());
    match parts[0] {
        "smallint" => Type::Int { bits: 16 },
        "int" | "bigint" => Type::BIGINT,
        "text" | "varchar" => {
            Type::Text { length: number(1).map(i32::unsigned_abs), padded: false, case: Case::Matters }
        }
        "numeric" => Type::Decimal { limits: number(1).zip(number(2)) },
        "bytea" => Type::Bytes,
        "jsonb" => Type::Json { parsed: true },
        "uuid" => Type::Uuid,
        "date" => Type::Date,
        "timestamp" => Type::Timestamp { digits: number(1).unwrap_or(6) as u8, zone: Zone::Without },
        "timestamptz" => Type::Timestamp { digits: 6, zone: Zone::With },
        other => panic!("the memory target has no type {other}"),
    }
}

fn refusal(code: &str) -> Fault {
    Fault::new(Class::Data, Step::Write, code, code)
}

fn agree(a: &[Cell], b: &[Cell], columns: &[usize]) -> bool {
    columns.iter().all(|column| a[*column] == b[*column])
}

impl Stored {
    fn matches(&self, find: &Find, wanted: &[Cell]) -> Vec<usize> {
        let found = (0..self.rows.len()).filter(|index| agree(&self.rows[*index], wanted, &find.by.columns));
        found.take(if find.one_twin { 1 } else { usize::MAX }).collect()
    }

    fn write(&mut self, write: &Write) -> std::result::Result<u64, Box<Fault>> {
        let mut affected = 0;
        match write {
            Write::Insert(new) => {
                for row in &new.rows {
                    let default = |column: usize| {
                        self.spec.as_ref().and_then(|spec| spec.columns[column].value_of("default"))
                    };
                    let value = |column| {
                        if new.columns.contains(&column) {
                            row[column].clone()
                        } else {
                            cell(default(column).unwrap_or("null"))
                        }
                    };
                    let row = (0..row.len()).map(value).collect();
                    Arc::make_mut(&mut self.rows).push(row);
                    self.check(self.rows.len() - 1)?;
                    affected += 1;
                }
            }
            // Backwards, since the product may not count on any order.
            Write::Update { find, set } => {
                for (wanted, new) in find.by.rows.iter().zip(&set.rows).rev() {
                    for index in self.matches(find, wanted) {
                        set.columns.iter().for_each(|column| {
                            Arc::make_mut(&mut self.rows)[index][*column] = new[*column].clone()
                        });
                        self.check(index)?;
                        affected += 1;
                    }
                }
            }
            Write::Delete(find) => {
                for wanted in &find.by.rows {
                    for index in self.matches(find, wanted).into_iter().rev() {
                        Arc::make_mut(&mut self.rows).remove(index);
                        affected += 1;
                    }
                }
            }
            Write::DeleteAll => affected = std::mem::take(&mut self.rows).len() as u64,
        }
        Ok(affected)
    }

    /// Only of the cells that are given.
    fn breach(&self, row: &[Cell]) -> Option<Box<Fault>> {
        let breaks = |(column, value): &(&ColumnSpec, &Cell)| {
            (column.has("not-null") && value.is_given() && !value.is_value())
                || (column.has("positive") && value.as_int().is_some_and(|n| n <= 0))
        };
        let (column, _) = self.spec.iter().flat_map(|spec| &spec.columns).zip(row).find(breaks)?;
        Some(refusal("invalid").in_column(&column.name).into())
    }

    fn check(&self, index: usize) -> std::result::Result<(), Box<Fault>> {
        let row = &self.rows[index];
        if let Some(breach) = self.breach(row) {
            return Err(breach);
        }
        let keys = self.table.uniques.iter().map(|unique| &unique.columns).chain([&self.table.primary_key]);
        for key in keys.filter(|key| !key.is_empty() && key.iter().all(|column| row[*column].is_value())) {
            if self.rows.iter().filter(|other| agree(other, row, key)).count() > 1 {
                return Err(Fault {
                    need: Some(Need::FreeValue),
                    ..refusal("duplicate").in_column(&self.table.columns[key[0]].name)
                }
                .into());
            }
        }
        Ok(())
    }

    fn select(&self, query: &Query) -> Vec<Row> {
        let passes = |row: &&Row| query.filter.iter().all(|(column, values)| values.contains(&row[*column]));
        let is_within = |row: &&Row| {
            query
                .within
                .as_ref()
                .is_none_or(|(column, range)| row[*column].as_int().is_some_and(|n| range.contains(&n)))
        };
        let mut rows: Vec<_> = self.rows.iter().filter(passes).filter(is_within).collect();
        rows.sort_by_cached_key(|row| {
            query.order.iter().map(|c| (row[*c].as_int(), row[*c].to_text())).collect::<Vec<_>>()
        });
        let shown = |row: &Row| {
            (0..row.len())
                .map(|c| if query.columns.contains(&c) { row[c].clone() } else { Cell::Absent })
                .collect()
        };
        rows.into_iter().take(query.limit.unwrap_or(usize::MAX)).map(shown).collect()
    }
}

impl Session {
    async fn with<T>(&mut self, work: impl FnOnce(&mut Tables) -> T) -> T {
        assert!(!self.is_aborted, "the transaction has been aborted");
        match &mut self.transaction {
            Some((_, own)) => work(own),
            None => work(&mut *self.memory.tables.lock().await),
        }
    }
}

#[async_trait]
impl Connector for Memory {
    async fn connect(&self) -> Result<Box<dyn Target>> {
        let capabilities = Capabilities::default();
        Ok(Box::new(Session { memory: self.clone(), capabilities, transaction: None, is_aborted: false }))
    }
}

#[async_trait]
impl Target for Session {
    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    async fn list_tables(&mut self) -> Result<Vec<TableName>> {
        Ok(self.with(|tables| tables.keys().map(|name| TableName::bare(name)).collect()).await)
    }

    async fn describe(&mut self, name: &TableName) -> Result<Option<Table>> {
        Ok(self.with(|tables| tables.get(&name.name).map(|stored| stored.table.clone())).await)
    }

    async fn are_current(&mut self, known: &[&Table]) -> Result<bool> {
        Ok(self.with(|tables| known.iter().all(|table| tables[&table.name.name].table == **table)).await)
    }

    async fn create(&mut self, table: &Table, _: &[&[usize]]) -> Result<()> {
        let new = Stored { table: table.clone(), spec: None, rows: Arc::default() };
        self.with(|tables| _ = tables.entry(table.name.name.clone()).or_insert(new)).await;
        Ok(())
    }

    async fn alter(&mut self, _: &Alteration<'_>) -> Result<()> {
        Err(Fault::of_table("ddl", "this target cannot be altered").into())
    }

    async fn evict_frozen(&mut self) -> Result<usize> {
        Ok(0)
    }

    async fn begin(&mut self) -> Result<()> {
        assert!(self.transaction.is_none(), "a transaction is open");
        let committed = self.memory.tables.clone().lock_owned().await;
        let own = committed.clone();
        self.transaction = Some((committed, own));
        Ok(())
    }

    async fn commit(&mut self) -> Result<()> {
        assert!(!self.is_aborted, "the transaction has been aborted");
        let (mut committed, own) = self.transaction.take().expect("a transaction is open");
        *committed = own;
        Ok(())
    }

    async fn rollback(&mut self) -> Result<()> {
        (self.transaction, self.is_aborted) = (None, false);
        Ok(())
    }

    async fn begin_attempt(&mut self) -> Result<()> {
        Ok(())
    }

    async fn keep_attempt(&mut self) -> Result<()> {
        Ok(())
    }

    async fn undo_attempt(&mut self) -> Result<Undone> {
        self.rollback().await.map(|()| Undone::Transaction)
    }

    async fn find(&mut self, table: &Table, find: &Find<'_>) -> Result<Vec<bool>> {
        let exists = |stored: &Stored| {
            find.by.rows.iter().map(|wanted| !stored.matches(find, wanted).is_empty()).collect()
        };
        Ok(self.with(|tables| exists(&tables[&table.name.name])).await)
    }

    async fn update_existing(
        &mut self,
        table: &Table,
        find: &Find<'_>,
        set: &Rows<'_>,
    ) -> Result<Option<Vec<bool>>> {
        let exists = self.find(table, find).await?;
        self.write(table, &Write::Update { find: find.clone(), set: set.clone() }).await.map(|_| Some(exists))
    }

    async fn screen(&mut self, table: &Table, key: &[usize], rows: &[&[Cell]]) -> Result<Vec<usize>> {
        let stored = self.with(|tables| tables[&table.name.name].rows.clone()).await;
        let is_suspect = |index: &usize| {
            let (row, mut others) =
                (rows[*index], stored.iter().map(Vec::as_slice).chain(rows[..*index].iter().copied()));
            let collides = |other: &[Cell]| {
                table.uniques.iter().any(|u| row[u.columns[0]].is_value() && agree(other, row, &u.columns))
            };
            others.any(|other| collides(other) && (key.is_empty() || !agree(other, row, key)))
        };
        Ok((0..rows.len()).filter(is_suspect).collect())
    }

    async fn breaches(
        &mut self,
        table: &Table,
        constraints: Constraints,
        rows: &[&[Cell]],
    ) -> Result<Vec<(usize, Box<Fault>)>> {
        let screened = rows.iter().enumerate().filter(|_| constraints == Constraints::Checks);
        let name = &table.name.name;
        Ok(self
            .with(|tables| {
                screened.filter_map(|(index, row)| Some((index, tables[name].breach(row)?))).collect()
            })
            .await)
    }

    async fn write(&mut self, table: &Table, write: &Write<'_>) -> Result<u64> {
        if !table.name.name.starts_with(sluicegate::ledger::PREFIX) {
            self.memory.writes.fetch_add(1, Ordering::Relaxed);
        }
        let written = self.with(|tables| tables.get_mut(&table.name.name).unwrap().write(write)).await;
        self.is_aborted = written.is_err();
        Ok(written?)
    }

    async fn run_statement(&mut self, _: &str) -> Result<()> {
        Err(Failure::Unknown("this target takes no statements".into()))
    }

    async fn scan(&mut self, query: &Query<'_>, each: &mut (dyn FnMut(Row) + Send)) -> Result<()> {
        self.with(|tables| tables[&query.table.name.name].select(query)).await.into_iter().for_each(each);
        Ok(())
    }

    async fn count(&mut self, query: &Query<'_>) -> Result<Vec<(Row, u64)>> {
        let rows = self.select(&query.clone().order(query.columns.clone())).await?;
        Ok(rows.chunk_by(|a, b| a == b).map(|equal| (equal[0].clone(), equal.len() as u64)).collect())
    }
}
