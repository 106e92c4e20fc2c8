//! What every request passes through.

use std::{sync::Arc, time::Instant};

use axum::{
    Extension, RequestExt,
    extract::{MatchedPath, RawPathParams, Request, State},
    http::{HeaderValue, Method, StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Response},
};
use hsm_listener::Slot;
use hsm_proto::SecretPath;

use super::{
    Api, DeviceQuery, Peer,
    auth::{Caller, Right},
    error::{ApiError, Result},
    load::hold_until_sent,
};

/// The console polls these, and they touch no secret.
const UNAUDITED: [&str; 8] = [
    "info",
    "hsm/info",
    "hsm/status",
    "hsm/devices",
    "hsm/resources",
    "hsm/rights",
    "hsm/rights/{path}",
    "debug/actors",
];

fn route_of(request: &Request) -> String {
    request.extensions().get::<MatchedPath>().map_or("unknown", MatchedPath::as_str).to_owned()
}

/// Establishes the [`Caller`], counts the request against its tenant, and leaves the audit line.
pub async fn authenticate(
    State(api): State<Arc<Api>>,
    Extension(Peer(peer)): Extension<Peer>,
    mut request: Request,
    next: Next,
) -> Result {
    let protection = request.extensions().get().map(Slot::protect);
    let caller = api.guard.authenticate(request.headers(), peer).await?;
    let visit = api.load.admit(&caller, protection)?;
    let method = request.method().clone();
    let route = route_of(&request);
    let device = DeviceQuery::of(request.uri()).ok().flatten();
    let parameters = request.extract_parts::<RawPathParams>().await.ok();
    // What is not a well-formed name may be a value in the wrong place.
    let [path, key, serial] = ["path", "key", "serial"].map(|wanted| {
        let given = parameters.iter().flatten().find(|(name, _)| *name == wanted);
        given
            .map(|(_, text)| if text.parse::<SecretPath>().is_ok() { text } else { "(malformed)" }.to_owned())
    });
    let who =
        request.headers().contains_key(hsm_rest::USER_HEADER).then(|| caller.author_name(request.headers()));
    request.extensions_mut().insert(caller.clone());
    request.extensions_mut().insert(visit.clone());
    // On a task of its own, a write and its audit line complete even if the client goes away.
    let handled = tokio::spawn(async move {
        let response = next.run(request).await;
        let status = response.status().as_u16();
        let quiet = UNAUDITED.contains(&route.trim_start_matches("/api/v1/"));
        if !(quiet && response.status().is_success()) {
            tracing::info!(target: "audit", user = caller.username, who = who.map(tracing::field::display), %peer, %method, %route, path, key, serial, device, status, "request");
        }
        hold_until_sent(response, visit)
    });
    handled.await.map_err(|_| {
        ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, "internal_error", "the request failed unexpectedly")
    })
}

/// `hsmadmin`, with the segment after `/hsm/` or `/debug/` as the resource name.
pub async fn admin(
    State(api): State<Arc<Api>>,
    Extension(caller): Extension<Arc<Caller>>,
    request: Request,
    next: Next,
) -> Result {
    let verb = if request.method().is_safe() { "get" } else { "update" };
    let right = Right::admin(verb, api.namespace(), route_of(&request).split('/').nth(4).unwrap_or_default());
    api.guard.reviewer.require(&caller, right).await?;
    Ok(next.run(request).await)
}

pub async fn measure(request: Request, next: Next) -> Response {
    let known = [Method::GET, Method::POST, Method::PUT, Method::PATCH, Method::DELETE];
    let method = known.iter().find(|method| *method == request.method()).map_or("other", Method::as_str);
    let route = route_of(&request);
    let began = Instant::now();
    let response = next.run(request).await;
    crate::shared::metrics::record_request(method, &route, response.status().as_u16(), began.elapsed());
    response
}

pub async fn harden(mut response: Response) -> impl IntoResponse {
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}
