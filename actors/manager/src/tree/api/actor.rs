//! The `api` actor: serves the REST API and the console on each of their ports.

use std::{convert::Infallible, sync::Arc};

use hsm_supervisor::{Child, Context, Outcome, Worker};

use super::Api;
use crate::shared::listener::Listener;

#[derive(Clone)]
pub struct ApiServer {
    /// Outlives a restart, which therefore resets no rate limit.
    pub api: Arc<Api>,
    pub listeners: Vec<Listener>,
}

impl ApiServer {
    pub fn child(self) -> Child<Infallible> {
        Child::new("api", move || self.clone())
    }
}

impl Worker for ApiServer {
    type Message = Infallible;

    async fn start(&mut self, cx: &mut Context) -> Outcome {
        let routes = self.api.routes();
        for listener in &self.listeners {
            listener.serve(routes.clone(), cx);
        }
        Ok(())
    }
}
