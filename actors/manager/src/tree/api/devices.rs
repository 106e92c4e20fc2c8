//! The state of HSMDevices and their tokens, from memory.

use std::sync::Arc;

use crate::shared::problem::Reason;
use crate::tree::pool::{Pool, device::TokenReport};
use axum::{Extension, extract::State, http::Uri};
use hsm_crds::{HSMDevice, conditions, reasons};
use hsm_store::{StoreSummary, TokenSummary};
use jiff::Timestamp;

use super::{
    Api, DeviceQuery,
    auth::{Caller, Right},
    error::{ApiError, Result, ok},
};
use hsm_rest::{Backups, Connections, Device, Devices, Health, Success, Token, TokenInfo, TokenInfos};

/// Whether any token serves; 200 either way
#[utoipa::path(get, path = "/api/v1/health", security(()), responses((status = 200, body = Success<Health>)))]
pub async fn health(State(api): State<Arc<Api>>) -> Result {
    let mut active_nodes = 0;
    let mut replication_enabled = false;
    for pool in api.manager.pools.get().values() {
        let serving =
            pool.tokens.read(|tokens| tokens.values().filter(|token| token.state.is_serving()).count());
        active_nodes += serving;
        replication_enabled |= serving > 1 && pool.device().is_some_and(|device| device.spec.mirrors());
    }
    let health = Health {
        status: if active_nodes > 0 { "healthy" } else { "degraded" }.into(),
        hsm_connected: active_nodes > 0,
        replication_enabled,
        active_nodes,
        timestamp: Timestamp::now(),
        namespace: api.namespace().into(),
        failing_namespaces: api.manager.ledger.failing_namespaces(),
    };
    ok("Health", health)
}

/// Every HSMDevice, or the one named, with its tokens
#[utoipa::path(get, path = "/api/v1/hsm/devices", params(DeviceQuery), responses((status = 200, body = Success<Devices>)))]
pub async fn all(State(api): State<Arc<Api>>, Extension(caller): Extension<Arc<Caller>>, uri: Uri) -> Result {
    ok("HSMDevices", visible(&api, &caller, &uri).await?)
}

/// What each token says about itself
#[utoipa::path(get, path = "/api/v1/hsm/info", params(DeviceQuery), responses((status = 200, body = Success<TokenInfos>)))]
pub async fn infos(
    State(api): State<Arc<Api>>,
    Extension(caller): Extension<Arc<Caller>>,
    uri: Uri,
) -> Result {
    let devices = visible(&api, &caller, &uri).await?;
    if !devices.tokens().any(|token| token.connected) {
        return Err(ApiError::unavailable(
            "no_agents",
            "no token is available; `kubectl hsm devices` says why",
        ));
    }
    ok("Token information", devices.infos())
}

/// Whether each token serves
#[utoipa::path(get, path = "/api/v1/hsm/status", params(DeviceQuery), responses((status = 200, body = Success<Connections>)))]
pub async fn connections(
    State(api): State<Arc<Api>>,
    Extension(caller): Extension<Arc<Caller>>,
    uri: Uri,
) -> Result {
    let connections = visible(&api, &caller, &uri).await?.connections();
    if connections.devices.is_empty() {
        return Err(ApiError::unavailable(
            "no_agents",
            "no token has been found; `kubectl hsm doctor` says why",
        ));
    }
    ok("Token status", connections)
}

/// How much of the tokens a caller may see.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Insight {
    None,
    /// Their state and room, and nothing that counts other people's secrets.
    Tenant,
    Whole,
}

impl Insight {
    /// An HSMSecret's status shows serials too, so a ServiceAccount that may list in its own namespace is a tenant.
    pub async fn of(api: &Api, caller: &Arc<Caller>) -> Result<Self> {
        let reviewer = &api.guard.reviewer;
        let lists = |namespace: &str| reviewer.allows(caller, Right::values("list", namespace, ""));
        if lists(api.namespace()).await?
            || reviewer.allows(caller, Right::admin("get", api.namespace(), "tokens")).await?
        {
            return Ok(Self::Whole);
        }
        match caller.service_account() {
            Some((own, _)) if lists(own).await? => Ok(Self::Tenant),
            _ => Ok(Self::None),
        }
    }
}

async fn visible(api: &Api, caller: &Arc<Caller>, uri: &Uri) -> Result<Devices> {
    let insight = Insight::of(api, caller).await?;
    if insight == Insight::None {
        return Err(Right::values("list", api.namespace(), "").denied_to(caller));
    }
    api.started().await?;
    let pools = match DeviceQuery::of(uri)? {
        Some(_) => vec![api.pool(uri).await?.0],
        None => api.manager.pools.get().into_values().collect(),
    };
    let devices = pools.iter().map(device);
    Ok(Devices {
        devices: devices.map(|it| if insight == Insight::Whole { it } else { for_tenant(it) }).collect(),
    })
}

fn for_tenant(mut device: Device) -> Device {
    (device.secrets, device.single_copy_secrets) = (None, None);
    device.tokens.iter_mut().for_each(|token| token.secrets = None);
    if let Some(failure) = device.backup.as_mut().and_then(|backup| backup.failure.as_mut()) {
        *failure = "backups are failing; tell an administrator".into();
    }
    device
}

fn backups(device: &HSMDevice) -> Option<Backups> {
    device.spec.backup.as_ref()?;
    let status = device.status.as_ref();
    let last = status.and_then(|status| status.backup.as_ref());
    let failing = status.and_then(|status| conditions::find(&status.conditions, conditions::BACKUP_FAILING));
    Some(Backups {
        time: last.map(|last| hsm_crds::time::from_api(&last.time)),
        up_to_date: last.is_some_and(|last| last.up_to_date),
        failure: failing.filter(|it| it.status == "True").map(|it| it.message.clone()),
    })
}

fn device(pool: &Pool) -> Device {
    let store = pool.store.summary();
    let resource = pool.resource();
    let status = resource.as_ref().and_then(|resource| resource.status.as_ref());
    let condition = status.and_then(|status| conditions::find(&status.conditions, conditions::READY));
    // The status has the fuller message, and the store is more up to date.
    let (reason, message) = match (store.outage, condition.filter(|ready| ready.status != "True")) {
        (None, _) => (reasons::READY.into(), String::new()),
        (Some(_), Some(condition)) => (condition.reason.clone(), condition.message.clone()),
        (Some(outage), None) => (outage.reason().into(), outage.to_string()),
    };
    let known = |count: usize| store.outage.is_none().then_some(count as i64);
    Device {
        name: pool.name.to_string(),
        default: pool.cluster.bind(None).is_ok_and(|default| default == pool.name),
        ready: store.outage.is_none(),
        reason,
        message,
        secrets: known(store.secrets),
        single_copy_secrets: known(store.single_copy),
        tokens: tokens(pool, &store),
        backup: pool.device().and_then(|device| backups(&device)),
    }
}

pub fn tokens(pool: &Pool, store: &StoreSummary) -> Vec<Token> {
    let reports = pool.tokens.get().into_iter();
    reports.map(|(serial, report)| token(&serial, report, store.tokens.get(&serial))).collect()
}

pub fn token(serial: &str, report: TokenReport, summary: Option<&TokenSummary>) -> Token {
    let usage = report.usage.as_ref();
    Token {
        serial: serial.into(),
        node: report.node,
        state: report.state.as_str().into(),
        connected: report.state.is_serving(),
        message: report.message.or_else(|| summary?.mirror_error.clone()),
        grace_deadline: report.grace_deadline,
        used_bytes: usage.and_then(|usage| usage.used_bytes.try_into().ok()),
        free_bytes: usage.and_then(|usage| usage.free_bytes?.try_into().ok()),
        secrets: summary.map(|summary| summary.secrets as i64),
        in_sync: summary.map(|summary| summary.in_sync),
        info: report.description.filter(|said| !said.model.is_empty()).map(|said| TokenInfo {
            label: said.label,
            manufacturer: said.manufacturer,
            model: said.model,
            serial_number: said.serial_number,
            firmware_version: said.firmware_version,
        }),
    }
}
