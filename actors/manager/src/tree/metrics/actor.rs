//! The `metrics` actor: serves this process's own `/metrics`, on a standby too.

use std::{convert::Infallible, sync::Arc};

use axum::{
    Extension, Router,
    http::{HeaderMap, StatusCode, header},
    routing::get,
};
use hsm_supervisor::Child;

use crate::{
    shared::listener::{Listener, Peer},
    tree::{
        Manager,
        api::{Api, ApiError},
    },
};

const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// `api` says who may scrape. It is asked only over TLS, where a bearer token is safe to send.
pub fn child(manager: Manager, api: Arc<Api>, listener: Listener) -> Child<Infallible> {
    let is_guarded = listener.is_tls();
    let scrape = async move |Extension(Peer(peer)), headers: HeaderMap| {
        if is_guarded {
            api.authorize_scrape(&headers, peer).await?;
        }
        match super::render(&manager).await {
            Ok(text) => Ok(([(header::CONTENT_TYPE, CONTENT_TYPE)], text)),
            Err(error) => Err(ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, "metrics_failed", error)),
        }
    };
    let routes = Router::new().route("/metrics", get(scrape));
    Child::from_fn("metrics", move |cx| listener.serve(routes.clone(), cx))
}
