//! Whom the plugin acts as: the user, or a ServiceAccount where the kubeconfig has no bearer token.

use std::{collections::BTreeMap, fs, io, path::PathBuf};

use http::{HeaderValue, header::AUTHORIZATION};
use k8s_openapi::api::{
    authentication::v1::{TokenRequest, TokenRequestSpec},
    core::v1::ServiceAccount,
};
use kube::{Api, client::ConfigExt};
use tower::{Layer, ServiceExt};

use super::{
    cluster::{Cluster, Install},
    error::{Error, Result},
    options::Options,
    output,
};

/// For an operator that no chart installed. The Go plugin used this name too.
const FALLBACK_ACCOUNT: &str = "kubectl-hsm";
/// The shortest life that the API server grants.
const TOKEN_SECONDS: i64 = 600;

pub fn bearer(token: &str) -> Result<HeaderValue> {
    let header = HeaderValue::try_from(format!("Bearer {}", token.trim()));
    let mut header =
        header.map_err(|_| Error::stopped("the bearer token has characters that no token has"))?;
    header.set_sensitive(true);
    Ok(header)
}

/// The `Authorization` header for the operator's API.
pub async fn authorization(cluster: &Cluster, install: &Install, options: &Options) -> Result<HeaderValue> {
    let chosen = options.service_account.clone().or_else(|| Saved::load().0.remove(&Saved::key(cluster)));
    if chosen.is_none() {
        // With impersonation, the API would see the kubeconfig's own identity, which may have more rights.
        if cluster.config.auth_info.impersonate.is_none()
            && let Some(header) = kubeconfig_bearer(cluster).await?
        {
            return Ok(header);
        }
    }
    let account = chosen.as_deref().or(install.plugin_account.as_deref()).unwrap_or(FALLBACK_ACCOUNT);
    let (namespace, name) = account.split_once('/').unwrap_or((&install.namespace, account));
    if namespace == install.namespace && install.manager_account.as_deref() == Some(name) {
        return Err(Error::stopped(
            "that is the manager's ServiceAccount, which can read every Secret; use another",
        ));
    }
    if chosen.is_none() {
        output::note(format!(
            "Your kubeconfig has no bearer token, so this runs as ServiceAccount {namespace}/{name}."
        ));
    }
    let request = TokenRequest {
        spec: TokenRequestSpec { expiration_seconds: Some(TOKEN_SECONDS), ..Default::default() },
        ..Default::default()
    };
    let accounts = Api::<ServiceAccount>::namespaced(cluster.client.clone(), namespace);
    let issued =
        accounts.create_token_request(name, &Default::default(), &request).await.map_err(|error| {
            let error =
                Error::kubernetes(format!("get a token for ServiceAccount {namespace}/{name}"))(error);
            Error::stopped(format!(
                "{error}; name one that may use the API with --service-account NAMESPACE/NAME"
            ))
        })?;
    bearer(&issued.status.and_then(|status| Option::<String>::from(status.token)).unwrap_or_default())
}

/// Runs kube's own authentication, exec plugins included, on a request that goes nowhere.
async fn kubeconfig_bearer(cluster: &Cluster) -> Result<Option<HeaderValue>> {
    let layer =
        cluster.config.auth_layer().map_err(Error::kubernetes("read the kubeconfig's credentials"))?;
    let Some(layer) = layer else { return Ok(None) };
    let echo = tower::service_fn(|request: http::Request<String>| {
        std::future::ready(Ok::<_, tower::BoxError>(http::Response::new(
            request.headers().get(AUTHORIZATION).cloned(),
        )))
    });
    let reply = layer.layer(echo).oneshot(http::Request::new(String::new())).await;
    let header = reply.map_err(|error| Error::Kubeconfig(error.to_string()))?.into_body();
    Ok(header.filter(|header| header.as_bytes().starts_with(b"Bearer ")))
}

/// The ServiceAccount that `auth config` chose, by cluster. No token is ever saved.
#[derive(Default)]
pub struct Saved(pub BTreeMap<String, String>);

impl Saved {
    fn file(name: &str) -> io::Result<PathBuf> {
        let home = std::env::home_dir().ok_or_else(|| io::Error::other("there is no home directory"))?;
        Ok(home.join(".kube").join(name))
    }

    pub fn key(cluster: &Cluster) -> String {
        cluster.config.cluster_url.to_string()
    }

    pub fn load() -> Self {
        let text = Self::file("hsm-config").and_then(fs::read).unwrap_or_default();
        Self(serde_json::from_slice(&text).unwrap_or_default())
    }

    pub fn store(&self) -> io::Result<()> {
        fs::create_dir_all(Self::file("")?)?;
        fs::write(Self::file("hsm-config")?, serde_json::to_vec_pretty(&self.0)?)
    }

    /// Also removes the token that the Go plugin cached.
    pub fn clear() -> io::Result<()> {
        ["hsm-config", "hsm-cache"].into_iter().try_for_each(|name| {
            match fs::remove_file(Self::file(name)?) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
                other => other,
            }
        })
    }
}
