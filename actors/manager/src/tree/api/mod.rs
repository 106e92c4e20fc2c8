//! The REST API and the console.
//!
//! A request passes `forward` (a standby hands it to the leader), then `gate` (who is calling, and the audit line).
//! What the caller may do is checked before a body is read: by `secrets::AllowedPath` for a path, by `gate::admin` for
//! administration.

mod actor;
mod admin;
mod auth;
mod backup;
mod console;
mod devices;
mod error;
mod forward;
mod gate;
mod introspection;
mod load;
mod openapi;
mod rate;
mod request;
mod resources;
mod restore;
mod rights;
mod routes;
mod sealing;
mod secrets;
mod tokens;

use std::{net::IpAddr, sync::Arc, time::Duration};

use crate::{
    shared::Unbound,
    tree::{Manager, pool::Pool},
};
use axum::http::{HeaderMap, StatusCode, Uri};
use hsm_crds::HSMDevice;
use hsm_listener::Peer;
use serde::Deserialize;
use utoipa::IntoParams;

pub use self::{
    actor::child,
    error::ApiError,
    forward::{Forwarding, Leader},
    load::hold_until_sent,
};
use self::{
    auth::{Guard, Right},
    error::Result,
    load::Load,
    rate::RateLimit,
};

/// A request that comes while the manager or a pool starts waits this long for it.
const START_UP: Duration = Duration::from_secs(20);

pub struct Api {
    manager: Manager,
    /// `None` under `standalone`, whose standby forwards nothing.
    forwarding: Option<Forwarding>,
    guard: Guard,
    load: Load,
    /// A wrong old PIN costs the token nothing, so only this bounds guessing.
    pin_guesses: RateLimit<()>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct DeviceQuery {
    /// The HSMDevice. Default: the only one, else the one annotated `hsm.j5t.io/default: "true"`.
    device: Option<String>,
}

impl DeviceQuery {
    fn of(uri: &Uri) -> Result<Option<String>> {
        Ok(request::query::<Self>(uri)?.device.filter(|name| !name.is_empty()))
    }
}

impl Api {
    pub fn new(manager: Manager, forwarding: Option<Forwarding>, requests_per_second: u32) -> Arc<Self> {
        let guard = Guard::new(manager.client.clone(), &manager.settings.namespace, requests_per_second);
        Arc::new(Self { manager, forwarding, guard, load: Load::new(), pin_guesses: RateLimit::new(1) })
    }

    /// Whether the caller may get `/metrics`.
    pub async fn authorize_scrape(&self, headers: &HeaderMap, peer: IpAddr) -> Result<()> {
        let caller = self.guard.authenticate(headers, peer).await?;
        self.guard.reviewer.require(&caller, Right::Metrics).await
    }

    fn namespace(&self) -> &str {
        &self.manager.settings.namespace
    }

    /// Until the first listing, an HSMDevice that exists would seem not to.
    async fn started(&self) -> Result<()> {
        // A standby of `standalone` has no way to its leader.
        if self.forwarding.is_none() && self.manager.leadership.is_standby() {
            return Err(ApiError::unavailable(
                "no_leader",
                "this process is standing by; call the one that leads",
            ));
        }
        let active = self.manager.active.wait_for(START_UP, |active| active.then_some(())).await;
        active.ok_or_else(|| ApiError::unavailable("no_agents", "the operator is starting; try again"))
    }

    /// The pool that a request's `device` means.
    async fn pool(&self, uri: &Uri) -> Result<(Pool, Arc<HSMDevice>)> {
        self.started().await?;
        let name = self.manager.bind(DeviceQuery::of(uri)?.as_deref()).map_err(|error| match error {
            Unbound::NoDevice(_) => ApiError::unavailable("no_agents", error),
            Unbound::NotFound { .. } => ApiError::new(StatusCode::NOT_FOUND, "device_not_found", error),
            Unbound::Ambiguous(_) => ApiError::bad_request("device_ambiguous", error),
        })?;
        let pool = self.manager.pools.wait_for(START_UP, |pools| pools.get(&name).cloned()).await;
        let running = pool.zip(self.manager.device(&name));
        running.ok_or_else(|| {
            ApiError::unavailable("no_agents", format!("the pool of {name} is starting; try again"))
        })
    }
}
