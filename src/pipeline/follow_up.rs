//! Runs each table's `follow_up` after its changes have become visible, on a connection of its own.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::apply::{FollowUp, Rulebook};
use crate::ledger::{FollowUpRun, Ledger};
use crate::model::Failure;
use crate::target::{Result, Target};

/// A statement that fails is tried again this soon, or after `every` if that is longer.
const RETRY_AFTER_MS: i64 = 5000;

pub fn is_wanted(rulebook: &Rulebook) -> bool {
    rulebook.tables.iter().any(|rules| rules.settings.follow_up.is_some())
}

pub async fn run_due(rulebook: &Rulebook, ledger: &Ledger, target: &mut dyn Target) -> Result<()> {
    let mut marks = BTreeMap::<String, (&FollowUp, i64)>::new();
    for route in ledger.routes(target).await? {
        if let Some(follow_up) = &rulebook.rules_for(&route.source).settings.follow_up {
            marks.entry(route.table).or_insert((follow_up, 0)).1 += route.change_mark;
        }
    }
    let runs = ledger.follow_ups(target).await?;
    for (table, (follow_up, mark)) in marks {
        let (last, now) = (runs.get(&table).cloned().unwrap_or_default(), Timestamp::now().as_millisecond());
        let pause =
            (follow_up.every.0.as_millis() as i64).max(if last.error.is_some() { RETRY_AFTER_MS } else { 1 });
        if mark == last.covered || now - last.started_at < pause {
            continue;
        }
        let started = FollowUpRun { started_at: now, ..last.clone() };
        ledger.save_follow_up(target, &table, &last, &started).await?;
        let outcome = target.run_statement(&follow_up.statement).await;
        let error = outcome.as_ref().err().map(Failure::to_string);
        if let Some(error) = &error {
            tracing::warn!("the follow-up of `{table}` has failed, and will be tried again: {error}");
            // It may have begun a transaction of its own.
            _ = target.rollback().await;
        }
        let covered = if error.is_none() { mark } else { last.covered };
        ledger
            .save_follow_up(target, &table, &started, &FollowUpRun { started_at: now, covered, error })
            .await?;
    }
    Ok(())
}
