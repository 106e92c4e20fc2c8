//! Making Kubernetes objects, and waiting on them.

use std::collections::BTreeSet;
use std::sync::OnceLock;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use hsm_harness::{
    AuditEvent, AuditLog, Cluster, ControlPlane, Fixture, FixtureBuilder, Reply, Token, route_of,
};
pub use hsm_harness::{condition, eventually, resource, stays};
use reqwest::Method;
pub use serde_json::{Value, json};

/// Long enough to span a few of the one-second checks that tests ask for.
pub const A_WHILE: Duration = Duration::from_secs(3);

pub async fn prepare() -> FixtureBuilder {
    Fixture::prepare(crate::OPERATOR, &["token-a"]).await
}

/// The hub of replicas, and the home of the one operator that watches every namespace.
pub fn second_plane() -> &'static ControlPlane {
    static PLANE: OnceLock<ControlPlane> = OnceLock::new();
    PLANE.get_or_init(ControlPlane::start)
}

/// All 256 byte values, starting with a NUL.
pub fn every_byte() -> Vec<u8> {
    (0..=255).collect()
}

/// A certificate that is valid from 2020 until that year begins, and its key.
pub fn tls_pair(year: i32) -> (String, String) {
    let (mut parameters, key) = (rcgen::CertificateParams::default(), rcgen::KeyPair::generate().unwrap());
    (parameters.not_before, parameters.not_after) =
        (rcgen::date_time_ymd(2020, 1, 1), rcgen::date_time_ymd(year, 1, 1));
    (parameters.self_signed(&key).unwrap().pem(), key.serialize_pem())
}

/// Names a Secret.
pub fn secret(namespace: &str, name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": namespace, "name": name}})
}

pub fn encoded(data: &[(&str, impl AsRef<[u8]>)]) -> Value {
    data.iter().map(|(key, value)| (*key, BASE64_STANDARD.encode(value))).collect()
}

pub fn secret_with(namespace: &str, name: &str, data: &[(&str, impl AsRef<[u8]>)]) -> Value {
    with(secret(namespace, name), "data", encoded(data))
}

/// `object` with the field at a dotted path set.
pub fn with(mut object: Value, dotted_path: &str, value: Value) -> Value {
    *dotted_path.split('.').fold(&mut object, |parent, field| &mut parent[field]) = value;
    object
}

pub fn annotations(annotations: Value) -> Value {
    json!({"metadata": {"annotations": annotations}})
}

pub fn message(object: &Value) -> &str {
    condition(object, "Ready")["message"].as_str().unwrap()
}

pub async fn revision(cluster: &Cluster, object: &Value) -> Value {
    cluster.get(object).await.unwrap()["metadata"]["resourceVersion"].take()
}

pub async fn await_gone(cluster: &Cluster, object: &Value) {
    let what = format!("{} {} is gone", object["kind"], object["metadata"]["name"]);
    eventually(&what, async || cluster.get(object).await.map_or(Ok(()), Err)).await;
}

/// Waits until the field at a JSON pointer has that value, and returns the object.
pub async fn await_field(cluster: &Cluster, object: &Value, pointer: &str, expected: Value) -> Value {
    eventually(&format!("{pointer} of {} is {expected}", object["metadata"]["name"]), async || {
        let stored = cluster.get(object).await.unwrap_or_default();
        if *stored.pointer(pointer).unwrap_or_default() == expected {
            Ok(stored)
        } else {
            Err(stored.to_string())
        }
    })
    .await
}

/// The first tenant's own path of that name.
pub fn own(f: &Fixture, name: &str) -> String {
    format!("ns/{}/{name}", f.tenant())
}

/// Fills a token that no agent holds. `secrets` is `{"<path>": {"<key>": "<value>"}}`.
pub async fn import(token: &Token, secrets: Value) {
    let file = tempfile::Builder::new().suffix(".json").tempfile().unwrap();
    std::fs::write(&file, secrets.to_string()).unwrap();
    token.run("import", &[file.path().to_str().unwrap()]).await.unwrap();
}

/// Unplugs the token, and waits until its agent has let go of it.
pub async fn take_out(token: &Token) {
    token.unplug();
    eventually("the agent lets go of the token", async || token.run("list", &[]).await).await;
}

/// Replaces a path's keys through the REST API, waiting for a token if need be.
pub async fn store(f: &Fixture, path: &str, data: &[(&str, impl AsRef<[u8]>)]) {
    when_available(f, Method::PUT, path, json!({"dataBase64": encoded(data)})).await.data(201);
}

/// Deletes a path through the REST API.
pub async fn erase(f: &Fixture, path: &str) {
    when_available(f, Method::DELETE, path, Value::Null).await.data(200);
}

async fn when_available(f: &Fixture, method: Method, path: &str, body: Value) -> Reply {
    eventually(&format!("a token takes the change of {path}"), async || {
        let reply = f.admin.send(method.clone(), &route_of(path), body.clone()).await;
        // Until the operator has read the HSMDevice, and then until it has opened a token.
        let is_early = reply.status == 503 || reply.body["error"]["code"] == "device_not_found";
        if is_early { Err(reply.body) } else { Ok(reply) }
    })
    .await
}

/// An HSMSecret that is in sync with its own path, which holds `k: 1`.
pub async fn synced(f: &Fixture, name: &str, spec: Value) -> Value {
    store(f, &own(f, name), &[("k", "1")]).await;
    let object = f.hsm_secret(f.tenant(), name, spec).await;
    f.await_ready(&object, None).await
}

/// Applies a file of `docs/examples/`.
pub async fn apply_example(cluster: &Cluster, namespace: &str, file: &str) {
    let file = hsm_harness::repo_path("docs/examples").join(file);
    cluster.kubectl(&["apply", "-n", namespace, "-f", file.to_str().unwrap()]).await.unwrap();
}

/// The requests that are neither watches nor the lists that begin them.
pub fn busy_requests(audit: &AuditLog) -> Vec<AuditEvent> {
    audit.events().into_iter().filter(|event| !["list", "watch"].contains(&&*event.verb)).collect()
}

/// Waits until the operator has been idle for a while. One that loops never is.
pub async fn await_silence(f: &Fixture) {
    eventually("the operator makes no request", async || {
        let audit = f.operator_audit().from_now();
        tokio::time::sleep(A_WHILE).await;
        Some(busy_requests(&audit)).filter(|requests| !requests.is_empty()).map_or(Ok(()), Err)
    })
    .await;
}

/// Waits until the metrics on that port contain `sample`, and returns them.
pub async fn await_metric(port: u16, sample: &str) -> String {
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    eventually(sample, async || {
        let text = client
            .get(format!("http://127.0.0.1:{port}/metrics"))
            .send()
            .await
            .unwrap()
            .text()
            .await
            .unwrap();
        if text.contains(sample) { Ok(text) } else { Err(text) }
    })
    .await
}

pub async fn event_reasons(cluster: &Cluster, namespace: &str, name: &str) -> BTreeSet<String> {
    cluster.events(namespace, name).await.into_iter().filter_map(|event| event.reason).collect()
}

/// Puts a resource and its children back as a cluster restore does: with new UIDs, and without owner references or
/// status. The operator must be stopped.
pub async fn restore_from_backup(cluster: &Cluster, owner: &Value, children: &[Value]) {
    let mut saved = Vec::new();
    for object in [owner].into_iter().chain(children) {
        saved.push(cluster.get(object).await.unwrap());
    }
    for object in &saved {
        cluster
            .kubectl_with_input(&["delete", "--ignore-not-found", "-f", "-"], &object.to_string())
            .await
            .unwrap();
    }
    for mut object in saved {
        let metadata = object["metadata"].as_object_mut().unwrap();
        metadata.retain(|field, _| ["name", "namespace", "labels", "annotations"].contains(&&**field));
        object.as_object_mut().unwrap().remove("status");
        if object["kind"] == "Service" {
            object["spec"].as_object_mut().unwrap().retain(|field, _| !field.starts_with("clusterIP"));
        }
        cluster.kubectl_with_input(&["create", "-f", "-"], &object.to_string()).await.unwrap();
    }
}
