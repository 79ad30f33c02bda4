//! Messages for Kafka, written in the transaction that they tell of and published after it.

use bytes::Bytes;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::parcels::parcel_of;
use super::{Ledger, Slot, damaged, insert};
use crate::model::packing::{put_part, put_text, take_part, take_text};
use crate::model::{Event, Headers, named_enum};
use crate::target::{Result, Target};

/// A receipt must fit the 4,096 bytes that Kafka keeps beside an offset.
const MAX_PARCELS: usize = 80;

named_enum! {
    /// Each is published by itself, so that a dead-letter topic that refuses writes holds up no event.
    Lane {
        Letters = "letters",
        Events = "events",
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Message {
    pub topic: String,
    pub key: Option<Bytes>,
    pub value: Option<Bytes>,
    pub headers: Headers,
}

impl Message {
    pub fn of_json(topic: &str, key: Option<String>, json: Vec<u8>) -> Self {
        Self {
            topic: topic.into(),
            key: key.map(Bytes::from),
            value: Some(json.into()),
            headers: Headers::default(),
        }
    }

    /// None without a control topic.
    pub fn of_events(events: &[Event], control_topic: Option<&str>) -> Vec<Self> {
        let message = |topic, event: &Event| {
            Self::of_json(topic, Some(event.key()), serde_json::to_vec(event).expect("plain data"))
        };
        control_topic.iter().flat_map(|topic| events.iter().map(|event| message(topic, event))).collect()
    }

    pub fn size(&self) -> usize {
        [&self.key, &self.value].into_iter().flatten().chain([&self.headers.0]).map(Bytes::len).sum()
    }

    fn pack(&self, out: &mut Vec<u8>) {
        put_text(out, Some(&self.topic));
        for part in [self.key.as_deref(), self.value.as_deref(), Some(&self.headers.0)] {
            put_part(out, part);
        }
    }

    fn unpack(packed: &mut Bytes) -> Option<Self> {
        let (topic, key, value) = (take_text(packed)??, take_part(packed)?, take_part(packed)?);
        Some(Self { topic, key, value, headers: Headers(take_part(packed)??) })
    }
}

/// Names some messages of the outbox: for each parcel, their first and last slot.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Receipt(Vec<(Slot, Slot)>);

impl Ledger {
    pub async fn post(&self, target: &mut dyn Target, lanes: &[(Lane, &[Message])]) -> Result<()> {
        let parcels = Vec::from_iter(
            lanes.iter().flat_map(|(lane, messages)| self.wrap(lane.name(), messages, Message::pack).0),
        );
        insert(target, &self.tables.parcels, &parcels).await
    }

    /// The oldest messages: as many as fit into `max_bytes`, and at least one if there is any.
    pub async fn collect(
        &self,
        target: &mut dyn Target,
        lane: Lane,
        max_bytes: usize,
    ) -> Result<(Receipt, Vec<Message>)> {
        let (oldest, mut entries) =
            (self.oldest_parcels(target, lane.name(), Some(MAX_PARCELS)).await?, Vec::new());
        let ids = fitting(oldest, max_bytes, |(.., size)| *size).into_iter().map(|(id, ..)| id).collect();
        self.open_parcels(target, lane.name(), ids, |_, found| entries.extend(found)).await?;
        let mut entries = fitting(entries, max_bytes, |(_, packed)| packed.len());
        let runs = entries.chunk_by(|a, b| parcel_of(a.0) == parcel_of(b.0));
        let receipt = Receipt(runs.map(|run| (run[0].0, run[run.len() - 1].0)).collect());
        let messages = entries.iter_mut().map(|(_, packed)| Message::unpack(packed)).collect::<Option<_>>();
        Ok((receipt, messages.ok_or_else(|| damaged("a message is cut short"))?))
    }

    /// Removes messages that Kafka has. Doing it twice does no harm.
    pub async fn acknowledge(&self, target: &mut dyn Target, lane: Lane, receipt: &Receipt) -> Result<()> {
        target.begin().await?;
        self.release(
            target,
            lane.name(),
            &receipt.0.iter().flat_map(|(first, last)| *first..=*last).collect(),
        )
        .await?;
        target.commit().await
    }

    /// When the oldest message that still waits was written.
    pub async fn oldest_unpublished(&self, target: &mut dyn Target, lane: Lane) -> Result<Option<Timestamp>> {
        let oldest = self.oldest_parcels(target, lane.name(), Some(1)).await?;
        Ok(oldest.first().and_then(|(id, ..)| Timestamp::from_nanosecond((*id).into()).ok()))
    }

    pub async fn unpublished(&self, target: &mut dyn Target, lane: Lane) -> Result<u64> {
        Ok(self.oldest_parcels(target, lane.name(), None).await?.iter().map(|(_, count, _)| count).sum())
    }
}

/// The first item, and those after it that fit.
fn fitting<T>(mut items: Vec<T>, max_bytes: usize, size: fn(&T) -> usize) -> Vec<T> {
    let mut total = 0;
    let over = items.iter().position(|item| {
        total += size(item);
        total > max_bytes
    });
    items.truncate(over.map_or(usize::MAX, |over| over.max(1)));
    items
}
