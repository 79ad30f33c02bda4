//! The reader's thread: from records to batches of entries.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinHandle;

use super::decoders::Decoders;
use crate::apply::{ApplySettings, Prefit, Recipes, Rulebook};
use crate::kafka::Polled;
use crate::model::{Batch, Content, Entry, Failure, Operation, Partition, Position, Span, fingerprint};
use crate::pipeline::assembler::{Assembler, Fitted};
use crate::source::{Extents, Feed, Source};
use crate::target::Result;

/// How long a source transaction may lack changes before that is reported.
const PATIENCE: Duration = Duration::from_secs(10);
const IDLE_WAIT: Duration = Duration::from_millis(200);
/// How soon a batch that is ready goes, once the writer has room for it.
const BUSY_WAIT: Duration = Duration::from_millis(2);

pub struct Delivery {
    pub batch: Batch,
    /// One for each entry.
    pub prefits: Vec<Option<Prefit>>,
    pub is_full: bool,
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

pub struct ReadingPlan<'a> {
    pub source: &'a Arc<dyn Source>,
    pub rulebook: &'a Rulebook,
    /// They tell which topics the positions belong to.
    pub extents: Extents,
    pub recipes: &'a Recipes,
    pub from: BTreeMap<Partition, Position>,
    /// For the one reader that keeps source transactions whole: where it tells what one has long been lacking.
    pub lack: Option<watch::Sender<Option<String>>>,
}

pub struct Batcher {
    runtime: Handle,
    source: Arc<dyn Source>,
    extents: Extents,
    decoders: Decoders,
    places: HashMap<Partition, Place>,
    /// `None` unless source transactions are kept whole.
    assembler: Option<Assembler>,
    /// What it has last handed on.
    together: Vec<Fitted>,
    /// What the assembler has long been waiting for.
    lack: watch::Sender<Option<String>>,
    limits: ApplySettings,
    writer: mpsc::Sender<Unconfirmed>,
    entries: Vec<Entry>,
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
    pub fn new(plan: ReadingPlan, writer: mpsc::Sender<Unconfirmed>) -> Self {
        let ReadingPlan { source, rulebook, extents, recipes, from, lack } = plan;
        let (framing, partitions) =
            (rulebook.framing.as_ref().filter(|_| lack.is_some()), Vec::from_iter(from.keys().cloned()));
        // A message is read whole, though some of its rows may be done.
        let place = |(partition, from)| {
            (partition, Place { from: Position { row: 0, ..from }, last: None, passed: 0 })
        };
        Self {
            runtime: Handle::current(),
            source: source.clone(),
            extents,
            decoders: Decoders::new(rulebook, recipes),
            places: from.into_iter().map(place).collect(),
            assembler: framing.map(|framing| Assembler::new(rulebook, framing, &partitions)),
            together: Vec::new(),
            lack: lack.unwrap_or_default(),
            limits: rulebook.apply.clone(),
            writer,
            entries: Vec::new(),
            prefits: Vec::new(),
            bytes: 0,
            opened: None,
            spent: std::sync::mpsc::channel(),
        }
    }

    /// It ends with the feed, or when the writer has gone.
    pub fn run(mut self, mut feed: Box<dyn Feed>) -> Result<()> {
        let (mut records, mut decoded, mut passed, mut wait) =
            (Vec::new(), Vec::new(), BTreeMap::new(), Duration::ZERO);
        let mut to_pause = Vec::new();
        while !self.writer.is_closed() {
            // A pause drops what the client has fetched, so that is read first.
            let drains = !to_pause.is_empty() && self.assembler.as_ref().is_some_and(Assembler::has_room);
            let (mut bytes, most) =
                (0, if drains { self.limits.batch_bytes.0 } else { self.decoders.bytes_at_once() });
            let lull = loop {
                match feed.poll(std::mem::take(&mut wait), self.decoders.first())? {
                    Polled::Record(record) => {
                        bytes += record.size() + size_of::<Entry>();
                        records.push(record);
                    }
                    other => break Some(other),
                }
                if bytes >= most {
                    break None;
                }
            };
            to_pause.drain(..).try_for_each(|partition| feed.set_paused(&partition, true))?;
            self.decoders.decode(&mut records, &mut decoded)?;
            self.take(&mut decoded, matches!(lull, Some(Polled::End)));
            for (partition, is_paused) in self.assembler.iter_mut().flat_map(Assembler::throttle) {
                if is_paused { to_pause.push(partition) } else { feed.set_paused(&partition, false)? }
            }
            let lack = |patience| self.assembler.as_ref().and_then(|assembler| assembler.lack(patience));
            self.lack.send_replace(lack(PATIENCE));
            match lull {
                Some(Polled::Passed(offsets)) => passed.extend(offsets),
                Some(Polled::End) => {
                    let lack = lack(Duration::ZERO);
                    self.send();
                    return lack.map_or(Ok(()), |lack| {
                        Err(Failure::Fatal(format!("the dump ends too soon: {lack}")))
                    });
                }
                _ => {
                    self.pass(&mut passed);
                    wait = self.send_in_time(lull.is_some());
                }
            }
        }
        self.lack.send_replace(None);
        Ok(())
    }

    fn take(&mut self, decoded: &mut Vec<Fitted>, is_final: bool) {
        let Some(assembler) = &mut self.assembler else {
            return decoded.drain(..).for_each(|fitted| self.add(fitted, true));
        };
        decoded.drain(..).for_each(|fitted| assembler.push(fitted));
        let mut together = std::mem::take(&mut self.together);
        while self.assembler.as_mut().is_some_and(|assembler| assembler.next(is_final, &mut together)) {
            // What is whole must not wait for a large transaction.
            let (is_part, last) =
                (together.last().is_some_and(|(entry, _)| entry.is_amid_transaction), together.len() - 1);
            if is_part {
                self.send();
            }
            together.drain(..).enumerate().for_each(|(index, fitted)| self.add(fitted, index == last));
        }
        self.together = together;
    }

    fn add(&mut self, (mut entry, prefit): Fitted, may_close: bool) {
        let Entry { record, content, has_more_rows, .. } = &mut entry;
        let place = self.places.get_mut(&record.origin.partition).expect("only these are read");
        // The tombstone after a delete only lets compaction drop the key. It must not be applied: it
        // names no table, and it would reject or supersede what its delete has just had decided.
        if record.value.is_none()
            || matches!(content, Content::Change(change) if change.operation == Operation::Tombstone)
        {
            let deleted = place.last.map_or(place.from.last_delete, |last| self.entries[last].deleted_key());
            if deleted.is_some_and(|key| key == fingerprint(record.key.as_deref())) {
                *content = Content::Nothing;
            }
        }
        let may_close = may_close && !*has_more_rows;
        place.last = Some(self.entries.len());
        self.bytes += entry.size() + size_of::<Prefit>();
        self.entries.push(entry);
        self.prefits.push(prefit);
        self.opened.get_or_insert_with(Instant::now);
        if may_close && self.is_full() {
            self.send();
        }
    }

    fn is_full(&self) -> bool {
        self.entries.len() as u64 >= self.limits.batch_size.0 || self.bytes >= self.limits.batch_bytes.0
    }

    /// Sends the batch if it is old enough and nothing is to be read. Returns how long the next poll may wait.
    fn send_in_time(&mut self, is_idle: bool) -> Duration {
        let left = self.opened.map(|opened| self.limits.batch_wait.0.saturating_sub(opened.elapsed()));
        if is_idle && left.is_some_and(|left| left.is_zero()) && self.writer.capacity() > 0 {
            self.send();
        } else if is_idle {
            self.spent.1.try_iter().for_each(drop);
        }
        left.map_or(IDLE_WAIT, |left| left.clamp(BUSY_WAIT, IDLE_WAIT))
    }

    /// It waits for the writer to have room.
    fn send(&mut self) {
        if self.opened.is_none() {
            return;
        }
        let (length, batch) = (self.entries.len(), self.close());
        _ = self.writer.blocking_send(batch);
        (self.entries, self.prefits) = self
            .spent
            .1
            .try_iter()
            .last()
            .unwrap_or_else(|| (Vec::with_capacity(length), Vec::with_capacity(length)));
        self.entries.clear();
        self.prefits.clear();
    }

    /// Leaves in `offsets` those that entries in the assembler come before.
    fn pass(&mut self, offsets: &mut BTreeMap<Partition, i64>) {
        for (partition, offset) in offsets.extract_if(.., |partition, _| {
            !self.assembler.as_ref().is_some_and(|assembler| assembler.holds(partition))
        }) {
            if let Some(place) = self.places.get_mut(&partition).filter(|place| offset > place.from.offset) {
                place.passed = offset;
                self.opened.get_or_insert_with(Instant::now);
            }
        }
    }

    fn close(&mut self) -> Unconfirmed {
        let (mut spans, is_full) = (BTreeMap::new(), self.is_full());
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
            Delivery {
                batch,
                prefits: std::mem::take(&mut self.prefits),
                is_full,
                reader: self.spent.0.clone(),
            },
            self.source.clone(),
        );
        self.runtime.spawn_blocking(move || source.confirm(&extents).map(|()| delivery))
    }
}
