//! The `probes` actor: `/healthz` and `/readyz`. Neither depends on a token: the operator must come up without one.

use std::convert::Infallible;

use axum::{Router, extract::State, http::StatusCode, routing::get};
use hsm_listener::Http;
use hsm_supervisor::Child;

use crate::tree::Manager;

pub fn child(manager: Manager, listener: Http) -> Child<Infallible> {
    let routes = Router::new().route("/healthz", get(async || "ok")).route("/readyz", get(ready));
    Child::from_fn("probes", move |cx| listener.serve(routes.clone().with_state(manager.clone()), cx))
}

async fn ready(State(manager): State<Manager>) -> (StatusCode, &'static str) {
    if manager.is_ready() { (StatusCode::OK, "ok") } else { (StatusCode::SERVICE_UNAVAILABLE, "listing") }
}
