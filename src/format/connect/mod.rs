//! Kafka Connect's schemas and values with Debezium's logical types, whichever envelope they come in.

mod encoding;
pub(super) mod placeholder;
mod schema;
mod wrapper;

pub use encoding::Encoding;
pub(super) use encoding::{MICRO, MILLI, NANO, widened};
pub(super) use schema::{Declaration, Schema};
pub(super) use wrapper::Wrappers;
