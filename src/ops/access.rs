//! What a task must be allowed to do, for sites where it may not create anything, and whether it is.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::apply::Preview;
use crate::kafka::{Cluster, Right};
use crate::model::Table;
use crate::source::Extents;
use crate::target::{Result, Target};
use crate::topology::Topology;

pub struct Need {
    pub what: String,
    pub on: String,
    /// `None` where that cannot be asked.
    pub is_met: Option<bool>,
}

impl Need {
    fn new(what: &str, on: String, is_met: impl Into<Option<bool>>) -> Self {
        Self { what: what.into(), on, is_met: is_met.into() }
    }
}

/// It blocks. The transaction that it tries holds no record, and is aborted.
pub fn of_kafka(cluster: &Arc<Cluster>, extents: &Extents, tables: &[String]) -> Result<Vec<Need>> {
    let (own, task) = (&cluster.own, &cluster.settings.task);
    let sources: BTreeSet<_> = extents.keys().map(|partition| partition.topic.to_string()).collect();
    let by_table = tables.iter().map(|table| own.letters_of(table));
    let ours: BTreeSet<_> = own
        .fixed()
        .map(String::from)
        .chain(by_table)
        .chain(own.trace.iter().map(|(topic, _)| topic.clone()))
        .collect();
    let rights = cluster.rights(|topic| sources.contains(topic) || ours.contains(topic))?;
    let has = |topic: &String, right| {
        rights.get(topic).and_then(|rights| rights.as_ref().map(|rights| rights.contains(&right)))
    };
    let mut needs: Vec<_> = sources
        .iter()
        .map(|topic| Need::new("Read", format!("the topic `{topic}`"), has(topic, Right::Read)))
        .collect();
    for topic in &ours {
        let on = || format!("the topic `{topic}`");
        match rights.contains_key(topic) {
            true => needs.extend(
                [("Read", Right::Read), ("Write", Right::Write)]
                    .map(|(name, right)| Need::new(name, on(), has(topic, right))),
            ),
            false => {
                let settings: Vec<_> =
                    own.configuration(topic).iter().map(|(name, value)| format!("{name}={value}")).collect();
                needs.push(Need::new(
                    "Create",
                    format!("{}, or have it made with {}", on(), settings.join(", ")),
                    cluster.may_create(topic),
                ));
            }
        }
    }
    let (may_transact, may_join) = cluster.try_transaction(extents.keys().next());
    needs.push(Need::new("Write", format!("transactional ids that start with `{task}`"), may_transact));
    needs.push(Need::new("Read", format!("groups that start with `{task}`"), may_join));
    Ok(needs)
}

pub async fn of_target(
    topology: &Topology,
    target: &mut dyn Target,
    previews: &[Preview],
    has_ledger: bool,
) -> Result<Vec<Need>> {
    let ledger = topology.ledger.tables();
    let mut tables: Vec<&Table> = previews.iter().filter_map(|preview| preview.table.as_ref()).collect();
    tables.extend(ledger.iter().copied().filter(|_| has_ledger));
    let mut needs = Vec::new();
    for table in tables {
        let is_met = target.may_use(table).await?;
        needs.push(Need::new(
            "SELECT, INSERT, UPDATE, DELETE",
            format!("the table `{}`", table.name),
            is_met,
        ));
    }
    for preview in previews.iter().filter(|preview| topology.rulebook.extends && preview.is_seen) {
        let on = format!("the table `{}`, for `schema: extend`", preview.label);
        needs.push(match &preview.table {
            Some(_) => Need::new("ALTER", on, None),
            None => Need::new("CREATE", on, target.may_create(&preview.name).await?),
        });
    }
    if !has_ledger {
        let on = "the ledger's schema, or have the ledger made from `check --ledger-ddl`".into();
        needs.push(Need::new("CREATE", on, target.may_create(&ledger[0].name).await?));
    }
    Ok(needs)
}
