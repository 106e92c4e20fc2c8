//! The `api` actor: serves the REST API and the console on each of their ports.

use std::{convert::Infallible, sync::Arc};

use hsm_supervisor::Child;

use super::Api;
use crate::shared::listener::Listener;

/// `api` outlives a restart, which therefore resets no rate limit.
pub fn child(api: Arc<Api>, listeners: Vec<Listener>) -> Child<Infallible> {
    Child::from_fn("api", move |cx| {
        let routes = api.routes();
        listeners.iter().try_for_each(|listener| listener.serve(routes.clone(), cx))
    })
}
