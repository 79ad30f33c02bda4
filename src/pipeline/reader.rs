//! Reads and decodes the next batch on a thread of its own while this one is written.
//! At most three batches exist at a time: one being read, one waiting and one being written.

use std::collections::BTreeMap;

use futures_util::future::OptionFuture;
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use super::batcher::{Batcher, Delivery, ReadingPlan, Unconfirmed};
use crate::kafka::Result;
use crate::model::Partition;

/// Dropping it ends the thread.
pub struct Reader {
    batches: mpsc::Receiver<Unconfirmed>,
    received: Option<Unconfirmed>,
    /// Where the next batch begins in each partition.
    pub next: BTreeMap<Partition, i64>,
    pub has_ended: bool,
}

impl Reader {
    pub fn start(plan: ReadingPlan) -> Self {
        let next = BTreeMap::from_iter(
            plan.from.iter().map(|(partition, position)| (partition.clone(), position.offset)),
        );
        let (sender, batches) = mpsc::channel(1);
        let (source, offsets, runtime) = (plan.source.clone(), next.clone(), Handle::current());
        let batcher = Batcher::new(plan, sender.clone());
        std::thread::spawn(move || {
            if let Err(failure) = source.open(&offsets).and_then(|feed| batcher.run(feed)) {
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
