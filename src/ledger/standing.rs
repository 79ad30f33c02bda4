//! The task's standing: one row, changed by compare-and-set.

use super::schema::tasks::{REVISION, STANDING};
use super::{Lane, Ledger, Message, from_json, insert, int, json, select, update};
use crate::model::{Cell, Event, Failure, Standing};
use crate::target::{Result, Target};

impl Ledger {
    pub async fn standing(&self, target: &mut dyn Target) -> Result<Standing> {
        match select(target, &self.query(&self.tables.tasks)).await?.first() {
            Some(row) => Ok(Standing { revision: int(&row[REVISION]), ..from_json(&row[STANDING])? }),
            None => Ok(Standing::default()),
        }
    }

    /// Much cheaper than reading the standing, which may list a whole batch of faults.
    pub async fn standing_revision(&self, target: &mut dyn Target) -> Result<i64> {
        let rows = select(target, &self.query(&self.tables.tasks).columns([REVISION])).await?;
        Ok(rows.first().map_or(0, |row| int(&row[REVISION])))
    }

    /// Fails as `Stale` if the ledger's has changed since this one was read.
    pub async fn save_standing(&self, target: &mut dyn Target, standing: &mut Standing) -> Result<()> {
        let table = &self.tables.tasks;
        let old = [self.row(table, [(REVISION, Cell::Int(standing.revision))])];
        let new =
            [self.row(table, [(REVISION, Cell::Int(standing.revision + 1)), (STANDING, json(standing))])];
        if standing.revision == 0 {
            insert(target, table, &new).await?;
        } else if update(target, table, &old, &new).await? == 0 {
            return Err(Failure::Stale);
        }
        standing.revision += 1;
        Ok(())
    }

    /// Saves the standing in a transaction of its own, with events for the control topic if there is one.
    pub async fn announce(
        &self,
        target: &mut dyn Target,
        standing: &mut Standing,
        events: &[Event],
        control_topic: Option<&str>,
    ) -> Result<()> {
        target.begin().await?;
        self.save_standing(target, standing).await?;
        self.post(target, &[(Lane::Events, &Message::of_events(events, control_topic))]).await?;
        target.commit().await
    }
}
