//! Tables and their changes, apart from any wire format or database.

use std::collections::BTreeMap;

/// As many changes as commit together, for the limit as for Sluicegate.
pub const BATCH: usize = 10_000;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Int,
    Long,
    Bool,
    /// A decimal, counted in hundredths.
    Cents,
    /// In days.
    Date,
    /// In microseconds.
    Timestamp,
    Varchar(usize),
    Text,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Value {
    Number(i64),
    Text(String),
}

/// Its first column tells its rows apart, whether or not the database knows that.
#[derive(Clone)]
pub struct Table {
    pub name: String,
    pub columns: Vec<(String, Kind)>,
    pub has_key: bool,
}

#[derive(Clone)]
pub struct Change {
    pub table: usize,
    /// Debezium's letter for it.
    pub op: char,
    pub row: Vec<Value>,
    /// It must not land.
    pub is_bad: bool,
}

#[derive(Default, Clone)]
pub struct Workload {
    pub tables: Vec<Table>,
    /// Constraints and triggers, for PostgreSQL.
    pub ddl: String,
    /// More lines of Sluicegate's topology.
    pub settings: String,
    /// Its outcome depends on the order of different keys, so it gets one partition.
    pub is_ordered: bool,
    /// What the tables hold beforehand.
    pub initial: Vec<Change>,
    pub changes: Vec<Change>,
}

/// One statement's worth of a batch: a table, an operation and rows.
pub type Statement<'a> = (&'a Table, char, Vec<&'a [Value]>);

impl Value {
    pub fn number(&self) -> i64 {
        if let Self::Number(number) = self { *number } else { unreachable!("it is text") }
    }

    /// As SQL reads it. No text of the benchmark's needs escaping.
    pub fn text(&self, kind: Kind) -> String {
        let time =
            |micros| jiff::tz::Offset::UTC.to_datetime(jiff::Timestamp::from_microsecond(micros).unwrap());
        match (self, kind) {
            (Self::Text(text), _) => text.clone(),
            (Self::Number(cents), Kind::Cents) => format!("{}.{:02}", cents / 100, cents % 100),
            (Self::Number(days), Kind::Date) => time(days * 86_400_000_000).date().to_string(),
            (Self::Number(micros), Kind::Timestamp) => time(*micros).to_string().replace('T', " "),
            (Self::Number(number), _) => number.to_string(),
        }
    }
}

impl Kind {
    pub fn sql(self) -> String {
        match self {
            Self::Int => "integer".into(),
            Self::Long => "bigint".into(),
            Self::Bool => "boolean".into(),
            Self::Cents => "numeric(12,2)".into(),
            Self::Date => "date".into(),
            Self::Timestamp => "timestamp(6)".into(),
            Self::Varchar(length) => format!("varchar({length})"),
            Self::Text => "text".into(),
        }
    }
}

impl Table {
    pub fn new(name: &str, columns: &[(&str, Kind)]) -> Self {
        Self {
            name: name.into(),
            columns: columns.iter().map(|(name, kind)| (name.to_string(), *kind)).collect(),
            has_key: true,
        }
    }

    pub fn list(&self, each: impl Fn(&str, Kind) -> String) -> String {
        self.columns.iter().map(|(name, kind)| each(name, *kind)).collect::<Vec<_>>().join(", ")
    }

    pub fn create(&self) -> String {
        let key = if self.has_key { format!(", PRIMARY KEY ({})", self.columns[0].0) } else { String::new() };
        format!(
            "CREATE TABLE {} ({}{key});",
            self.name,
            self.list(|name, kind| format!("{name} {}", kind.sql()))
        )
    }

    pub fn texts(&self, row: &[Value]) -> Vec<String> {
        row.iter().zip(&self.columns).map(|(value, (_, kind))| value.text(*kind)).collect()
    }
}

impl Change {
    pub fn new(table: usize, op: char, row: Vec<Value>) -> Self {
        Self { table, op, row, is_bad: false }
    }
}

impl Workload {
    pub fn bad(&self) -> usize {
        self.changes.iter().filter(|change| change.is_bad).count()
    }

    /// The sound changes in batches, each folded by key and sorted. No key comes back once it is deleted.
    pub fn folded<'a>(&'a self, changes: &'a [Change]) -> Vec<Vec<Statement<'a>>> {
        let fold = |batch: &'a [Change]| {
            let (mut rows, mut statements) = (BTreeMap::new(), BTreeMap::<_, Vec<_>>::new());
            for change in batch.iter().filter(|change| !change.is_bad) {
                rows.entry((change.table, &change.row[0])).or_insert((change.op, change)).1 = change;
            }
            for (first, last) in rows.into_values() {
                let op = match (first, last.op) {
                    ('c' | 'r', 'd') => continue,
                    ('c' | 'r', _) => 'c',
                    (_, op) => op,
                };
                statements.entry((last.table, op)).or_default().push(&last.row[..]);
            }
            statements.into_iter().map(|((table, op), rows)| (&self.tables[table], op, rows)).collect()
        };
        changes.chunks(BATCH).map(fold).collect()
    }
}
