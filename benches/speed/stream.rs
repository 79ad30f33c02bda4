//! A workload's topics in Kafka.

use std::borrow::Borrow;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use crate::model::{Change, Table, Workload};
use crate::registry::Registry;
use crate::wire::{Form, Writer};
use crate::{block_on, server, unique_name};

const TIMEOUT: Duration = Duration::from_secs(120);
pub static REGISTRY: LazyLock<Registry> = LazyLock::new(|| Registry::start(None));

/// Its topics are deleted with it.
pub struct Stream {
    pub prefix: String,
    pub form: Form,
    /// One for each table, or one for all.
    pub topics: Vec<String>,
    partitions: i32,
    /// With the tombstones.
    pub records: usize,
    /// The records of the transaction topic, which is not among the others.
    pub boundaries: usize,
}

pub fn kafka() -> ClientConfig {
    ClientConfig::new().set("bootstrap.servers", server("KAFKA")).clone()
}

impl Stream {
    /// A topic for each table, as Debezium has it.
    pub fn of(
        workload: &Workload,
        changes: impl IntoIterator<Item = impl Borrow<Change>>,
        form: Form,
    ) -> Self {
        let tables = &workload.tables;
        let mut stream =
            Self::empty(tables, if workload.is_ordered || tables.len() > 10 { 1 } else { 4 }, form);
        stream.produce(tables, changes, 50);
        stream
    }

    pub fn empty(tables: &[Table], partitions: i32, form: Form) -> Self {
        let prefix = unique_name();
        let topics: Vec<_> = tables.iter().map(|table| format!("{prefix}.public.{}", table.name)).collect();
        let transactions = format!("{prefix}.transaction");
        let all = topics.iter().map(|topic| (topic, partitions)).chain([(&transactions, 1)]);
        let new = Vec::from_iter(
            all.map(|(topic, partitions)| NewTopic::new(topic, partitions, TopicReplication::Fixed(-1))),
        );
        let admin: AdminClient<_> = kafka().create().unwrap();
        block_on(admin.create_topics(&new, &AdminOptions::new())).unwrap();
        Self { prefix, form, topics, partitions, records: 0, boundaries: 0 }
    }

    pub fn produce(
        &mut self,
        tables: &[Table],
        changes: impl IntoIterator<Item = impl Borrow<Change>>,
        linger_ms: u32,
    ) {
        let mut config = kafka();
        config
            .set("compression.type", "lz4")
            .set("linger.ms", linger_ms.to_string())
            .set("enable.idempotence", "true");
        let producer: BaseProducer = config.set("socket.nagle.disable", "true").create().unwrap();
        let send = |mut record: BaseRecord<[u8], [u8]>| {
            while let Err((_, refused)) = producer.send(record) {
                producer.poll(Duration::from_millis(10));
                record = refused;
            }
        };
        let topic = |table: usize| &self.topics[table % self.topics.len()];
        let writers: Vec<_> = tables
            .iter()
            .enumerate()
            .map(|(index, table)| Writer::new(table, self.form, &REGISTRY, topic(index)))
            .collect();
        for (number, change) in (0..).zip(changes) {
            let change = change.borrow();
            let (key, value) =
                (writers[change.table].key(change), writers[change.table].value(change, number));
            for payload in
                [Some(&value)].into_iter().chain((change.op == 'd' && key.is_some()).then_some(None))
            {
                send(BaseRecord {
                    key: key.as_deref(),
                    payload: payload.map(Vec::as_slice),
                    ..BaseRecord::to(topic(change.table))
                });
                self.records += 1;
            }
        }
        producer.flush(TIMEOUT).unwrap();
    }

    /// Counts what another has produced, and says whether that is all of these source transactions.
    pub fn has_transactions_of(&mut self, transactions: usize, changes_in_each: usize) -> bool {
        let consumer: BaseConsumer = kafka().create().unwrap();
        let end = |topic: &str, index| consumer.fetch_watermarks(topic, index, TIMEOUT).unwrap().1 as usize;
        self.records =
            self.list(Offset::End).elements().iter().map(|of| end(of.topic(), of.partition())).sum();
        self.boundaries = end(&format!("{}.transaction", self.prefix), 0);
        self.records == changes_in_each * transactions && self.boundaries >= 2 * transactions
    }

    fn list(&self, offset: Offset) -> TopicPartitionList {
        let all = self
            .topics
            .iter()
            .flat_map(|topic| (0..self.partitions).map(move |index| ((topic.clone(), index), offset)));
        TopicPartitionList::from_topic_map(&all.collect()).unwrap()
    }

    /// The sum of the offsets that the consumer's group has committed.
    pub fn committed(&self, consumer: &BaseConsumer) -> usize {
        let offsets = consumer.committed_offsets(self.list(Offset::Invalid), TIMEOUT).unwrap();
        offsets.elements().iter().filter_map(|element| usize::try_from(element.offset().to_raw()?).ok()).sum()
    }

    /// Writes each batch once a consumer that does nothing has read its share of the records. Returns the seconds.
    pub fn pace<B>(&self, batches: Vec<B>, mut write: impl FnMut(B)) -> f64 {
        let ((read, has_read), count) = (std::sync::mpsc::sync_channel(1), batches.len());
        std::thread::scope(|scope| {
            scope.spawn(move || {
                let consumer: BaseConsumer = kafka()
                    .set("group.id", "drain")
                    .set("enable.auto.commit", "false")
                    .set("fetch.queue.backoff.ms", "2")
                    .create()
                    .unwrap();
                consumer.assign(&self.list(Offset::Beginning)).unwrap();
                for _ in 0..count {
                    consumer.iter().take(self.records / count).for_each(drop);
                    read.send(()).unwrap();
                }
            });
            let mut began = None;
            for batch in batches {
                has_read.recv().unwrap();
                began.get_or_insert_with(Instant::now);
                write(batch);
            }
            began.unwrap().elapsed().as_secs_f64()
        })
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        let (admin, topics): (AdminClient<_>, Vec<_>) =
            (kafka().create().unwrap(), self.topics.iter().map(String::as_str).collect());
        _ = block_on(admin.delete_topics(&topics, &AdminOptions::new()));
    }
}

/// As a `read_committed` consumer sees them.
pub fn count_records(topic: &str) -> usize {
    let consumer: BaseConsumer =
        kafka().set("group.id", "drain").set("enable.partition.eof", "true").create().unwrap();
    let mut list = TopicPartitionList::new();
    list.add_partition_offset(topic, 0, Offset::Beginning).and_then(|()| consumer.assign(&list)).unwrap();
    consumer.iter().take_while(Result::is_ok).count()
}
