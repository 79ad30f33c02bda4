//! What is wrong with a record or a table.

use std::fmt;

use super::{named_enum, one_line};

named_enum! {
    Class {
        /// A value is too long or too large for its column, or would lose digits.
        Truncation = "truncation",
        NotNull = "not_null",
        /// Any other fault of the row.
        Data = "data",
        NullKey = "null_key",
        Undecodable = "undecodable",
        DuplicateInsert = "duplicate_insert",
        MissingUpdate = "missing_update",
        MissingDelete = "missing_delete",
        /// A sound record in a bulk that was rejected whole.
        Collateral = "collateral",
        /// The table cannot take these records at all.
        Table = "table",
    }
}

impl Class {
    pub fn is_conflict(self) -> bool {
        matches!(self, Self::DuplicateInsert | Self::MissingUpdate | Self::MissingDelete)
    }
}

named_enum! {
    /// The stages of a record's way at which it can fail.
    Step {
        Decode = "decode",
        Filter = "filter",
        Transform = "transform",
        Check = "check",
        Write = "write",
    }
}

/// What a change lacks that another change may yet bring about. Until its wait ends, such a change is only early.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Need {
    /// A unique value to be freed.
    FreeValue,
    Parent,
    /// The rows that refer to its row to go.
    NoChildren,
    /// In a table with no key, the row that it looks for.
    Row,
    /// The other half of a key change.
    Twin,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Fault {
    pub class: Class,
    pub need: Option<Need>,
    pub step: Step,
    pub column: Option<String>,
    /// A stable name for the cause: ours, or the target's own error code.
    pub code: String,
    /// Free of row values, so that it may go into logs and control events.
    pub message: String,
    /// The target's own words, which may quote the row.
    pub detail: Option<String>,
}

impl Fault {
    pub fn new(class: Class, step: Step, code: &str, message: impl Into<String>) -> Self {
        Self {
            class,
            need: None,
            step,
            column: None,
            code: code.into(),
            message: one_line(&message.into()).into(),
            detail: None,
        }
    }

    pub fn of_table(code: &str, message: impl Into<String>) -> Self {
        Self::new(Class::Table, Step::Check, code, message)
    }

    pub fn needing(self, need: Need) -> Self {
        Self { need: Some(need), ..self }
    }

    pub fn in_column(self, column: &str) -> Self {
        Self { column: Some(column.into()), ..self }
    }

    /// The message and the detail, for places that hold the row anyway.
    pub fn in_full(&self) -> String {
        match &self.detail {
            Some(detail) => format!("{}: {detail}", self.message),
            None => self.message.clone(),
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}
