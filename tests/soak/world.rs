//! Everything that a run consists of.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use futures::{StreamExt, stream};
use hsm_harness::{Cluster, ControlPlane, eventually_within};
use hsm_rest::Devices;
use parking_lot::Mutex;
use reqwest::Method;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::watch;

use crate::{
    api::{Api, Failure},
    backups::Backups,
    history::History,
    layout::{APPS, COPIES, HOME, INTRUDER, PICOS, THEIRS, TPM},
    managers::Managers,
    observer::Secrets,
    resources::{self, ours, secret},
    tokens::Tokens,
};

/// Several of the operator's longest backoffs, on a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(240);

pub struct World {
    // First, so that they are gone before their tokens and their control plane are.
    pub managers: Managers,
    pub tokens: Tokens,
    pub backups: Backups,
    pub cluster: Cluster,
    pub plane: Arc<ControlPlane>,
    pub api: Api,
    /// Has every right in its own namespace, and none elsewhere.
    pub intruder: Api,
    pub history: History,
    pub secrets: Secrets,
    /// Each sealed HSMSecret as Git would have it, with its value.
    pub sealed: Mutex<BTreeMap<&'static str, (Value, String)>>,
    last_id: AtomicU64,
    /// How many writes the API has acknowledged.
    pub acknowledged: watch::Sender<u64>,
    _directory: TempDir,
}

impl World {
    pub async fn build(binary: Option<PathBuf>, output: &Path) -> Self {
        hsm_proto::tls::provider().install_default().ok();
        let plane = Arc::new(ControlPlane::start());
        // In memory where there is such a place: every commit is flushed.
        let directory = TempDir::with_prefix_in("hsm-soak.", "/dev/shm").or_else(|_| TempDir::new()).unwrap();
        // Copies, so that a build during a long run does not change what it tests.
        let copy = |file: &Path| {
            let copy = plane.directory().join(file.file_name().unwrap());
            fs::copy(file, &copy).map(|_| copy).unwrap()
        };
        let binary = copy(&binary.unwrap_or(env!("CARGO_BIN_EXE_hsm-operator").into()));
        let module = copy(&strict_token::module_path().unwrap());
        let tokens = Tokens::create(directory.path(), &binary, &module).await;
        let backups = Backups::create(directory.path());

        let cluster = plane.connect().await;
        for name in [HOME, APPS, COPIES, INTRUDER] {
            cluster.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})).await;
        }
        let kubectl =
            async |line: String| cluster.kubectl(&line.split(' ').collect::<Vec<_>>()).await.unwrap();
        let account = async |namespace: &str, binding: &str| {
            kubectl(format!("create serviceaccount soak -n {namespace}")).await;
            let role = format!("--clusterrole=cluster-admin --serviceaccount={namespace}:soak");
            kubectl(format!("create {binding} soak -n {namespace} {role}")).await;
            Api::new(kubectl(format!("create token soak -n {namespace} --duration=720h")).await.trim().into())
        };
        let (api, intruder) =
            (account(HOME, "clusterrolebinding").await, account(INTRUDER, "rolebinding").await);

        let device = json!({
            "deviceType": "PicoHSM",
            "discovery": {"devicePath": {"path": tokens.pattern()}},
            "pkcs11": {"libraryPath": module, "pinSecret": {"name": "pin", "key": "pin"}},
            "tpm": {"tcti": tokens.tpm.tcti(), "pagesDir": tokens.tpm_pages()},
            "serials": ([&PICOS[..], &[TPM]].concat()),
            "backup": {"recipients": [backups.recipient], "url": format!("file://{}", backups.directory.display())},
            "namespaceQuota": {"bytes": 0, "writesPerMinute": 0},
        });
        let theirs = [APPS, COPIES].map(|namespace| secret(namespace, THEIRS, THEIRS, THEIRS));
        let own = [secret(HOME, "pin", "pin", &tokens.pin()), ours("HSMDevice", HOME, "lab", device)];
        let objects = own.into_iter().chain(theirs).chain(resources::all());
        stream::iter(objects).for_each_concurrent(8, async |object| drop(cluster.apply(object).await)).await;

        Self {
            managers: Managers::start(&binary, plane.directory(), &cluster, output).await,
            tokens,
            backups,
            cluster,
            plane,
            api,
            intruder,
            history: History::create(&output.join("history.jsonl")),
            secrets: Secrets::default(),
            sealed: Mutex::default(),
            last_id: AtomicU64::new(0),
            acknowledged: watch::Sender::new(0),
            _directory: directory,
        }
    }

    pub fn next_id(&self) -> u64 {
        self.last_id.fetch_add(1, Ordering::Relaxed) + 1
    }

    /// One request to the leader.
    pub async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        route: &str,
        body: Value,
    ) -> Result<T, Failure> {
        self.api.call(self.managers.leader(), method, route, Some(body).filter(|body| !body.is_null())).await
    }

    pub async fn get<T: DeserializeOwned>(&self, route: &str) -> Result<T, Failure> {
        self.call(Method::GET, route, Value::Null).await
    }

    /// Repeats the request until it succeeds.
    pub async fn insist<T: DeserializeOwned>(&self, method: Method, route: &str, body: Value) -> T {
        let attempt = async || self.call(method.clone(), route, body.clone()).await;
        eventually_within(PATIENCE, &format!("{method} {route}"), attempt).await
    }

    pub async fn apply(&self, object: &Value) {
        eventually_within(PATIENCE, "an object is applied", async || self.cluster.try_apply(object).await)
            .await;
    }

    /// Whether every member is there, sound, and holds every write.
    pub async fn is_in_sync(&self) -> bool {
        self.get::<Devices>("hsm/devices").await.is_ok_and(|devices| {
            devices.tokens().filter(|token| token.in_sync == Some(true)).count()
                == self.tokens.serials().len()
        })
    }
}
