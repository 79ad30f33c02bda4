//! Reads and decodes the next batch on a thread of its own while this one is written.
//! At most three batches exist at a time: one being read, one waiting and one being written.

use crate::apply::Rulebook;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use futures_util::future::OptionFuture;
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use crate::apply::{ApplySettings, Prefit, Prefitter};
use crate::format::Decoder;
use crate::kafka::{Polled, Result};
use crate::model::{Batch, Content, Entry, Operation, Partition, Position, Record, Span, fingerprint};
use crate::source::{Extents, Feed, Source};

const IDLE_WAIT: Duration = Duration::from_millis(200);
/// How soon a batch that is ready goes, once the writer has room for it.
const BUSY_WAIT: Duration = Duration::from_millis(2);

pub struct Delivery {
    pub batch: Batch,
    /// One for each entry.
    pub prefits: Vec<Option<Prefit>>,
}

/// A batch whose topics the source is asked about, which takes round trips that neither reader nor writer should wait for.
type Unconfirmed = JoinHandle<Result<Delivery>>;

/// Dropping it ends the thread.
pub struct Reader {
    batches: mpsc::Receiver<Unconfirmed>,
    received: Option<Unconfirmed>,
    /// Where the next batch begins in each partition.
    pub next: BTreeMap<Partition, i64>,
    pub has_ended: bool,
}

impl Reader {
    /// `extents` tell which topics the positions belong to.
    pub fn start(
        source: &Arc<dyn Source>,
        rulebook: &Rulebook,
        extents: Extents,
        prefitter: Prefitter,
        from: BTreeMap<Partition, Position>,
    ) -> Self {
        let next: BTreeMap<_, _> =
            from.iter().map(|(partition, position)| (partition.clone(), position.offset)).collect();
        let ((sender, batches), offsets, limits) = (mpsc::channel(1), next.clone(), rulebook.apply.clone());
        let batcher = Batcher {
            runtime: Handle::current(),
            source: source.clone(),
            extents,
            decoder: rulebook.decoding.decoder(),
            prefitter,
            places: from
                .into_iter()
                .map(|(partition, from)| (partition, Place { from, last: None, passed: 0 }))
                .collect(),
            entries: Vec::new(),
            prefits: Vec::new(),
            bytes: 0,
            opened: None,
        };
        std::thread::spawn(move || {
            let runtime = batcher.runtime.clone();
            if let Err(failure) =
                batcher.source.open(&offsets).and_then(|feed| batcher.run(feed, &limits, &sender))
            {
                _ = sender.blocking_send(runtime.spawn(async { Err(failure) }));
            }
        });
        Self { batches, received: None, next, has_ended: false }
    }

    /// `None` once, when the source has ended. It is safe to cancel.
    pub async fn receive(&mut self) -> Option<Result<Delivery>> {
        if self.has_ended {
            return std::future::pending().await;
        }
        if self.received.is_none() {
            self.received = self.batches.recv().await;
        }
        let received =
            OptionFuture::from(self.received.as_mut()).await.map(|joined| joined.expect("it does not panic"));
        self.received = None;
        match &received {
            Some(Ok(Delivery { batch, .. })) => self
                .next
                .extend(batch.spans.iter().map(|(partition, span)| (partition.clone(), span.to.offset))),
            _ => self.has_ended = true,
        }
        received
    }
}

struct Batcher {
    runtime: Handle,
    source: Arc<dyn Source>,
    extents: Extents,
    decoder: Box<dyn Decoder>,
    prefitter: Prefitter,
    prefits: Vec<Option<Prefit>>,
    places: HashMap<Partition, Place>,
    entries: Vec<Entry>,
    bytes: usize,
    opened: Option<Instant>,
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
    fn run(
        mut self,
        mut feed: Box<dyn Feed>,
        limits: &ApplySettings,
        writer: &mpsc::Sender<Unconfirmed>,
    ) -> Result<()> {
        let mut wait = Duration::ZERO;
        loop {
            let is_ready = match feed.poll(std::mem::take(&mut wait), &*self.decoder)? {
                Polled::Record(record) => {
                    self.push(record)?;
                    self.entries.len() as u64 >= limits.batch_size.0 || self.bytes >= limits.batch_bytes.0
                }
                Polled::Passed(offsets) => {
                    self.pass(offsets);
                    false
                }
                Polled::Nothing if writer.is_closed() => return Ok(()),
                Polled::Nothing => {
                    let left = self.opened.map(|opened| limits.batch_wait.0.saturating_sub(opened.elapsed()));
                    wait = left.map_or(IDLE_WAIT, |left| left.clamp(BUSY_WAIT, IDLE_WAIT));
                    left.is_some_and(|left| left.is_zero()) && writer.capacity() > 0
                }
                Polled::End => {
                    if self.opened.is_some() {
                        _ = writer.blocking_send(self.close());
                    }
                    return Ok(());
                }
            };
            if is_ready && writer.blocking_send(self.close()).is_err() {
                return Ok(());
            }
        }
    }

    fn push(&mut self, record: Record) -> Result<()> {
        let place = self.places.get_mut(&record.origin.partition).expect("only these are read");
        let mut content = self.decoder.decode(&record)?;
        // The tombstone after a delete only lets compaction drop the key. It must not be applied: it
        // names no table, and it would reject or supersede what its delete has just had decided.
        if record.value.is_none()
            || matches!(&content, Content::Change(change) if change.operation == Operation::Tombstone)
        {
            let deleted = place.last.map_or(place.from.last_delete, |last| self.entries[last].deleted_key());
            if deleted.is_some_and(|key| key == fingerprint(record.key.as_deref())) {
                content = Content::Nothing;
            }
        }
        place.last = Some(self.entries.len());
        let entry = Entry { record, content };
        self.bytes += entry.size();
        if self.entries.len().is_multiple_of(1024) {
            self.prefitter.refresh();
        }
        self.prefits.push(self.prefitter.fit(&entry));
        self.entries.push(entry);
        self.opened.get_or_insert_with(Instant::now);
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
        let (entries, prefits) =
            (Vec::with_capacity(self.entries.len()), Vec::with_capacity(self.entries.len()));
        let batch = Batch { entries: std::mem::replace(&mut self.entries, entries), spans };
        let (source, prefits) = (self.source.clone(), std::mem::replace(&mut self.prefits, prefits));
        self.runtime.spawn_blocking(move || source.confirm(&extents).map(|()| Delivery { batch, prefits }))
    }
}
