//! The reader's thread: from records to batches of entries.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::decoders::Decoders;
use crate::apply::{ApplySettings, Prefit, Recipes, Rulebook};
use crate::kafka::Polled;
use crate::model::{Batch, Content, Entry, Operation, Partition, Position, Span, fingerprint};
use crate::source::{Extents, Feed, Source};
use crate::target::Result;

const IDLE_WAIT: Duration = Duration::from_millis(200);
/// How soon a batch that is ready goes, once the writer has room for it.
const BUSY_WAIT: Duration = Duration::from_millis(2);

pub struct Delivery {
    pub batch: Batch,
    /// One for each entry.
    pub prefits: Vec<Option<Prefit>>,
    reader: Sender<Spent>,
}

/// Freeing a batch takes long enough to keep the target waiting, and is quickest on the thread that made it.
impl Drop for Delivery {
    fn drop(&mut self) {
        _ = self.reader.send((std::mem::take(&mut self.batch.entries), std::mem::take(&mut self.prefits)));
    }
}

type Spent = (Vec<Entry>, Vec<Option<Prefit>>);

/// A batch whose topics the source is asked about, which takes round trips that neither reader nor writer should wait for.
pub type Unconfirmed = JoinHandle<Result<Delivery>>;

pub struct Batcher {
    runtime: Handle,
    source: Arc<dyn Source>,
    extents: Extents,
    decoders: Decoders,
    places: HashMap<Partition, Place>,
    entries: Vec<Entry>,
    /// One for each entry that has been decoded.
    prefits: Vec<Option<Prefit>>,
    bytes: usize,
    opened: Option<Instant>,
    spent: (Sender<Spent>, Receiver<Spent>),
}

/// A partition's part in the open batch.
struct Place {
    from: Position,
    /// The index of its last entry.
    last: Option<usize>,
    /// An offset that has been passed, whether or not a record had it.
    passed: i64,
}

impl Batcher {
    pub fn new(
        source: &Arc<dyn Source>,
        rulebook: &Rulebook,
        extents: Extents,
        recipes: &Recipes,
        from: BTreeMap<Partition, Position>,
    ) -> Self {
        Self {
            runtime: Handle::current(),
            source: source.clone(),
            extents,
            decoders: Decoders::new(rulebook, recipes),
            places: from
                .into_iter()
                .map(|(partition, from)| (partition, Place { from, last: None, passed: 0 }))
                .collect(),
            entries: Vec::new(),
            prefits: Vec::new(),
            bytes: 0,
            opened: None,
            spent: std::sync::mpsc::channel(),
        }
    }

    pub fn run(
        mut self,
        mut feed: Box<dyn Feed>,
        limits: &ApplySettings,
        writer: &mpsc::Sender<Unconfirmed>,
    ) -> Result<()> {
        let (mut wait, mut undecoded_bytes) = (Duration::ZERO, 0);
        loop {
            let is_ready = match feed.poll(std::mem::take(&mut wait), self.decoders.first())? {
                Polled::Record(record) => {
                    undecoded_bytes += record.size();
                    self.entries.push(Entry { record, content: Content::Nothing });
                    self.opened.get_or_insert_with(Instant::now);
                    let is_full = self.entries.len() as u64 >= limits.batch_size.0
                        || self.bytes + undecoded_bytes >= limits.batch_bytes.0;
                    if is_full || undecoded_bytes >= self.decoders.bytes_at_once() {
                        undecoded_bytes = 0;
                        self.decode()?;
                    }
                    is_full
                }
                Polled::Passed(offsets) => {
                    self.pass(offsets);
                    false
                }
                Polled::Nothing if writer.is_closed() => return Ok(()),
                Polled::Nothing => {
                    undecoded_bytes = 0;
                    self.decode()?;
                    self.spent.1.try_iter().for_each(drop);
                    let left = self.opened.map(|opened| limits.batch_wait.0.saturating_sub(opened.elapsed()));
                    wait = left.map_or(IDLE_WAIT, |left| left.clamp(BUSY_WAIT, IDLE_WAIT));
                    left.is_some_and(|left| left.is_zero()) && writer.capacity() > 0
                }
                Polled::End => {
                    self.decode()?;
                    if self.opened.is_some() {
                        _ = writer.blocking_send(self.close());
                    }
                    return Ok(());
                }
            };
            if is_ready {
                if writer.blocking_send(self.close()).is_err() {
                    return Ok(());
                }
                self.reuse_spent();
            }
        }
    }

    fn reuse_spent(&mut self) {
        if let Some(spent) = self.spent.1.try_iter().last() {
            (self.entries, self.prefits) = spent;
            self.entries.clear();
            self.prefits.clear();
        }
    }

    /// Those of the entries that are still only records.
    fn decode(&mut self) -> Result<()> {
        let first = self.prefits.len();
        self.decoders.decode(&mut self.entries, &mut self.prefits)?;
        for index in first..self.entries.len() {
            let Entry { record, content } = &self.entries[index];
            let place = self.places.get_mut(&record.origin.partition).expect("only these are read");
            // The tombstone after a delete only lets compaction drop the key. It must not be applied: it
            // names no table, and it would reject or supersede what its delete has just had decided.
            if record.value.is_none()
                || matches!(content, Content::Change(change) if change.operation == Operation::Tombstone)
            {
                let deleted =
                    place.last.map_or(place.from.last_delete, |last| self.entries[last].deleted_key());
                if deleted.is_some_and(|key| key == fingerprint(record.key.as_deref())) {
                    self.entries[index].content = Content::Nothing;
                }
            }
            place.last = Some(index);
            self.bytes += self.entries[index].size() + size_of::<Prefit>();
        }
        Ok(())
    }

    fn pass(&mut self, offsets: BTreeMap<Partition, i64>) {
        for (partition, offset) in offsets {
            if let Some(place) = self.places.get_mut(&partition).filter(|place| offset > place.from.offset) {
                place.passed = offset;
                self.opened.get_or_insert_with(Instant::now);
            }
        }
    }

    fn close(&mut self) -> Unconfirmed {
        let mut spans = BTreeMap::new();
        for (partition, place) in &mut self.places {
            let mut to = place.last.take().map_or(place.from, |last| self.entries[last].position_after());
            to.offset = to.offset.max(place.passed);
            if to != place.from {
                spans.insert(partition.clone(), Span { from: std::mem::replace(&mut place.from, to), to });
            }
        }
        (self.bytes, self.opened) = (0, None);
        let extents =
            spans.keys().map(|partition| (partition.clone(), self.extents[partition].clone())).collect();
        let batch = Batch { entries: std::mem::take(&mut self.entries), spans };
        let (delivery, source) = (
            Delivery { batch, prefits: std::mem::take(&mut self.prefits), reader: self.spent.0.clone() },
            self.source.clone(),
        );
        self.runtime.spawn_blocking(move || source.confirm(&extents).map(|()| delivery))
    }
}
