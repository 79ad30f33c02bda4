//! Which source tables each partition has carried. Only a partition's owner writes its rows.

use super::schema::routes::*;
use super::{Ledger, delete, from_json, insert, int, json, select, string, text};
use crate::model::{Cell, Partition, Row, SourceTable};
use crate::target::{Result, Target};

#[derive(Debug, Clone, PartialEq)]
pub struct KnownRoute {
    pub partition: Partition,
    pub source: SourceTable,
    /// Empty for a table that the topology skips.
    pub table: String,
    pub has_key: bool,
    pub change_mark: i64,
}

impl Ledger {
    pub async fn routes(&self, target: &mut dyn Target) -> Result<Vec<KnownRoute>> {
        let read = |row: &Row| {
            Ok(KnownRoute {
                partition: Partition::new(string(&row[TOPIC]), int(&row[PARTITION]) as i32),
                source: from_json(&row[SOURCE])?,
                table: string(&row[TARGET]).into(),
                has_key: int(&row[HAS_KEY]) != 0,
                change_mark: int(&row[CHANGE_MARK]),
            })
        };
        select(target, &self.query(&self.tables.routes)).await?.iter().map(read).collect()
    }

    pub async fn save_routes(&self, target: &mut dyn Target, routes: &[KnownRoute]) -> Result<()> {
        let table = &self.tables.routes;
        let key = |route: &KnownRoute| {
            let (topic, index) = (text(&route.partition.topic), Cell::Int(route.partition.index.into()));
            self.row(table, [(TOPIC, topic), (PARTITION, index), (SOURCE, json(&route.source))])
        };
        let mut rows: Vec<_> = routes.iter().map(key).collect();
        delete(target, table, &rows).await?;
        for (row, route) in rows.iter_mut().zip(routes) {
            (row[TARGET], row[CHANGE_MARK]) = (text(&route.table), Cell::Int(route.change_mark));
            row[HAS_KEY] = Cell::Int(route.has_key.into());
        }
        insert(target, table, &rows).await
    }
}
