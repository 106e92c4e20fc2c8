//! The kubelet's probes.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use hsm_listener::{Http, Limits, Port};
use hsm_supervisor::Child;

use crate::root::Shared;

/// A scan takes milliseconds. One that is this late hangs in the kernel, and a restart is the only cure.
const SCAN_LIMIT: Duration = Duration::from_secs(60);

pub(crate) fn child(shared: &Arc<Shared>) -> Child<Infallible> {
    let address = shared.settings.health_address;
    let routes =
        Router::new().route("/healthz", get(probe)).route("/readyz", get(probe)).with_state(shared.clone());
    Child::from_fn("health", move |cx| {
        Http::plain(Port::bind(address, Limits::PROBES)?).serve(routes.clone(), cx)
    })
}

async fn probe(State(shared): State<Arc<Shared>>) -> (StatusCode, &'static str) {
    let limit = shared.settings.scan_interval.saturating_add(SCAN_LIMIT);
    match &*shared.findings.scan.borrow() {
        Some(scan) if scan.started.elapsed() < limit => (StatusCode::OK, "ok\n"),
        _ => (StatusCode::SERVICE_UNAVAILABLE, "no recent scan\n"),
    }
}
