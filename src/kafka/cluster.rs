//! Questions to the cluster: its topics, their offsets and their settings.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use rdkafka::Offset;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseProducer, Producer};

use super::client::{self, Context, offsets_in, partition_list};
use super::{KafkaSettings, OwnTopics, Result, Subscription, ffi};
use crate::kafka::close_aside;
use crate::model::{Extent, Failure, Partition};

const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Copy)]
pub enum Moment {
    First,
    /// After the last record that a `read_committed` consumer can see.
    End,
    At(Timestamp),
}

pub struct Cluster {
    pub settings: KafkaSettings,
    pub own: OwnTopics,
    client: BaseConsumer<Context>,
}

impl Cluster {
    pub fn new(settings: &KafkaSettings, own: &OwnTopics) -> Result<Self> {
        let mut config = settings.reader("");
        let client = client::create(config.remove("group.id"), Context::default())?;
        Ok(Self { settings: settings.clone(), own: own.clone(), client })
    }

    /// Those of the topics that `wanted` says yes to.
    pub fn partitions(&self, wanted: impl Fn(&str) -> bool) -> Result<Vec<Partition>> {
        // A short first try, so that a wrong password or address is told at once.
        let metadata = self.client.fetch_metadata(None, TIMEOUT / 5).or_else(|error| {
            match self.failure("reach Kafka", &error) {
                Failure::Outage(cause) if !cause.contains("refused") => {
                    self.client.fetch_metadata(None, TIMEOUT).map_err(|_| Failure::Outage(cause))
                }
                failure => Err(failure),
            }
        })?;
        self.serve_events();
        self.client.context().forget_trouble();
        let topics = metadata.topics().iter().filter(|topic| wanted(topic.name()));
        let partitions =
            topics.flat_map(|topic| topic.partitions().iter().map(|p| Partition::new(topic.name(), p.id())));
        Ok(partitions.collect::<BTreeSet<_>>().into_iter().collect())
    }

    pub fn subscribed(&self, subscription: &Subscription) -> Result<Vec<Partition>> {
        self.partitions(|topic| subscription.takes(topic, &self.own))
    }

    /// A partition with no record as late as the moment is left out.
    pub fn offsets(&self, partitions: &[Partition], moment: Moment) -> Result<BTreeMap<Partition, i64>> {
        if partitions.is_empty() {
            return Ok(BTreeMap::new());
        }
        let time = match moment {
            Moment::First => Offset::Beginning,
            Moment::End => Offset::End,
            Moment::At(time) => Offset::Offset(time.as_millisecond().max(0)),
        };
        let found =
            self.client.offsets_for_times(partition_list(partitions.iter().map(|p| (p, time))), TIMEOUT);
        let checked = found.and_then(|list| {
            list.elements().iter().try_for_each(|element| element.error()).map(|()| offsets_in(&list))
        });
        checked.map_err(|error| self.failure("read offsets from Kafka", &error))
    }

    pub fn extents(&self, partitions: &[Partition]) -> Result<BTreeMap<Partition, Extent>> {
        if partitions.is_empty() {
            return Ok(BTreeMap::new());
        }
        let (firsts, ends) =
            (self.offsets(partitions, Moment::First)?, self.offsets(partitions, Moment::End)?);
        let ids = self.topic_ids(partitions)?;
        let extent = |partition: &Partition| {
            let topic_id = ids.get(&*partition.topic).cloned().unwrap_or_default();
            Some((
                partition.clone(),
                Extent { first: *firsts.get(partition)?, end: *ends.get(partition)?, topic_id },
            ))
        };
        partitions.iter().map(extent).collect::<Option<_>>().ok_or_else(silent)
    }

    pub fn topic_ids<'a>(
        &self,
        partitions: impl IntoIterator<Item = &'a Partition>,
    ) -> Result<BTreeMap<String, String>> {
        Ok(self
            .describe(partitions, false)?
            .into_iter()
            .map(|(topic, described)| (topic, described.id))
            .collect())
    }

    pub(super) fn describe<'a>(
        &self,
        partitions: impl IntoIterator<Item = &'a Partition>,
        wants_rights: bool,
    ) -> Result<BTreeMap<String, ffi::Description>> {
        let topics = Vec::from_iter(
            partitions.into_iter().map(|partition| &*partition.topic).collect::<BTreeSet<_>>(),
        );
        let Some(first) = topics.first() else { return Ok(BTreeMap::new()) };
        // By default the controller is asked, and the in-process broker has none.
        let metadata = self.client.fetch_metadata(Some(first), TIMEOUT).map_err(|_| silent())?;
        let leader = metadata
            .topics()
            .first()
            .and_then(|topic| topic.partitions().first())
            .ok_or_else(silent)?
            .leader();
        ffi::describe_topics(self.client.client(), leader, &topics, wants_rights, TIMEOUT).ok_or_else(silent)
    }

    /// The offsets that a consumer group has committed.
    pub fn committed(&self, group: &str, partitions: &[Partition]) -> Result<BTreeMap<Partition, i64>> {
        let consumer: BaseConsumer<_> = client::create(&self.settings.reader(group), Context::default())?;
        let found = consumer
            .committed_offsets(partition_list(partitions.iter().map(|p| (p, Offset::Invalid))), TIMEOUT);
        found
            .map(|list| offsets_in(&list))
            .map_err(|error| self.failure(&format!("read the offsets of `{group}`"), &error))
    }

    /// Creates those of the task's own topics that are missing.
    pub fn ensure(&self, topics: &[&str]) -> Result<()> {
        let existing = self.partitions(|topic| topics.contains(&topic))?;
        let missing: Vec<_> =
            topics.iter().filter(|topic| !existing.iter().any(|p| *p.topic == ***topic)).collect();
        if missing.is_empty() {
            return Ok(());
        }
        let configurations: Vec<_> = missing.iter().map(|topic| self.own.configuration(topic)).collect();
        let new: Vec<_> = (missing.iter().zip(&configurations))
            .map(|(name, configuration)| NewTopic {
                config: configuration.iter().map(|(key, value)| (*key, value.as_str())).collect(),
                ..NewTopic::new(name, 1, TopicReplication::Fixed(-1))
            })
            .collect();
        let options =
            AdminOptions::new().request_timeout(Some(TIMEOUT / 2)).operation_timeout(Some(TIMEOUT / 2));
        let admin = self.admin()?;
        let created = wait(admin.create_topics(&new, &options));
        close_aside(admin);
        let refusal = match created {
            Err(error) => error.to_string(),
            Ok(results) => {
                let mut codes = results.into_iter().filter_map(|result| result.err()).map(|(_, code)| code);
                let Some(code) = codes.find(|code| *code != RDKafkaErrorCode::TopicAlreadyExists) else {
                    return Ok(());
                };
                code.to_string()
            }
        };
        // Some clusters have no such call, and create a topic when a producer asks about it.
        let producer: BaseProducer =
            self.settings.producer().create().map_err(|e| self.failure("create topics", &e))?;
        for topic in missing {
            let metadata = producer.client().fetch_metadata(Some(topic), TIMEOUT);
            if !metadata.is_ok_and(|metadata| metadata.topics().iter().all(|topic| topic.error().is_none())) {
                return Err(Failure::Outage(format!(
                    "cannot create the topic `{topic}` ({refusal}); create it, or allow that"
                )));
            }
        }
        Ok(())
    }

    /// How long a topic keeps its records. `None` if that is for ever, or cannot be learnt.
    pub fn retention(&self, topic: &str) -> Option<Duration> {
        let options = AdminOptions::new().request_timeout(Some(TIMEOUT / 5));
        let admin = self.admin().ok()?;
        let described = wait(admin.describe_configs([&ResourceSpecifier::Topic(topic)], &options));
        close_aside(admin);
        let configuration = described.ok()?.pop()?.ok()?;
        let value = |name| configuration.get(name)?.value.as_deref();
        value("cleanup.policy").filter(|policy| policy.contains("delete"))?;
        value("retention.ms")?.parse().ok().map(Duration::from_millis)
    }

    pub(super) fn admin(&self) -> Result<AdminClient<Context>> {
        client::create(&self.settings.base(&[]), Context::default())
    }

    fn failure(&self, doing: &str, error: &KafkaError) -> Failure {
        self.serve_events();
        self.client.context().failure(doing, error)
    }

    fn serve_events(&self) {
        while self.client.poll(Duration::from_millis(1)).is_some() {}
    }
}

fn silent() -> Failure {
    Failure::Outage("cannot read the topics' ids and offsets from Kafka".into())
}

/// The admin client's answers are futures, though its own thread does the work.
pub(super) fn wait<T>(answer: impl Future<Output = T>) -> T {
    tokio::runtime::Handle::current().block_on(answer)
}
