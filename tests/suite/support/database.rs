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

    /// After its server has been down.
    #[cfg(feature = "servers")]
    fn reconnect(&mut self) {}

    /// Replaces any table of that name.
    fn create(&mut self, table: &TableSpec);

    fn insert(&mut self, table: &TableSpec, row: &[String]);

    /// In any order, with NULL as `null`.
    fn read(&mut self, table: &TableSpec) -> Vec<TextRow>;

    /// The number of writes to the user's tables so far, where the target counts them.
    fn writes(&self) -> Option<usize> {
        None
    }

    fn rows(&mut self, table: &TableSpec) -> Vec<TextRow> {
        table.usual(self.read(table))
    }
}
