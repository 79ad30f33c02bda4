//! What operators ask of a task. Each works on the ledger, whether members are running or not.

pub mod access;
pub mod check;
pub mod dry_run;
pub mod erase;
pub mod exceptions;
pub mod init;
pub mod reload;
pub mod status;
pub mod steer;

use std::collections::BTreeSet;
use std::time::Duration;

use crate::control::{Published, Publisher};
use crate::ledger::Lane;
use crate::member::kafka_source;
use crate::model::{Failure, Standing};
use crate::target::{Result, Target};
use crate::topology::Topology;

/// Events name this as their member.
const COMMAND: &str = "command";

/// Publishes what a command has put into the outbox, unless a member is running and will. Returns whether one is.
async fn publish(topology: &Topology, target: &mut dyn Target, lane: Lane) -> Result<bool> {
    let has_members = !topology.ledger.living_members(target).await?.is_empty();
    if has_members
        || topology.kafka.is_none()
        || topology.ledger.oldest_unpublished(target, lane).await?.is_none()
    {
        return Ok(has_members);
    }
    let publish = async {
        let mut publisher = Publisher::new(lane, &topology.ledger, &kafka_source(topology)?.cluster);
        while publisher.publish(target).await? != Published::Nothing {}
        Ok::<_, Failure>(())
    };
    if !matches!(tokio::time::timeout(Duration::from_secs(5), publish).await, Ok(Ok(()))) {
        tracing::warn!("Kafka has not been told yet; the next member to run will do that");
    }
    Ok(false)
}

/// The target table that a person means by a name: its own, or that of a source table that goes there.
async fn table_named(
    topology: &Topology,
    target: &mut dyn Target,
    standing: &Standing,
    name: &str,
) -> Result<String> {
    let routes = topology.ledger.routes(target).await?;
    let known: BTreeSet<_> = routes
        .iter()
        .map(|route| &route.table)
        .chain(standing.holds.keys())
        .filter(|t| !t.is_empty())
        .collect();
    let by_source =
        || routes.iter().find(|route| route.source.spellings().iter().any(|spelling| spelling == name));
    let found = (known.iter().copied().find(|table| *table == name))
        .or_else(|| known.iter().copied().find(|table| table.to_lowercase() == name.to_lowercase()))
        .or_else(|| by_source().map(|route| &route.table).filter(|table| !table.is_empty()));
    found.cloned().ok_or_else(|| {
        let known = known.into_iter().map(String::as_str).collect::<Vec<_>>().join(", ");
        Failure::Misconfigured(format!("the task has no table `{name}`; its tables are: {known}"))
    })
}

/// Names that the task does not know yet stay as they are.
pub async fn tables_named(topology: &Topology, names: &[String]) -> Result<Vec<String>> {
    let (target, mut tables) = (&mut *topology.connector.connect().await?, names.to_vec());
    if topology.ledger.exists(target).await? {
        let standing = topology.ledger.standing(target).await?;
        for name in &mut tables {
            *name = table_named(topology, target, &standing, name).await.unwrap_or(name.clone());
        }
    }
    Ok(tables)
}
