//! What holds the group together: runs, the control topic, and the outbox's way to Kafka.

mod health;
mod letters;
mod listener;
mod publisher;
pub mod runs;

pub use health::{Health, OUTAGE_LASTS};
pub use letters::{Contents, Letter, Letters};
pub use listener::{Listener, recent_events};
pub use publisher::{Published, Publisher};
