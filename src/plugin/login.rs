//! Whom the plugin acts as: the user, or a ServiceAccount where the kubeconfig has no bearer token that the API takes.

use std::{collections::BTreeMap, fs, io, path::PathBuf};

use http::HeaderValue;
use k8s_openapi::api::{
    authentication::v1::{SelfSubjectReview, TokenRequest, TokenRequestSpec},
    core::v1::ServiceAccount,
};
use kube::Api;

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

/// Whom the operator's API is asked to take the plugin for.
#[derive(Clone)]
pub struct Login {
    pub header: HeaderValue,
    /// It is the kubeconfig's own bearer token.
    pub is_users: bool,
    /// Who is acting through a ServiceAccount.
    pub user: Option<HeaderValue>,
}

/// `users_is_refused`: the API did not take the kubeconfig's token, which a proxy such as Rancher's may have issued.
pub async fn log_in(
    cluster: &Cluster,
    install: &Install,
    options: &Options,
    users_is_refused: bool,
) -> Result<Login> {
    let chosen = options.service_account.clone().or_else(|| Saved::load().0.remove(&Saved::key(cluster)));
    // With impersonation, the API would see the kubeconfig's own identity, which may have more rights.
    if chosen.is_none()
        && !users_is_refused
        && cluster.connection.config.auth_info.impersonate.is_none()
        && let Some(header) = cluster.connection.authorization().await?
        && header.as_bytes().starts_with(b"Bearer ")
    {
        return Ok(Login { header, is_users: true, user: None });
    }
    let account = chosen.as_deref().or(install.plugin_account.as_deref()).unwrap_or(FALLBACK_ACCOUNT);
    let (namespace, name) = account.split_once('/').unwrap_or((&install.namespace, account));
    if namespace == install.namespace && install.manager_account.as_deref() == Some(name) {
        return Err(Error::stopped(
            "that is the manager's ServiceAccount, which can read every Secret; use another",
        ));
    }
    if chosen.is_none() && users_is_refused {
        output::note(format!(
            "The API server cannot vouch for your kubeconfig's token, as with one of a proxy such as Rancher, so this \
             runs as ServiceAccount {namespace}/{name}."
        ));
    } else if chosen.is_none() {
        options.trace(format!(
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
    let token = issued.status.and_then(|status| Option::<String>::from(status.token)).unwrap_or_default();
    Ok(Login { header: bearer(&token)?, is_users: false, user: own_name(cluster).await })
}

/// Whom the API server takes the kubeconfig for. Without an answer, the account alone is recorded.
async fn own_name(cluster: &Cluster) -> Option<HeaderValue> {
    let review =
        Api::all(cluster.client.clone()).create(&Default::default(), &SelfSubjectReview::default()).await;
    HeaderValue::from_bytes(review.ok()?.status?.user_info?.username?.as_bytes()).ok()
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
        cluster.connection.config.cluster_url.to_string()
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
