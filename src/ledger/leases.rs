//! Which members are alive. A member that starts when no other is begins a new run.

use std::time::Duration;

use jiff::Timestamp;

use super::schema::members::{MEMBER, SEEN_AT};
use super::{Ledger, delete, insert, int, select, string, text, update};
use crate::model::Cell;
use crate::target::{Result, Target};

impl Ledger {
    pub const LEASE: Duration = Duration::from_secs(10);

    /// In the order of their names.
    pub async fn living_members(&self, target: &mut dyn Target) -> Result<Vec<String>> {
        let oldest = (Timestamp::now() - Self::LEASE).as_millisecond();
        let rows = select(target, &self.query(&self.tables.members).order([MEMBER])).await?;
        Ok(rows
            .iter()
            .filter(|row| int(&row[SEEN_AT]) > oldest)
            .map(|row| string(&row[MEMBER]).into())
            .collect())
    }

    pub async fn renew_lease(&self, target: &mut dyn Target, member: &str) -> Result<()> {
        let table = &self.tables.members;
        let new = [self
            .row(table, [(MEMBER, text(member)), (SEEN_AT, Cell::Int(Timestamp::now().as_millisecond()))])];
        if update(target, table, &[self.row(table, [(MEMBER, text(member))])], &new).await? == 0 {
            insert(target, table, &new).await?;
        }
        Ok(())
    }

    /// With no member named, it ends them all.
    pub async fn end_lease(&self, target: &mut dyn Target, member: Option<&str>) -> Result<()> {
        let table = &self.tables.members;
        delete(target, table, &[self.row(table, member.map(|member| (MEMBER, text(member))))]).await.map(drop)
    }
}
