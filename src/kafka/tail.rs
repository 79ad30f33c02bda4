//! Reads given partitions from given offsets. It is in no group, so it may be left unpolled for
//! as long as the target needs, and librdkafka's own queue bounds the memory.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use foldhash::HashSet;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{Message, Offset};

use super::client::{self, Context, offsets_in, partition_list};
use super::{KafkaSettings, Result, ffi};
use crate::model::{Failure, Headers, Origin, Partition, Record, Value};

/// Records are copied into shared buffers of this size, which saves three allocations for each.
const BUFFER_BYTES: usize = 256 * 1024;

pub enum Polled {
    Record(Record),
    /// Everything before these offsets has been delivered. Transaction markers, aborted records
    /// and compaction leave offsets that no record has.
    Passed(BTreeMap<Partition, i64>),
    Nothing,
    /// Only a dump ends.
    End,
}

pub struct Tail {
    consumer: BaseConsumer<Context>,
    topics: HashSet<Arc<str>>,
    buffer: BytesMut,
    has_met_an_end: bool,
}

impl Tail {
    pub fn new(settings: &KafkaSettings, from: &BTreeMap<Partition, i64>) -> Result<Self> {
        let consumer = client::create(&settings.reader(&settings.task), Context::default())?;
        let mut tail =
            Self { consumer, topics: HashSet::default(), buffer: BytesMut::new(), has_met_an_end: false };
        tail.add(from)?;
        Ok(tail)
    }

    pub fn add(&mut self, from: &BTreeMap<Partition, i64>) -> Result<()> {
        self.topics.extend(from.keys().map(|partition| partition.topic.clone()));
        let list =
            partition_list(from.iter().map(|(partition, offset)| (partition, Offset::Offset(*offset))));
        self.consumer.incremental_assign(&list).map_err(|error| self.failure(&error))
    }

    pub fn set_paused(&self, partition: &Partition, is_paused: bool) -> Result<()> {
        let list = partition_list([(partition, Offset::Invalid)]);
        if is_paused { self.consumer.pause(&list) } else { self.consumer.resume(&list) }
            .map_err(|error| self.failure(&error))
    }

    pub fn poll(&mut self, wait: Duration) -> Result<Polled> {
        self.poll_sharing(wait, |_, _| None)
    }

    /// Waits a moment for a record, and keeps `next` at the offsets that are still to come.
    pub fn next_record(&mut self, next: &mut BTreeMap<Partition, i64>) -> Result<Option<Record>> {
        match self.poll(Duration::from_millis(200))? {
            Polled::Record(record) => {
                next.insert(record.origin.partition.clone(), record.origin.offset + 1);
                return Ok(Some(record));
            }
            Polled::Passed(offsets) => next.extend(offsets),
            Polled::Nothing | Polled::End => {}
        }
        Ok(None)
    }

    /// `known_start` is given the topic and the value. What it returns is not copied again.
    pub fn poll_sharing(
        &mut self,
        wait: Duration,
        known_start: impl Fn(&str, &[u8]) -> Option<Arc<str>>,
    ) -> Result<Polled> {
        use RDKafkaErrorCode::*;
        let message = match self.consumer.poll(if self.has_met_an_end { Duration::ZERO } else { wait }) {
            Some(Ok(message)) => message,
            None if std::mem::take(&mut self.has_met_an_end) => {
                let positions = self.consumer.position().map_err(|error| self.failure(&error))?;
                return Ok(Polled::Passed(offsets_in(&positions)));
            }
            None => return Ok(Polled::Nothing),
            Some(Err(KafkaError::PartitionEOF(_))) => {
                self.has_met_an_end = true;
                return Ok(Polled::Nothing);
            }
            // librdkafka reconnects by itself. It also looks for the group's coordinator, which reading does not need.
            Some(Err(KafkaError::MessageConsumption(
                BrokerTransportFailure
                | AllBrokersDown
                | Resolve
                | OperationTimedOut
                | GroupAuthorizationFailed,
            ))) => {
                self.consumer.context().forget_trouble();
                return Ok(Polled::Nothing);
            }
            Some(Err(error)) => return Err(self.failure(&error)),
        };
        let topic = self.topics.get(message.topic()).expect("only these are read").clone();
        let shared = message.payload().and_then(|value| known_start(&topic, value));
        let (buffer, start) = (&mut self.buffer, shared.as_ref().map_or(0, |shared| shared.len()));
        let needed = message.key_len() + message.payload_len() - start;
        if buffer.capacity() < needed {
            *buffer = BytesMut::with_capacity(needed.max(BUFFER_BYTES));
        }
        let mut copy = |bytes: &[u8]| -> Bytes {
            buffer.extend_from_slice(bytes);
            buffer.split().freeze()
        };
        let key = message.key().map(&mut copy);
        let value = message.payload().map(|value| Value { shared, own: copy(&value[start..]) });
        ffi::each_header(&message, |name, value| Headers::append(buffer, name, value));
        Ok(Polled::Record(Record {
            origin: Origin {
                partition: Partition { topic, index: message.partition() },
                offset: message.offset(),
                row: 0,
            },
            timestamp: message.timestamp().to_millis(),
            key,
            value,
            correction: None,
            headers: Headers(if buffer.is_empty() { Bytes::new() } else { buffer.split().freeze() }),
        }))
    }

    fn failure(&self, error: &KafkaError) -> Failure {
        self.consumer.context().failure("read from Kafka", error)
    }
}
