//! What people use: the REST API, `kubectl hsm`, the web console and the metrics.

mod admin;
mod api;
mod api_access;
mod browser;
mod console;
mod metrics;
mod plugin;
mod pool;
mod replicas;

use std::{
    ops::{Deref, DerefMut},
    process::{Command, Output, Stdio},
};

use hsm_harness::{Cluster, Fixture, FixtureBuilder, eventually, unique_name};
use reqwest::{Method, RequestBuilder, header::HeaderMap};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;

use crate::OPERATOR;

const PLUGIN: &str = env!("CARGO_BIN_EXE_kubectl-hsm");
const VALUES: &str = "hsmvalues";
const EVERY_VERB: &[&str] = &["get", "list", "update", "delete"];

/// An operator that serves its API, and an administrator of it.
struct Lab {
    fixture: Fixture,
    admin: Caller,
    /// The plugin's home directory, and a place for files.
    home: TempDir,
}

impl Lab {
    async fn start() -> Self {
        Self::of(Fixture::prepare(OPERATOR, &["token-a"]).await).await
    }

    async fn of(builder: FixtureBuilder) -> Self {
        let lab = Self::unready(builder).await;
        lab.await_ready(&lab.device(), None).await;
        lab
    }

    async fn unready(builder: FixtureBuilder) -> Self {
        let fixture = builder.with_api().start().await;
        let base = format!("http://127.0.0.1:{}", fixture.api_port.unwrap());
        // The name that the plugin falls back to under the administrator's certificate kubeconfig.
        let admin = Caller::new(&fixture, &base, &fixture.namespace, "kubectl-hsm").await;
        admin.grant(&fixture, None, json!({"resources": [VALUES, "hsmadmin"], "verbs": EVERY_VERB})).await;
        Self { fixture, admin, home: tempfile::tempdir().unwrap() }
    }

    /// A new ServiceAccount without rights.
    async fn caller(&self, namespace: &str) -> Caller {
        Caller::new(self, &self.admin.base, namespace, &unique_name("user")).await
    }

    async fn await_token(&self, serial: &str, state: &str) -> Value {
        eventually(&format!("{serial} is {state}"), async || {
            let devices = self.admin.get("hsm/devices").await.body["data"]["devices"].take();
            let tokens =
                devices.as_array().unwrap().iter().flat_map(|device| device["tokens"].as_array().unwrap());
            tokens
                .clone()
                .find(|token| token["serial"] == serial && token["state"] == state)
                // Discovery can miss a token before its agent does, and until then the store still uses it.
                .filter(|token| state != "Lost" || token["secrets"].is_null())
                .cloned()
                .ok_or(devices.to_string())
        })
        .await
    }

    fn file(&self, name: &str, bytes: impl AsRef<[u8]>) -> String {
        let path = self.home.path().join(name);
        std::fs::write(&path, bytes).unwrap();
        path.to_str().unwrap().to_owned()
    }

    /// `kubectl hsm` under the administrator's kubeconfig. `line` is split at spaces.
    fn plugin(&self, line: &str) -> Command {
        let mut command = Command::new(PLUGIN);
        command.args(line.split(' ')).current_dir(self.home.path());
        command
            .env("HOME", self.home.path())
            .env("KUBECONFIG", self.kubeconfig())
            .env("HSM_SERVER", &self.admin.base);
        command
    }

    async fn hsm(&self, line: &str) -> Run {
        Run::of(self.plugin(line), b"").await
    }
}

impl Deref for Lab {
    type Target = Fixture;

    fn deref(&self) -> &Fixture {
        &self.fixture
    }
}

impl DerefMut for Lab {
    fn deref_mut(&mut self) -> &mut Fixture {
        &mut self.fixture
    }
}

#[derive(Debug)]
#[must_use]
struct Run(Output);

impl Run {
    async fn of(command: Command, input: &[u8]) -> Self {
        let mut command = tokio::process::Command::from(command);
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        // A command that refuses its arguments never reads.
        child.stdin.take().unwrap().write_all(input).await.ok();
        Self(child.wait_with_output().await.unwrap())
    }

    #[track_caller]
    fn bytes(&self) -> &[u8] {
        assert!(self.0.status.success(), "{self:?}");
        &self.0.stdout
    }

    #[track_caller]
    fn text(&self) -> String {
        String::from_utf8(self.bytes().into()).unwrap()
    }

    #[track_caller]
    fn json(&self) -> Value {
        serde_json::from_slice(self.bytes()).unwrap()
    }

    fn remarks(&self) -> String {
        String::from_utf8_lossy(&self.0.stderr).into()
    }

    /// It succeeded, and printed this.
    #[track_caller]
    fn says(&self, expected: &str) -> &Self {
        assert!(self.text().contains(expected), "no {expected:?} in {self:?}");
        self
    }

    /// It exited with 1, and gave this cause.
    #[track_caller]
    fn fails(&self, cause: &str) -> &Self {
        assert!(
            self.0.status.code() == Some(1) && self.remarks().contains(cause),
            "no failure with {cause:?}: {self:?}"
        );
        self
    }

    #[track_caller]
    fn hides(&self, value: &str) -> &Self {
        assert!(!format!("{self:?}").contains(value), "{self:?}");
        self
    }
}

/// A ServiceAccount that calls the API.
#[derive(Clone)]
struct Caller {
    http: reqwest::Client,
    base: String,
    namespace: String,
    name: String,
    token: String,
}

impl Caller {
    async fn new(cluster: &Cluster, base: &str, namespace: &str, name: &str) -> Self {
        let token = cluster.service_account_token(namespace, name).await;
        Self {
            http: http_client().build().unwrap(),
            base: base.into(),
            namespace: namespace.into(),
            name: name.into(),
            token,
        }
    }

    /// Binds one rule of our API group in a namespace, or everywhere, and waits for it to count.
    async fn grant(&self, cluster: &Cluster, namespace: Option<&str>, mut rule: Value) {
        rule["apiGroups"] = json!(["hsm.j5t.io"]);
        let (api, name) = ("rbac.authorization.k8s.io", unique_name("grant"));
        let kind = if namespace.is_some() { "Role" } else { "ClusterRole" };
        let (version, metadata) = (format!("{api}/v1"), json!({"name": name, "namespace": namespace}));
        cluster
            .apply(json!({"apiVersion": version, "kind": kind, "metadata": metadata, "rules": [rule]}))
            .await;
        let binding = json!({
            "apiVersion": version, "kind": format!("{kind}Binding"), "metadata": metadata,
            "roleRef": {"apiGroup": api, "kind": kind, "name": name},
            "subjects": [{"kind": "ServiceAccount", "namespace": self.namespace, "name": self.name}],
        });
        cluster.apply(binding).await;
        let attributes = json!({
            "group": "hsm.j5t.io", "namespace": namespace,
            "resource": rule["resources"][0], "verb": rule["verbs"][0], "name": rule["resourceNames"][0],
        });
        self.await_allowed(cluster, json!({"resourceAttributes": attributes})).await;
    }

    async fn await_allowed(&self, cluster: &Cluster, mut spec: Value) {
        spec["user"] = json!(format!("system:serviceaccount:{}:{}", self.namespace, self.name));
        let review: k8s_openapi::api::authorization::v1::SubjectAccessReview =
            serde_json::from_value(json!({"spec": spec})).unwrap();
        eventually("the binding counts", async || {
            let reviewed = kube::Api::all(cluster.client.clone()).create(&Default::default(), &review).await;
            reviewed.unwrap().status.unwrap().allowed
        })
        .await;
    }

    fn request(&self, method: Method, route: &str) -> RequestBuilder {
        self.http.request(method, format!("{}/api/v1/{route}", self.base)).bearer_auth(&self.token)
    }

    async fn get(&self, route: &str) -> Reply {
        Reply::to(self.request(Method::GET, route)).await
    }

    async fn send(&self, method: Method, route: &str, body: Value) -> Reply {
        Reply::to(self.request(method, route).json(&body)).await
    }

    async fn put(&self, path: &str, data: Value) -> Reply {
        self.send(Method::PUT, &secret(path), json!({"data": data})).await
    }
}

fn http_client() -> reqwest::ClientBuilder {
    hsm_proto::tls::provider().install_default().ok();
    reqwest::Client::builder().no_proxy().tls_certs_only([]).redirect(reqwest::redirect::Policy::none())
}

/// The route of a secret.
fn secret(path: &str) -> String {
    format!("hsm/secrets/{}", path.replace('/', "%2F"))
}

#[derive(Debug)]
#[must_use]
struct Reply {
    status: u16,
    headers: HeaderMap,
    /// A string if it is not JSON.
    body: Value,
}

impl Reply {
    async fn to(request: RequestBuilder) -> Self {
        let reply = request.send().await.unwrap();
        let (status, headers, text) =
            (reply.status().as_u16(), reply.headers().clone(), reply.text().await.unwrap());
        Self { status, headers, body: serde_json::from_str(&text).unwrap_or(Value::String(text)) }
    }

    #[track_caller]
    fn data(mut self, status: u16) -> Value {
        assert_eq!((self.status, &self.body["success"]), (status, &json!(true)), "{}", self.body);
        self.body["data"].take()
    }

    /// Returns the message.
    #[track_caller]
    fn refused(self, status: u16, code: &str) -> String {
        assert_eq!((self.status, self.body["error"]["code"].as_str()), (status, Some(code)), "{}", self.body);
        self.body["error"]["message"].as_str().unwrap().to_owned()
    }
}
