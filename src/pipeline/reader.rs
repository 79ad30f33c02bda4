//! Reads and decodes the next batch on a thread of its own while this one is written.
//! At most three batches exist at a time: one being read, one waiting and one being written.

use crate::apply::Rulebook;
use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::OptionFuture;
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use super::batcher::{Batcher, Delivery, Unconfirmed};
use crate::apply::Recipes;
use crate::kafka::Result;
use crate::model::{Partition, Position};
use crate::source::{Extents, Source};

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
        recipes: &Recipes,
        from: BTreeMap<Partition, Position>,
    ) -> Self {
        let next: BTreeMap<_, _> =
            from.iter().map(|(partition, position)| (partition.clone(), position.offset)).collect();
        let ((sender, batches), offsets, limits) = (mpsc::channel(1), next.clone(), rulebook.apply.clone());
        let (batcher, source, runtime) =
            (Batcher::new(source, rulebook, extents, recipes, from), source.clone(), Handle::current());
        std::thread::spawn(move || {
            if let Err(failure) = source.open(&offsets).and_then(|feed| batcher.run(feed, &limits, &sender)) {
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
