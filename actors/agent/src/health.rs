//! `/healthz` fails only for what a new process would cure; `/readyz` whenever the token cannot serve.

use axum::{Router, extract::State, http::StatusCode, routing::get};

use crate::token::Handle;

pub fn routes(token: Handle) -> Router {
    Router::new().route("/healthz", get(live)).route("/readyz", get(ready)).with_state(token)
}

async fn live(State(token): State<Handle>) -> (StatusCode, String) {
    verdict(token.hung_call().map(|function| format!("{function} has hung")))
}

/// Anyone may ask, so it gets the reason and not the message, which names tokens.
async fn ready(State(token): State<Handle>) -> (StatusCode, String) {
    let view = token.view();
    verdict((!view.is_open()).then(|| view.status.reason.clone()))
}

fn verdict(problem: Option<String>) -> (StatusCode, String) {
    problem
        .map_or((StatusCode::OK, "ok\n".into()), |problem| (StatusCode::SERVICE_UNAVAILABLE, problem + "\n"))
}
