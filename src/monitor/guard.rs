//! Who may use the console. It shows rows and changes them, and any page in the operator's browser can send it requests.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{self, HeaderName};
use axum::http::{Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::prelude::*;
use sha2::{Digest, Sha256};

use crate::target::is_local;
use crate::topology::Topology;

const HEADERS: [(HeaderName, &str); 4] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; style-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::CACHE_CONTROL, "no-store"),
    (header::REFERRER_POLICY, "same-origin"),
];

pub async fn guard(State(topology): State<Arc<Topology>>, request: Request, next: Next) -> Response {
    let headers = request.headers().clone();
    let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
    let (host, is_loopback) = (header("host").unwrap_or_default(), topology.listen.ip().is_loopback());
    // A link from elsewhere may open a page. Nothing from elsewhere may send a form or load anything.
    let is_link = request.method() == Method::GET && header("sec-fetch-dest") == Some("document");
    let is_cross_site = match header("sec-fetch-site") {
        Some(site) => !["same-origin", "none"].contains(&site),
        None => {
            header("origin").is_some_and(|origin| origin.split_once("://").is_none_or(|(_, own)| own != host))
        }
    };
    let refusal = match &topology.console_token {
        // Another name for this machine is how a foreign page would read the answers.
        _ if is_loopback
            && !is_local(
                host.rsplit_once(':').filter(|_| !host.ends_with(']')).map_or(host, |(name, _)| name),
            ) =>
        {
            "the console answers only to localhost\n"
        }
        _ if is_cross_site && !is_link => "the console takes no requests from other sites\n",
        None if !is_loopback => "on this address the console needs `console.token` in the topology\n",
        Some(token) if !header("authorization").is_some_and(|sent| has_token(sent, token)) => {
            let challenge = [(header::WWW_AUTHENTICATE, r#"Basic realm="Sluicegate", charset="UTF-8""#)];
            return (
                StatusCode::UNAUTHORIZED,
                challenge,
                "sign in with any name, and the token as the password\n",
            )
                .into_response();
        }
        _ => return (HEADERS, next.run(request).await).into_response(),
    };
    (StatusCode::FORBIDDEN, refusal).into_response()
}

/// Hashes are compared, so the time that it takes tells nothing.
fn has_token(authorization: &str, token: &str) -> bool {
    let password = |encoded| {
        Some(String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()?.split_once(':')?.1.to_owned())
    };
    let sent = authorization.strip_prefix("Basic ").and_then(password);
    sent.as_deref()
        .or(authorization.strip_prefix("Bearer "))
        .is_some_and(|sent| Sha256::digest(sent) == Sha256::digest(token))
}
