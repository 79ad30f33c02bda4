//! The exceptions in the ledger.

use crate::ledger::{ExceptionFilter, Summary};
use crate::target::Result;
use crate::topology::Topology;

pub async fn list(
    topology: &Topology,
    mut filter: ExceptionFilter,
    each: impl FnMut(Summary) + Send,
) -> Result<()> {
    let (ledger, mut target) = (&topology.ledger, topology.connector.connect().await?);
    if !ledger.exists(&mut *target).await? {
        return Ok(());
    }
    let standing = ledger.standing(&mut *target).await?;
    for table in &mut filter.tables {
        // A table that the task has not met has no exceptions, which is an answer too.
        *table = super::table_named(topology, &mut *target, &standing, table).await.unwrap_or(table.clone());
    }
    ledger.each_summary(&mut *target, &filter, each).await
}
