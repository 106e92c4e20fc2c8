//! The routes under `/hsm/secrets`.

mod earlier;
mod filter;
pub mod fit;
mod go_plugin;
pub mod guesses;
pub mod history;
pub mod import;
pub mod list;
mod preconditions;
mod pushed;
pub mod reach;
pub mod read;
pub mod write;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use crate::{kube::Key, shared::access::Verb, tree::pool::Pool};
use axum::{
    extract::{FromRequestParts, Path, rejection::PathRejection},
    http::{Method, request::Parts},
};
use hsm_crds::HSMDevice;
use hsm_proto::{SecretPath, Version};
use utoipa::IntoParams;

use super::{
    Api,
    auth::{Caller, Right},
    error::{ApiError, Result},
    load::Visit,
};
use hsm_rest::SecretItem;

#[derive(serde::Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct InUrl {
    /// The secret's path, with each `/` as `%2F`.
    #[param(pattern = "^[A-Za-z0-9._-]+(/[A-Za-z0-9._-]+)*$", max_length = 512)]
    pub path: String,
}

/// A path that the caller may use as the request's method says. There is no other way to a path's pool.
pub struct AllowedPath {
    path: SecretPath,
    /// Whose access and quota apply.
    namespace: String,
    pool: Pool,
    device: Arc<HSMDevice>,
    caller: Arc<Caller>,
    visit: Arc<Visit>,
}

impl FromRequestParts<Arc<Api>> for AllowedPath {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self> {
        let parameters = Path::from_request_parts(parts, api).await;
        let path = InUrl::parse(parameters)?;
        Self::check(api, parts, &parts.method, path).await
    }
}

impl InUrl {
    pub fn parse(parameters: std::result::Result<Path<Self>, PathRejection>) -> Result<SecretPath> {
        let Path(Self { path }) =
            parameters.map_err(|_| ApiError::bad_request("invalid_path", "the URL is not UTF-8"))?;
        Ok(path.parse()?)
    }
}

/// A record is held as it arrives, decoded, edited, and encoded again, and short keys decode to many times their size.
const BYTES_PER_STORED_BYTE: usize = 16;

impl AllowedPath {
    async fn check(api: &Api, request: &Parts, method: &Method, path: SecretPath) -> Result<Self> {
        let (verb, access) = match *method {
            Method::GET | Method::HEAD => ("get", Verb::Read),
            Method::DELETE => ("delete", Verb::Write),
            _ => ("update", Verb::Write),
        };
        let namespace = path.namespace().unwrap_or(api.namespace()).to_owned();
        let known =
            request.extensions.get::<Arc<Caller>>().zip(request.extensions.get::<Arc<Visit>>().cloned());
        let (caller, visit) = known.ok_or_else(|| ApiError::unavailable("auth_unavailable", "no caller"))?;
        api.guard.reviewer.require(caller, Right::values(verb, &namespace, path.as_str())).await?;
        let (pool, device) = api.pool(&request.uri).await?;
        pool.secrets.may(&device, &namespace, access, &path)?;
        Ok(Self { path, namespace, pool, device, caller: caller.clone(), visit })
    }

    /// Waits for the memory to read a body of this length, and the stored secret.
    async fn reserve(&self, body_bytes: usize) -> Result<()> {
        let bytes = body_bytes + self.pool.store.bytes_at(&self.path) as usize;
        self.visit.reserve(bytes * BYTES_PER_STORED_BYTE).await
    }

    /// The namespaces that may read the path, or just `*`.
    fn readers(&self) -> Vec<String> {
        let manager = &self.pool.cluster;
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

    /// A path under `ns/` may be written before its namespace exists, and so may a typo.
    fn unserved_namespace(&self) -> Option<String> {
        let (namespace, cluster) = (self.path.namespace()?, &self.pool.cluster);
        let (is_served, why) = match cluster.settings.watches_all() {
            true => (cluster.caches.namespaces.get(&Key::new("", namespace)).is_some(), "does not exist"),
            false => (
                cluster.settings.watch_namespaces.iter().any(|it| it == namespace),
                "is not one that this operator serves",
            ),
        };
        (!is_served).then(|| {
            format!("namespace {namespace} {why}; if that is a typo, move the secret with `kubectl hsm mv`")
        })
    }

    fn missing(&self, code: &'static str) -> ApiError {
        ApiError::not_found(code, format!("there is no secret {}", self.path))
    }

    fn copies(&self, version: Version) -> usize {
        self.pool.secrets.holders(&self.path, version).len()
    }
}

/// The HSMSecrets of a pool, by the paths that they read.
struct Users(HashMap<String, Vec<String>>);

impl Users {
    fn of(pool: &Pool) -> Self {
        let mut users = HashMap::<_, Vec<_>>::new();
        for (key, secret) in pool.cluster.caches.hsm_secrets.list() {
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
        SecretItem {
            path: path.to_string(),
            version: version.map(String::from).unwrap_or_default(),
            modified: version.and_then(hsm_secrets::history::time_of),
            copies,
            used_by: self.0.remove(path.as_str()).unwrap_or_default(),
            expires: BTreeMap::new(),
        }
    }
}
