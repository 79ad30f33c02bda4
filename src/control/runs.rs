//! When a run begins, and when a stop must be put back.

use super::Listener;
use crate::ledger::{Lane, Message};
use crate::model::{Event, EventKind, Halt};
use crate::pipeline::Parts;
use crate::target::{Result, Target};

/// Takes a lease, and begins a new run if no other member is alive or if `anew`. Neither lifts a stop.
pub async fn join(parts: &Parts, target: &mut dyn Target, anew: bool) -> Result<()> {
    let Parts { ledger, member, .. } = parts;
    let mut standing = ledger.standing(target).await?;
    let is_alone = ledger.living_members(target).await?.keys().all(|living| living == member);
    target.begin().await?;
    if standing.stop.is_none() && (is_alone || anew) {
        standing.start_run();
        // Of members that start together, this lets one through; the others then see its lease.
        ledger.save_standing(target, &mut standing).await?;
        let control = parts.topics.as_ref().map(|topics| &*topics.control);
        let events = Message::of_events(&[Event::new(EventKind::NewRun, standing.run, member)], control);
        ledger.post(target, &[(Lane::Events, &events)]).await?;
    }
    if is_alone {
        ledger.end_lease(target, None).await?;
    }
    parts.renew_lease(target).await?;
    target.commit().await
}

/// Restoring the target rewinds the stop latch but not Kafka, where the stop still holds.
pub async fn restore_stop(parts: &Parts, target: &mut dyn Target, listener: &Listener) -> Result<()> {
    let Some(stop) = listener.standing_stop() else { return Ok(()) };
    let mut standing = parts.ledger.standing(target).await?;
    if standing.stop.is_some() || standing.run > stop.run {
        return Ok(());
    }
    standing.run = stop.run;
    standing.stop = Some(Halt {
        reason: stop.reason.unwrap_or_default(),
        at: stop.time,
        faults: vec![],
        counts: stop.counts,
    });
    parts.ledger.announce(target, &mut standing, &[], None).await
}
