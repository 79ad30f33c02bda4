//! What every client shares: its log, and the last thing that went wrong.

use std::collections::BTreeMap;
use std::sync::Mutex;

use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::topic_partition_list::TopicPartitionListElem;
use rdkafka::{ClientConfig, ClientContext, Offset, TopicPartitionList};

use super::Result;
use crate::model::{Failure, Partition};

/// A call that fails only says that it timed out. The cause comes here, by another way.
#[derive(Default)]
pub struct Context {
    trouble: Mutex<Option<(RDKafkaErrorCode, String)>>,
}

impl ClientContext for Context {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!("librdkafka: {facility} {message}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        use RDKafkaErrorCode::*;
        if let Some(code) =
            error.rdkafka_error_code().filter(|code| !matches!(code, AllBrokersDown | PartitionEOF))
        {
            tracing::debug!("librdkafka: {reason}");
            *self.trouble.lock().expect("never poisoned") = Some((code, reason.into()));
        }
    }
}

impl ConsumerContext for Context {}

impl Context {
    pub(super) fn forget_trouble(&self) {
        self.trouble.lock().expect("never poisoned").take();
    }

    pub(super) fn failure(&self, doing: &str, error: &KafkaError) -> Failure {
        let advice = "check the settings under source.kafka";
        match self.trouble.lock().expect("never poisoned").take() {
            Some((code, reason))
                if code == RDKafkaErrorCode::Authentication
                    || reason.contains("certificate verify failed") =>
            {
                Failure::Fatal(format!("cannot {doing}: {reason}; {advice}"))
            }
            Some((_, reason)) => Failure::Outage(format!("cannot {doing}: {reason}")),
            None => Failure::Outage(format!("cannot {doing}: {error}")),
        }
    }
}

pub(super) fn create<C: ClientContext, T: FromClientConfigAndContext<C>>(
    config: &ClientConfig,
    context: C,
) -> Result<T> {
    config.create_with_context(context).map_err(|error| {
        // Its own text would quote the value, which may be a password.
        let reason =
            if let KafkaError::ClientConfig(_, reason, ..) = error { reason } else { error.to_string() };
        Failure::Misconfigured(format!(
            "cannot set up a Kafka client: {reason}; check the settings under source.kafka"
        ))
    })
}

pub(super) fn partition_list<'a>(
    offsets: impl IntoIterator<Item = (&'a Partition, Offset)>,
) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    for (partition, offset) in offsets {
        list.add_partition(&partition.topic, partition.index).set_offset(offset).expect("not negative");
    }
    list
}

/// Leaves out the partitions that have no offset.
pub(super) fn offsets_in(list: &TopicPartitionList) -> BTreeMap<Partition, i64> {
    let entry = |element: &TopicPartitionListElem| match element.offset() {
        Offset::Offset(offset) => Some((Partition::new(element.topic(), element.partition()), offset)),
        _ => None,
    };
    list.elements().iter().filter_map(entry).collect()
}

/// Closing a client takes a tenth of a second or more, and nothing depends on it.
pub fn close_aside(client: impl Send + 'static) {
    std::thread::spawn(move || drop(client));
}
