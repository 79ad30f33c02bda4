//! Tests on real Apache Kafka and PostgreSQL. One whose server is missing fails.

mod dead_letters;
mod fencing;
mod group_policy;
mod live_debezium;
mod outages;
mod positions;
mod postgres;
mod recovery;
mod reload;
mod security;
mod support;
