//! Removes one row's data from what Sluicegate keeps.

use std::collections::BTreeSet;

use serde_json::Value;

use super::exceptions::rewrite;
use super::table_named;
use crate::ledger::{ExceptionFilter, Lane, Parked, ParkedState, Summary};
use crate::member::csv_file;
use crate::model::{Failure, Record};
use crate::target::Result;
use crate::topology::Topology;

pub struct Erased {
    pub exceptions: usize,
    pub lines: usize,
    /// Where the row's data may still be.
    pub copies: Vec<String>,
}

/// `key` is a JSON object, `column=value,...`, or the bare value of a key of one column.
pub async fn erase(topology: &Topology, table: &str, key: &str) -> Result<Erased> {
    let (ledger, target) = (&topology.ledger, &mut *topology.connector.connect().await?);
    if !ledger.exists(target).await? {
        return Err(Failure::Fatal("the task has not run yet, so it holds nothing".into()));
    }
    let standing = ledger.standing(target).await?;
    let filter = ExceptionFilter {
        tables: vec![table_named(topology, target, &standing, table).await?],
        ..ExceptionFilter::default()
    };
    let (wanted, mut ids, mut found) = (parts_of(key), Vec::new(), Vec::new());
    ledger
        .each_summary(target, &filter, |summary| ids.extend(has_key(&summary, &wanted).then_some(summary.id)))
        .await?;
    if !ids.is_empty() {
        ledger
            .each_parked(target, &ExceptionFilter { ids: ids.clone(), ..filter.clone() }, |parked| {
                found.push(emptied(parked))
            })
            .await?;
        rewrite(topology, target, found).await?;
    }
    // The file outlives the ledger's closed exceptions, so its lines are found by their rows too.
    let is_the_rows = |id: &str, table: &str, row: &str| {
        let is_named = wanted.iter().all(|(name, _)| name.is_some());
        ids.iter().any(|known| known == id) || (table == filter.tables[0] && is_named && holds(row, &wanted))
    };
    let lines = topology.error_file.as_deref().map_or(Ok(0), |path| csv_file::erase(path, is_the_rows));
    let lines = lines.map_err(|error| {
        Failure::Fatal(format!("the ledger is clean, but the error file cannot be written: {error}"))
    })?;

    let routes = ledger.routes(target).await?;
    let topics: BTreeSet<_> = routes
        .iter()
        .filter(|route| route.table == filter.tables[0])
        .map(|route| &*route.partition.topic)
        .collect();
    let mut copies = vec![format!("the target's own table `{}`, and the target's backups", filter.tables[0])];
    copies.extend(topics.into_iter().map(|topic| format!("the topic `{topic}`, until its retention ends")));
    if topology.kafka.is_some() {
        let own = &topology.own_topics;
        copies.push(format!(
            "the topics `{}` and `{}`, until `dead_letters.retention` ends",
            own.letters_of(&filter.tables[0]),
            own.opaque
        ));
        copies.extend(
            own.trace.as_ref().map(|(topic, _)| format!("the topic `{topic}`, until `trace.keep` ends")),
        );
        copies.extend(
            (ledger.unpublished(target, Lane::Letters).await? > 0)
                .then(|| "the outbox, until it has been published".into()),
        );
        copies.extend(
            topology
                .error_file
                .as_ref()
                .map(|_| "the error files of members on other machines: run this there too".into()),
        );
    }
    Ok(Erased { exceptions: ids.len(), lines, copies })
}

type Parts = Vec<(Option<String>, String)>;

fn parts_of(key: &str) -> Parts {
    let pair = |part: &str| {
        part.split_once('=').map(|(name, value)| (Some(name.trim().into()), value.trim().into()))
    };
    match serde_json::from_str(key) {
        Ok(Value::Object(members)) if !members.is_empty() => {
            members.into_iter().map(|(name, value)| (Some(name), plain(&value))).collect()
        }
        _ => key.split(',').map(pair).collect::<Option<_>>().unwrap_or_else(|| vec![(None, key.into())]),
    }
}

fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

fn has_key(summary: &Summary, wanted: &Parts) -> bool {
    summary.key.as_ref().is_some_and(|key| holds(key.get(), wanted))
}

/// Whether a JSON object has these values.
fn holds(object: &str, wanted: &Parts) -> bool {
    let Ok(Value::Object(members)) = serde_json::from_str(object) else { return false };
    wanted.iter().all(|(name, value)| {
        let found = name
            .as_ref()
            .map_or_else(|| members.values().next().filter(|_| members.len() == 1), |name| members.get(name));
        found.is_some_and(|found| plain(found) == *value)
    })
}

/// What is left says only that there was an exception, which keeps the error file from getting it again.
fn emptied(Parked { mut summary, records, .. }: Parked) -> Parked {
    if ParkedState::PENDING.contains(&summary.state) {
        summary.state = ParkedState::Discarded;
    }
    (summary.key, summary.message) = (None, "erased".into());
    let record = Record {
        key: None,
        value: None,
        headers: Default::default(),
        correction: None,
        ..records[records.len() - 1].clone()
    };
    Parked { summary, key_hash: None, group_hash: None, records: vec![record] }
}
