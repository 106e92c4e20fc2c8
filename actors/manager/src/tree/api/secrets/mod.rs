//! The routes under `/hsm/secrets`.

mod edit;
pub mod guesses;
pub mod list;
pub mod read;
pub mod write;

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, Weak},
};

use crate::{shared::access::Verb, tree::pool::Pool};
use axum::{
    extract::{FromRequestParts, Path},
    http::{Method, request::Parts},
};
use hsm_crds::HSMDevice;
use hsm_proto::{SecretPath, Version};
use jiff::Timestamp;
use parking_lot::Mutex;
use utoipa::IntoParams;

use super::{
    Api,
    auth::{Caller, Right},
    error::{ApiError, Result},
};
use hsm_rest::SecretItem;

#[derive(serde::Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
struct InUrl {
    /// The secret's path, with each `/` as `%2F`.
    #[param(pattern = "^[A-Za-z0-9._-]+(/[A-Za-z0-9._-]+)*$", max_length = 512)]
    path: String,
}

/// A path that the caller may use as the request's method says. There is no other way to a path's pool.
pub struct Target {
    path: SecretPath,
    /// Whose access and quota apply.
    namespace: String,
    pool: Pool,
    device: Arc<HSMDevice>,
    caller: Arc<Caller>,
}

impl FromRequestParts<Arc<Api>> for Target {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self> {
        let parameters = Path::from_request_parts(parts, api).await;
        let Path(InUrl { path }) =
            parameters.map_err(|_| ApiError::bad_request("invalid_path", "the URL is not UTF-8"))?;
        let path: SecretPath = path.parse()?;
        let (verb, access) = match parts.method {
            Method::GET | Method::HEAD => ("get", Verb::Read),
            Method::DELETE => ("delete", Verb::Write),
            _ => ("update", Verb::Write),
        };
        let namespace = path.namespace().unwrap_or(api.namespace()).to_owned();
        let caller: &Arc<Caller> =
            parts.extensions.get().ok_or_else(|| ApiError::unavailable("auth_unavailable", "no caller"))?;
        api.guard.reviewer.require(caller, Right::values(verb, &namespace, path.as_str())).await?;
        let (pool, device) = api.pool(&parts.uri).await?;
        pool.secrets.may(&device, &namespace, access, &path)?;
        Ok(Self { path, namespace, pool, device, caller: caller.clone() })
    }
}

impl Target {
    /// The namespaces that may read the path, or just `*`.
    fn readers(&self) -> Vec<String> {
        let manager = &self.pool.manager;
        let reads = |namespace: &String| {
            self.pool.secrets.may(&self.device, namespace, Verb::Read, &self.path).is_ok()
        };
        let mut candidates = BTreeSet::from([manager.settings.namespace.clone(), self.namespace.clone()]);
        for rule in &self.device.spec.access {
            candidates.extend(rule.namespaces.iter().cloned());
        }
        if self.device.spec.access.iter().any(|rule| rule.namespace_selector.is_some()) {
            candidates
                .extend(manager.caches.namespaces.list().into_iter().map(|(key, _)| key.name.to_string()));
        }
        candidates.retain(reads);
        if candidates.contains("*") { vec!["*".into()] } else { candidates.into_iter().collect() }
    }

    fn copies(&self, version: Version) -> usize {
        self.pool.store.holders(&self.path).iter().filter(|holder| holder.version == Some(version)).count()
    }
}

/// The HSMSecrets of a pool, by the paths that they read.
struct Users(HashMap<String, Vec<String>>);

impl Users {
    fn of(pool: &Pool) -> Self {
        let mut users = HashMap::<_, Vec<_>>::new();
        for (key, secret) in pool.manager.caches.hsm_secrets.list() {
            let Some(status) =
                secret.status.as_ref().filter(|status| status.device.as_deref() == Some(&pool.name))
            else {
                continue;
            };
            for path in status.path.iter().chain(status.source_versions.keys()) {
                users.entry(path.clone()).or_default().push(key.to_string());
            }
        }
        Self(users)
    }

    fn item(&mut self, path: &SecretPath, version: Option<Version>, copies: usize) -> SecretItem {
        let minted = version.filter(|version| !version.is_legacy());
        SecretItem {
            path: path.to_string(),
            version: version.map(String::from).unwrap_or_default(),
            modified: minted
                .and_then(|version| Timestamp::from_millisecond(version.clock.try_into().ok()?).ok()),
            copies,
            used_by: self.0.remove(path.as_str()).unwrap_or_default(),
        }
    }
}

/// Requests for one path take turns. The store's compare-and-set is what makes a merge safe; this keeps many
/// merges from starving one another with retries.
#[derive(Default)]
pub struct PathLocks(Mutex<HashMap<DeviceAndPath, Weak<Turn>>>);

type DeviceAndPath = (Arc<str>, SecretPath);
type Turn = tokio::sync::Mutex<()>;

impl PathLocks {
    fn of(&self, target: &Target) -> Arc<Turn> {
        let mut locks = self.0.lock();
        locks.retain(|_, lock| lock.strong_count() > 0);
        let entry = locks.entry((target.pool.name.clone(), target.path.clone())).or_default();
        let lock = entry.upgrade().unwrap_or_default();
        *entry = Arc::downgrade(&lock);
        lock
    }
}
