//! Puts the entries of all partitions into the order of their source transactions. No I/O.
//!
//! Each partition is in commit order already. So an entry may go once it is first in its partition's queue and its
//! transaction is open, and the next transaction opens when none is. The entries that have gone are handed on when no
//! transaction is open, or sooner if they are too many to hold.

mod expected;
mod open;
mod stuck;

use std::collections::VecDeque;
use std::time::Instant;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexSet;
use smol_str::SmolStr;

use crate::apply::{Framing, Prefit, Rulebook};
use crate::model::{Change, Content, Entry, Origin, Partition, Seat};
use expected::Expected;
use open::Open;

const REMEMBERED: usize = 100_000;

pub type Fitted = (Entry, Option<Prefit>);

struct Queue {
    partition: Partition,
    entries: VecDeque<Fitted>,
    bytes: usize,
    is_paused: bool,
}

pub struct Assembler {
    queues: Vec<Queue>,
    places: HashMap<Partition, usize>,
    /// The queue of the transaction topic. Without one, changes mark the ends.
    boundaries: Option<usize>,
    expected: Expected,
    /// The queues by the transaction of their first change, and those that begin with something else.
    heads: HashMap<SmolStr, Vec<usize>>,
    free: Vec<usize>,
    queued: HashMap<SmolStr, u64>,
    open: Vec<(SmolStr, Open)>,
    /// The queues of records that cannot be read, which may be changes that a transaction lacks. With `true`, a
    /// change of the open transaction has come after it, so it is none of a later one.
    unread: Vec<(usize, bool)>,
    /// The last transactions that were completed. After a crash, the source sends some again.
    done: IndexSet<SmolStr, RandomState>,
    /// Of the first transaction on the transaction topic.
    first_time: Option<i64>,
    gone: Vec<Fitted>,
    gone_bytes: usize,
    queued_bytes: usize,
    most_bytes: usize,
    moved_at: Instant,
    has_handed_on: bool,
    /// Changes from before the transaction topic's start are being let through.
    has_strays: bool,
}

fn seat(entry: &Entry) -> Option<&Seat> {
    entry.change()?.seat()
}

impl Assembler {
    pub fn new(rulebook: &Rulebook, framing: &Framing, partitions: &[Partition]) -> Self {
        let queue = |partition: &Partition| Queue {
            partition: partition.clone(),
            entries: VecDeque::new(),
            bytes: 0,
            is_paused: false,
        };
        let boundaries = match framing {
            // Until that topic exists, nothing opens.
            Framing::Topic { topic, .. } => {
                Some(partitions.iter().position(|partition| partition.topic == *topic).unwrap_or(usize::MAX))
            }
            Framing::Marks => None,
        };
        Self {
            queues: partitions.iter().map(queue).collect(),
            places: partitions.iter().cloned().zip(0..).collect(),
            boundaries,
            expected: Expected::new(rulebook, partitions),
            heads: HashMap::default(),
            free: Vec::new(),
            queued: HashMap::default(),
            open: Vec::new(),
            unread: Vec::new(),
            done: IndexSet::default(),
            first_time: None,
            gone: Vec::new(),
            gone_bytes: 0,
            queued_bytes: 0,
            most_bytes: rulebook.apply.batch_bytes.0,
            moved_at: Instant::now(),
            has_handed_on: false,
            has_strays: false,
        }
    }

    pub fn push(&mut self, (entry, prefit): Fitted) {
        let (index, size) = (self.places[&entry.record.origin.partition], entry.size());
        if let Some((change, seat)) = entry.change().zip(seat(&entry)) {
            self.expected.note(change);
            *self.queued.entry(seat.id.clone()).or_default() += 1;
        }
        let queue = &mut self.queues[index];
        queue.entries.push_back((entry, prefit));
        (queue.bytes, self.queued_bytes) = (queue.bytes + size, self.queued_bytes + size);
        if queue.entries.len() == 1 {
            self.moved_at = Instant::now();
            self.file(index);
        }
    }

    /// Fills the empty `together` with the next entries for a batch, if there are any: a whole transaction, a part of a
    /// large one, or one that belongs to none. With `is_final`, no more will come.
    pub fn next(&mut self, is_final: bool, together: &mut Vec<Fitted>) -> bool {
        // The time that the writer took over the last entries was no wait for more.
        if std::mem::take(&mut self.has_handed_on) {
            self.moved_at = Instant::now();
        }
        let before = self.gone.len();
        while (self.gone.is_empty() || !self.open.is_empty()) && self.gone_bytes < self.most_bytes {
            if !self.step() && !self.force(is_final) {
                if self.gone.len() > before {
                    self.moved_at = Instant::now();
                }
                return false;
            }
        }
        let Some((last, _)) = self.gone.last_mut() else { return false };
        last.is_amid_transaction = !self.open.is_empty();
        (self.gone_bytes, self.has_handed_on) = (0, true);
        std::mem::swap(&mut self.gone, together);
        true
    }

    pub fn has_room(&self) -> bool {
        self.queued_bytes < 3 * self.most_bytes
    }

    pub fn holds(&self, partition: &Partition) -> bool {
        !self.queues[self.places[partition]].entries.is_empty()
            || self.gone.iter().any(|(entry, _)| entry.record.origin.partition == *partition)
    }

    /// The partitions to pause, with `true`, and to resume. One that runs ahead would fill the memory.
    pub fn throttle(&mut self) -> Vec<(Partition, bool)> {
        let (is_full, share) =
            (self.queued_bytes > 2 * self.most_bytes, 2 * self.most_bytes / self.queues.len());
        let turn = |queue: &mut Queue| {
            let is_due =
                if queue.is_paused { queue.bytes <= share / 2 } else { is_full && queue.bytes > share };
            queue.is_paused ^= is_due;
            is_due.then(|| (queue.partition.clone(), queue.is_paused))
        };
        self.queues.iter_mut().filter_map(turn).collect()
    }

    /// Lets one entry go that is sure to be next.
    fn step(&mut self) -> bool {
        if let Some(index) = self.free.pop() {
            self.pop(index);
            return true;
        }
        let is_ended = self.open.iter().any(|(_, open)| open.end.is_some());
        if let Some(index) = self.boundaries.filter(|index| {
            !is_ended && self.queues.get(*index).is_some_and(|queue| !queue.entries.is_empty())
        }) {
            self.pop(index);
            return true;
        }
        // An order is missing where the task does not read a table. With all the changes here, nothing can come between.
        let is_next = |(id, open): &(SmolStr, Open)| {
            let (order, index) = self.first_of(id)?;
            let has_all =
                || open.end.as_ref().is_some_and(|(count, _)| open.count + self.queued[id] >= *count);
            (order <= open.last_order + 1 || self.queues.len() == 1 || has_all()).then_some(index)
        };
        match self.open.iter().find_map(is_next) {
            Some(index) => self.pop(index),
            None if self.boundaries.is_none() => return self.follow_marks(),
            None => return false,
        }
        true
    }

    /// With no transaction topic, the earliest transaction that is here opens. One ends without its mark, which may
    /// be in a table that is not read, when every partition has gone on to others.
    fn follow_marks(&mut self) -> bool {
        let latest = self.open.iter().map(|(_, open)| open.time).max();
        match self.earliest_unopened() {
            Some((time, id)) if latest.is_none_or(|latest| time < latest) => {
                self.open.push((id, Open::at(time)))
            }
            Some(_) if self.queues.iter().all(|queue| !queue.entries.is_empty()) => {
                match self.open.iter().find_map(|(id, _)| self.first_of(id)) {
                    Some((_, index)) => self.pop(index),
                    None => self.open.clear(),
                }
            }
            _ => return false,
        }
        true
    }

    fn complete(&mut self, place: usize) {
        let (id, _) = self.open.remove(place);
        self.has_strays = false;
        self.unread.retain(|(_, is_passed)| !is_passed);
        // Marks have ids that a source may use again.
        if self.boundaries.is_some() {
            self.free.extend(self.heads.remove(&id).into_iter().flatten());
            if self.done.len() == 2 * REMEMBERED {
                self.done.drain(..REMEMBERED);
            }
            self.done.insert(id);
        }
    }

    /// The order of the transaction's first change that is at the head of a queue, and that queue.
    fn first_of(&self, id: &SmolStr) -> Option<(u64, usize)> {
        let order = |index: &usize| {
            (
                seat(&self.queues[*index].entries[0].0)
                    .map_or(0, |seat| seat.order.unwrap_or(seat.is_last.into())),
                *index,
            )
        };
        self.heads.get(id)?.iter().map(order).min()
    }

    fn earliest_unopened(&self) -> Option<(Option<i64>, SmolStr)> {
        let unopened = self.heads.iter().filter(|(id, _)| self.open.iter().all(|(open, _)| open != *id));
        let time = |index: usize| self.queues[index].entries[0].0.change().and_then(Change::source_time);
        unopened
            .map(|(id, queues)| (time(queues[0]), id.len(), id))
            .min()
            .map(|(time, _, id)| (time, id.clone()))
    }

    /// Notes what the queue now begins with.
    fn file(&mut self, index: usize) {
        match self.queues[index]
            .entries
            .front()
            .filter(|_| Some(index) != self.boundaries)
            .map(|(entry, _)| seat(entry))
        {
            Some(Some(seat)) if !self.done.contains(&seat.id) => {
                self.heads.entry(seat.id.clone()).or_default().push(index)
            }
            Some(_) => self.free.push(index),
            None => {}
        }
    }

    fn pop(&mut self, index: usize) {
        let (mut entry, prefit) = self.queues[index].entries.pop_front().expect("it has one");
        let size = entry.size();
        self.queues[index].bytes -= size;
        (self.queued_bytes, self.gone_bytes) = (self.queued_bytes - size, self.gone_bytes + size);
        match &entry.content {
            Content::Boundary(boundary)
                if Some(index) == self.boundaries && !self.done.contains(&boundary.id) =>
            {
                self.first_time = self.first_time.or(boundary.time);
                let place = self.open.iter().position(|(id, _)| *id == boundary.id).unwrap_or_else(|| {
                    self.open.push((boundary.id.clone(), Open::at(boundary.time)));
                    self.open.len() - 1
                });
                if let Some(counts) = &boundary.counts {
                    let open = &mut self.open[place].1;
                    open.tables =
                        counts.iter().filter(|(table, _)| self.expected.includes(table)).cloned().collect();
                    open.end =
                        Some((open.tables.iter().map(|(_, count)| count).sum(), entry.record.origin.clone()));
                }
            }
            Content::Change(change) if let Some(seat) = change.seat() => {
                self.count(change, seat, index, &entry.record.origin)
            }
            Content::Undecodable { .. } => self.unread.push((index, false)),
            _ => {}
        }
        self.file(index);
        if let Some(place) = self.open.iter().position(|(_, open)| open.is_whole()) {
            self.complete(place);
        }
        entry.is_amid_transaction = true;
        self.gone.push((entry, prefit));
    }

    fn count(&mut self, change: &Change, seat: &Seat, index: usize, origin: &Origin) {
        self.unread
            .iter_mut()
            .filter(|(queue, _)| *queue == index)
            .for_each(|(_, is_passed)| *is_passed = true);
        if let Some(heads) = self.heads.get_mut(&seat.id) {
            heads.retain(|other| *other != index);
            if heads.is_empty() {
                self.heads.remove(&seat.id);
            }
        }
        let queued = self.queued.get_mut(&seat.id).expect("it was queued");
        *queued -= 1;
        if *queued == 0 {
            self.queued.remove(&seat.id);
        }
        let Some((_, open)) = self.open.iter_mut().find(|(id, _)| *id == seat.id) else { return };
        let order = seat.order.unwrap_or(open.count + 1);
        open.note_gone(order, change.table.as_ref().map_or("", |table| &table.name));
        if seat.is_last {
            // On a single partition, what has not come before the last is in a table that is not read.
            open.end = Some((if self.queues.len() == 1 { open.count } else { order }, origin.clone()));
        }
    }
}
