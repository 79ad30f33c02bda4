//! Producers: a transactional one for the outbox, and a plain one for what cannot wait for the ledger.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{
    BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext, ThreadedProducer,
};
use rdkafka::{ClientContext, Message as _, Offset};

use super::client::{self, Context, partition_list};
use super::{Cluster, Result, close_aside};
use crate::ledger::{Lane, Message};
use crate::model::{Failure, Partition};

const TIMEOUT: Duration = Duration::from_secs(15);

pub enum PostError {
    TooLarge,
    Other(Failure),
}

/// Publishes messages together with a receipt for them. A lane has one transactional id in the whole
/// group, so opening it fences any earlier producer and settles what that left in doubt.
/// After any error it must be replaced.
pub struct Post {
    producer: BaseProducer<Deliveries>,
    /// The receipt is kept as this group's offset in the control topic.
    group: BaseConsumer<Context>,
    anchor: Partition,
}

impl Post {
    /// Also returns the last receipt that was committed.
    pub fn open(cluster: &Cluster, lane: Lane) -> Result<(Self, String)> {
        let id = format!("{}.outbox.{lane}", cluster.settings.task);
        let post = Self {
            producer: client::create(&cluster.settings.transactional_producer(&id), Deliveries::default())?,
            group: client::create(&cluster.settings.reader(&id), Context::default())?,
            anchor: Partition::new(&cluster.own.control, 0),
        };
        let receipt = post.producer.init_transactions(TIMEOUT).and_then(|()| {
            let committed =
                post.group.committed_offsets(partition_list([(&post.anchor, Offset::Invalid)]), TIMEOUT)?;
            let element = &committed.elements()[0];
            element.error().map(|()| element.metadata().to_owned())
        });
        match receipt {
            Ok(receipt) => Ok((post, receipt)),
            Err(error) => {
                close_aside(post);
                Err(Failure::Outage(format!("cannot begin Kafka transactions as `{id}`: {error}")))
            }
        }
    }

    pub fn send(&self, messages: &[Message], receipt: &str) -> std::result::Result<(), PostError> {
        let Err(error) = self.transact(messages, receipt) else { return Ok(()) };
        let refused = self.producer.context().refused.lock().expect("never poisoned").take();
        // Until it is aborted, the transaction holds up everyone who reads the topic.
        _ = self.producer.abort_transaction(Duration::from_secs(1));
        let (topic, error) =
            refused.unwrap_or_else(|| (messages.first().map_or(String::new(), |m| m.topic.clone()), error));
        Err(match error.rdkafka_error_code() {
            Some(RDKafkaErrorCode::MessageSizeTooLarge | RDKafkaErrorCode::MessageBatchTooLarge) => {
                PostError::TooLarge
            }
            _ => PostError::Other(Failure::Outage(format!("cannot publish to `{topic}`: {error}"))),
        })
    }

    fn transact(&self, messages: &[Message], receipt: &str) -> std::result::Result<(), KafkaError> {
        self.producer.begin_transaction()?;
        for message in messages {
            self.producer.send(record(message)).map_err(|(error, _)| error)?;
        }
        // `flush` would sleep a tenth of a second at a time.
        let began = Instant::now();
        while self.producer.in_flight_count() > 0 && began.elapsed() < TIMEOUT {
            self.producer.poll(Duration::from_millis(1));
        }
        let offsets = partition_list([(&self.anchor, Offset::Offset(0))]);
        offsets.elements()[0].set_metadata(receipt);
        let group = self.group.group_metadata().expect("it has a group");
        self.producer.send_offsets_to_transaction(&offsets, &group, TIMEOUT)?;
        self.producer.commit_transaction(TIMEOUT)
    }
}

/// Sends at most once, and never waits.
pub struct Announcer(ThreadedProducer<Deliveries>);

impl Announcer {
    pub fn new(cluster: &Cluster) -> Result<Self> {
        client::create(&cluster.settings.producer(), Deliveries::default()).map(Self)
    }

    pub fn send(&self, message: &Message) {
        _ = self.0.send(record(message));
    }
}

fn record(message: &Message) -> BaseRecord<'_, [u8], [u8]> {
    let headers = message.headers.iter().fold(OwnedHeaders::new(), |headers, (name, value)| {
        headers.insert(Header { key: &String::from_utf8_lossy(&name), value: value.as_deref() })
    });
    let record = BaseRecord::to(&message.topic).headers(headers);
    BaseRecord { key: message.key.as_deref(), payload: message.value.as_deref(), ..record }
}

#[derive(Default)]
struct Deliveries {
    log: Context,
    /// The first message that failed: its topic and the reason.
    refused: Mutex<Option<(String, KafkaError)>>,
}

impl ClientContext for Deliveries {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.log.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.log.error(error, reason);
    }
}

impl ProducerContext for Deliveries {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        if let Err((error, message)) = result {
            self.refused
                .lock()
                .expect("never poisoned")
                .get_or_insert_with(|| (message.topic().into(), error.clone()));
        }
    }
}
