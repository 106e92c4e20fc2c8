//! A caller of the REST API, and its replies.

use reqwest::{Method, RequestBuilder, header::HeaderMap};
use serde_json::{Value, json};

use crate::{Cluster, unique_name};

/// The RBAC resource that stands for the secrets on the tokens.
pub const VALUES: &str = "hsmvalues";
pub const EVERY_VERB: &[&str] = &["get", "list", "update", "delete"];

/// A ServiceAccount that calls the API.
#[derive(Clone)]
pub struct Caller {
    pub http: reqwest::Client,
    pub base: String,
    pub namespace: String,
    pub name: String,
    pub token: String,
}

impl Caller {
    pub async fn new(cluster: &Cluster, base: &str, namespace: &str, name: &str) -> Self {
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
    pub async fn grant(&self, cluster: &Cluster, namespace: Option<&str>, mut rule: Value) {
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

    pub async fn await_allowed(&self, cluster: &Cluster, spec: Value) {
        cluster.await_allowed(&format!("system:serviceaccount:{}:{}", self.namespace, self.name), spec).await;
    }

    pub fn request(&self, method: Method, route: &str) -> RequestBuilder {
        self.http.request(method, format!("{}/api/v1/{route}", self.base)).bearer_auth(&self.token)
    }

    pub async fn get(&self, route: &str) -> Reply {
        Reply::to(self.request(Method::GET, route)).await
    }

    pub async fn send(&self, method: Method, route: &str, body: Value) -> Reply {
        Reply::to(self.request(method, route).json(&body)).await
    }

    pub async fn put(&self, path: &str, data: Value) -> Reply {
        self.send(Method::PUT, &route_of(path), json!({"data": data})).await
    }
}

pub fn http_client() -> reqwest::ClientBuilder {
    hsm_proto::tls::provider().install_default().ok();
    reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .redirect(reqwest::redirect::Policy::none())
        // The operator closes an idle connection, which a test that blocks its runtime notices too late.
        .pool_idle_timeout(std::time::Duration::from_secs(5))
}

/// The route of a secret.
pub fn route_of(path: &str) -> String {
    format!("hsm/secrets/{}", path.replace('/', "%2F"))
}

#[derive(Debug)]
#[must_use]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    /// A string if it is not JSON.
    pub body: Value,
}

impl Reply {
    pub async fn to(request: RequestBuilder) -> Self {
        let reply = request.send().await.unwrap();
        let (status, headers, text) =
            (reply.status().as_u16(), reply.headers().clone(), reply.text().await.unwrap());
        Self { status, headers, body: serde_json::from_str(&text).unwrap_or(Value::String(text)) }
    }

    #[track_caller]
    pub fn data(mut self, status: u16) -> Value {
        assert_eq!((self.status, &self.body["success"]), (status, &json!(true)), "{}", self.body);
        self.body["data"].take()
    }

    /// Returns the message.
    #[track_caller]
    pub fn refused(self, status: u16, code: &str) -> String {
        assert_eq!((self.status, self.body["error"]["code"].as_str()), (status, Some(code)), "{}", self.body);
        self.body["error"]["message"].as_str().unwrap().to_owned()
    }
}
