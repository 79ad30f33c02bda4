//! Where some records would go and whether their tables can take them. Nothing is written.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::edit::Edit;
use super::route::{NOWHERE, Router};
use super::{Rulebook, TableRules};
use crate::ledger::Ledger;
use crate::model::{Case, Change, Entry, Fault, Operation, SourceTable, Table, TableName, Type};
use crate::target::{Capabilities, Result, Target};

pub struct Preview {
    pub source: SourceTable,
    pub topic: Arc<str>,
    pub rules: Arc<TableRules>,
    pub label: String,
    pub name: TableName,
    /// `None` if the target has no such table.
    pub table: Option<Table>,
    pub key: Vec<String>,
    pub faults: Vec<Fault>,
    /// What will happen, or is worth knowing, and is no fault.
    pub notes: BTreeSet<String>,
    /// Records of it have been seen. Otherwise only the topology or a topic's name speaks of it.
    pub is_seen: bool,
}

/// Covers the tables of the samples, those that the ledger knows, those that the topics are named
/// after, and those that the topology lists.
pub async fn preview(
    rulebook: &Arc<Rulebook>,
    ledger: Option<&Ledger>,
    target: &mut dyn Target,
    samples: &[Entry],
    topics: &[Arc<str>],
) -> Result<Vec<Preview>> {
    let mut router = Router::load(rulebook.clone(), ledger, target).await?;
    let mut previews = BTreeMap::new();
    for (entry, change) in samples.iter().filter_map(|entry| Some((entry, entry.change()?))) {
        let topic = &entry.record.origin.partition.topic;
        if let Ok(source) = router.source_of(topic, change) {
            let route = router.route(target, topic, source).await?;
            look(
                &mut router,
                route,
                Some(change).filter(|change| change.operation != Operation::Truncate),
                &mut previews,
            );
        }
    }
    for known in router.known.clone() {
        let route = router.route(target, &known.partition.topic, known.source.into()).await?;
        if !previews.contains_key(&route) {
            look(&mut router, route, None, &mut previews);
        }
    }
    previews.values_mut().for_each(|preview| preview.is_seen = true);

    let is_read =
        |topic: &Arc<str>| samples.iter().any(|entry| entry.record.origin.partition.topic == *topic);
    let by_topic =
        topics.iter().filter(|topic| !is_read(topic)).map(|topic| (topic.clone(), SourceTable::guess(topic)));
    let listed = rulebook.tables.iter().map(|rules| (Arc::from(""), rules.source()));
    for (topic, source) in by_topic.chain(listed).collect::<Vec<_>>() {
        if !router.routes.iter().any(|route| route.source.is(&source)) {
            let route = router.route(target, &topic, source.into()).await?;
            look(&mut router, route, None, &mut previews);
        }
    }
    Ok(previews.into_values().collect())
}

fn look(router: &mut Router, index: usize, change: Option<&Change>, previews: &mut BTreeMap<usize, Preview>) {
    if let Some(change) = change {
        router.meet(index, change);
        router.learn_fields();
    }
    let key = router.key_for(index, change);
    let has_types = change
        .and_then(Change::image)
        .is_none_or(|image| image.shape.fields.iter().all(|field| field.kind.is_some()));
    let Capabilities { stores_documents, .. } = *router.capabilities();
    let (may_add, may_create) = (
        router.rulebook.extends && has_types && !stores_documents,
        router.rulebook.extends
            && (has_types || stores_documents)
            && router.may_create(router.routes[index].destination),
    );
    let route = &mut router.routes[index];
    if route.destination == NOWHERE {
        return;
    }
    let destination = &mut router.destinations[route.destination];
    let preview = previews.entry(index).or_insert_with(|| Preview {
        source: (*route.source).clone(),
        topic: route.topic.clone(),
        rules: route.rules.clone(),
        label: destination.label.clone(),
        name: destination.table.name.clone(),
        table: destination.exists().then(|| destination.table.clone()),
        key: Vec::new(),
        faults: Vec::new(),
        notes: BTreeSet::new(),
        is_seen: false,
    });
    let fault = match (route.fault.clone(), key) {
        (Some(fault), _) => Some(fault),
        (None, Err(fault)) => Some(*fault),
        (None, Ok(key)) => {
            if !key.columns.is_empty() {
                preview.key = key
                    .columns
                    .iter()
                    .map(|column| destination.table.columns[*column].name.clone())
                    .collect();
            }
            let ignores_case = |column: &usize| {
                matches!(
                    destination.table.columns[*column].kind,
                    Type::Text { case: Case::Ignored | Case::IgnoredInAscii, .. }
                )
            };
            if key.columns.iter().any(ignores_case) {
                preview.notes.insert(format!("the key of `{}` ignores case, so rows of the source that differ only in that are one row there", destination.label));
            }
            if stores_documents && !key.is_unique && !key.columns.is_empty() {
                preview.notes.insert(format!(
                    "`{}` has no unique index on {}, so each change may scan it",
                    destination.label,
                    preview.key.join(", ")
                ));
            }
            destination.set_key(key);
            change.and_then(|change| Edit::of(change, route, destination).err()).map(|fault| *fault)
        }
    };
    match fault {
        Some(fault) if fault.code == "no_table" && may_create => {
            _ = preview.notes.insert(format!("`{}` will be created", preview.label))
        }
        Some(fault) if fault.code == "no_column" && may_add => {
            _ = preview.notes.insert(format!("`{}` will get more columns", preview.label))
        }
        fault => preview.faults.extend(fault.filter(|fault| !preview.faults.contains(fault))),
    }
}
