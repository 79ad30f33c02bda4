use std::sync::Arc;

use sluicegate::target::Connector;

use super::table::TableSpec;

pub type TextRow = Vec<String>;

/// A target as a test sees it: from outside, not through the product.
pub trait Database {
    fn url(&self) -> String;

    /// For a target that no URL leads to.
    fn connector(&self) -> Option<Arc<dyn Connector>> {
        None
    }

    /// What a scenario may say that it `needs`.
    fn abilities(&self) -> &'static [&'static str];

    /// Replaces any table of that name.
    fn create(&mut self, table: &TableSpec);

    fn insert(&mut self, table: &TableSpec, row: &[String]);

    /// In any order, with NULL as `null`.
    fn read(&mut self, table: &TableSpec) -> Vec<TextRow>;

    /// The number of writes to the user's tables so far, where the target counts them.
    fn writes(&self) -> Option<usize> {
        None
    }

    /// Sorted, and written the same way for every target.
    fn rows(&mut self, table: &TableSpec) -> Vec<TextRow> {
        let usual = |(value, kind): (String, &str)| match kind {
            _ if kind.ends_with("[]") || kind.starts_with("json") => {
                value.replace(", ", ",").replace("\": ", "\":")
            }
            _ if kind.starts_with("numeric") && value.contains('.') => {
                value.trim_end_matches('0').trim_end_matches('.').into()
            }
            "timestamptz" => value.trim_end_matches(":00").into(),
            _ => value,
        };
        let kinds = || table.columns.iter().map(|column| column.kind.as_str());
        let mut rows: Vec<TextRow> = self
            .read(table)
            .into_iter()
            .map(|row| row.into_iter().zip(kinds()).map(usual).collect())
            .collect();
        rows.sort();
        rows
    }
}
