//! Removes one row's data from what Sluicegate keeps.

use std::collections::BTreeSet;

use serde_json::Value;

use super::table_named;
use crate::format::Decoder;
use crate::ledger::{ExceptionFilter, Lane, Parked, ParkedState, Summary};
use crate::member::csv_file;
use crate::model::{Content, Failure, Record, TableName};
use crate::target::{Result, Target};
use crate::topology::Topology;

pub struct Erased {
    pub exceptions: usize,
    /// How many of them had not been applied, and now never will be.
    pub discarded: usize,
    pub has_lost_delete: bool,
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
    let routes = ledger.routes(target).await?;
    let routes: Vec<_> = routes.iter().filter(|route| route.table == filter.tables[0]).collect();
    let settings: Vec<_> =
        routes.iter().map(|route| &topology.rulebook.rules_for(&route.source).settings).collect();
    let declared_key = settings.first().map_or(&[][..], |settings| &settings.key);
    let wanted = in_columns(parts_of(key), target, &filter.tables[0], declared_key).await?;
    let renames = || settings.iter().flat_map(|settings| &settings.columns.rename);
    let source_name =
        |column: &String| renames().find(|(_, to)| *to == column).map_or(column, |(from, _)| from).clone();
    let in_source: Parts =
        wanted.iter().map(|(column, value)| (source_name(column), value.clone())).collect();
    let (mut found, mut decoder, mut listing) =
        (Vec::new(), topology.rulebook.decoding.decoder(), ledger.listing(target, &filter).await?);
    while let Some(page) = listing.next(ledger, target).await? {
        for parked in page {
            if has_key(&parked.summary, &wanted) || had_key(&parked, &in_source, &mut decoder)? {
                found.push(parked);
            }
        }
    }
    let slots: Vec<_> = found
        .extract_if(.., |parked| parked.summary.state.is_pending())
        .map(|parked| parked.summary.slot)
        .collect();
    let pending = ledger.pending_at(target, &slots).await?;
    if pending.len() < slots.len() {
        return Err(Failure::Stale);
    }
    let unapplied: Vec<_> = pending.iter().map(|parked| parked.summary.operation).collect();
    found.extend(pending);
    let ids: Vec<_> = found.iter().map(|parked| parked.summary.id.clone()).collect();
    ledger.rewrite(target, found, emptied).await?;
    // The file outlives the ledger's closed exceptions, so its lines are found by their rows too.
    let is_the_rows = |id: &str, table: &str, row: &str| {
        ids.iter().any(|known| known == id) || (table == filter.tables[0] && holds(row, &in_source))
    };
    let lines = topology.error_file.as_deref().map_or(Ok(0), |path| csv_file::erase(path, is_the_rows));
    let lines = lines.map_err(|error| {
        Failure::Fatal(format!("the ledger is clean, but the error file cannot be written: {error}"))
    })?;

    let topics: BTreeSet<_> = routes.iter().map(|route| &*route.partition.topic).collect();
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
    let has_lost_delete = unapplied.iter().flatten().any(|operation| operation.removes());
    Ok(Erased { exceptions: ids.len(), discarded: unapplied.len(), has_lost_delete, lines, copies })
}

/// Columns and their values. A bare value has an empty name.
type Parts = Vec<(String, String)>;

fn parts_of(key: &str) -> Parts {
    let pair =
        |part: &str| part.split_once('=').map(|(name, value)| (name.trim().into(), value.trim().into()));
    match serde_json::from_str(key) {
        Ok(Value::Object(members)) if !members.is_empty() => {
            members.into_iter().map(|(name, value)| (name, plain(&value))).collect()
        }
        _ => key
            .split(',')
            .map(pair)
            .collect::<Option<_>>()
            .unwrap_or_else(|| vec![(String::new(), key.into())]),
    }
}

/// Refuses names that could match nothing, since that would look as if there were nothing to erase.
async fn in_columns(
    mut parts: Parts,
    target: &mut dyn Target,
    label: &str,
    declared_key: &[String],
) -> Result<Parts> {
    let name = target.list_tables().await?.into_iter().find(|name| name.to_string() == label);
    let table = target.describe(&name.unwrap_or(TableName::bare(label))).await?;
    let columns: Vec<_> =
        table.iter().flat_map(|table| &table.columns).map(|column| column.name.clone()).collect();
    let primary_key: Vec<_> =
        table.iter().flat_map(|table| &table.primary_key).map(|column| columns[*column].clone()).collect();
    let key = if primary_key.is_empty() { declared_key } else { &primary_key };
    let known = if key.is_empty() { &columns } else { key };
    for (name, _) in &mut parts {
        match key {
            [only] if name.is_empty() => name.clone_from(only),
            _ if known.contains(name) || (known.is_empty() && !name.is_empty()) => {}
            _ => {
                let advice = format!(
                    "--key: write COLUMN=VALUE, with these columns of `{label}`: {}",
                    known.join(", ")
                );
                return Err(Failure::Misconfigured(advice));
            }
        }
    }
    Ok(parts)
}

fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

fn has_key(summary: &Summary, wanted: &Parts) -> bool {
    summary.key.as_ref().is_some_and(|key| holds(key.get(), wanted))
}

/// After a key change, an exception holds records of the old key.
fn had_key(parked: &Parked, wanted: &Parts, decoder: &mut Decoder) -> Result<bool> {
    if parked.records.len() == 1 && parked.hashes.other_row.is_none() {
        return Ok(false);
    }
    for record in &parked.records {
        if let Content::Change(change) = decoder.decode(record)?
            && [change.key.as_ref(), change.before.as_ref(), change.after.as_ref()]
                .into_iter()
                .flatten()
                .any(|image| holds(&image.to_json(), wanted))
        {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Whether a JSON object has these values.
fn holds(object: &str, wanted: &Parts) -> bool {
    let Ok(Value::Object(members)) = serde_json::from_str(object) else { return false };
    let is_so = |(name, value): &(String, String)| {
        members.iter().any(|(member, found)| member.eq_ignore_ascii_case(name) && plain(found) == *value)
    };
    wanted.iter().all(is_so)
}

/// What is left says only that there was an exception, which keeps the error file from getting it again.
fn emptied(Parked { mut summary, records, .. }: Parked) -> Parked {
    if summary.state.is_pending() {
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
    Parked { summary, hashes: Default::default(), records: vec![record] }
}
