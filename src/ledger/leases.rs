//! Which members are alive, and what each says of itself. A member that starts when no other is begins a new run.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::schema::members::*;
use super::{Ledger, delete, from_json, insert, int, json, select, string, text, update};
use crate::model::{Cell, Row};
use crate::target::{Result, Target};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct MemberReport {
    /// The fingerprint of its topology.
    pub topology: String,
    /// By table, since it started.
    pub records: BTreeMap<String, u64>,
}

impl Ledger {
    pub const LEASE: Duration = Duration::from_secs(10);

    pub async fn living_members(&self, target: &mut dyn Target) -> Result<BTreeMap<String, MemberReport>> {
        let oldest = (Timestamp::now() - Self::LEASE).as_millisecond();
        let rows = select(target, &self.query(&self.tables.members)).await?;
        let read = |row: &Row| Ok((string(&row[MEMBER]).into(), from_json(&row[REPORT])?));
        rows.iter().filter(|row| int(&row[SEEN_AT]) > oldest).map(read).collect()
    }

    pub async fn renew_lease(
        &self,
        target: &mut dyn Target,
        member: &str,
        report: &MemberReport,
    ) -> Result<()> {
        let (table, now) = (&self.tables.members, Cell::Int(Timestamp::now().as_millisecond()));
        let new = [self.row(table, [(MEMBER, text(member)), (SEEN_AT, now), (REPORT, json(report))])];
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
