//! What a member serves over HTTP.

use std::net::SocketAddr;
use std::time::Duration;

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use tokio::net::TcpListener;

use crate::metrics::Metrics;

/// Never ends. Members on one machine may share a topology, so an address that is taken is waited for.
pub async fn serve(address: SocketAddr, metrics: Metrics) {
    let render = async move || ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], metrics.render());
    let routes = Router::new().route("/metrics", get(render));
    let mut has_warned = false;
    loop {
        match TcpListener::bind(address).await {
            Ok(listener) => {
                tracing::info!("metrics are at http://{}/metrics", listener.local_addr().unwrap_or(address));
                _ = axum::serve(listener, routes.clone()).await;
            }
            Err(error) if !std::mem::replace(&mut has_warned, true) => {
                tracing::warn!(
                    "cannot serve metrics at {address} ({error}); give this member another `listen` address"
                );
            }
            Err(_) => {}
        }
        tokio::time::sleep(Duration::from_secs(5)).await;
    }
}
