//! Messages for Kafka, written in the transaction that they tell of and published after it.

use std::sync::atomic::{AtomicI64, Ordering};

use bytes::Bytes;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::schema::outbox::*;
use super::{Ledger, bytes, delete, insert, int, optional, own, select, string, text};
use crate::model::{Cell, Event, Headers, Row, named_enum};
use crate::target::{Query, Result, Target};

/// A receipt must fit the 4,096 bytes that Kafka keeps beside an offset.
const MAX_PARCELS: usize = 80;
const MAX_MESSAGES: usize = 10_000;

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
}

/// Names some messages of the outbox: for each parcel, its id and their first and last number.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Receipt(Vec<(i64, i64, i64)>);

impl Ledger {
    /// The messages become one parcel. Its id comes from the clock, so no receipt from before a
    /// restore of the target can be taken for its own.
    pub async fn post(&self, target: &mut dyn Target, lane: Lane, messages: &[Message]) -> Result<()> {
        let parcel = parcel_id();
        let row = |(number, message): (i64, &Message)| {
            let mut row = self.outbox_key(lane, parcel, number);
            row[SIZE] = Cell::Int(message.size() as i64);
            row[TOPIC] = text(&message.topic);
            row[KEY] = optional(message.key.clone(), Cell::Bytes);
            row[VALUE] = optional(message.value.clone(), Cell::Bytes);
            row[HEADERS] = Cell::Bytes(message.headers.0.clone());
            row
        };
        insert(target, &self.tables.outbox, &(0..).zip(messages).map(row).collect::<Vec<_>>()).await
    }

    /// The oldest messages: as many as fit into `max_bytes`, and at least one if there is any.
    pub async fn collect(
        &self,
        target: &mut dyn Target,
        lane: Lane,
        max_bytes: usize,
    ) -> Result<(Receipt, Vec<Message>)> {
        let sizes = self.lane(lane).columns([PARCEL, NUMBER, SIZE]).limit(MAX_MESSAGES);
        let (mut receipt, mut total, mut count) = (Receipt::default(), 0, 0);
        for row in select(target, &sizes).await? {
            let (parcel, number) = (int(&row[PARCEL]), int(&row[NUMBER]));
            total += int(&row[SIZE]) as usize;
            let is_full = receipt.0.len() == MAX_PARCELS;
            match receipt.0.last_mut() {
                Some(_) if total > max_bytes || is_full => break,
                Some((id, _, last)) if *id == parcel => *last = number,
                _ => receipt.0.push((parcel, number, number)),
            }
            count += 1;
        }
        if count == 0 {
            return Ok((receipt, Vec::new()));
        }
        let parcels = receipt.0.iter().map(|(parcel, ..)| Cell::Int(*parcel));
        let rows = select(target, &self.lane(lane).among(PARCEL, parcels).limit(count)).await?;
        let is_named = |row: &&Row| {
            let (id, number) = (int(&row[PARCEL]), int(&row[NUMBER]));
            receipt.0.iter().any(|(parcel, first, last)| *parcel == id && (*first..=*last).contains(&number))
        };
        let message = |row: &Row| Message {
            topic: string(&row[TOPIC]).into(),
            key: bytes(&row[KEY]),
            value: bytes(&row[VALUE]),
            headers: Headers(bytes(&row[HEADERS]).unwrap_or_default()),
        };
        let messages = rows.iter().filter(is_named).map(message).collect();
        Ok((receipt, messages))
    }

    /// Removes messages that Kafka has. Doing it twice does no harm.
    pub async fn acknowledge(&self, target: &mut dyn Target, lane: Lane, receipt: &Receipt) -> Result<()> {
        let numbers =
            receipt.0.iter().flat_map(|(parcel, first, last)| (*first..=*last).map(|n| (*parcel, n)));
        let rows: Vec<_> = numbers.map(|(parcel, number)| self.outbox_key(lane, parcel, number)).collect();
        target.begin().await?;
        delete(target, &self.tables.outbox, &rows).await?;
        target.commit().await
    }

    /// When the oldest message that still waits was written.
    pub async fn oldest_unpublished(&self, target: &mut dyn Target, lane: Lane) -> Result<Option<Timestamp>> {
        let rows = select(target, &self.lane(lane).columns([PARCEL]).limit(1)).await?;
        Ok(rows.first().and_then(|row| Timestamp::from_nanosecond(int(&row[PARCEL]).into()).ok()))
    }

    pub async fn unpublished(&self, target: &mut dyn Target, lane: Lane) -> Result<u64> {
        let counts = own(target.count(&self.lane(lane).columns([]).order([])).await)?;
        Ok(counts.iter().map(|(_, count)| count).sum())
    }

    fn lane(&self, lane: Lane) -> Query<'_> {
        self.query(&self.tables.outbox).with(LANE, text(lane.name())).order([PARCEL, NUMBER])
    }

    fn outbox_key(&self, lane: Lane, parcel: i64, number: i64) -> Row {
        let cells = [(LANE, text(lane.name())), (PARCEL, Cell::Int(parcel)), (NUMBER, Cell::Int(number))];
        self.row(&self.tables.outbox, cells)
    }
}

/// Nanoseconds from 1970, rising within a process. Noise in the last digits keeps members apart
/// where the clock is coarse.
fn parcel_id() -> i64 {
    static LAST: AtomicI64 = AtomicI64::new(0);
    let now = Timestamp::now().as_nanosecond() as i64 - fastrand::i64(0..1000);
    LAST.fetch_max(now, Ordering::Relaxed);
    LAST.fetch_add(1, Ordering::Relaxed)
}
