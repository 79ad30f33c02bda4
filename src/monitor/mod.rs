//! What a member serves over HTTP: metrics, health and the console.

mod console;
mod guard;
mod history;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use tokio::net::TcpListener;

use crate::metrics::Metrics;
use crate::topology::Topology;
use history::History;

/// Never ends. Members on one machine may share a topology, so an address that is taken is waited for.
pub async fn serve(topology: Arc<Topology>, metrics: Metrics) {
    let (history, address) = (Arc::new(History::new(&topology)), topology.listen);
    let routes = probes(metrics.clone()).merge(console::routes(topology.clone(), history.clone()));
    let listen = async {
        let mut has_warned = false;
        loop {
            match TcpListener::bind(address).await {
                Ok(listener) => {
                    let address = listener.local_addr().unwrap_or(address);
                    tracing::info!(
                        "metrics are at http://{address}/metrics, and the console is at http://{address}/"
                    );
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
    };
    tokio::join!(listen, history.keep(&metrics));
}

/// They hold no row values and change nothing, so they need no token.
fn probes(metrics: Metrics) -> Router {
    let judged = metrics.clone();
    let ready = async move || match judged.why_not_ready() {
        Some(reason) => (StatusCode::SERVICE_UNAVAILABLE, reason),
        None => (StatusCode::OK, "ready\n"),
    };
    Router::new()
        .route("/metrics", get(async move || ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], metrics.render())))
        // A restart would mend neither an outage nor a stop.
        .route("/healthz", get("alive\n"))
        .route("/readyz", get(ready))
}
