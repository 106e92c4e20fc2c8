//! A caller of a manager's REST API.

use std::time::Duration;

use hsm_harness::route_of;
use hsm_rest::{Secret, Success};
use reqwest::Method;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{history::Held, layout::text_data, managers::Manager};

/// Long enough for a request to wait out a frozen leader, and be served by it as it thaws.
const DEADLINE: Duration = Duration::from_secs(40);

#[derive(Debug)]
pub struct Failure {
    /// None if no reply came.
    pub status: Option<u16>,
    /// Whether it certainly had no effect.
    pub is_harmless: bool,
    pub message: String,
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Failure {}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        Self { status: None, is_harmless: error.is_connect(), message: hsm_supervisor::describe(&error) }
    }
}

pub struct Api {
    pub http: reqwest::Client,
    token: String,
}

impl Api {
    pub fn new(token: String) -> Self {
        // With no idle connections, those of the writers do not count as the manager's growth.
        let http = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .timeout(DEADLINE)
            .pool_max_idle_per_host(0);
        Self { http: http.build().unwrap(), token }
    }

    pub async fn call<T: DeserializeOwned>(
        &self,
        manager: &Manager,
        method: Method,
        route: &str,
        body: Option<Value>,
    ) -> Result<T, Failure> {
        let url = format!("http://127.0.0.1:{}/api/v1/{route}", manager.api_port);
        let request = self.http.request(method, url).bearer_auth(&self.token);
        let reply = body.iter().fold(request, |request, body| request.json(body)).send().await?;
        let status = reply.status();
        if status.is_success() {
            return Ok(reply.json::<Success<T>>().await?.data);
        }
        let error = reply.json::<Value>().await?["error"].take();
        let changed_nothing = error["code"] == "auth_unavailable" || error["code"] == "no_leader";
        Err(Failure {
            status: Some(status.as_u16()),
            is_harmless: status.is_client_error() || changed_nothing,
            message: format!("{} {}", status.as_u16(), error["message"].as_str().unwrap_or_default()),
        })
    }

    pub async fn get<T: DeserializeOwned>(&self, manager: &Manager, route: &str) -> Result<T, Failure> {
        self.call(manager, Method::GET, route, None).await
    }

    pub async fn read(&self, manager: &Manager, path: &str) -> Result<Option<Held>, Failure> {
        self.read_route(manager, &route_of(path)).await
    }

    pub async fn read_route(&self, manager: &Manager, route: &str) -> Result<Option<Held>, Failure> {
        match self.get::<Secret>(manager, route).await {
            Ok(secret) => Ok(Some(Held {
                version: secret.checksum.parse().unwrap(),
                data: text_data(secret.data.iter().map(|(key, value)| (key, value.0.expose()))),
            })),
            Err(Failure { status: Some(404), .. }) => Ok(None),
            Err(failure) => Err(failure),
        }
    }
}
