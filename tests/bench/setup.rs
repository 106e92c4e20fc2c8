//! A new control plane with a filled token and its HSMSecrets, and ways to look at what runs on it.

use std::{collections::HashSet, path::Path, process::Command, time::Instant};

use futures::{StreamExt, TryStreamExt, stream};
use hsm_crds::{HSMSecret, conditions};
use hsm_harness::{Cluster, ControlPlane, Fixture, FixtureBuilder, PIN, Token, resource, route_of, run};
use k8s_openapi::api::core::v1::Secret;
use kube::{
    ResourceExt,
    api::{ListParams, WatchEvent, WatchParams},
};
use serde_json::{Value, json};
use tokio::task::JoinHandle;

use crate::OPERATOR;

pub const SERIAL: &str = "a";

pub fn name(index: usize) -> String {
    format!("s{index:05}")
}

/// Two keys and 40 bytes of values.
pub fn data(name: &str) -> [(&'static str, String); 2] {
    [("password", format!("{name:*>24}")), ("username", format!("{name:_>16}"))]
}

/// `hsm-operator token VERB` through any module.
pub async fn token_command(token: &Token, module: &Path, pin: &str, arguments: &[&str]) -> String {
    let mut command = Command::new(OPERATOR);
    command.arg("token").args(arguments).arg("--pkcs11-library").arg(module);
    command.env("SOFTHSM2_CONF", token.config()).env("HSM_PIN", pin);
    run(command, b"").await.unwrap()
}

pub async fn import(token: &Token, module: &Path, pin: &str, secrets: impl Iterator<Item = (String, Value)>) {
    let file = tempfile::Builder::new().suffix(".json").tempfile().unwrap();
    std::fs::write(&file, Value::Object(secrets.collect()).to_string()).unwrap();
    token_command(token, module, pin, &["import", file.path().to_str().unwrap()]).await;
}

pub fn secrets(namespace: &str, count: usize) -> impl Iterator<Item = (String, Value)> + use<> {
    let namespace = namespace.to_owned();
    (0..count)
        .map(name)
        .map(move |name| (format!("ns/{namespace}/{name}"), data(&name).into_iter().collect()))
}

/// The MiB that the chart allows `controllerManager`, `agent` or `discovery`.
pub fn chart_memory_limit(part: &str) -> u64 {
    let values =
        std::fs::read_to_string(hsm_harness::repo_path("charts/hsm-secrets-operator/values.yaml")).unwrap();
    let values: Value = serde_saphyr::from_str(&values).unwrap();
    let limit = values[part]["resources"]["limits"]["memory"].as_str().unwrap();
    limit.strip_suffix("Mi").unwrap().parse().unwrap()
}

/// The operator is ready to start. Its token is SoftHSM's or, if `counted`, that behind the strict token.
pub async fn prepare(plane: &ControlPlane, count: usize, counted: bool) -> FixtureBuilder {
    let builder = Fixture::prepare_on(plane, OPERATOR, &[SERIAL]).await.watching_all_namespaces();
    let mut builder = builder.arg(format!("--memory-limit={}", chart_memory_limit("controllerManager")));
    let (token, tenant) = (builder.tokens.get(SERIAL), builder.tenants[0].clone());
    if count > 0 {
        import(&token, &hsm_harness::softhsm_module(), PIN, secrets(&tenant, count)).await;
    }
    if counted {
        strict_token::StrictToken::attach(token.path(), strict_token::Profile::Plain).unwrap();
        builder = builder.device_field("pkcs11.libraryPath", json!(strict_token::module_path().unwrap()));
    }
    let api = builder.cluster.api::<HSMSecret>(&tenant);
    let create = async |name: String| {
        let mut object = resource("HSMSecret", &tenant, &name);
        object["spec"] = json!({});
        api.create(&Default::default(), &serde_json::from_value(object).unwrap()).await.unwrap();
    };
    stream::iter((0..count).map(name)).for_each_concurrent(32, create).await;
    // Made beforehand, so that the clock starts with the process.
    let mut device = resource("HSMDevice", &builder.namespace, "lab");
    device["spec"] = builder.device.take().unwrap();
    device["spec"]["namespaceQuota"] = json!({"writesPerMinute": 0});
    builder.cluster.apply(device).await;
    builder.account().await;
    builder
}

/// Follows the HSMSecrets from now on. The task ends, with the time, when `count` of them are Ready.
pub async fn watch_readiness(
    cluster: &Cluster,
    namespace: &str,
    count: usize,
) -> (tokio::sync::watch::Receiver<usize>, JoinHandle<Instant>) {
    let api = cluster.api::<HSMSecret>(namespace);
    let mut version =
        api.list(&ListParams::default().limit(1)).await.unwrap().metadata.resource_version.unwrap();
    let (progress, receiver) = tokio::sync::watch::channel(0);
    let follow = async move {
        let mut ready = HashSet::new();
        while ready.len() < count {
            let mut events = api.watch(&WatchParams::default(), &version).await.unwrap().boxed();
            while ready.len() < count
                && let Some(event) = events.try_next().await.unwrap()
            {
                let WatchEvent::Modified(object) = event else { continue };
                version = object.resource_version().unwrap();
                if object
                    .status
                    .as_ref()
                    .is_some_and(|status| conditions::is_true(&status.conditions, conditions::READY))
                {
                    ready.insert(object.name_any());
                    progress.send_replace(ready.len());
                }
            }
        }
        Instant::now()
    };
    (receiver, tokio::spawn(follow))
}

/// Panics unless each Secret but `changed` holds what was imported.
pub async fn verify(cluster: &Cluster, namespace: &str, count: usize, changed: Option<&str>) {
    let found = cluster.api::<Secret>(namespace).list(&ListParams::default()).await.unwrap().items;
    assert_eq!(found.len(), count, "the number of Secrets");
    for secret in found.into_iter().filter(|secret| Some(&*secret.name_any()) != changed) {
        let expected = data(&secret.name_any())
            .map(|(key, value)| (key.to_owned(), k8s_openapi::ByteString(value.into())));
        assert!(secret.data == Some(expected.into()), "Secret {} is wrong", secret.name_any());
    }
}

/// Changes the password through the REST API, and returns when that is acknowledged.
pub async fn change(fixture: &Fixture, name: &str, password: &str) -> Instant {
    let path = format!("ns/{}/{name}", fixture.tenant());
    fixture.admin.put(&path, json!({"password": password, "username": data(name)[1].1})).await.data(201);
    Instant::now()
}

pub async fn can_read(fixture: &Fixture, name: &str) -> bool {
    fixture.admin.get(&route_of(&format!("ns/{}/{name}", fixture.tenant()))).await.status == 200
}

/// When each change of a namespace's Secrets was seen, and the password then.
pub struct SecretWatcher(tokio::sync::mpsc::UnboundedReceiver<(Instant, Vec<u8>)>, tokio::task::AbortHandle);

impl SecretWatcher {
    pub async fn start(cluster: &Cluster, namespace: &str, fields: &str) -> Self {
        let api = cluster.api::<Secret>(namespace);
        let version =
            api.list(&ListParams::default().limit(1)).await.unwrap().metadata.resource_version.unwrap();
        let mut events = api.watch(&WatchParams::default().fields(fields), &version).await.unwrap().boxed();
        let (seen, receiver) = tokio::sync::mpsc::unbounded_channel();
        let task = tokio::spawn(async move {
            while let Ok(Some(event)) = events.try_next().await {
                if let WatchEvent::Added(secret) | WatchEvent::Modified(secret) = event {
                    seen.send((Instant::now(), secret.data.unwrap().remove("password").unwrap().0)).ok();
                }
            }
        });
        Self(receiver, task.abort_handle())
    }

    pub async fn sees(&mut self, password: &str) -> Instant {
        loop {
            let next = tokio::time::timeout(std::time::Duration::from_secs(120), self.0.recv()).await;
            let (at, seen) = next.ok().flatten().expect("the change never reached its Secret");
            if seen == password.as_bytes() {
                return at;
            }
        }
    }
}

impl Drop for SecretWatcher {
    fn drop(&mut self) {
        self.1.abort();
    }
}

/// The most that the process has had resident so far, in MiB.
pub fn peak_memory(process: u32) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<f64>().unwrap() / 1024.0
}

/// The seconds that its live threads have run.
pub fn cpu_seconds(process: u32) -> f64 {
    let threads = std::fs::read_dir(format!("/proc/{process}/task")).unwrap();
    let nanoseconds = |thread: std::io::Result<std::fs::DirEntry>| {
        std::fs::read_to_string(thread.ok()?.path().join("schedstat"))
            .ok()?
            .split(' ')
            .next()?
            .parse::<f64>()
            .ok()
    };
    threads.filter_map(nanoseconds).sum::<f64>() / 1e9
}

/// The seconds that the API server, etcd and the controllers have run.
pub fn control_plane_seconds(plane: &ControlPlane) -> f64 {
    plane.processes().into_iter().map(cpu_seconds).sum()
}

/// Writes for the resources of the tenant, which leaves out the pool's own.
pub fn tenant_writes(audit: &hsm_harness::AuditLog, tenant: &str) -> usize {
    audit.writes().iter().filter(|write| write.namespace == tenant).count()
}

/// That of the largest agent.
pub fn agent_peak(fixture: &Fixture) -> f64 {
    fixture.operator.children().into_iter().map(peak_memory).fold(0.0, f64::max)
}
