//! What every request passes through.

use std::{net::IpAddr, sync::Arc, time::Instant};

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

/// What the audit lines of one request share.
pub struct Audit {
    caller: Arc<Caller>,
    who: Option<String>,
    peer: IpAddr,
    method: Method,
    route: String,
    device: Option<String>,
}

impl Audit {
    fn of(request: &Request, caller: &Arc<Caller>, peer: IpAddr) -> Self {
        let headers = request.headers();
        Self {
            caller: caller.clone(),
            who: headers.contains_key(hsm_rest::USER_HEADER).then(|| caller.author_name(headers)),
            peer,
            method: request.method().clone(),
            route: route_of(request),
            device: DeviceQuery::of(request.uri()).ok().flatten(),
        }
    }

    /// `names` are the path, the key and the serial.
    pub fn log(&self, names: [Option<&str>; 3], status: StatusCode) {
        // What is not a well-formed name may be a value in the wrong place.
        let [path, key, serial] = names.map(|name| {
            name.map(|text| if text.parse::<SecretPath>().is_ok() { text } else { "(malformed)" })
        });
        let Self { caller, who, peer, method, route, device } = self;
        let (who, status) = (who.as_ref().map(tracing::field::display), status.as_u16());
        tracing::info!(target: "audit", user = caller.username, who, %peer, %method, %route, path, key, serial, device, status, "request");
    }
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
    let parameters = request.extract_parts::<RawPathParams>().await.ok();
    let [path, key, serial] = ["path", "key", "serial"].map(|wanted| {
        parameters.iter().flatten().find(|(name, _)| *name == wanted).map(|(_, text)| text.to_owned())
    });
    let audit = Arc::new(Audit::of(&request, &caller, peer));
    request.extensions_mut().insert(audit.clone());
    request.extensions_mut().insert(caller.clone());
    request.extensions_mut().insert(visit.clone());
    // On a task of its own, a write and its audit line complete even if the client goes away.
    let handled = tokio::spawn(async move {
        let response = next.run(request).await;
        let quiet = UNAUDITED.contains(&audit.route.trim_start_matches("/api/v1/"));
        if !(quiet && response.status().is_success()) {
            audit.log([&path, &key, &serial].map(Option::as_deref), response.status());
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
