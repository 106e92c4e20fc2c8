//! The `metrics` actor: serves this process's own `/metrics`, on a standby too.

use std::{convert::Infallible, sync::Arc};

use axum::{
    Extension, Router,
    extract::State,
    http::{HeaderMap, StatusCode, header},
    response::IntoResponse,
    routing::get,
};
use hsm_supervisor::{Child, Context, Outcome, Worker};

use crate::{
    shared::listener::{Listener, Peer},
    tree::{
        Manager,
        api::{Api, ApiError},
    },
};

const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

#[derive(Clone)]
pub struct MetricsServer {
    pub manager: Manager,
    /// Says who may scrape. It is asked only over TLS, where a bearer token is safe to send.
    pub api: Arc<Api>,
    pub listener: Listener,
}

impl MetricsServer {
    pub fn child(self) -> Child<Infallible> {
        Child::new("metrics", move || self.clone())
    }
}

impl Worker for MetricsServer {
    type Message = Infallible;

    async fn start(&mut self, cx: &mut Context) -> Outcome {
        self.listener.serve(Router::new().route("/metrics", get(scrape)).with_state(self.clone()), cx);
        Ok(())
    }
}

async fn scrape(
    State(server): State<MetricsServer>,
    Extension(Peer(peer)): Extension<Peer>,
    headers: HeaderMap,
) -> Result<impl IntoResponse, ApiError> {
    if server.listener.is_tls() {
        server.api.authorize_scrape(&headers, peer).await?;
    }
    let text = super::render(&server.manager)
        .await
        .map_err(|error| ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, "metrics_failed", error))?;
    Ok(([(header::CONTENT_TYPE, CONTENT_TYPE)], text))
}
