//! Tests on real Apache Kafka and real databases. One whose server is missing fails.

mod captures;
mod console;
mod dead_letters;
mod deployment;
mod faults;
mod fencing;
mod group_policy;
mod live_debezium;
mod locked_down;
mod manual;
mod mongodb;
mod monitoring;
mod mysql;
mod outages;
mod positions;
mod postgres;
mod recovery;
mod reload;
mod rivals;
mod security;
mod stored;
mod support;
mod time_zones;
mod transactions;
