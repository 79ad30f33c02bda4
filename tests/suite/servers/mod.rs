//! Tests on real Apache Kafka and real databases. One whose server is missing fails.

mod captures;
mod dead_letters;
mod fencing;
mod group_policy;
mod live_debezium;
mod mongodb;
mod mysql;
mod outages;
mod positions;
mod postgres;
mod recovery;
mod reload;
mod rivals;
mod security;
mod support;
mod time_zones;
