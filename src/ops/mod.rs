//! What operators ask of a task. Each works on the ledger, whether members are running or not.

pub mod check;
pub mod exceptions;
pub mod status;
pub mod steer;

use std::collections::BTreeSet;

use crate::model::{Failure, Standing};
use crate::target::{Result, Target};
use crate::topology::Topology;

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
