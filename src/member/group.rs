//! A member's ties to Kafka. A run on a dump has none.

use std::sync::Arc;

use super::retry::Retry;
use crate::control::Listener;
use crate::kafka::{Membership, Result, blocking};
use crate::model::Failure;
use crate::source::{Extents, KafkaSource, Source};
use crate::state::State;

pub struct Group {
    pub source: Arc<KafkaSource>,
    pub membership: Membership,
    pub listener: Arc<Listener>,
}

impl Group {
    /// Also returns what the topics hold now.
    pub async fn reach(
        source: &Arc<KafkaSource>,
        state: &State,
        has_one_active_member: bool,
        retry: &mut Retry,
    ) -> Result<(Self, Extents)> {
        let membership = Membership::new(
            &source.cluster.settings,
            has_one_active_member.then(|| source.cluster.own.control.clone()),
        )?;
        let reach = async || {
            let (source, state, membership) = (source.clone(), state.clone(), membership.clone());
            blocking(move || {
                let (cluster, extents) = (&source.cluster, source.extents(&source.partitions()?)?);
                // Joining takes a while, and goes on beside the rest of the start.
                let join = || membership.subscribe(extents.keys().cloned().collect());
                (!has_one_active_member).then(join);
                // Dead letters can wait in the outbox for their topic. The control topic must be read first.
                if cluster.ensure(&cluster.own.fixed().collect::<Vec<_>>()).is_err() {
                    cluster.ensure(&[&cluster.own.control])?;
                }
                join();
                Ok::<_, Failure>((Listener::start(cluster, &state)?, extents))
            })
            .await
        };
        let (listener, extents) = retry.until_done(reach).await?;
        for name in
            source.subscription.names.iter().filter(|name| !extents.keys().any(|p| *p.topic == ***name))
        {
            tracing::warn!(
                "the topic `{name}` does not exist, or this user may not see it; it is read once it appears"
            );
        }
        Ok((Self { source: source.clone(), membership, listener }, extents))
    }
}
