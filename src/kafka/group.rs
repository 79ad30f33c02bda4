//! Membership of the consumer group. This consumer reads nothing: it learns which partitions are
//! ours and shows our positions to lag tools. So neither a slow target nor a ledger that is out of
//! reach can hold up a rebalance, and it is the ledger's fence that makes a handover safe.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, mpsc};
use std::time::{Duration, Instant};

use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext, Rebalance};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{ClientContext, Offset, TopicPartitionList};
use tokio::sync::{oneshot, watch};

use super::client::{self, Context, partition_list};
use super::{KafkaSettings, Result};
use crate::model::Partition;

/// Committed beside our offsets, to tell them from those that a person has set.
const OURS: &str = "sluicegate";
/// While this member has no partitions, and once it has.
const POLL_EVERY: [Duration; 2] = [Duration::from_millis(20), Duration::from_millis(100)];
const MIRROR_EVERY: Duration = Duration::from_secs(1);

type Positions = BTreeMap<Partition, i64>;

enum Request {
    Subscribe(BTreeSet<Partition>),
    Rejoin,
    /// Positions just read from the ledger, to hold against the group's.
    Compare(Positions),
    Mirror(Positions),
    Leave(oneshot::Sender<()>),
}

#[derive(Clone)]
pub struct Membership {
    requests: mpsc::Sender<Request>,
    pub assignment: watch::Receiver<BTreeSet<Partition>>,
    /// Why this member cannot be in the group, while that is so.
    pub trouble: watch::Receiver<Option<String>>,
}

impl Membership {
    /// With a `token` topic, the member that has its first partition has them all, and the others stand by.
    pub fn new(settings: &KafkaSettings, token: Option<String>) -> Result<Self> {
        let ((assigned, assignment), (troubled, trouble)) =
            (watch::channel(BTreeSet::new()), watch::channel(None));
        let context =
            GroupContext { log: Context::default(), assigned, troubled, token, all: Mutex::default() };
        let (consumer, (requests, inbox)) =
            (client::create(&settings.group_member(), context)?, mpsc::channel());
        std::thread::spawn(move || {
            Member { consumer, topics: BTreeSet::new(), unmirrored: Positions::new() }.serve(&inbox)
        });
        Ok(Self { requests, assignment, trouble })
    }

    pub fn subscribe(&self, all: BTreeSet<Partition>) {
        _ = self.requests.send(Request::Subscribe(all));
    }

    /// Gives up the partitions, so that the group settles anew whose they are.
    pub fn rejoin(&self) {
        _ = self.requests.send(Request::Rejoin);
    }

    pub fn compare(&self, positions: Positions) {
        _ = self.requests.send(Request::Compare(positions));
    }

    pub fn mirror(&self, positions: Positions) {
        _ = self.requests.send(Request::Mirror(positions));
    }

    /// With the broker down this may never end.
    pub async fn leave(&self) {
        let (left, has_left) = oneshot::channel();
        _ = self.requests.send(Request::Leave(left));
        _ = has_left.await;
    }
}

struct Member {
    consumer: BaseConsumer<GroupContext>,
    topics: BTreeSet<String>,
    unmirrored: Positions,
}

impl Member {
    fn serve(mut self, inbox: &mpsc::Receiver<Request>) {
        let mut mirrored_at = Instant::now();
        let left = loop {
            let has_partitions = !self.consumer.context().assigned.borrow().is_empty();
            match inbox.recv_timeout(POLL_EVERY[usize::from(has_partitions)]) {
                Ok(Request::Subscribe(all)) => self.follow(all),
                Ok(Request::Rejoin) => {
                    self.consumer.unsubscribe();
                    self.subscribe();
                }
                Ok(Request::Compare(positions)) => self.compare(positions),
                Ok(Request::Mirror(positions)) => self.unmirrored.extend(positions),
                Ok(Request::Leave(left)) => break Some(left),
                Err(mpsc::RecvTimeoutError::Disconnected) => break None,
                Err(mpsc::RecvTimeoutError::Timeout) => {}
            }
            _ = self.consumer.poll(Duration::ZERO);
            if mirrored_at.elapsed() >= MIRROR_EVERY {
                self.mirror(CommitMode::Async);
                mirrored_at = Instant::now();
            }
        };
        self.mirror(CommitMode::Sync);
        // Dropping the consumer does the same, a tenth of a second at a time.
        if self.consumer.close_queue().is_ok() {
            while !self.consumer.closed() {
                _ = self.consumer.poll(Duration::from_millis(2));
            }
        }
        _ = left.map(|left| left.send(()));
    }

    fn follow(&mut self, all: BTreeSet<Partition>) {
        let context = self.consumer.context();
        let topics = context.token.clone().map_or_else(
            || all.iter().map(|partition| partition.topic.to_string()).collect(),
            |token| [token].into(),
        );
        if context.token.is_some() {
            *context.all.lock().expect("never poisoned") = all;
            context.announce(&self.consumer.assignment().unwrap_or_default());
        }
        if topics != self.topics {
            self.topics = topics;
            self.subscribe();
        }
    }

    fn subscribe(&self) {
        let topics: Vec<_> = self.topics.iter().map(String::as_str).collect();
        if topics.is_empty() {
            self.consumer.unsubscribe();
        } else if let Err(error) = self.consumer.subscribe(&topics) {
            self.consumer.context().troubled.send_replace(Some(format!("cannot subscribe: {error}")));
        }
    }

    fn compare(&mut self, positions: Positions) {
        let asked = partition_list(positions.keys().map(|partition| (partition, Offset::Invalid)));
        let committed = self.consumer.committed_offsets(asked, Duration::from_secs(2)).unwrap_or_default();
        for element in committed.elements() {
            let partition = Partition::new(element.topic(), element.partition());
            if let (Offset::Offset(group), Some(&ledger)) = (element.offset(), positions.get(&partition))
                && (group > ledger || (group < ledger && element.metadata() != OURS))
            {
                tracing::warn!(
                    "the group's offset for {partition} is {group} and the ledger's is {ledger}: reading from the \
                     ledger's. Moving the group's offsets has no effect; use `sluicegate reload` to read from elsewhere"
                );
            }
        }
        self.unmirrored.extend(positions);
    }

    fn mirror(&mut self, mode: CommitMode) {
        let mut positions = std::mem::take(&mut self.unmirrored);
        positions.retain(|partition, _| self.consumer.context().assigned.borrow().contains(partition));
        let list =
            partition_list(positions.iter().map(|(partition, offset)| (partition, Offset::Offset(*offset))));
        list.elements().iter_mut().for_each(|element| element.set_metadata(OURS));
        if !positions.is_empty() && self.consumer.commit(&list, mode).is_err() {
            self.unmirrored = positions;
        }
    }
}

struct GroupContext {
    log: Context,
    assigned: watch::Sender<BTreeSet<Partition>>,
    troubled: watch::Sender<Option<String>>,
    token: Option<String>,
    all: Mutex<BTreeSet<Partition>>,
}

impl GroupContext {
    fn announce(&self, list: &TopicPartitionList) {
        let mut now = BTreeSet::from_iter(
            list.elements().iter().map(|element| Partition::new(element.topic(), element.partition())),
        );
        if let Some(token) = &self.token {
            now = if now.contains(&Partition::new(token, 0)) {
                self.all.lock().expect("never poisoned").clone()
            } else {
                BTreeSet::new()
            };
        }
        self.assigned.send_if_modified(|before| std::mem::replace(before, now.clone()) != now);
    }
}

impl ClientContext for GroupContext {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.log.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        use RDKafkaErrorCode::*;
        match error.rdkafka_error_code() {
            Some(GroupAuthorizationFailed | InvalidSessionTimeout | InconsistentGroupProtocol | Fatal) => {
                self.troubled.send_replace(Some(format!("cannot join the consumer group: {reason}")));
            }
            _ => self.log.error(error, reason),
        }
    }
}

impl ConsumerContext for GroupContext {
    fn post_rebalance(&self, consumer: &BaseConsumer<Self>, _: &Rebalance<'_>) {
        let list = consumer.assignment().unwrap_or_default();
        _ = consumer.pause(&list);
        self.announce(&list);
        self.troubled.send_replace(None);
    }
}
