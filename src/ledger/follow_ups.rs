//! When each table's follow-up last ran, so that the group runs it once and a crash forgets none.

use std::collections::BTreeMap;

use super::schema::follow_ups::*;
use super::{Ledger, insert, int, optional, select, string, text, update};
use crate::model::{Cell, Failure, Row};
use crate::target::{Result, Target};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct FollowUpRun {
    /// Milliseconds from 1970. Zero if it has never run.
    pub started_at: i64,
    /// The sum of the table's change marks before its last success.
    pub covered: i64,
    pub error: Option<String>,
}

impl Ledger {
    pub async fn follow_ups(&self, target: &mut dyn Target) -> Result<BTreeMap<String, FollowUpRun>> {
        let read = |row: &Row| {
            let error = row[ERROR].as_str().map(String::from);
            let run = FollowUpRun { started_at: int(&row[STARTED_AT]), covered: int(&row[COVERED]), error };
            (string(&row[TARGET]).into(), run)
        };
        Ok(select(target, &self.query(&self.tables.follow_ups)).await?.iter().map(read).collect())
    }

    /// Fails as `Stale` if another member has started it since `old` was read.
    pub async fn save_follow_up(
        &self,
        target: &mut dyn Target,
        name: &str,
        old: &FollowUpRun,
        new: &FollowUpRun,
    ) -> Result<()> {
        let table = &self.tables.follow_ups;
        let started = |run: &FollowUpRun| {
            self.row(table, [(TARGET, text(name)), (STARTED_AT, Cell::Int(run.started_at))])
        };
        let mut row = started(new);
        (row[COVERED], row[ERROR]) = (Cell::Int(new.covered), optional(new.error.as_deref(), text));
        if old.started_at == 0 {
            insert(target, table, &[row]).await
        } else if update(target, table, &[started(old)], &[row]).await? == 0 {
            Err(Failure::Stale)
        } else {
            Ok(())
        }
    }
}
