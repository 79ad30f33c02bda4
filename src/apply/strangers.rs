//! A topic on which nothing decodes is a mistake in the topology, and must not pour into the dead-letter topic.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;

use super::books::WRONG_TOPIC;
use super::job::{Item, Work};
use super::route::Router;
use crate::model::Content;

/// With fewer, they may be a few bad records at its start.
const PATIENCE: i64 = 20;

/// By topic and partition, the first and last offsets that could not be read. `None` once anything could.
#[derive(Default)]
pub struct Strangers(HashMap<Arc<str>, Option<Unread>>);

type Unread = BTreeMap<i32, (i64, i64)>;

impl Strangers {
    /// Gives such a topic's records a fault that stops the task.
    pub fn find(&mut self, router: &Router, items: &mut [Item]) {
        let is_unread = |item: &Item| matches!(item.entry.content, Content::Undecodable { .. });
        for run in items.chunk_by(|a, b| {
            is_unread(a) == is_unread(b) && a.entry.record.origin.partition == b.entry.record.origin.partition
        }) {
            let (first, last) = (&run[0].entry.record.origin, &run[run.len() - 1].entry.record.origin);
            if self.0.get(&first.partition.topic).is_some_and(Option::is_none) {
                continue;
            }
            let is_new = || router.known.iter().all(|route| route.partition.topic != first.partition.topic);
            let unread =
                self.0.entry(first.partition.topic.clone()).or_insert_with(|| is_new().then(BTreeMap::new));
            // A tombstone reads the same in any format.
            unread
                .take_if(|_| !is_unread(&run[0]) && run.iter().any(|item| item.entry.record.value.is_some()));
            if let Some(unread) = unread.as_mut().filter(|_| is_unread(&run[0])) {
                unread.entry(first.partition.index).or_insert((first.offset, 0)).1 = last.offset;
            }
        }
        for item in items.iter_mut().filter(|item| is_unread(item)) {
            let topic = &item.entry.record.origin.partition.topic;
            let count: i64 =
                self.0[topic].iter().flat_map(BTreeMap::values).map(|(first, last)| last - first + 1).sum();
            if let (Work::Faulty(fault, _), PATIENCE..) = (&mut item.work, count) {
                fault.code = WRONG_TOPIC.into();
                fault.message += &format!(
                    ". Nothing on `{topic}` can be read: correct `source.format` or `source.topics`"
                );
            }
        }
    }
}
