//! Takes one lane of the outbox to Kafka, exactly once.
//!
//! Messages go in a Kafka transaction together with a receipt that names them, and then leave the
//! outbox. Whoever opens the lane next first removes what the last receipt names. So any member or
//! command may publish; that only one does as a rule merely keeps them from fencing each other.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use crate::kafka::{Cluster, Post, PostError, Result, blocking, close_aside};
use crate::ledger::{Lane, Ledger, Message};
use crate::model::Failure;
use crate::pipeline::letters;
use crate::target::Target;

/// librdkafka does not keep its timeout while it waits for a group's coordinator. The next producer fences a stuck one.
const PATIENCE: Duration = Duration::from_secs(60);
const MOST_BYTES: usize = 4 << 20;
/// Even a letter with nothing but our own headers has been refused after this many tries.
const MOST_SHORTENINGS: u32 = 2;

#[derive(PartialEq)]
pub enum Published {
    Nothing,
    /// There may be more.
    Some,
    All,
}

pub struct Publisher {
    lane: Lane,
    ledger: Ledger,
    cluster: Arc<Cluster>,
    post: Option<Post>,
    existing_topics: BTreeSet<String>,
    /// It shrinks until a message that is too large for its topic goes alone.
    max_bytes: usize,
    shortenings: u32,
}

impl Publisher {
    pub fn new(lane: Lane, ledger: &Ledger, cluster: &Arc<Cluster>) -> Self {
        let (ledger, cluster) = (ledger.clone(), cluster.clone());
        Self {
            lane,
            ledger,
            cluster,
            post: None,
            existing_topics: BTreeSet::new(),
            max_bytes: MOST_BYTES,
            shortenings: 0,
        }
    }

    /// Leaves the lane to someone else.
    pub fn close(&mut self) {
        if let Some(post) = self.post.take() {
            close_aside(post);
        }
    }

    /// Publishes the oldest messages.
    pub async fn publish(&mut self, target: &mut dyn Target) -> Result<Published> {
        let stuck =
            |_| Err(Failure::Outage(format!("publishing has not moved for {} s", PATIENCE.as_secs())));
        let outcome = tokio::time::timeout(PATIENCE, self.try_publish(target)).await.unwrap_or_else(stuck);
        if outcome.is_err() {
            self.close();
            self.existing_topics.clear();
        }
        outcome
    }

    async fn try_publish(&mut self, target: &mut dyn Target) -> Result<Published> {
        if self.post.is_none() {
            self.ensure([self.cluster.own.control.clone()].into()).await?;
            let (cluster, lane) = (self.cluster.clone(), self.lane);
            let (post, receipt) = blocking(move || Post::open(&cluster, lane)).await?;
            self.post = Some(post);
            if let Ok(receipt) = serde_json::from_str(&receipt) {
                self.ledger.acknowledge(target, lane, &receipt).await?;
            }
        }
        let began = Timestamp::now();
        let (receipt, mut messages) = self.ledger.collect(target, self.lane, self.max_bytes).await?;
        if messages.is_empty() {
            return Ok(Published::Nothing);
        }
        self.ensure(messages.iter().map(|message| message.topic.clone()).collect()).await?;
        if self.shortenings > 0 {
            messages[0] = letters::shorten(&messages[0], self.shortenings);
        }
        let (count, bytes, topic) =
            (messages.len(), messages.iter().map(Message::size).sum::<usize>(), messages[0].topic.clone());
        let (post, text) =
            (self.post.take().expect("opened above"), serde_json::to_string(&receipt).expect("plain data"));
        let (sent, post) = blocking(move || (post.send(&messages, &text), post)).await;
        self.post = Some(post);
        if sent.is_err() {
            self.close();
        }
        match sent {
            Ok(()) => {
                (self.max_bytes, self.shortenings) = (MOST_BYTES.min(2 * self.max_bytes.max(bytes)), 0);
                self.ledger.acknowledge(target, self.lane, &receipt).await?;
                if self
                    .ledger
                    .oldest_unpublished(target, self.lane)
                    .await?
                    .is_none_or(|oldest| oldest > began)
                {
                    return Ok(Published::All);
                }
            }
            Err(PostError::TooLarge) if count > 1 => self.max_bytes = bytes / 2,
            Err(PostError::TooLarge) if self.lane == Lane::Letters && self.shortenings < MOST_SHORTENINGS => {
                (self.max_bytes, self.shortenings) = (0, self.shortenings + 1);
            }
            Err(error) => {
                // When the topic takes letters again, it may take this one whole.
                self.shortenings = 0;
                let too_small = || {
                    Failure::Outage(format!(
                        "cannot publish to `{topic}`: its max.message.bytes is too small"
                    ))
                };
                return Err(if let PostError::Other(failure) = error { failure } else { too_small() });
            }
        }
        Ok(Published::Some)
    }

    async fn ensure(&mut self, mut topics: BTreeSet<String>) -> Result<()> {
        topics.retain(|topic| !self.existing_topics.contains(topic));
        if !topics.is_empty() {
            let (cluster, names) = (self.cluster.clone(), topics.clone());
            blocking(move || cluster.ensure(&names.iter().map(String::as_str).collect::<Vec<_>>())).await?;
            self.existing_topics.extend(topics);
        }
        Ok(())
    }
}

impl Drop for Publisher {
    fn drop(&mut self) {
        self.close();
    }
}
