//! A table's filter, column changes, assertions and references, as the topology gives them.

mod expression;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

pub use expression::{Expression, Unevaluable};

/// `columns`. Fields that it does not name go to the column of their own name.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Columns {
    /// From the source's name to the target's.
    pub rename: IndexMap<String, String>,
    pub drop: Vec<String>,
    /// By the target's name, over the source's fields.
    pub compute: IndexMap<String, Expression>,
}

/// Columns whose values must be in another target table.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub struct Reference {
    pub columns: Vec<String>,
    pub table: String,
    /// That table's columns. Its primary key if none are given.
    #[serde(default)]
    pub to: Vec<String>,
}
