//! `/healthz` fails only for what a new process would cure; `/readyz` whenever the token cannot serve.

use std::convert::Infallible;

use axum::{Router, extract::State, http::StatusCode, routing::get};
use hsm_listener::{Http, Port};
use hsm_supervisor::Child;

use crate::token::Handle;

pub fn child(port: Port, token: Handle) -> Child<Infallible> {
    let routes = Router::new().route("/healthz", get(live)).route("/readyz", get(ready)).with_state(token);
    let server = Http::plain(port);
    Child::from_fn("health", move |cx| server.serve(routes.clone(), cx))
}

async fn live(State(token): State<Handle>) -> (StatusCode, String) {
    respond(token.hung_call().map(|function| format!("{function} has hung")))
}

/// Anyone may ask, so it gets the reason and not the message, which names tokens.
async fn ready(State(token): State<Handle>) -> (StatusCode, String) {
    let view = token.view();
    respond((!view.is_open()).then(|| view.status.reason.clone()))
}

fn respond(problem: Option<String>) -> (StatusCode, String) {
    problem
        .map_or((StatusCode::OK, "ok\n".into()), |problem| (StatusCode::SERVICE_UNAVAILABLE, problem + "\n"))
}
