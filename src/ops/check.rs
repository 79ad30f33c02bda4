//! Holds a topology against its cluster and its target. It writes nothing.

use super::access::{self, Need};
use std::sync::Arc;

use crate::apply::{self, Preview, TableRules};
use crate::kafka::blocking;
use crate::ledger::Log;
use crate::member::{first_start, kafka_source};
use crate::model::Failure;
use crate::policy::{Mode, NotNullCheck, Setting};
use crate::source::{Extents, KafkaSource, Source};
use crate::target::Result;
use crate::topology::Topology;

#[derive(Default)]
pub struct Checked {
    /// What could not be reached.
    pub failures: Vec<String>,
    pub problems: Vec<String>,
    pub notes: Vec<String>,
    pub tables: Vec<TablePolicy>,
    pub needs: Vec<Need>,
}

pub struct TablePolicy {
    pub heading: String,
    pub settings: Vec<Setting>,
}

pub async fn check(topology: &Topology, is_offline: bool) -> Checked {
    let mut checked = Checked::default();
    let mut previews = Vec::new();
    if topology.kafka.is_none() {
        checked.notes.push("there are no `source.brokers`, so this topology runs only with --input".into());
    }
    if topology.rulebook.framing.is_some() {
        checked.notes.push(
            "source transactions are kept whole, so one member is active and the others stand by".into(),
        );
    } else if topology.rulebook.apply.mode == Mode::Transactional {
        checked.notes.push("nothing marks the source's transactions, so readers may see part of one; see `source.transaction_topic`".into());
    }
    if !is_offline {
        if let Some(registry) = &topology.registry {
            registry.reach().unwrap_or_else(|failure| checked.failed(failure))
        }
        let kafka = checked.reach_kafka(topology).await.unwrap_or_else(|failure| checked.failed(failure));
        previews =
            checked.reach_target(topology, kafka).await.unwrap_or_else(|failure| checked.failed(failure));
    }
    let unmet = checked.needs.iter().filter(|need| need.is_met == Some(false));
    checked.problems.extend(unmet.map(|Need { what, on, .. }| format!("this user needs {what} on {on}")));
    let wants_check = topology.address.wants_not_null_check();
    let policy = |heading: String, rules: &TableRules, preview: Option<&Preview>| {
        let mut settings = rules.errors.settings.clone();
        let is_on = rules.policy().checks_not_null(wants_check);
        for setting in settings.iter_mut().filter(|setting| setting.key == "check_not_null") {
            if rules.policy().check_not_null == NotNullCheck::Endpoint {
                setting.value += if is_on { ": on for this target" } else { ": off for this target" };
            }
            if is_on
                && preview
                    .and_then(|p| p.table.as_ref())
                    .is_some_and(|table| table.columns.iter().all(|c| c.nullable))
            {
                setting.value += ", but the table has nothing to check against";
            }
        }
        TablePolicy { heading, settings }
    };
    for preview in previews.iter().filter(|preview| preview.table.is_some()) {
        let key =
            if preview.key.is_empty() { "the record's key, if any".into() } else { preview.key.join(", ") };
        checked.tables.push(policy(
            format!("{} -> {} (key: {key})", preview.source, preview.label),
            &preview.rules,
            Some(preview),
        ));
    }
    for rules in &topology.rulebook.tables {
        if rules.settings.skip {
            checked.notes.push(format!("`{}` is skipped", rules.name));
        } else if !previews
            .iter()
            .any(|preview| preview.table.is_some() && Arc::ptr_eq(&preview.rules, rules))
        {
            checked.tables.push(policy(rules.name.clone(), rules, None));
        }
    }
    checked.tables.push(policy("any other table".into(), &topology.rulebook.unlisted, None));
    checked
}

impl Checked {
    fn failed<T: Default>(&mut self, failure: Failure) -> T {
        match failure {
            Failure::Misconfigured(problem) => self.problems.push(problem),
            failure => self.failures.push(failure.to_string()),
        }
        T::default()
    }

    async fn reach_kafka(&mut self, topology: &Topology) -> Result<Option<(Arc<KafkaSource>, Extents)>> {
        if topology.kafka.is_none() {
            return Ok(None);
        }
        let source = kafka_source(topology)?;
        let asked = source.clone();
        let extents = blocking(move || asked.extents(&asked.partitions()?)).await?;
        let partitions = Vec::from_iter(extents.keys().cloned());
        topology.rulebook.framing.iter().try_for_each(|framing| framing.check(&partitions))?;
        let topics = || extents.keys().map(|partition| &*partition.topic);
        for name in topology.subscription.names.iter().filter(|name| !topics().any(|topic| topic == *name)) {
            self.problems
                .push(format!("source.topics: `{name}` does not exist, or this user may not see it"));
        }
        for pattern in topology
            .subscription
            .patterns
            .iter()
            .filter(|pattern| !topics().any(|topic| pattern.is_match(topic)))
        {
            self.notes.push(format!("no topic matches `{pattern}` yet"));
        }
        Ok(Some((source, extents)))
    }

    async fn reach_target(
        &mut self,
        topology: &Topology,
        kafka: Option<(Arc<KafkaSource>, Extents)>,
    ) -> Result<Vec<Preview>> {
        let target = &mut *topology.connector.connect().await?;
        let ledger = topology.ledger.exists(target).await?.then_some(&topology.ledger);
        let previews = match &kafka {
            Some((source, extents)) => first_start::survey(topology, source, extents, target)
                .await
                .map_err(|failure| self.failed::<()>(failure))
                .ok(),
            None => None,
        };
        let previews = match previews {
            Some(previews) => previews,
            None => apply::preview(&topology.rulebook, ledger, target, &[], &[]).await?,
        };
        if topology.rulebook.extends && !target.capabilities().widens {
            self.notes.push(format!(
                "{} cannot widen a type, so a value that does not fit is an exception",
                topology.address
            ));
        }
        for preview in &previews {
            // A topic's name is only a hint: one for heartbeats has no table.
            let is_certain = preview.is_seen || !preview.rules.name.is_empty();
            let list = if is_certain { &mut self.problems } else { &mut self.notes };
            list.extend(preview.faults.iter().map(|fault| fault.message.clone()));
            self.notes.extend(preview.notes.iter().cloned());
        }
        let is_made = ledger.is_some() || target.describe(&topology.ledger.tables()[0].name).await?.is_some();
        self.needs = access::of_target(topology, target, &previews, is_made).await?;
        let Some((source, extents)) = kafka else { return Ok(previews) };
        let (cluster, known, tables) = (
            source.cluster.clone(),
            extents.clone(),
            Vec::from_iter(previews.iter().map(|preview| preview.label.clone())),
        );
        self.needs.extend(blocking(move || access::of_kafka(&cluster, &known, &tables)).await?);
        let cursors = match ledger {
            Some(ledger) => ledger.cursors(target, Log::Kafka).await?,
            None => Default::default(),
        };
        if !cursors.is_empty() {
            self.failures.extend(source.verify(&cursors, &extents)?);
        } else if let Some(start) = topology.start.clone() {
            blocking(move || source.offsets_at(&start, &extents))
                .await
                .unwrap_or_else(|failure| self.failed(failure));
        } else {
            let filled = first_start::filled_tables(&previews, target).await?;
            self.problems.extend((!filled.is_empty()).then(|| first_start::start_is_needed(&filled)));
        }
        Ok(previews)
    }
}
