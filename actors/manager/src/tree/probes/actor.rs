//! The `probes` actor: `/healthz` and `/readyz`. Neither depends on a token: the operator must come up without one.

use std::{convert::Infallible, net::SocketAddr};

use axum::{Router, extract::State, http::StatusCode, routing::get};
use hsm_supervisor::{Child, Context, Outcome, Worker};

use crate::{shared::listener::Listener, tree::Manager};

#[derive(Clone)]
pub struct ProbeServer {
    manager: Manager,
    listener: Listener,
}

impl ProbeServer {
    pub async fn bind(manager: Manager, address: SocketAddr) -> Outcome<Self> {
        // With a limit, idle connections could keep the kubelet out, and it would kill the pod.
        Ok(Self { manager, listener: Listener::bind(address, None).await?.without_connection_limit() })
    }

    pub fn child(self) -> Child<Infallible> {
        Child::new("probes", move || self.clone())
    }
}

impl Worker for ProbeServer {
    type Message = Infallible;

    async fn start(&mut self, cx: &mut Context) -> Outcome {
        let routes = Router::new().route("/healthz", get(async || "ok")).route("/readyz", get(ready));
        self.listener.serve(routes.with_state(self.manager.clone()), cx);
        Ok(())
    }
}

async fn ready(State(manager): State<Manager>) -> (StatusCode, &'static str) {
    if manager.is_ready() { (StatusCode::OK, "ok") } else { (StatusCode::SERVICE_UNAVAILABLE, "listing") }
}
