//! An administrator's connection to a test cluster.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::authorization::v1::SubjectAccessReview;
use k8s_openapi::api::core::v1::{Event, Secret, ServiceAccount};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams};
use kube::config::Kubeconfig;
use kube::core::GroupVersion;
use kube::{Api, Client, Config, Resource};
use serde_json::{Value, json};

use crate::{AuditLog, eventually, run, tool, unique_name};

pub type SecretData = BTreeMap<String, Vec<u8>>;

#[derive(Clone)]
pub struct Cluster {
    pub client: Client,
    directory: PathBuf,
}

impl Cluster {
    /// Connects to the control plane that keeps its state in `directory`.
    pub async fn connect(directory: &Path) -> Self {
        Self { client: client_for(&directory.join("admin.kubeconfig")).await, directory: directory.into() }
    }

    /// The same cluster, with the rights of that kubeconfig for what goes through `client`.
    pub async fn acting_as(&self, kubeconfig: &Path) -> Self {
        Self { client: client_for(kubeconfig).await, directory: self.directory.clone() }
    }

    /// The administrator's kubeconfig.
    pub fn kubeconfig(&self) -> PathBuf {
        self.directory.join("admin.kubeconfig")
    }

    pub fn audit(&self) -> AuditLog {
        AuditLog { path: self.directory.join("audit.log"), offset: 0, user: None, has_leases: true }
    }

    pub fn api<K>(&self, namespace: &str) -> Api<K>
    where
        K: Resource<Scope = NamespaceResourceScope, DynamicType: Default>,
    {
        Api::namespaced(self.client.clone(), namespace)
    }

    /// Runs kubectl as the administrator. Gives its output, or its errors if it failed.
    pub async fn kubectl(&self, args: &[&str]) -> Result<String, String> {
        self.kubectl_with_input(args, "").await
    }

    pub async fn kubectl_with_input(&self, args: &[&str], input: &str) -> Result<String, String> {
        let mut kubectl = self.command("kubectl");
        kubectl.args(args);
        run(kubectl, input.as_bytes()).await
    }

    /// A tool such as kubectl or helm, aimed at this cluster.
    pub fn command(&self, name: &str) -> Command {
        let mut command = tool(name);
        command
            .env("KUBECONFIG", self.kubeconfig())
            .env("KUBECACHEDIR", self.directory.join("kubectl-cache"));
        command
    }

    /// Creates or updates any object by server-side apply, and returns it as stored.
    pub async fn apply(&self, object: Value) -> Value {
        self.try_apply(&object).await.unwrap_or_else(|error| panic!("cannot apply {object}: {error}"))
    }

    pub async fn try_apply(&self, object: &Value) -> kube::Result<Value> {
        let (api, name) = self.locate(object);
        let mut params = PatchParams::apply("test").force();
        params = params.validation_strict();
        api.patch(name, &params, &Patch::Apply(object)).await.map(|stored| json!(stored))
    }

    /// The stored state of the object that `object` names by apiVersion, kind, namespace and name.
    pub async fn get(&self, object: &Value) -> Option<Value> {
        let (api, name) = self.locate(object);
        api.get_opt(name).await.unwrap().map(|stored| json!(stored))
    }

    /// Sends a JSON merge patch to the object that `object` names.
    pub async fn patch(&self, object: &Value, patch: Value) -> Value {
        let (api, name) = self.locate(object);
        json!(api.patch(name, &PatchParams::default(), &Patch::Merge(patch)).await.unwrap())
    }

    pub async fn delete(&self, object: &Value) {
        let (api, name) = self.locate(object);
        api.delete(name, &Default::default()).await.unwrap();
    }

    fn locate<'a>(&self, object: &'a Value) -> (Api<DynamicObject>, &'a str) {
        let text = |pointer| object.pointer(pointer).and_then(Value::as_str);
        let version: GroupVersion = text("/apiVersion").expect("no apiVersion").parse().unwrap();
        let kind = GroupVersionKind::gvk(&version.group, &version.version, text("/kind").expect("no kind"));
        let resource = ApiResource::from_gvk(&kind);
        let api = match text("/metadata/namespace") {
            Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, &resource),
            None => Api::all_with(self.client.clone(), &resource),
        };
        (api, text("/metadata/name").expect("no name"))
    }

    /// Creates a namespace whose name starts with `prefix` and is no other test's.
    pub async fn namespace(&self, prefix: &str) -> String {
        let name = unique_name(prefix);
        self.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})).await;
        name
    }

    /// A Secret's data, if the Secret exists.
    pub async fn secret_data(&self, namespace: &str, name: &str) -> Option<SecretData> {
        let secret = self.api::<Secret>(namespace).get_opt(name).await.unwrap()?;
        Some(secret.data.into_iter().flatten().map(|(key, value)| (key, value.0)).collect())
    }

    /// Waits until a Secret holds exactly `expected`.
    pub async fn await_secret(&self, namespace: &str, name: &str, expected: &[(&str, impl AsRef<[u8]>)]) {
        let expected: SecretData = expected.iter().map(|(k, v)| (k.to_string(), v.as_ref().into())).collect();
        eventually(&format!("Secret {namespace}/{name} holds the expected data"), async || {
            match self.secret_data(namespace, name).await {
                Some(data) if data == expected => Ok(()),
                other => Err(other.map(abbreviated)),
            }
        })
        .await;
    }

    /// Waits until an object's `Ready` condition is for its current generation and has `reason`, or with
    /// `None` is true. Returns the object.
    pub async fn await_ready(&self, object: &Value, reason: Option<&str>) -> Value {
        let what =
            format!("{} {} is {}", object["kind"], object["metadata"]["name"], reason.unwrap_or("Ready"));
        eventually(&what, async || {
            let stored = self.get(object).await.unwrap_or_default();
            let ready = condition(&stored, "Ready");
            let wanted = reason.map_or(ready["status"] == "True", |reason| ready["reason"] == reason);
            // Helm's --wait, Flux and Argo CD go by the second.
            let observed = [&ready["observedGeneration"], &stored["status"]["observedGeneration"]];
            let current = observed == [&stored["metadata"]["generation"]; 2];
            if wanted && current { Ok(stored) } else { Err(stored["status"].to_string()) }
        })
        .await
    }

    /// The Events about the objects called `name`.
    pub async fn events(&self, namespace: &str, name: &str) -> Vec<Event> {
        let params = kube::api::ListParams::default().fields(&format!("involvedObject.name={name}"));
        self.api::<Event>(namespace).list(&params).await.unwrap().items
    }

    /// Creates a ServiceAccount if need be, and returns a token for it.
    pub async fn service_account_token(&self, namespace: &str, name: &str) -> String {
        let metadata = json!({"name": name, "namespace": namespace});
        self.apply(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})).await;
        self.issue_token(namespace, name, 3600).await
    }

    pub(crate) async fn issue_token(&self, namespace: &str, name: &str, seconds: i64) -> String {
        let request = json!({"spec": {"audiences": [], "expirationSeconds": seconds}});
        let (accounts, request) =
            (self.api::<ServiceAccount>(namespace), serde_json::from_value(request).unwrap());
        let issued = accounts.create_token_request(name, &Default::default(), &request).await.unwrap();
        json!(issued)["status"]["token"].as_str().unwrap().into()
    }

    /// Waits until RBAC lets `user` do what `spec`, a SubjectAccessReview's, describes.
    pub async fn await_allowed(&self, user: &str, mut spec: Value) {
        spec["user"] = json!(user);
        let review: SubjectAccessReview = serde_json::from_value(json!({"spec": spec})).unwrap();
        eventually("the binding counts", async || {
            let reviewed = Api::all(self.client.clone()).create(&Default::default(), &review).await;
            reviewed.unwrap().status.unwrap().allowed
        })
        .await;
    }

    /// A kubeconfig that holds only a bearer token: beside a client certificate a token would be ignored.
    pub fn kubeconfig_for_token(&self, token: &str) -> PathBuf {
        let server = std::fs::read_to_string(self.directory.join("server")).unwrap();
        let cluster =
            json!({"server": server.trim(), "certificate-authority": self.directory.join("ca.crt")});
        let kubeconfig = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        });
        let path = self.directory.join(unique_name("token") + ".kubeconfig");
        std::fs::write(&path, kubeconfig.to_string()).unwrap();
        path
    }
}

async fn client_for(kubeconfig: &Path) -> Client {
    let kubeconfig = Kubeconfig::read_from(kubeconfig).unwrap();
    let mut config = Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await.unwrap();
    config.proxy_url = None;
    Client::try_from(config).unwrap()
}

/// The condition of that type in an object's status, or null.
pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
}

fn abbreviated(data: SecretData) -> BTreeMap<String, String> {
    let start =
        |value: &[u8]| format!("{} ({} bytes)", value[..value.len().min(60)].escape_ascii(), value.len());
    data.into_iter().map(|(key, value)| (key, start(&value))).collect()
}
