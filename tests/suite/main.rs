//! Every integration test. Those under `servers` need real ones, which `tests/run` provides.

mod avro;
mod captures;
mod commands;
mod dumps;
mod error_file;
mod formats;
mod hostile;
mod limits;
mod one_at_a_time;
mod recovery;
mod scenario;
#[cfg(feature = "servers")]
mod servers;
mod support;
mod topologies;
mod transactions;
