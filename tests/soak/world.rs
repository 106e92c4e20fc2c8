//! Everything that a run consists of, and the resources that it starts with.

use std::{
    fs,
    path::Path,
    sync::{Arc, atomic::AtomicU64},
};

use futures::{StreamExt, stream};
use hsm_crds::names::annotations;
use hsm_harness::{Cluster, ControlPlane, resource};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::watch;

use crate::{
    api::Api,
    history::History,
    layout::{APPS, COPIES, HOME, Item, SERIALS},
    managers::Managers,
    observer::Secrets,
    tokens::{PIN, Picos},
};

pub struct World {
    // First, so that they are gone before their tokens and their control plane are.
    pub managers: Managers,
    pub tokens: Picos,
    pub cluster: Cluster,
    pub plane: Arc<ControlPlane>,
    pub api: Api,
    pub history: History,
    pub secrets: Secrets,
    pub last_write: AtomicU64,
    /// How many writes the API has acknowledged.
    pub acknowledged: watch::Sender<u64>,
    _directory: TempDir,
}

impl World {
    pub async fn build(output: &Path) -> Self {
        hsm_proto::tls::provider().install_default().ok();
        let plane = Arc::new(ControlPlane::start());
        // In memory where there is such a place: every commit is flushed.
        let directory = TempDir::with_prefix_in("hsm-soak.", "/dev/shm").or_else(|_| TempDir::new()).unwrap();
        // Copies, so that a build during a long run does not change what it tests.
        let copy = |file: &Path| {
            let copy = plane.directory().join(file.file_name().unwrap());
            fs::copy(file, &copy).map(|_| copy).unwrap()
        };
        let binary = copy(Path::new(env!("CARGO_BIN_EXE_hsm-operator")));
        let module = copy(&strict_token::module_path().unwrap());
        let tokens = Picos::create(directory.path(), &binary, &module).await;

        let cluster = plane.connect().await;
        for name in [HOME, APPS, COPIES] {
            cluster.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})).await;
        }
        let kubectl =
            async |line: String| cluster.kubectl(&line.split(' ').collect::<Vec<_>>()).await.unwrap();
        kubectl(format!("create serviceaccount soak -n {HOME}")).await;
        kubectl(format!(
            "create clusterrolebinding soak --clusterrole=cluster-admin --serviceaccount={HOME}:soak"
        ))
        .await;
        let token = kubectl(format!("create token soak -n {HOME} --duration=720h")).await.trim().to_owned();

        let pin = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": HOME, "name": "pin"}, "stringData": {"pin": PIN}});
        let device = json!({
            "deviceType": "PicoHSM",
            "discovery": {"devicePath": {"path": tokens.pattern()}},
            "pkcs11": {"libraryPath": module, "pinSecret": {"name": "pin", "key": "pin"}},
            "serials": SERIALS,
            "namespaceQuota": {"bytes": 0, "writesPerMinute": 0},
        });
        let objects =
            [pin, ours("HSMDevice", HOME, "lab", device)].into_iter().chain(Item::all().flat_map(resources));
        stream::iter(objects).for_each_concurrent(8, async |object| drop(cluster.apply(object).await)).await;

        Self {
            managers: Managers::start(&binary, plane.directory(), &cluster, output).await,
            tokens,
            cluster,
            plane,
            api: Api::new(token),
            history: History::create(&output.join("history.jsonl")),
            secrets: Secrets::default(),
            last_write: AtomicU64::new(0),
            acknowledged: watch::Sender::new(0),
            _directory: directory,
        }
    }
}

fn ours(kind: &str, namespace: &str, name: &str, spec: Value) -> Value {
    let mut object = resource(kind, namespace, name);
    object["spec"] = spec;
    object
}

fn resources(item: Item) -> Vec<Value> {
    let (name, mut objects) = (item.name(), Vec::new());
    let policy = if item.follows_deletion() { "Delete" } else { "Retain" };
    let mut sync = json!({"path": item.path(), "deletionPolicy": policy});
    if item.is_replicated() {
        sync["template"] =
            json!({"includeAllSecrets": true, "annotations": {annotations::REPLICATE_TO: COPIES}});
        objects.push(ours(
            "SecretReplica",
            COPIES,
            &name,
            json!({"source": {"namespace": APPS, "name": name}}),
        ));
    }
    objects.push(ours("HSMSecret", APPS, &name, sync));
    if item.is_pushed() {
        objects.push(ours(
            "HSMPushSecret",
            APPS,
            &name,
            json!({"push": {"secret": {"secretName": item.source()}}}),
        ));
    }
    if item.is_reloaded() {
        // No kubelet runs here, and a rollout of no pods ends at once.
        let container = json!({"name": "app", "image": "none", "envFrom": [{"secretRef": {"name": name}}]});
        objects.push(json!({
            "apiVersion": "apps/v1", "kind": "Deployment",
            "metadata": {"namespace": APPS, "name": name, "annotations": {annotations::AUTO_RELOAD: "true"}},
            "spec": {
                "replicas": 0, "revisionHistoryLimit": 0, "selector": {"matchLabels": {"app": name}},
                "template": {"metadata": {"labels": {"app": name}}, "spec": {"containers": [container]}},
            },
        }));
    }
    objects
}
