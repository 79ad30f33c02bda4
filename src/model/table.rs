//! A target table as its catalog describes it.

use std::collections::HashSet;
use std::fmt;

use super::one_line;

use super::Type;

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
            Some(schema) => write!(f, "{}.{}", one_line(schema), one_line(&self.name)),
            None => f.write_str(&one_line(&self.name)),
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
    /// Those of its CHECK constraints that can be tried on a row that is not in it.
    pub checks: Vec<Check>,
    /// No trigger or rule sees its writes, so they do what they say and nothing else.
    pub is_predictable: bool,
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
            checks: Vec::new(),
            is_predictable: false,
            is_open: false,
            objection: None,
            version,
        }
    }

    /// Stands in where there is no table, or there may be any.
    pub fn nameless() -> Self {
        Self::new(TableName::bare(""), Vec::new(), Vec::new())
    }

    /// If it is open, it has columns of these names from now on.
    pub fn learn<'a>(&mut self, names: impl IntoIterator<Item = &'a String>) {
        let mut known = HashSet::<_>::from_iter(self.columns.iter().map(|column| column.name.clone()));
        let new = names.into_iter().filter(|name| self.is_open && known.insert((*name).clone()));
        self.columns.extend(new.map(|name| Column::field(name)));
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

#[derive(Debug, Clone, PartialEq)]
pub struct Check {
    pub name: String,
    pub columns: Vec<usize>,
    /// In the target's SQL.
    pub condition: String,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Unique {
    /// Empty where the target does not screen.
    pub name: String,
    /// Every column that the index reads.
    pub columns: Vec<usize>,
    /// What it compares, in the target's SQL, one for each part of the index. None for an exclusion constraint.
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
    /// For a field of a collection that takes any value.
    pub fn field(name: &str) -> Self {
        Self::new(name, Type::Other, "a document")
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
