//! The kubelet's probes.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use hsm_supervisor::{Context, Outcome, Worker};

use crate::root::Shared;
use crate::server::listen;

/// A scan takes milliseconds. One that is this late hangs in the kernel, and a restart is the only cure.
const SCAN_LIMIT: Duration = Duration::from_secs(60);

pub(crate) struct Health(pub Arc<Shared>);

impl Worker for Health {
    type Message = Infallible;

    async fn start(&mut self, cx: &mut Context) -> Outcome {
        let listener = listen(self.0.settings.health_address).await?;
        let routes = Router::new().route("/healthz", get(probe)).route("/readyz", get(probe));
        let routes = routes.with_state(self.0.clone());
        cx.run(async { Ok(axum::serve(listener, routes).await?) });
        Ok(())
    }
}

async fn probe(State(shared): State<Arc<Shared>>) -> (StatusCode, &'static str) {
    let limit = shared.settings.scan_interval.saturating_add(SCAN_LIMIT);
    match &*shared.findings.scan.borrow() {
        Some(scan) if scan.started.elapsed() < limit => (StatusCode::OK, "ok\n"),
        _ => (StatusCode::SERVICE_UNAVAILABLE, "no recent scan\n"),
    }
}
