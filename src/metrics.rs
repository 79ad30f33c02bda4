//! Every metric, in one place.

use std::collections::BTreeMap;

use prometheus::core::Collector;
use prometheus::{IntCounterVec, IntGaugeVec, Opts, Registry, TextEncoder};

#[derive(Clone)]
pub struct Metrics {
    registry: Registry,
    pub records: IntCounterVec,
    pub errors: IntCounterVec,
    pub lag: IntGaugeVec,
    pub outage: IntGaugeVec,
    pub stopped: IntGaugeVec,
    pub held: IntGaugeVec,
}

impl Default for Metrics {
    fn default() -> Self {
        let registry = Registry::new();
        #[cfg(target_os = "linux")]
        register(&registry, Box::new(prometheus::process_collector::ProcessCollector::for_self()));
        let counter = |name, help, labels: &[&str]| {
            let counter = IntCounterVec::new(options(name, help), labels).expect("a valid name");
            register(&registry, Box::new(counter.clone()));
            counter
        };
        let gauge = |name, help, labels: &[&str]| {
            let gauge = IntGaugeVec::new(options(name, help), labels).expect("a valid name");
            register(&registry, Box::new(gauge.clone()));
            gauge
        };
        Self {
            records: counter("records_total", "Records by their committed outcome.", &["table", "outcome"]),
            errors: counter(
                "errors_total",
                "Errors by class and the action taken.",
                &["table", "class", "action"],
            ),
            lag: gauge(
                "lag_records",
                "Offsets between this member's position and the end.",
                &["topic", "partition"],
            ),
            outage: gauge("outage", "1 while a part of this member waits for an outage to end.", &["part"]),
            stopped: gauge("stopped", "1 while the task is stopped.", &[]),
            held: gauge("table_held", "1 while a table is suspended or unreleased.", &["table", "state"]),
            registry,
        }
    }
}

impl Metrics {
    /// This process's records by outcome.
    pub fn totals(&self) -> BTreeMap<String, u64> {
        let mut totals = BTreeMap::new();
        for metric in self.records.collect().iter().flat_map(|family| family.get_metric()) {
            let outcome =
                metric.get_label().iter().find(|label| label.name() == "outcome").expect("it has that label");
            *totals.entry(outcome.value().into()).or_default() += metric.get_counter().get_value() as u64;
        }
        totals
    }

    /// In Prometheus's text format.
    pub fn render(&self) -> String {
        TextEncoder::new().encode_to_string(&self.registry.gather()).expect("metrics that can be encoded")
    }
}

fn options(name: &str, help: &str) -> Opts {
    Opts::new(name, help).namespace("sluicegate")
}

fn register(registry: &Registry, collector: Box<dyn Collector>) {
    registry.register(collector).expect("each metric is registered once");
}
