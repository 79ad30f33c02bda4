use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use rdkafka::admin::{
    AdminClient, AdminOptions, AlterConfig, NewPartitions, NewTopic, ResourceSpecifier, TopicReplication,
};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::{Header, Headers, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use super::{eventually, server};
use crate::support::block_on;
use crate::support::records::Sent;

pub const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Received {
    pub offset: i64,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(String, String)>,
}

impl Received {
    /// It must be there once.
    #[track_caller]
    pub fn header(&self, name: &str) -> &str {
        let found: Vec<_> = self.headers.iter().filter(|(found, _)| found == name).collect();
        assert_eq!(found.len(), 1, "{name} in {:?}", self.headers);
        &found[0].1
    }
}

pub fn brokers() -> String {
    server("SLUICEGATE_TEST_KAFKA")
}

pub fn config() -> ClientConfig {
    ClientConfig::new().set("bootstrap.servers", brokers()).clone()
}

pub fn admin() -> AdminClient<DefaultClientContext> {
    config().create().unwrap()
}

fn consumer(group: &str) -> BaseConsumer {
    config()
        .set("group.id", group)
        .set("enable.partition.eof", "true")
        .set("enable.auto.commit", "false")
        .set("fetch.queue.backoff.ms", "10")
        .set("fetch.wait.max.ms", "50")
        .create()
        .unwrap()
}

pub fn create_topic(name: &str, partitions: i32, settings: &[(&str, &str)]) {
    let topic =
        NewTopic { config: settings.into(), ..NewTopic::new(name, partitions, TopicReplication::Fixed(-1)) };
    block_on(admin().create_topics([&topic], &AdminOptions::new())).unwrap().remove(0).unwrap();
    let client = consumer("tests");
    eventually("the topic has its leaders", || {
        (0..partitions).all(|p| client.fetch_watermarks(name, p, TIMEOUT).is_ok())
    });
}

pub fn add_partitions(name: &str, total: i32) {
    block_on(admin().create_partitions([&NewPartitions::new(name, total as usize)], &AdminOptions::new()))
        .unwrap()
        .remove(0)
        .unwrap();
    eventually("the partition has its leader", || {
        consumer("tests").fetch_watermarks(name, total - 1, Duration::from_secs(1)).is_ok()
    });
}

/// As retention would, on partition 0.
pub fn delete_before(name: &str, offset: i64) {
    block_on(admin().delete_records(&offsets(name, 0, Offset::Offset(offset)), &AdminOptions::new()))
        .unwrap();
}

pub fn delete_topic(name: &str) {
    block_on(admin().delete_topics(&[name], &AdminOptions::new())).unwrap().remove(0).unwrap();
}

pub fn configure_topic(name: &str, setting: &str, value: &str) {
    let change = AlterConfig::new(ResourceSpecifier::Topic(name)).set(setting, value);
    block_on(admin().alter_configs([&change], &AdminOptions::new())).unwrap().remove(0).unwrap();
}

pub fn offsets(topic: &str, partition: i32, offset: Offset) -> TopicPartitionList {
    TopicPartitionList::from_topic_map(&HashMap::from([((topic.into(), partition), offset)])).unwrap()
}

pub fn producer() -> BaseProducer {
    config()
        .set("enable.idempotence", "true")
        .set("queue.buffering.max.messages", "0")
        .set("message.max.bytes", "9000000")
        .create()
        .unwrap()
}

pub fn send(producer: &BaseProducer, records: impl IntoIterator<Item = Sent>) {
    for sent in records {
        let headers = sent
            .headers
            .iter()
            .fold(OwnedHeaders::new(), |all, (key, value)| all.insert(Header { key, value: Some(value) }));
        let record = BaseRecord::to(&sent.topic).partition(sent.partition).headers(headers);
        producer
            .send(BaseRecord { key: sent.key.as_deref(), payload: sent.value.as_deref(), ..record })
            .map_err(|(error, _)| error)
            .unwrap();
    }
    producer.flush(TIMEOUT).unwrap();
}

/// Partition 0, as a `read_committed` consumer sees it.
pub fn read(topic: &str) -> Vec<Received> {
    let mut received = Vec::new();
    read_each(topic, 0, |record| received.push(record));
    received
}

pub fn read_each(topic: &str, partition: i32, mut each: impl FnMut(Received)) {
    let consumer = consumer("tests");
    consumer.assign(&offsets(topic, partition, Offset::Beginning)).unwrap();
    loop {
        let message = match consumer.poll(TIMEOUT).expect("the topic can be read") {
            Err(KafkaError::PartitionEOF(_)) => return,
            message => message.unwrap(),
        };
        let header = |header: Header<&[u8]>| {
            (header.key.into(), String::from_utf8_lossy(header.value.unwrap_or_default()).into())
        };
        let headers = message.headers().iter().flat_map(|headers| headers.iter().map(header)).collect();
        each(Received {
            offset: message.offset(),
            key: message.key().map(Vec::from),
            value: message.payload().map(Vec::from),
            headers,
        });
    }
}

/// Its state and its members' ids.
pub fn group(name: &str) -> Option<(String, BTreeSet<String>)> {
    let list = consumer("tests").fetch_group_list(Some(name), TIMEOUT).ok()?;
    let group = list.groups().first()?;
    Some((group.state().into(), group.members().iter().map(|member| member.id().into()).collect()))
}

/// `None` while the broker cannot tell.
pub fn end(topic: &str, partition: i32) -> Option<i64> {
    consumer("tests").fetch_watermarks(topic, partition, Duration::from_secs(2)).ok().map(|(_, end)| end)
}

pub fn commit(group: &str, topic: &str, offset: i64) {
    let consumer = consumer(group);
    eventually("the group takes the offset", || {
        consumer.commit(&offsets(topic, 0, Offset::Offset(offset)), CommitMode::Sync).is_ok()
    });
}

pub fn committed(group: &str, topic: &str) -> Option<i64> {
    let committed = consumer(group).committed_offsets(offsets(topic, 0, Offset::Invalid), TIMEOUT).unwrap();
    committed.elements()[0].offset().to_raw().filter(|offset| *offset >= 0)
}

/// A topology's `source`, from librdkafka properties with spaces between them.
pub fn source_setting(properties: &str, topic: &str) -> String {
    let pairs = properties.split_whitespace().filter_map(|pair| pair.split_once('='));
    let mut properties: serde_json::Map<_, _> =
        pairs.map(|(name, value)| (name.into(), value.into())).collect();
    let brokers = properties.remove("bootstrap.servers").unwrap();
    format!(
        "source: {{ brokers: {brokers}, topics: [{topic}], kafka: {} }}",
        serde_json::Value::from(properties)
    )
}
