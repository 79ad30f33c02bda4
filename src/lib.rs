//! Applies change records from Kafka to a database, exactly once.
//!
//! The library serves the binary and its tests; it is not a public interface.
//! Each module imports only from those below it in `docs/architecture.md`.

pub mod apply;
pub mod cli;
pub mod control;
pub mod format;
pub mod kafka;
pub mod ledger;
pub mod member;
pub mod metrics;
pub mod model;
pub mod monitor;
pub mod ops;
pub mod pipeline;
pub mod policy;
pub mod rules;
pub mod source;
pub mod state;
pub mod target;
pub mod topology;
