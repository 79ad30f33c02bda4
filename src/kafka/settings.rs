//! The properties of each kind of client: our defaults, then the user's, then those that the guarantees need.

use std::collections::BTreeMap;
use std::path::Path;

use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;

const SESSION_MS: u64 = 10_000;

const RESERVED: &[(&[&str], &str)] = &[
    (&["bootstrap.servers", "metadata.broker.list"], "use `source.brokers`"),
    (&["group.id"], "the group is the topology's `name`"),
    (&["auto.offset.reset"], "it would hide a gap; use `source.start` to say where a new task begins"),
    (
        &["enable.auto.commit", "auto.commit.enable", "enable.auto.offset.store"],
        "positions commit with the rows",
    ),
    (&["isolation.level"], "aborted records must stay unseen"),
    (&["enable.partition.eof"], "it is how the end of a partition is found"),
    (
        &["transactional.id", "enable.idempotence", "acks", "request.required.acks"],
        "dead letters are published exactly once",
    ),
];

#[derive(Clone)]
pub struct KafkaSettings {
    pub task: String,
    pub brokers: String,
    pub properties: BTreeMap<String, String>,
}

impl KafkaSettings {
    /// Why a property cannot be set. It never quotes a secret.
    pub fn objection(name: &str, value: &str) -> Option<String> {
        let plain = name.strip_prefix("topic.").unwrap_or(name);
        if let Some((_, reason)) = RESERVED.iter().find(|(names, _)| names.contains(&plain)) {
            return Some(format!("this property cannot be set: {reason}"));
        }
        match ClientConfig::new().set(name, value).create_native_config() {
            Ok(_) => None,
            Err(KafkaError::ClientConfig(_, reason, ..)) => Some(format!("librdkafka says: {reason}")),
            Err(_) => Some("librdkafka cannot take this value".into()),
        }
    }

    pub fn resolve_paths(&mut self, folder: &Path) {
        let is_path = |name: &str, value: &str| name.ends_with(".location") && value != "probe";
        for (_, path) in self.properties.iter_mut().filter(|(name, value)| is_path(name, value)) {
            *path = folder.join(&path).display().to_string();
        }
    }

    /// For a consumer that is told what to read, and joins no group.
    pub(super) fn reader(&self, group: &str) -> ClientConfig {
        let defaults = [
            ("fetch.queue.backoff.ms", "2"),
            ("fetch.wait.max.ms", "100"),
            // Fetches are measured compressed, and JSON with schemas grows twentyfold.
            ("queued.max.messages.kbytes", "4096"),
            ("queued.min.messages", "10000"),
            ("fetch.max.bytes", "262144"),
            ("message.max.bytes", "262144"),
            ("receive.message.max.bytes", "1000000000"),
        ];
        let mut config = self.consumer(group, &defaults);
        config
            .remove("group.instance.id")
            .set("auto.offset.reset", "error")
            .set("enable.partition.eof", "true");
        config
    }

    pub(super) fn group_member(&self) -> ClientConfig {
        // This is also how long a join may go unanswered, as some do at a broker that is starting.
        // Five minutes are usual, for consumers that work between polls, and this one does not.
        let session = self.properties.get("session.timeout.ms").and_then(|ms| ms.parse().ok());
        let session = session.unwrap_or(SESSION_MS);
        let [session, poll_interval] = [session, 3 * session].map(|ms| ms.to_string());
        let defaults = [
            ("topic.metadata.refresh.interval.ms", "10000"),
            ("max.poll.interval.ms", &poll_interval),
            ("partition.assignment.strategy", "cooperative-sticky"),
            ("session.timeout.ms", &session),
            ("heartbeat.interval.ms", "1000"),
        ];
        // In the newer protocol the broker decides all but the first two.
        let is_classic = self.properties.get("group.protocol").is_none_or(|protocol| protocol == "classic");
        self.consumer(&self.task, if is_classic { &defaults } else { &defaults[..2] })
    }

    pub(super) fn producer(&self) -> ClientConfig {
        let defaults = [
            ("compression.type", "lz4"),
            ("message.max.bytes", "1000000000"),
            ("message.timeout.ms", "10000"),
            ("transaction.timeout.ms", "30000"),
            ("partitioner", "murmur2_random"),
            ("retry.backoff.ms", "20"),
        ];
        self.base(&defaults)
    }

    pub(super) fn transactional_producer(&self, id: &str) -> ClientConfig {
        // Once librdkafka has started over from the bootstrap servers, it waits for ever for a coordinator that it has
        // forgotten. This producer is replaced after any error, which starts over as well.
        self.producer().set("transactional.id", id).set("metadata.recovery.strategy", "none").clone()
    }

    pub(super) fn base(&self, defaults: &[(&str, &str)]) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("client.id", format!("sluicegate-{}", self.task)).set("socket.keepalive.enable", "true");
        config.set("socket.nagle.disable", "true").set("reconnect.backoff.max.ms", "2000");
        config.extend(defaults.iter().map(|(name, value)| (name.to_string(), value.to_string())));
        config.extend(self.properties.clone());
        config.set("bootstrap.servers", &self.brokers);
        config
    }

    fn consumer(&self, group: &str, defaults: &[(&str, &str)]) -> ClientConfig {
        let mut config = self.base(defaults);
        config.set("group.id", group).set("isolation.level", "read_committed");
        config.set("enable.auto.commit", "false").set("enable.auto.offset.store", "false");
        config
    }
}
