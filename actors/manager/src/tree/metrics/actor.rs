//! The `metrics` actor: serves this process's own `/metrics`, on a standby too.

use std::{convert::Infallible, sync::Arc};

use axum::{
    Extension, Router,
    http::{HeaderMap, StatusCode, header},
    response::IntoResponse,
    routing::get,
};
use hsm_listener::{Http, Peer, Slot};
use hsm_supervisor::Child;
use tokio::sync::Mutex;

use crate::{
    shared::fair::Fair,
    tree::{
        Manager,
        api::{Api, ApiError, hold_until_sent},
    },
};

const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
/// Scrapes that are being made or sent, of which one address gets two.
const UNSENT_REPLIES: u32 = 16;

/// `api` says who may scrape. It is asked only over TLS, where a bearer token is safe to send.
pub fn child(manager: Manager, api: Arc<Api>, listener: Http) -> Child<Infallible> {
    let is_guarded = listener.is_tls();
    let (one_at_a_time, unsent) = (Arc::new(Mutex::new(())), Arc::new(Fair::new(UNSENT_REPLIES, 2)));
    let scrape = async move |Extension(Peer(peer)), Extension(slot): Extension<Slot>, headers: HeaderMap| {
        if is_guarded {
            api.authorize_scrape(&headers, peer).await?;
        }
        let place = unsent.take(&peer, 1).await;
        let protection = slot.protect();
        // A scrape copies the state of every actor.
        let _alone = one_at_a_time.lock().await;
        match super::render(&manager).await {
            Ok(text) => {
                let reply = ([(header::CONTENT_TYPE, CONTENT_TYPE)], text).into_response();
                Ok(hold_until_sent(reply, Arc::new((place, protection))))
            }
            Err(error) => Err(ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, "metrics_failed", error)),
        }
    };
    let routes = Router::new().route("/metrics", get(scrape));
    Child::from_fn("metrics", move |cx| listener.serve(routes.clone(), cx))
}
