//! Kafka clients and topics. The calls here block, so async code goes through `blocking`.

mod access;
mod client;
mod cluster;
mod ffi;
mod group;
mod post;
mod settings;
mod tail;
mod topics;

pub use client::Context;
pub use client::close_aside;
pub use cluster::{Cluster, Moment};
pub use ffi::Right;
pub use group::Membership;
pub use post::{Announcer, Post, PostError};
pub use settings::KafkaSettings;
pub use tail::{Polled, Tail};
pub use topics::{ControlSettings, DeadLetterSettings, OwnTopics, Payload, Subscription, is_topic_name};

use crate::model::Failure;

pub type Result<T> = std::result::Result<T, Failure>;

pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(value) => value,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down.
        Err(_) => std::future::pending().await,
    }
}
