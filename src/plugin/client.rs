//! Requests to the REST API.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use hsm_proto::{SecretPath, Version};
use hsm_supervisor::describe;
use http::{HeaderValue, Method, StatusCode, header};
use reqwest::{RequestBuilder, Url};
use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::{Mutex, OnceCell};

use super::{
    cluster::{Cluster, Forward, Install},
    error::{Error, Result},
    login::{self, Login},
    options::Options,
};
use hsm_rest::{Failure, Health, Secret, SecretDescription, Success, USER_HEADER, VersionQuery};

/// A bulk import outruns the rate limits, and waits them out.
const RETRIES_WHEN_LIMITED: u32 = 60;

pub struct Client<'a> {
    pub options: &'a Options,
    pub base: Url,
    http: reqwest::Client,
    forward: Option<Forward>,
    cluster: OnceCell<Cluster>,
    install: OnceCell<Install>,
    login: Mutex<Option<Login>>,
    users_token_is_refused: AtomicBool,
}

impl<'a> Client<'a> {
    /// Logs in only when the first request needs it.
    pub async fn connect(options: &'a Options) -> Result<Self> {
        let (server, cluster, install, forward) = match &options.server {
            Some(server) => (server.clone(), None, None, None),
            None => {
                let cluster = Cluster::connect(options).await?;
                let (install, forward) = cluster.reach_operator(options).await?;
                (forward.address.to_string(), Some(cluster), Some(install), Some(forward))
            }
        };
        let base = if server.contains("://") { server } else { format!("http://{server}") };
        let base =
            Url::parse(&base).map_err(|error| Error::stopped(format!("--server is not a URL: {error}")))?;
        Ok(Self {
            options,
            http: http_client(&base, options)?,
            base,
            forward,
            cluster: OnceCell::new_with(cluster),
            install: OnceCell::new_with(install),
            login: Mutex::default(),
            users_token_is_refused: AtomicBool::default(),
        })
    }

    pub async fn cluster(&self) -> Result<&Cluster> {
        self.cluster.get_or_try_init(|| Cluster::connect(self.options)).await
    }

    pub async fn install(&self) -> Result<&Install> {
        let locate = async || {
            let namespace = match &self.options.namespace {
                Some(namespace) => namespace.clone(),
                None => self.health().await?.namespace,
            };
            Ok(Install { namespace, plugin_account: None, manager_account: None })
        };
        self.install.get_or_try_init(locate).await
    }

    /// `route` is below `/api/v1`, one segment an element: a `/` within one is escaped.
    pub fn request(&self, method: Method, route: &[&str]) -> RequestBuilder {
        let mut url = self.base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(["api", "v1"]).extend(route);
        }
        self.http.request(method, url).query(&[("device", &self.options.device)])
    }

    pub fn secret(&self, method: Method, path: &SecretPath) -> RequestBuilder {
        self.request(method, &["hsm", "secrets", path.as_str()])
    }

    pub async fn health(&self) -> Result<Health> {
        self.exchange(self.request(Method::GET, &["health"])).await
    }

    pub async fn get<T: DeserializeOwned>(&self, route: &[&str]) -> Result<T> {
        self.send(self.request(Method::GET, route)).await
    }

    pub async fn query<T: DeserializeOwned>(&self, route: &[&str], query: &impl Serialize) -> Result<T> {
        self.send(self.request(Method::GET, route).query(query)).await
    }

    pub async fn post<T: DeserializeOwned>(&self, route: &[&str], body: &impl Serialize) -> Result<T> {
        self.send(self.request(Method::POST, route).json(body)).await
    }

    /// `None` only if the operator says that there is no such secret; any other failure is an error.
    pub async fn read(&self, path: &SecretPath) -> Result<Option<Secret>> {
        match self.send(self.secret(Method::GET, path)).await {
            Err(error) if error.has_code("secret_not_found") => Ok(None),
            other => other.map(Some),
        }
    }

    /// All about a secret but its values.
    pub async fn describe(&self, path: &SecretPath) -> Result<SecretDescription> {
        match self.get::<SecretDescription>(&["hsm", "secrets", path.as_str(), "metadata"]).await {
            Err(error) if error.has_code("metadata_not_found") => Err(Error::no_secret(path)),
            Ok(deleted) if deleted.keys.is_empty() => Err(Error::stopped(format!(
                "{}: it was deleted; `kubectl hsm rollback {path}` brings it back",
                Error::no_secret(path)
            ))),
            other => other,
        }
    }

    pub async fn read_version(&self, path: &SecretPath, version: Version) -> Result<Secret> {
        let query = VersionQuery { version: Some(version.into()) };
        let secret: Secret = self.send(self.secret(Method::GET, path).query(&query)).await?;
        // One that knows no history answers with the current version.
        let too_old = || Error::stopped("this operator keeps no history; upgrade it");
        Some(secret).filter(|secret| secret.checksum.parse() == Ok(version)).ok_or_else(too_old)
    }

    pub async fn authorization(&self) -> Result<HeaderValue> {
        Ok(self.log_in().await?.header)
    }

    async fn log_in(&self) -> Result<Login> {
        let mut known = self.login.lock().await;
        let login = match (known.take(), &self.options.token, &self.options.service_account) {
            (Some(login), ..) => login,
            (None, Some(token), None) => Login { header: login::bearer(token)?, is_users: false, user: None },
            (None, ..) => {
                let is_refused = self.users_token_is_refused.load(Ordering::Relaxed);
                login::log_in(self.cluster().await?, self.install().await?, self.options, is_refused).await?
            }
        };
        Ok(known.insert(login).clone())
    }

    pub async fn send<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        // A watch or a long import outlasts its token.
        let mut may_have_expired = self.login.lock().await.is_some();
        loop {
            let login = self.log_in().await?;
            let attempt = copy(&request)?.header(header::AUTHORIZATION, login.header);
            let attempt =
                login.user.into_iter().fold(attempt, |attempt, user| attempt.header(USER_HEADER, user));
            match self.exchange(attempt).await {
                Err(Error::Refused { status: StatusCode::UNAUTHORIZED, .. })
                    if may_have_expired || login.is_users =>
                {
                    self.users_token_is_refused.fetch_or(!may_have_expired, Ordering::Relaxed);
                    may_have_expired = false;
                    self.login.lock().await.take();
                }
                Err(Error::Refused { status, code, message }) if code == "forbidden" => {
                    let message = self.suggest_namespace(&request, &message).await.unwrap_or(message);
                    return Err(Error::Refused { status, code, message });
                }
                other => return other,
            }
        }
    }

    /// A tenant who is refused a shared path has most likely left out `--for`, and should not ask for that right.
    async fn suggest_namespace(&self, request: &RequestBuilder, refusal: &str) -> Option<String> {
        let url = copy(request).ok()?.build().ok()?.url().to_string();
        let names_one = url.contains("/ns%2F") || url.contains("prefix=ns%2F");
        let (refusal, _) =
            refusal.split_once("; ").filter(|_| !names_one && refusal.contains("hsmvalues"))?;
        let of_context =
            self.cluster().await.ok().map(|cluster| &*cluster.connection.config.default_namespace);
        let operators = self.install().await.ok().map(|install| &*install.namespace);
        let namespace =
            of_context.filter(|own| *own != "default" && Some(*own) != operators).unwrap_or("NAMESPACE");
        Some(format!(
            "{refusal}, where the shared paths are; for a namespace's own secrets, add --for {namespace}"
        ))
    }

    async fn exchange<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        let mut retries = 0;
        let reply = loop {
            let reply = copy(&request)?.send().await.map_err(|error| self.unreachable(&error))?;
            self.options.trace(format!("{} from {}", reply.status(), reply.url()));
            let wait =
                reply.headers().get(header::RETRY_AFTER).and_then(|wait| wait.to_str().ok()?.parse().ok());
            match wait
                .filter(|_| reply.status() == StatusCode::TOO_MANY_REQUESTS && retries < RETRIES_WHEN_LIMITED)
            {
                Some(seconds) => tokio::time::sleep(Duration::from_secs(u64::min(seconds, 60))).await,
                None => break reply,
            }
            retries += 1;
        };
        let status = reply.status();
        let body = reply.bytes().await.map_err(|error| self.unreachable(&error))?;
        if let Ok(Success { success: true, data, .. }) = serde_json::from_slice(&body) {
            return Ok(data);
        }
        match serde_json::from_slice(&body) {
            Ok(Failure { error, .. }) => {
                Err(Error::Refused { status, code: error.code, message: error.message })
            }
            Err(_) => Err(Error::Unreachable(format!(
                "{} answered {status}, but not as this version of the operator does",
                self.base
            ))),
        }
    }

    fn unreachable(&self, error: &reqwest::Error) -> Error {
        let of_forward = self.forward.as_ref().and_then(|forward| forward.failure.lock().take());
        of_forward.unwrap_or_else(|| match error.is_timeout() {
            true => {
                Error::Unreachable("no answer within --request-timeout; a write may still complete".into())
            }
            false => Error::Unreachable(describe(error)),
        })
    }
}

fn copy(request: &RequestBuilder) -> Result<RequestBuilder> {
    request.try_clone().ok_or_else(|| Error::stopped("the request holds text that is not UTF-8"))
}

fn http_client(base: &Url, options: &Options) -> Result<reqwest::Client> {
    let host = base.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let local =
        host == "localhost" || host.parse::<std::net::IpAddr>().is_ok_and(|address| address.is_loopback());
    let mut builder = reqwest::Client::builder()
        .timeout(options.request_timeout)
        .redirect(reqwest::redirect::Policy::none())
        .user_agent(concat!("kubectl-hsm/", env!("CARGO_PKG_VERSION")));
    if local {
        builder = builder.no_proxy();
    }
    if base.scheme() != "https" {
        if !local && !options.insecure_http {
            return Err(Error::stopped(
                "that --server would get your token unencrypted; use https or --insecure-http",
            ));
        }
        // Spares loading the system's certificates, which may not exist.
        builder = builder.tls_certs_only([]);
    } else if let Some(file) = &options.certificate_authority {
        let certificates =
            reqwest::Certificate::from_pem_bundle(hsm_secrets::import::read_text(file)?.as_bytes());
        builder = builder.tls_certs_only(certificates.map_err(|error| Error::stopped(describe(&error)))?);
    }
    builder.build().map_err(|error| Error::Unreachable(describe(&error)))
}
