//! What is asked of a target. Rows are as wide as their table, and columns are indexes into them.

use std::ops::Range;

use crate::model::{Cell, Field, Row, Table, Type};

/// Some columns of some rows.
#[derive(Debug, Clone, Default)]
pub struct Rows<'a> {
    pub columns: Vec<usize>,
    pub rows: Vec<&'a [Cell]>,
}

impl<'a> Rows<'a> {
    pub fn new(columns: impl IntoIterator<Item = usize>, rows: &'a [Row]) -> Self {
        Self { columns: columns.into_iter().collect(), rows: rows.iter().map(Vec::as_slice).collect() }
    }
}

/// Picks rows of a table by the values of `by`.
#[derive(Debug, Clone)]
pub struct Find<'a> {
    pub by: Rows<'a>,
    /// For a table with no key: NULL matches NULL, and one of several equal rows is picked.
    pub one_twin: bool,
}

impl<'a> Find<'a> {
    pub fn all(by: Rows<'a>) -> Self {
        Self { by, one_twin: false }
    }

    /// For each row, whether its index is among these.
    pub fn flags(&self, indexes: Vec<usize>) -> Vec<bool> {
        let mut flags = vec![false; self.by.rows.len()];
        indexes.into_iter().for_each(|index| flags[index] = true);
        flags
    }
}

#[derive(Debug, Clone)]
pub enum Write<'a> {
    Insert(Rows<'a>),
    /// The rows of `find` and of `set` pair up.
    Update {
        find: Find<'a>,
        set: Rows<'a>,
    },
    Delete(Find<'a>),
    DeleteAll,
}

#[derive(Debug, Clone)]
pub struct Query<'a> {
    pub table: &'a Table,
    pub columns: Vec<usize>,
    /// Each of these columns must hold one of its values.
    pub filter: Vec<(usize, Vec<Cell>)>,
    /// This integer column must be in the range.
    pub within: Option<(usize, Range<i64>)>,
    pub order: Vec<usize>,
    pub limit: Option<usize>,
}

impl<'a> Query<'a> {
    pub fn all(table: &'a Table) -> Self {
        Self {
            table,
            columns: (0..table.columns.len()).collect(),
            filter: vec![],
            within: None,
            order: vec![],
            limit: None,
        }
    }

    pub fn columns(self, columns: impl IntoIterator<Item = usize>) -> Self {
        Self { columns: columns.into_iter().collect(), ..self }
    }

    pub fn with(self, column: usize, value: Cell) -> Self {
        self.among(column, [value])
    }

    pub fn among(mut self, column: usize, values: impl IntoIterator<Item = Cell>) -> Self {
        self.filter.push((column, values.into_iter().collect()));
        self
    }

    pub fn within(self, column: usize, range: Range<i64>) -> Self {
        Self { within: Some((column, range)), ..self }
    }

    pub fn order(self, columns: impl IntoIterator<Item = usize>) -> Self {
        Self { order: columns.into_iter().collect(), ..self }
    }

    pub fn limit(self, limit: usize) -> Self {
        Self { limit: Some(limit), ..self }
    }
}

/// Creates a table, adds columns to it, or widens one.
pub struct Alteration<'a> {
    /// As it was described. It has no columns if it is to be created.
    pub table: &'a Table,
    pub added: Vec<Field>,
    /// The primary key of a new table.
    pub key: Vec<String>,
    pub widened: Option<(usize, Type)>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Constraints {
    Checks,
    /// For rows that are to be inserted.
    Uniques,
}
