//! A target table as its catalog describes it.

use std::fmt;
use std::sync::Arc;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TableName {
    /// `None` in the connection's default schema.
    pub schema: Option<String>,
    pub name: String,
}

impl TableName {
    pub fn bare(name: &str) -> Self {
        Self { schema: None, name: name.into() }
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.schema {
            Some(schema) => write!(f, "{schema}.{}", self.name),
            None => f.write_str(&self.name),
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Table {
    pub name: TableName,
    pub columns: Vec<Column>,
    /// Indexes into `columns`. Empty without a primary key.
    pub primary_key: Vec<usize>,
    /// The unique indexes beside the primary key.
    pub uniques: Vec<Unique>,
    /// The tables that its foreign keys refer to.
    pub parents: Vec<TableName>,
    /// Its foreign keys, and those that refer to it, where the other table's rows can all be read.
    pub foreign_keys: Vec<Relation>,
    pub referrers: Vec<Relation>,
    /// Constraints on a single column, by name, so that a refusal can name the column.
    pub constraint_columns: Vec<(String, usize)>,
    /// It is a collection that takes any field. Its columns are those met so far.
    pub is_open: bool,
    /// Why no guarantee would hold for it.
    pub objection: Option<String>,
    /// Changes whenever the definition does.
    pub version: String,
}

impl Table {
    pub fn new(name: TableName, columns: Vec<Column>, primary_key: Vec<usize>) -> Self {
        let (uniques, parents, foreign_keys, referrers, constraint_columns, version) = Default::default();
        Self {
            name,
            columns,
            primary_key,
            uniques,
            parents,
            foreign_keys,
            referrers,
            constraint_columns,
            is_open: false,
            objection: None,
            version,
        }
    }

    /// If it is open, it has a column of this name from now on.
    pub fn learn(&mut self, name: &str, sent: Option<&Type>) {
        if self.is_open && self.column(name).is_none() {
            self.columns.push(Column::field(name, sent));
        }
    }

    pub fn column(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.name == name)
    }
}

/// A foreign key, from the side of one of its two tables.
#[derive(Debug, Clone, PartialEq)]
pub struct Relation {
    pub other: TableName,
    pub columns: Vec<String>,
    pub other_columns: Vec<String>,
    /// Deleting a parent deletes or changes its children.
    pub cascades: bool,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Unique {
    /// Every column that the index reads.
    pub columns: Vec<usize>,
    /// What it compares, in the target's SQL, one for each part of the index.
    pub expressions: Vec<String>,
    /// The condition of a partial index.
    pub condition: Option<String>,
    /// It is on whole columns and covers every row.
    pub plain: bool,
    pub deferrable: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Column {
    pub name: String,
    pub kind: Type,
    /// The type as the target spells it.
    pub declared: String,
    /// The same without its limits. A cast to it never cuts a value.
    pub unlimited: String,
    pub nullable: bool,
    /// The target computes it, so the source's value is left out.
    pub generated: bool,
    /// An insert may set it, an update may not.
    pub immutable: bool,
}

impl Column {
    /// For a field of a collection. The source's type tells which of BSON's to use where several would do.
    pub fn field(name: &str, mut sent: Option<&Type>) -> Self {
        while let Some(Type::Array(items)) = sent {
            sent = Some(items);
        }
        let stored_as = match sent {
            Some(Type::Int { bits: ..=32 }) => "int",
            Some(Type::Uuid) => "uuid",
            _ => "any",
        };
        Self { unlimited: stored_as.into(), ..Self::new(name, Type::Other, "a document") }
    }

    pub fn new(name: &str, kind: Type, declared: &str) -> Self {
        Self {
            name: name.into(),
            kind,
            declared: declared.into(),
            unlimited: declared.into(),
            nullable: true,
            generated: false,
            immutable: false,
        }
    }
}

/// What a column or a field can hold. `digits` counts those after the seconds.
#[derive(Debug, Clone, PartialEq)]
pub enum Type {
    Bool,
    Int {
        bits: u8,
    },
    Unsigned {
        bits: u8,
    },
    Float32,
    Float64,
    /// `limits` are precision and scale.
    Decimal {
        limits: Option<(i32, i32)>,
    },
    /// `padded` text ignores trailing spaces.
    Text {
        length: Option<u32>,
        padded: bool,
        case: Case,
    },
    /// Text whose limit counts bytes.
    ShortText {
        bytes: u32,
    },
    Bytes,
    Uuid,
    /// `parsed` JSON is stored as a tree, not as the text that was sent.
    Json {
        parsed: bool,
    },
    Enum(Arc<[String]>),
    Bits {
        length: Option<u32>,
        varying: bool,
    },
    Date,
    Time {
        digits: u8,
    },
    Timestamp {
        digits: u8,
        zone: Zone,
    },
    /// A time of day with an offset, which stays text.
    ZonedTime {
        digits: u8,
    },
    /// `grain` is the least that it can hold, in nanoseconds.
    Interval {
        grain: i128,
    },
    Array(Box<Type>),
    Point,
    /// It takes the SRID and the well-known binary, as `text` or as MySQL's bytes.
    Geometry {
        text: bool,
    },
    /// It takes a value as it comes, and the target reads or refuses it.
    Other,
}

impl Type {
    pub const TEXT: Self = Self::Text { length: None, padded: false, case: Case::Matters };
    pub const BIGINT: Self = Self::Int { bits: 64 };

    pub fn interval(digits: u8) -> Self {
        Self::Interval { grain: 10i128.pow(9 - u32::from(digits)) }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Case {
    Matters,
    Ignored,
    IgnoredInAscii,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Zone {
    /// A wall-clock time.
    Without,
    /// An instant.
    With,
    /// The column keeps whichever it is given.
    Either,
}
