//! A steady stream of changes whose right outcome does not depend on how the partitions interleave.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicUsize, Ordering::SeqCst};
use std::thread::JoinHandle;
use std::time::Duration;

use fastrand::Rng;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde_json::{Value, json};

use crate::servers::support::{eventually, kafka};
use crate::support::records::Sent;
use crate::support::table::TableSpec;

/// Every sound row holds it, so a proxy knows a transaction that has some.
pub const MARK: &str = "row~";
/// Keys are drawn from a window that moves on, so a change that is lost is seldom covered by a later one.
const KEYS: usize = 5000;
const RECORDS_FOR_A_NEW_KEY: usize = 10;
const FIRST_BAD_KEY: usize = 1_000_000_000;
const FIRST_PARTITIONS: i32 = 3;
/// Each lot costs every member a commit, and the servers more than its records do.
const LOTS_EVERY: Duration = Duration::from_millis(300);
/// In a lot: always, and at most.
const PACE: (usize, usize) = (120, 3000);

/// `events` has no key, so it shows any record that is applied twice. It shares its topic with `items`.
pub fn tables() -> [TableSpec; 4] {
    [
        TableSpec::new("events", ["n int", "v varchar(8)"]),
        TableSpec::new("items", ["id int key", "v varchar(8)", "n int positive"]),
        TableSpec::new("parents", ["id int key", "v varchar(8)", "n int"]),
        TableSpec::new("children", ["id int key", "parent int references=parents", "n int"]),
    ]
}

#[derive(Default)]
struct Shared {
    due: AtomicUsize,
    sent: AtomicUsize,
    /// Of the shared topic.
    partitions: AtomicI32,
    is_quiet: Arc<AtomicBool>,
    is_ending: AtomicBool,
}

pub struct Workload {
    topics: [String; 3],
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

impl Workload {
    pub fn start(task: &str, seed: u64, is_quiet: Arc<AtomicBool>) -> Self {
        let topics = ["shared", "parents", "children"].map(|name| format!("{task}.cdc.{name}"));
        topics
            .iter()
            .zip([FIRST_PARTITIONS, 1, 2])
            .for_each(|(topic, count)| kafka::create_topic(topic, count, &[]));
        let shared = Arc::new(Shared { partitions: FIRST_PARTITIONS.into(), is_quiet, ..Shared::default() });
        let (mut config, names, pace) = (kafka::config(), topics.clone(), shared.clone());
        config
            .set("enable.idempotence", "true")
            .set("message.timeout.ms", "0")
            .set("compression.type", "lz4");
        config.set("reconnect.backoff.max.ms", "500").set("topic.metadata.refresh.interval.ms", "1000");
        let thread = std::thread::spawn(move || {
            let source = Source { rng: Rng::with_seed(seed), living: HashMap::new(), serial: 0, parents: 0 };
            produce(&config.create().unwrap(), &names, source, &pace)
        });
        Self { topics, shared, thread: Some(thread) }
    }

    /// Speeds up until this many have been sent.
    pub fn reach(&self, records: usize) {
        self.shared.due.store(records, SeqCst);
    }

    pub fn add_partition(&self) {
        let count = self.shared.partitions.load(SeqCst) + 1;
        kafka::add_partitions(&self.topics[0], count);
        self.shared.partitions.store(count, SeqCst);
        eventually("the new partition has records", || kafka::end(&self.topics[0], count - 1) > Some(0));
    }

    /// The topics, with how many partitions each has.
    pub fn finish(mut self) -> Vec<(String, i32)> {
        self.shared.is_ending.store(true, SeqCst);
        self.thread.take().unwrap().join().unwrap();
        self.topics.iter().cloned().zip([self.shared.partitions.load(SeqCst), 1, 2]).collect()
    }
}

impl Drop for Workload {
    fn drop(&mut self) {
        self.reach(0);
        self.shared.is_ending.store(true, SeqCst);
    }
}

fn produce(producer: &BaseProducer, topics: &[String; 3], mut source: Source, shared: &Shared) {
    let mut partitions = FIRST_PARTITIONS;
    loop {
        let lacking = shared.due.load(SeqCst).saturating_sub(shared.sent.load(SeqCst));
        if lacking == 0 && shared.is_ending.load(SeqCst) {
            return producer.flush(kafka::TIMEOUT).unwrap();
        }
        if shared.partitions.load(SeqCst) > partitions {
            producer.flush(kafka::TIMEOUT).unwrap();
            partitions += 1;
            producer.client().fetch_metadata(Some(&topics[0]), kafka::TIMEOUT).unwrap();
        }
        let may_send = producer.in_flight_count() < 50_000 && !shared.is_quiet.load(SeqCst);
        let count = if may_send { lacking.clamp(PACE.0, PACE.1) } else { 0 };
        for _ in 0..count {
            let (topic, id, Sent { key, value, .. }) = source.next();
            let partition = match topic {
                // Of a row with no key nothing else follows.
                0 if key.is_none() => id as i32 % partitions,
                0 => home(id, partitions),
                _ => (id % topic) as i32,
            };
            let record = BaseRecord::to(&topics[topic]).partition(partition);
            producer.send(BaseRecord { key: key.as_deref(), payload: value.as_deref(), ..record }).unwrap();
        }
        shared.sent.fetch_add(count, SeqCst);
        std::thread::sleep(LOTS_EVERY);
        (0..=count).for_each(|_| producer.poll(Duration::ZERO));
    }
}

/// A key moves only to a partition that has just been added.
fn home(id: usize, partitions: i32) -> i32 {
    let moves_to =
        |partition: &i32| Rng::with_seed(id as u64 * 1000 + *partition as u64).i32(0..=*partition) == 0;
    (0..partitions).rfind(moves_to).unwrap()
}

struct Source {
    rng: Rng,
    /// By table and key.
    living: HashMap<(&'static str, usize), Value>,
    serial: usize,
    parents: usize,
}

impl Source {
    /// The topic's index, the row's id, and the record.
    fn next(&mut self) -> (usize, usize, Sent) {
        self.serial += 1;
        let (n, id, dice) =
            (self.serial, self.serial / RECORDS_FOR_A_NEW_KEY + self.rng.usize(..KEYS), self.rng.u16(..1000));
        let bad_item = |id, dice| {
            if dice % 2 == 0 {
                json!({"id": id, "v": "much too long", "n": n})
            } else {
                json!({"id": id, "v": MARK, "n": -1})
            }
        };
        match dice {
            0..2 => (0, n, Sent::new("events", None, Some(format!("not JSON {n}").into()))),
            2..6 => (0, n, Sent::change("c", "events", json!({"n": n, "v": "much too long"}))),
            6..250 => (0, n, Sent::change("c", "events", json!({"n": n, "v": MARK}))),
            // Nothing follows a bad insert, since that would depend on whether it has been discarded.
            250..254 => (0, FIRST_BAD_KEY + n, Sent::change("c", "items", bad_item(FIRST_BAD_KEY + n, dice))),
            254..264 if self.living.contains_key(&("items", id)) => {
                (0, id, Sent::change("u", "items", bad_item(id, dice)))
            }
            254..750 => (0, id, self.change("items", id, json!({"id": id, "v": MARK, "n": n}))),
            _ if dice < 770 || self.parents == 0 => {
                self.parents += 1;
                (1, 0, Sent::change("c", "parents", json!({"id": self.parents, "v": MARK, "n": n})))
            }
            770..800 => (
                1,
                0,
                Sent::change(
                    "u",
                    "parents",
                    json!({"id": self.rng.usize(1..=self.parents), "v": MARK, "n": n}),
                ),
            ),
            // The newest parent, so that the child is often early.
            _ => (2, id, self.change("children", id, json!({"id": id, "parent": self.parents, "n": n}))),
        }
    }

    fn change(&mut self, table: &'static str, id: usize, row: Value) -> Sent {
        match self.living.insert((table, id), row.clone()) {
            None => Sent::change("c", table, row),
            Some(old) if self.rng.u8(..5) == 0 => {
                self.living.remove(&(table, id));
                Sent::change("d", table, old)
            }
            Some(_) => Sent::change("u", table, row),
        }
    }
}
