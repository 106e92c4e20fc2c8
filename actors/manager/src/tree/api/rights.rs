//! What the caller may do. Every other route still checks for itself.

use std::{collections::BTreeSet, sync::Arc};

use axum::{
    Extension,
    extract::{Path, State},
    http::Uri,
};
use hsm_rest::{PathRights, Rights, Success};

use super::{
    Api, DeviceQuery,
    auth::{Caller, Right},
    devices::Insight,
    error::{Result, ok},
    secrets::InUrl,
};
use crate::shared::access::Verb;

/// What the caller may see and administer, and where it may create secrets
#[utoipa::path(get, path = "/api/v1/hsm/rights", responses((status = 200, body = Success<Rights>)))]
pub async fn general(State(api): State<Arc<Api>>, Extension(caller): Extension<Arc<Caller>>) -> Result {
    api.started().await?;
    let (reviewer, cluster, home) = (&api.guard.reviewer, &api.manager, api.namespace());
    let mut namespaces = BTreeSet::from_iter(cluster.settings.watch_namespaces.iter().cloned());
    namespaces.extend(cluster.caches.namespaces.list().iter().map(|(key, _)| key.name.to_string()));
    namespaces.insert(home.into());
    let writes =
        reviewer.granted_in(&caller, namespaces.clone(), |it| Right::values("update", it, "")).await?;
    let insight = Insight::of(&api, &caller).await?;
    let has_business = insight != Insight::None
        || !writes.is_empty()
        || !reviewer.granted_in(&caller, namespaces, |it| Right::values("list", it, "")).await?.is_empty();
    let mut devices = Vec::from_iter(cluster.pools.get().into_keys().filter(|_| has_business));
    let default = cluster.bind(None).ok();
    devices.sort_by_key(|name| (Some(name) != default.as_ref(), name.clone()));
    let outside = writes.contains(home).then(String::new);
    let rights = Rights {
        tokens: insight != Insight::None,
        counts: insight == Insight::Whole,
        actors: reviewer.allows(&caller, Right::admin("get", home, "actors")).await?,
        restart: reviewer.allows(&caller, Right::admin("update", home, "actors")).await?,
        writable: outside.into_iter().chain(writes.iter().map(|name| format!("ns/{name}/"))).collect(),
        devices: devices.iter().map(ToString::to_string).collect(),
    };
    ok("Rights", rights)
}

/// What the caller may do with one path
#[utoipa::path(get, path = "/api/v1/hsm/rights/{path}", params(InUrl, DeviceQuery), responses((status = 200, body = Success<PathRights>)))]
pub async fn on_path(
    State(api): State<Arc<Api>>,
    Extension(caller): Extension<Arc<Caller>>,
    path: std::result::Result<Path<InUrl>, axum::extract::rejection::PathRejection>,
    uri: Uri,
) -> Result {
    let path = InUrl::parse(path)?;
    let namespace = path.namespace().unwrap_or(api.namespace());
    let bound = |verb| api.guard.reviewer.allows(&caller, Right::values(verb, namespace, path.as_str()));
    let (get, update, delete) = tokio::try_join!(bound("get"), bound("update"), bound("delete"))?;
    // An error about the HSMDevice names the others, which is not for a caller without rights.
    if !(get || update || delete) {
        return ok("Rights", PathRights::default());
    }
    let (pool, device) = api.pool(&uri).await?;
    let [reads, writes] =
        [Verb::Read, Verb::Write].map(|verb| pool.secrets.may(&device, namespace, verb, &path).is_ok());
    ok("Rights", PathRights { get: get && reads, update: update && writes, delete: delete && writes })
}
