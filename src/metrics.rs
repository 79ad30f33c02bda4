//! Every metric, in one place.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use prometheus::core::Collector;
use prometheus::{
    Histogram, HistogramOpts, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry, TextEncoder,
    exponential_buckets,
};

use crate::model::limits::TABLES;

#[derive(Clone)]
pub struct Metrics {
    registry: Registry,
    /// Those that have a label.
    tables: Arc<Mutex<BTreeSet<String>>>,
    pub has_joined: Arc<AtomicBool>,
    pub records: IntCounterVec,
    pub errors: IntCounterVec,
    pub retries: IntCounterVec,
    pub batch_records: Histogram,
    pub batch_seconds: Histogram,
    pub lag: IntGaugeVec,
    pub lag_seconds: IntGaugeVec,
    pub outage: IntGaugeVec,
    pub stopped: IntGauge,
    pub held: IntGaugeVec,
    pub open_exceptions: IntGaugeVec,
    pub outbox: IntGauge,
    pub retention_left: IntGaugeVec,
    pub topologies: IntGauge,
}

impl Default for Metrics {
    fn default() -> Self {
        fn registered<C: Collector + Clone + 'static>(registry: &Registry, made: prometheus::Result<C>) -> C {
            made.and_then(|metric| registry.register(Box::new(metric.clone())).map(|()| metric))
                .expect("a valid, new name")
        }
        let registry = Registry::new();
        #[cfg(target_os = "linux")]
        registry
            .register(Box::new(prometheus::process_collector::ProcessCollector::for_self()))
            .expect("new names");
        let options = |name: &str, help: &str| Opts::new(name, help).namespace("sluicegate");
        let counters = |name, labels: &[&str], help| {
            registered(&registry, IntCounterVec::new(options(name, help), labels))
        };
        let gauges = |name, labels: &[&str], help| {
            registered(&registry, IntGaugeVec::new(options(name, help), labels))
        };
        let gauge = |name, help| registered(&registry, IntGauge::with_opts(options(name, help)));
        let histogram = |name, first, help| {
            let buckets = exponential_buckets(first, 4.0, 9).expect("they rise");
            registered(
                &registry,
                Histogram::with_opts(HistogramOpts::from(options(name, help)).buckets(buckets)),
            )
        };
        Self {
            tables: Arc::default(),
            has_joined: Arc::default(),
            records: counters(
                "records_total",
                &["table", "operation", "outcome"],
                "Records by their committed outcome.",
            ),
            errors: counters(
                "errors_total",
                &["table", "class", "action"],
                "Errors by class and the action taken.",
            ),
            retries: counters(
                "retries_total",
                &["part"],
                "Tries again after a failure that was no row's fault.",
            ),
            batch_records: histogram("batch_records", 1.0, "Records in a batch."),
            batch_seconds: histogram("batch_duration_seconds", 0.001, "Time to write and commit a batch."),
            lag: gauges(
                "lag_records",
                &["topic", "partition"],
                "Offsets between this member's position and the end.",
            ),
            lag_seconds: gauges(
                "lag_seconds",
                &["topic", "partition"],
                "How long the oldest record not yet applied may have waited.",
            ),
            outage: gauges("outage", &["part"], "1 while a part of this member waits for an outage to end."),
            stopped: gauge("stopped", "1 while the task is stopped."),
            held: gauges("table_held", &["table", "state"], "1 while a table is suspended or unreleased."),
            open_exceptions: gauges("open_exceptions", &["table"], "The whole group's open exceptions."),
            outbox: gauge("outbox_messages", "Dead letters and events that Kafka does not have yet."),
            retention_left: gauges(
                "retention_left_seconds",
                &["table"],
                "Time until Kafka may delete records that a table which is behind still needs.",
            ),
            topologies: gauge("topologies", "How many different topologies the living members have."),
            registry,
        }
    }
}

impl Metrics {
    /// Names come from records, so past a limit they share the label of records with no table.
    pub fn label<'a>(&self, table: &'a str) -> &'a str {
        let mut known = self.tables.lock().expect("never poisoned");
        if known.contains(table) || (known.len() < TABLES && known.insert(table.into())) { table } else { "" }
    }

    /// This process's records by one of their labels.
    pub fn records_by(&self, label: &str) -> BTreeMap<String, u64> {
        let mut totals = BTreeMap::new();
        for metric in self.records.collect().iter().flat_map(|family| family.get_metric()) {
            let value =
                metric.get_label().iter().find(|pair| pair.name() == label).expect("it has that label");
            *totals.entry(value.value().into()).or_default() += metric.get_counter().get_value() as u64;
        }
        totals
    }

    pub fn total_lag(&self) -> u64 {
        self.lag
            .collect()
            .iter()
            .flat_map(|family| family.get_metric())
            .map(|metric| metric.get_gauge().get_value() as u64)
            .sum()
    }

    pub fn why_not_ready(&self) -> Option<&'static str> {
        let is_out = |part: &&str| self.outage.with_label_values(&[part]).get() > 0;
        match () {
            _ if ["apply", "kafka"].iter().any(is_out) => Some("it waits for an outage to end\n"),
            _ if !self.has_joined.load(Ordering::Relaxed) => Some("it is starting\n"),
            _ => (self.stopped.get() > 0).then_some("the task is stopped\n"),
        }
    }

    /// In Prometheus's text format.
    pub fn render(&self) -> String {
        TextEncoder::new().encode_to_string(&self.registry.gather()).expect("metrics that can be encoded")
    }
}
