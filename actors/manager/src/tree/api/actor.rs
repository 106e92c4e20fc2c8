//! The `api` actor: serves the REST API and the console on each of their ports.

use std::{convert::Infallible, sync::Arc};

use hsm_listener::Http;
use hsm_supervisor::Child;

use super::Api;

/// `api` outlives a restart, which therefore resets no rate limit.
pub fn child(api: Arc<Api>, listeners: Vec<Http>) -> Child<Infallible> {
    Child::from_fn("api", move |cx| {
        let routes = api.routes();
        listeners.iter().try_for_each(|listener| listener.serve(routes.clone(), cx))
    })
}
