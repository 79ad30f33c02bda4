//! Reads the dead-letter topics, with each letter's row decoded.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde::Serialize;
use serde_json::value::RawValue;

use crate::format::Decoder;
use crate::kafka::{Cluster, Moment, Tail};
use crate::model::{Content, Origin, Partition, Record};
use crate::target::Result;

/// How soon a new table's dead-letter topic is found.
const TOPIC_POLL: Duration = Duration::from_secs(5);

#[derive(Serialize)]
pub struct Letter {
    pub id: String,
    pub time: Timestamp,
    pub action: String,
    pub class: String,
    pub step: String,
    pub table: String,
    pub topic: String,
    pub partition: i32,
    pub offset: i64,
    pub column: String,
    pub message: String,
    #[serde(flatten)]
    pub contents: Contents,
}

#[derive(Serialize, Default)]
pub struct Contents {
    pub operation: &'static str,
    pub key: Option<Box<RawValue>>,
    pub row: Option<Box<RawValue>>,
    /// Of a record that is no change.
    pub value: Option<String>,
}

impl Contents {
    pub fn of(record: &Record, decoder: &mut Decoder) -> Result<Self> {
        let json = |image: &crate::model::Image| RawValue::from_string(image.to_json()).ok();
        Ok(match decoder.decode(record)? {
            Content::Change(change) => Self {
                operation: change.operation.name(),
                key: change.key.as_ref().and_then(json),
                row: change.image().and_then(json),
                value: None,
            },
            _ => Self {
                value: record.whole_value().map(|value| String::from_utf8_lossy(&value).into()),
                ..Self::default()
            },
        })
    }

    pub fn text(&self) -> &str {
        self.row.as_deref().map(RawValue::get).or(self.value.as_deref()).unwrap_or_default()
    }
}

impl Letter {
    fn read(letter: &Record, decoder: &mut Decoder) -> Result<Self> {
        let header =
            |name: &str| String::from_utf8_lossy(&letter.headers.get(name).unwrap_or_default()).into_owned();
        let [id, action, class, step, table, column, omitted] =
            ["id", "action", "class", "step", "table", "column", "omitted"]
                .map(|name| header(&format!("sluicegate.{name}")));
        let [topic, partition, offset, message] = ["topic", "partition", "offset", "exception.message"]
            .map(|name| header(&format!("__connect.errors.{name}")));
        let time =
            letter.timestamp.and_then(|millis| Timestamp::from_millisecond(millis).ok()).unwrap_or_default();
        let origin = Origin { row: header("sluicegate.row").parse().unwrap_or(0), ..letter.origin.clone() };
        let contents = if omitted.is_empty() {
            Contents::of(&Record { origin, ..letter.clone() }, decoder)?
        } else {
            Contents::default()
        };
        let (partition, offset) = (partition.parse().unwrap_or(-1), offset.parse().unwrap_or(-1));
        Ok(Self { id, time, action, class, step, table, topic, partition, offset, column, message, contents })
    }

    pub fn position(&self) -> String {
        format!("{}:{}:{}", self.topic, self.partition, self.offset)
    }
}

/// Its calls block.
pub struct Letters<'a> {
    cluster: &'a Cluster,
    decoder: Decoder,
    tail: Tail,
    next: BTreeMap<Partition, i64>,
    looked_at: Instant,
}

impl<'a> Letters<'a> {
    /// `from` is for the topics that there are now. Later ones are read from their start.
    pub fn open(cluster: &'a Cluster, decoder: Decoder, from: Moment) -> Result<Self> {
        let tail = Tail::new(&cluster.settings, &BTreeMap::new())?;
        let mut letters = Self { cluster, decoder, tail, next: BTreeMap::new(), looked_at: Instant::now() };
        letters.find_topics(from).map(|()| letters)
    }

    /// It waits only a moment.
    pub fn poll(&mut self) -> Result<Option<Letter>> {
        if self.looked_at.elapsed() > TOPIC_POLL {
            self.find_topics(Moment::First)?;
        }
        self.tail
            .next_record(&mut self.next)?
            .map(|letter| Letter::read(&letter, &mut self.decoder))
            .transpose()
    }

    pub fn ends(&mut self) -> Result<BTreeMap<Partition, i64>> {
        self.find_topics(Moment::First)?;
        self.cluster.offsets(&Vec::from_iter(self.next.keys().cloned()), Moment::End)
    }

    pub fn has_reached(&self, ends: &BTreeMap<Partition, i64>) -> bool {
        ends.iter().all(|(partition, end)| self.next[partition] >= *end)
    }

    fn find_topics(&mut self, from: Moment) -> Result<()> {
        let mut new = self.cluster.partitions(|topic| self.cluster.own.holds_letters(topic))?;
        new.retain(|partition| !self.next.contains_key(partition));
        let offsets = self.cluster.offsets(&new, from)?;
        self.tail.add(&offsets)?;
        self.next.extend(offsets);
        self.looked_at = Instant::now();
        Ok(())
    }
}
