//! Reaching the cluster that kubectl would reach, for the plugin and the operator.
//!
//! kube's own client differs from kubectl's in which files, proxies and certificates it takes, and runs a credential
//! plugin several times. So the client is put together here, from kube's parts.

mod credentials;
mod files;
mod proxy;
mod transport;

use std::{path::Path, sync::Arc};

use hsm_supervisor::describe;
use http::{HeaderValue, Request, header::AUTHORIZATION};
use kube::{
    Config,
    client::{Body, ClientBuilder, ConfigExt},
    config::AuthInfo,
};
use tower::{BoxError, ServiceBuilder, util::BoxCloneSyncService};

use self::{credentials::Credentials, proxy::Proxy};

/// Its words hold no part of a credential.
#[derive(Debug, thiserror::Error)]
#[error("cannot use the kubeconfig: {0}")]
pub struct KubeconfigError(String);

impl KubeconfigError {
    fn of(error: impl std::error::Error + 'static) -> Self {
        Self(describe(&error))
    }
}

pub type Service = BoxCloneSyncService<Request<Body>, http::Response<hyper::body::Incoming>, BoxError>;

/// A cluster, and how to get there.
pub struct Target {
    pub config: Config,
    proxy: Option<Proxy>,
}

/// A target with its credentials at hand.
pub struct Connection {
    pub config: Config,
    proxy: Option<Proxy>,
    credentials: Arc<Credentials>,
    tls: rustls::ClientConfig,
}

impl Target {
    /// By `file`, `KUBECONFIG` or `~/.kube/config`. Where those name no cluster, that of this pod.
    pub async fn find(file: Option<&Path>, context: Option<&str>) -> Result<Self, KubeconfigError> {
        let kubeconfig = files::read(file)?;
        if kubeconfig.clusters.is_empty() && context.is_none() {
            let config = Config::incluster().map_err(|_| {
                KubeconfigError("none names a cluster, and this is not a pod; set KUBECONFIG".into())
            })?;
            return Ok(Self { config, proxy: None });
        }
        let (config, proxy_url) = files::select(kubeconfig, context).await?;
        let proxy = Proxy::choose(&config.cluster_url, proxy_url, |name| std::env::var(name).ok())?;
        Ok(Self { config, proxy })
    }

    /// Replaces the kubeconfig's user.
    pub fn use_token(&mut self, token: &str) {
        self.config.auth_info = AuthInfo { token: Some(token.into()), ..AuthInfo::default() };
    }

    /// Runs the credential plugin, if there is one.
    pub fn log_in(self) -> Result<Connection, KubeconfigError> {
        let Self { config, proxy } = self;
        let credentials = Credentials::new(&config)?;
        let tls = credentials.tls(&config)?;
        Ok(Connection { config, proxy, credentials: credentials.into(), tls })
    }
}

impl Connection {
    /// The `Authorization` header of a request that is made now.
    pub async fn authorization(&self) -> Result<Option<HeaderValue>, KubeconfigError> {
        self.credentials.header().await
    }

    /// A client with connections of its own. It repeats no request.
    pub fn client(&self) -> Result<ClientBuilder<Service>, KubeconfigError> {
        let credentials = self.credentials.clone();
        let authorize = move |mut request: Request<Body>| {
            let credentials = credentials.clone();
            async move {
                request.headers_mut().extend(credentials.header().await?.map(|value| (AUTHORIZATION, value)));
                Ok::<_, KubeconfigError>(request)
            }
        };
        let service = ServiceBuilder::new()
            .layer(self.config.base_uri_layer())
            .layer(self.config.extra_headers_layer().map_err(KubeconfigError::of)?)
            .filter_async(authorize)
            .service(transport::http_client(&self.config, &self.tls, self.proxy.as_ref())?);
        Ok(ClientBuilder::new(Service::new(service), &self.config.default_namespace))
    }
}

#[cfg(test)]
impl Target {
    pub fn direct(config: Config) -> Self {
        Self { config, proxy: None }
    }
}
