//! What another member may do to a parked change, at a moment that no run of one member can bring about.

use jiff::SignedDuration;
use sluicegate::apply::{Applier, Input, Purpose, Scene};
use sluicegate::ledger::{Parked, Slot};
use sluicegate::target::Result;
use sluicegate::topology::Topology;

/// As if a member whose clock is an hour ahead had parked it.
pub async fn postdate(topology: &Topology, slot: Slot) -> Result<()> {
    let mut target = topology.connector.connect().await?;
    let found = topology.ledger.pending_at(&mut *target, &[slot]).await?;
    let later = |mut parked: Parked| {
        parked.summary.time += SignedDuration::from_hours(1);
        parked
    };
    topology.ledger.rewrite(&mut *target, found, later).await
}

/// As if the leader had read it before the later changes of its row were parked.
pub async fn retry_alone(topology: &Topology, slot: Slot) -> Result<()> {
    let mut target = topology.connector.connect().await?;
    let page = topology.ledger.pending_at(&mut *target, &[slot]).await?;
    let mut applier = Applier::new(topology.rulebook.clone(), topology.ledger.clone());
    applier.apply(&mut *target, Input::Parked(&page, Purpose::Retry), &Scene::default()).await?;
    target.commit().await
}
