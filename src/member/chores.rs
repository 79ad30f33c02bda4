//! What a member does beside applying records. Each chore has its own connection and never gives up.

use super::lag::{Lag, Positions};
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tokio::sync::watch;
use tokio::time::sleep;

use super::Member;
use super::group::Group;
use super::retry::Retry;
use crate::control::{Published, Publisher};
use crate::kafka::{Moment, blocking};
use crate::ledger::{ExceptionFilter, Lane, Ledger, ParkedState};
use crate::model::Failure;
use crate::pipeline::follow_up;
use crate::source::Source;
use crate::target::{Link, Result};

/// How soon the publisher finds what other members and commands have put into the outbox.
const OUTBOX_POLL: Duration = Duration::from_millis(500);
/// A Kafka transaction costs as much as thousands of records, so in a storm each takes the letters of several batches.
const STORM_PAUSE: Duration = Duration::from_millis(200);
const TOPIC_POLL: Duration = Duration::from_secs(3);

/// Also decides who leads: the first of the living members.
pub async fn keep_lease(member: Arc<Member>) {
    let (mut link, mut retry) = member.chore("lease");
    let (ledger, name) = (&member.parts.ledger, &member.parts.member);
    loop {
        let renewed = async {
            member.parts.renew_lease(link.target().await?).await?;
            ledger.living_members(link.target().await?).await
        };
        let renewed = renewed.await;
        if let Some(living) = retry.note(link.checked(renewed)).await {
            let is_first = living.keys().next() == Some(name);
            member.is_leader.send_if_modified(|was| std::mem::replace(was, is_first) != is_first);
            sleep(Ledger::LEASE / 5).await;
        }
    }
}

pub async fn publish(member: Arc<Member>, group: Arc<Group>, lane: Lane) {
    let (mut link, mut retry) =
        member.chore(if lane == Lane::Letters { "dead letters" } else { "control events" });
    let mut publisher = Publisher::new(lane, &member.parts.ledger, &group.source.cluster);
    let is_urgent = lane == Lane::Events && member.parts.rulebook.has_thresholds();
    let mut is_leader = member.is_leader.subscribe();
    loop {
        if !*is_leader.borrow_and_update() {
            publisher.close();
            retry.succeeded();
            _ = is_leader.changed().await;
            continue;
        }
        let posted = member.parts.posted.notified();
        let published = async { publisher.publish(link.target().await?).await }.await;
        match retry.note(link.checked(published)).await {
            Some(Published::Nothing) => _ = tokio::time::timeout(OUTBOX_POLL, posted).await,
            Some(Published::All) if !is_urgent => {
                sleep(STORM_PAUSE).await;
                _ = tokio::time::timeout(OUTBOX_POLL, posted).await;
            }
            _ => {}
        }
    }
}

/// Waits until what is in the outbox now has been published, for as long as that makes progress.
pub async fn drain_outbox(member: &Member, link: &mut Link, patience: Duration) -> Result<()> {
    let (ledger, began, mut last) = (&member.parts.ledger, Timestamp::now(), (0, Instant::now()));
    loop {
        let mut waiting = 0;
        for lane in Lane::ALL {
            if ledger
                .oldest_unpublished(link.target().await?, *lane)
                .await?
                .is_some_and(|oldest| oldest <= began)
            {
                waiting += ledger.unpublished(link.target().await?, *lane).await?;
            }
        }
        if waiting == 0 {
            return Ok(());
        } else if waiting != last.0 {
            last = (waiting, Instant::now());
        } else if last.1.elapsed() > patience {
            tracing::warn!(
                "{waiting} dead letters and events are still in the outbox; the next run publishes them"
            );
            return Ok(());
        } else if last.1.elapsed() > 2 * OUTBOX_POLL {
            // The member whose turn it is may be gone.
            member.is_leader.send_if_modified(|was| !std::mem::replace(was, true));
        }
        sleep(Duration::from_millis(20)).await;
    }
}

/// Follows topics as they come and go, and measures the lag, also while the target is down.
pub async fn watch_topics(member: Arc<Member>, group: Arc<Group>, positions: watch::Receiver<Positions>) {
    let (mut retry, mut lag) = (Retry::new("kafka", &member.health, None), Lag::default());
    loop {
        let (source, assigned) =
            (group.source.clone(), Vec::from_iter(group.membership.assignment.borrow().iter().cloned()));
        let seen = blocking(move || {
            let all = source.partitions()?;
            let ours: Vec<_> = assigned.into_iter().filter(|partition| all.contains(partition)).collect();
            Ok((source.cluster.offsets(&ours, Moment::End)?, all))
        });
        let seen = seen.await.inspect(|(_, all)| group.membership.subscribe(all.iter().cloned().collect()));
        match member.parts.lack.borrow().as_ref() {
            Some(lack) => member.health.failing("source transactions", lack),
            None => member.health.fine("source transactions"),
        }
        let trouble = group.membership.trouble.borrow().clone().map(Failure::Outage);
        if let Some((ends, _)) = retry.note(trouble.map_or(seen, Err)).await {
            lag.measure(&ends, &positions.borrow(), &member.parts.metrics);
            sleep(TOPIC_POLL).await;
        }
    }
}

/// Replays on the schedule of `replay_every`, and removes the exceptions that have been closed for long enough.
pub async fn tend_exceptions(member: Arc<Member>) {
    let (mut link, mut retry) = member.chore("error stack");
    let (parts, policy) = (&member.parts, member.parts.rulebook.task_policy());
    let replay = member.topology.replay();
    let filter =
        ExceptionFilter { states: vec![ParkedState::Open, ParkedState::Held], ..ExceptionFilter::default() };
    let mut cleaned_at = Instant::now();
    let clean_every = policy.stack_keep.clamp(Duration::from_secs(1), Duration::from_secs(600));
    loop {
        sleep(policy.replay_every.unwrap_or(clean_every).max(STORM_PAUSE)).await;
        if !*member.is_leader.borrow() {
            continue;
        }
        let tended = async {
            if policy.replay_every.is_some()
                && parts.ledger.standing(link.target().await?).await?.stop.is_none()
            {
                let slots = parts.ledger.pending_slots(link.target().await?, &filter).await?;
                match replay.run(&mut link, slots).await?.applied {
                    0 => {}
                    applied => tracing::info!("exceptions replayed: {applied}"),
                }
            }
            if cleaned_at.elapsed() >= clean_every {
                parts.ledger.clean_up(link.target().await?, policy.stack_keep).await?;
                cleaned_at = Instant::now();
            }
            Ok(())
        };
        let outcome = tended.await;
        retry.note(link.checked(outcome)).await;
    }
}

pub async fn follow_up(member: Arc<Member>) {
    let (mut link, mut retry) = member.chore("follow-up");
    loop {
        let ran = async {
            follow_up::run_due(&member.parts.rulebook, &member.parts.ledger, link.target().await?).await
        }
        .await;
        retry.note(link.checked(ran)).await;
        sleep(Duration::from_millis(500)).await;
    }
}
