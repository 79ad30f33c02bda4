//! What the cluster lets this user do. `None` means that it does not tell.

use std::collections::BTreeMap;
use std::time::Duration;

use rdkafka::Offset;
use rdkafka::admin::{AdminOptions, NewTopic, TopicReplication};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaResult;
use rdkafka::producer::{BaseProducer, Producer};

use super::client::partition_list;
use super::cluster::wait;
use super::{Cluster, Right, close_aside};
use crate::model::Partition;
use crate::target::Result;

const TIMEOUT: Duration = Duration::from_secs(5);

impl Cluster {
    /// Of the topics that exist and that `wanted` says yes to.
    pub fn rights(&self, wanted: impl Fn(&str) -> bool) -> Result<BTreeMap<String, Option<Vec<Right>>>> {
        Ok(self
            .describe(&self.partitions(wanted)?, true)?
            .into_iter()
            .map(|(topic, described)| (topic, described.rights))
            .collect())
    }

    pub fn may_create(&self, topic: &str) -> Option<bool> {
        let (admin, new) = (self.admin().ok()?, NewTopic::new(topic, 1, TopicReplication::Fixed(-1)));
        let tried =
            wait(admin.create_topics(
                [&new],
                &AdminOptions::new().validate_only(true).request_timeout(Some(TIMEOUT)),
            ));
        close_aside(admin);
        Some(tried.ok()?.pop()?.is_ok())
    }

    /// Whether it may use a transactional id and a group that start with the task's name. Its own would fence a member.
    pub fn try_transaction(&self, readable: Option<&Partition>) -> (Option<bool>, Option<bool>) {
        let name = format!("{}.check", self.settings.task);
        let clients = self
            .settings
            .transactional_producer(&name)
            .create()
            .ok()
            .zip(self.settings.reader(&name).create().ok());
        let Some((producer, group)): Option<(BaseProducer, BaseConsumer)> = clients else {
            return (None, None);
        };
        let is_allowed = |tried: KafkaResult<()>, refusal: &str| match tried {
            Ok(()) => Some(true),
            Err(error) => format!("{:?}", error.rdkafka_error_code()).contains(refusal).then_some(false),
        };
        let may_transact = is_allowed(producer.init_transactions(TIMEOUT), "AuthorizationFailed");
        let may_join = readable.filter(|_| may_transact == Some(true)).and_then(|partition| {
            let (offsets, metadata) =
                (partition_list([(partition, Offset::Offset(0))]), group.group_metadata()?);
            let sent = producer
                .begin_transaction()
                .and_then(|()| producer.send_offsets_to_transaction(&offsets, &metadata, TIMEOUT));
            _ = producer.abort_transaction(TIMEOUT);
            is_allowed(sent, "GroupAuthorizationFailed")
        });
        close_aside((producer, group));
        (may_transact, may_join)
    }
}
