//! The installation that every scenario uses, and the checks that hold throughout each.

use std::ops::Deref;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use futures::StreamExt;
use hsm_harness::{
    AuditLog, Cluster, SO_PIN, eventually, repo_path, resource, run, softhsm_module, unique_name,
};
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use k8s_openapi::api::core::v1::{Event, Pod, Secret};
use kube::ResourceExt;
use kube::api::ListParams;
use kube::runtime::{WatchStreamExt, watcher};
use serde_json::{Value, json};

use crate::node::{NODE_1, NODE_2, Node, cluster_directory, drawer, relocate};

pub const NAMESPACE: &str = "hsm-secrets-operator-system";
pub const RELEASE: &str = "hsm-secrets-operator";
pub const MANAGER: &str = "hsm-secrets-operator-controller-manager";
pub const OPERATOR: &str = env!("CARGO_BIN_EXE_hsm-operator");

/// Later scenarios would only wait out their deadlines.
static IN_DISARRAY: AtomicBool = AtomicBool::new(false);

/// Dereferences to its [`Cluster`].
pub struct Installation {
    cluster: Cluster,
    /// The requests that have not been checked yet.
    requests: AuditLog,
    /// The passwords that the Secret `prod/orders-db` should have held, in order.
    written: Vec<String>,
    /// Those that a watch has seen it hold, each time it changed in any way.
    seen: Arc<Mutex<Vec<String>>>,
}

impl Deref for Installation {
    type Target = Cluster;
    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl Installation {
    async fn connect() -> Self {
        assert!(!IN_DISARRAY.load(Ordering::Relaxed), "an earlier scenario failed, and did not tidy up");
        for node in [NODE_1, NODE_2] {
            std::fs::create_dir_all(node.var_lib("sysfs-fixture/bus/usb/devices")).unwrap();
        }
        let cluster = Cluster::connect(&cluster_directory()).await;
        Self { requests: cluster.audit().from_now(), cluster, written: Vec::new(), seen: Arc::default() }
    }

    async fn is_installed(&self) -> bool {
        self.get(&resource_of("v1", "Namespace", None, NAMESPACE)).await.is_some()
    }

    /// With nothing installed.
    pub async fn empty() -> Self {
        let mut installation = Self::connect().await;
        if installation.is_installed().await {
            installation.remove_everything().await;
        }
        installation
    }

    /// Follows "Uninstall" in `docs/install.md`, then removes the namespaces and the tokens too.
    pub async fn remove_everything(&mut self) {
        let page = commands_of("docs/install.md");
        let rest = &page[page.find(&format!("kubectl -n {NAMESPACE} delete hsmdevices")).unwrap()..];
        let secrets = "kubectl get secrets -A -l managed-by=hsm-secrets-operator -o name";
        let before = self.shell(secrets).await;
        self.uninstall().await;
        self.shell(rest).await;
        assert_eq!(self.shell(secrets).await, before);
        self.shell(&format!("kubectl delete namespace {NAMESPACE} prod shop blog --ignore-not-found")).await;
        for node in [NODE_1, NODE_2] {
            node.shell("rm -rf /var/lib/hsm-tokens /var/lib/sysfs-fixture/bus/usb/devices/*").await;
        }
    }

    /// Installed, with `token-a` served on node 1 and the Secret in step.
    pub async fn ready() -> Self {
        let mut installation = Self::connect().await;
        if !installation.is_installed().await {
            installation.follow_the_walk_through().await;
        }
        installation.await_token("lab", "token-a", "Ready").await;
        installation.watch_the_secret().await;
        if installation
            .get(&resource_of("policy/v1", "PodDisruptionBudget", Some(NAMESPACE), MANAGER))
            .await
            .is_none()
        {
            installation.upgrade("").await;
        }
        installation
    }

    async fn follow_the_walk_through(&self) {
        let on_node_1 = r#"sudo() { tests/scripts/cluster/node.sh exec 1 "$@"; }"#;
        let output = self.shell(&format!("{on_node_1}\n{}", commands_of("docs/first-token.md"))).await;
        assert!(output.ends_with("\ncorrect-horse"), "{output}");
    }

    async fn watch_the_secret(&mut self) {
        let (seen, only) = (self.seen.clone(), watcher::Config::default().fields("metadata.name=orders-db"));
        let events = watcher(self.api::<Secret>("prod"), only).default_backoff();
        tokio::spawn(events.for_each(move |event| {
            seen.lock().unwrap().extend(match event {
                Ok(watcher::Event::InitApply(secret) | watcher::Event::Apply(secret)) => {
                    Some(String::from_utf8_lossy(&secret.data.unwrap_or_default()["password"].0).into_owned())
                }
                Ok(watcher::Event::Delete(_)) => Some("(deleted)".into()),
                _ => None,
            });
            async {}
        }));
        let first =
            eventually("the Secret exists", async || self.seen.lock().unwrap().first().cloned()).await;
        self.written.push(first);
    }

    /// Runs bash at the repository's root, with kubectl, our plugin and helm at hand.
    pub async fn try_shell(&self, script: &str) -> Result<String, String> {
        let mut bash = self.command("bash");
        let binaries = Path::new(OPERATOR).parent().unwrap().display();
        bash.env("PATH", format!("{binaries}:{}", std::env::var("PATH").unwrap()))
            .env("HOME", cluster_directory());
        bash.env("REPOSITORY", "localhost/hsm-operator").env("TAG", "test");
        bash.current_dir(repo_path("")).args(["-euo", "pipefail", "-c", script]);
        run(bash, b"").await
    }

    pub async fn shell(&self, script: &str) -> String {
        self.try_shell(script).await.unwrap_or_else(|errors| panic!("{script}\nfailed: {errors}"))
    }

    /// Installs or upgrades to the test's values and `flags`, and waits until every pod has followed.
    pub async fn upgrade(&self, flags: &str) {
        self.shell(&format!(
            "helm upgrade --install {RELEASE} charts/{RELEASE} -n {NAMESPACE} -f tests/cluster/values.yaml \
             --set image.repository=$REPOSITORY --set image.tag=$TAG --wait {flags}"
        ))
        .await;
        let image = &self.managers().await[0]["spec"]["containers"][0]["image"];
        eventually("discovery and the agent have rolled", async || {
            let pods = self.pods("hsm.j5t.io/device=lab").await;
            let is_current = |pod: &Value| {
                let container = &pod["spec"]["containers"][0];
                container["image"] == *image
                    && container["args"].to_string().contains("=debug")
                    && is_ready(pod)
            };
            pods.len() == 3 && pods.iter().all(is_current)
        })
        .await;
        self.await_token("lab", "token-a", "Ready").await;
    }

    /// A password that the Secret is expected to show next.
    pub fn next_password(&mut self) -> String {
        let password = unique_name("password");
        self.written.push(password.clone());
        password
    }

    /// Writes a new password with the plugin, and waits for it in the Secret.
    pub async fn sync_works(&mut self) {
        let password = self.next_password();
        let update = format!("kubectl hsm update orders-db --for prod --from-literal password={password}");
        eventually("a write is accepted", async || self.try_shell(&update).await).await;
        self.await_secret("prod", "orders-db", &[("password", password)]).await;
    }

    pub async fn pods(&self, selector: &str) -> Vec<Value> {
        let pods = self.api::<Pod>(NAMESPACE).list(&ListParams::default().labels(selector)).await.unwrap();
        pods.into_iter().map(|pod| json!(pod)).collect()
    }

    /// The manager's pods, once all are ready and none is leaving.
    pub async fn managers(&self) -> Vec<Value> {
        eventually("the managers are ready", async || {
            let pods = self.pods("control-plane=controller-manager").await;
            (!pods.is_empty() && pods.iter().all(is_ready)).then_some(pods)
        })
        .await
    }

    /// Waits for a ready agent of that token on `node`, other than `but`.
    pub async fn agent(&self, serial: &str, node: Node, but: Option<&Agent>) -> Agent {
        eventually(&format!("{serial} has a new, ready agent on {}", node.name()), async || {
            let pods = self.pods(&format!("hsm.j5t.io/serial-number={serial}")).await;
            let ready = pods.iter().filter(|pod| pod["spec"]["nodeName"] == node.name() && is_ready(pod));
            ready.map(Agent::of).find(|agent| but.is_none_or(|old| old.pod != agent.pod))
        })
        .await
    }

    pub async fn in_pod(&self, agent: &Agent, script: &str) -> String {
        self.kubectl(&["-n", NAMESPACE, "exec", &agent.pod, "--", "sh", "-ec", script]).await.unwrap()
    }

    /// The token's entry in its pool's status, or null.
    pub async fn token(&self, device: &str, serial: &str) -> Value {
        let pool = self.get(&pool(device)).await.unwrap_or_default();
        let mut tokens = pool["status"]["tokens"].as_array().into_iter().flatten();
        tokens.find(|token| token["serial"] == serial).cloned().unwrap_or_default()
    }

    pub async fn await_token(&self, device: &str, serial: &str, state: &str) -> Value {
        eventually(&format!("{serial} is {state}"), async || {
            let token = self.token(device, serial).await;
            if token["state"] == state { Ok(token) } else { Err(token.to_string()) }
        })
        .await
    }

    pub async fn await_event(&self, device: &str, reason: &str) {
        eventually(&format!("the pool has the Event {reason}"), async || {
            let events = self.events(NAMESPACE, &format!("{device}-pool")).await;
            events.iter().any(|event| event.reason.as_deref() == Some(reason))
        })
        .await;
    }

    /// Deletes an HSMDevice, and waits until nothing of it runs.
    pub async fn delete_device(&self, device: &str) {
        self.delete(&resource("HSMDevice", NAMESPACE, device)).await;
        let selector = format!("hsm.j5t.io/device={device}");
        let labelled = ListParams::default().labels(&selector);
        eventually("the HSMDevice leaves no workload behind", async || {
            self.api::<Deployment>(NAMESPACE).list(&labelled).await.unwrap().items.is_empty()
                && self.api::<DaemonSet>(NAMESPACE).list(&labelled).await.unwrap().items.is_empty()
                && self.pods(&selector).await.is_empty()
        })
        .await;
    }

    pub fn manager_audit(&self) -> AuditLog {
        self.audit().by_user(&format!("system:serviceaccount:{NAMESPACE}:{RELEASE}"))
    }

    fn assert_nothing_forbidden(&self) {
        let ours = format!("system:serviceaccount:{NAMESPACE}:");
        let mut forbidden = self.requests.events();
        forbidden.retain(|event| event.code == 403 && event.user.starts_with(&ours));
        assert_eq!(forbidden, []);
    }

    /// Helm takes the manager's rights away as it stops it, so its last requests are refused. Those are not counted.
    pub async fn uninstall(&mut self) {
        self.assert_nothing_forbidden();
        self.shell(&format!("helm uninstall {RELEASE} -n {NAMESPACE} --wait")).await;
        eventually("the manager is gone", async || {
            self.pods("control-plane=controller-manager").await.is_empty()
        })
        .await;
        self.requests = self.audit().from_now();
    }

    /// The checks that hold throughout.
    pub async fn finish(self) {
        eventually("the watch has caught up", async || {
            self.seen.lock().unwrap().last() == self.written.last()
        })
        .await;
        let mut seen = self.seen.lock().unwrap().clone();
        // A write whose answer was lost is repeated.
        seen.dedup();
        assert_eq!(seen, self.written, "the Secret changed in a way that nobody asked for");

        self.assert_nothing_forbidden();

        let rejections = ListParams::default().fields("reason=UnexpectedAdmissionError");
        let rejected = self.api::<Event>(NAMESPACE).list(&rejections).await.unwrap().items;
        assert!(
            rejected.is_empty(),
            "rejected pods: {:?}",
            rejected.iter().map(Event::name_any).collect::<Vec<_>>()
        );
    }
}

impl Drop for Installation {
    fn drop(&mut self) {
        if std::thread::panicking() {
            IN_DISARRAY.store(true, Ordering::Relaxed);
            let script = format!(
                "k='kubectl -n {NAMESPACE} --request-timeout=10s'; $k get pods -o wide; $k get hsmpools -o yaml; \
                 $k get events --sort-by=.lastTimestamp | tail -n 30; \
                 for pod in $($k get pods -o name); do echo \"---- $pod\"; $k logs --tail=40 $pod; done"
            );
            let output = self.command("bash").args(["-c", &script]).output().unwrap();
            eprintln!("{}", String::from_utf8_lossy(&output.stdout));
        }
    }
}

/// Equal only while neither the pod nor its container has been replaced.
#[derive(Debug, PartialEq, Eq)]
pub struct Agent {
    pub pod: String,
    container: Value,
}

impl Agent {
    fn of(pod: &Value) -> Self {
        let container = pod["status"]["containerStatuses"][0]["containerID"].clone();
        Self { pod: pod["metadata"]["name"].as_str().unwrap().into(), container }
    }
}

/// The `sh` blocks of a page of the manual.
pub fn commands_of(page: &str) -> String {
    let text = std::fs::read_to_string(repo_path(page)).unwrap();
    text.split("```sh\n").skip(1).map(|rest| rest.split_once("```").unwrap().0).collect()
}

pub fn is_ready(pod: &Value) -> bool {
    hsm_harness::condition(pod, "Ready")["status"] == "True" && pod["metadata"]["deletionTimestamp"].is_null()
}

pub fn pool(device: &str) -> Value {
    resource("HSMPool", NAMESPACE, &format!("{device}-pool"))
}

pub fn deployment(name: &str) -> Value {
    resource_of("apps/v1", "Deployment", Some(NAMESPACE), name)
}

pub fn resource_of(api_version: &str, kind: &str, namespace: Option<&str>, name: &str) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "namespace": namespace}})
}

/// Makes a SoftHSM token with the walk-through's PIN, in place of whatever is there.
pub async fn make_token(directory: &Path) {
    let staged = drawer("new");
    std::fs::create_dir(&staged).unwrap();
    let mut init = Command::new(OPERATOR);
    init.args(["token", "init", "--pkcs11-library"])
        .arg(softhsm_module())
        .arg("--softhsm-token-dir")
        .arg(&staged);
    init.env("HSM_PIN", "648219").env("HSM_SO_PIN", SO_PIN);
    run(init, b"").await.unwrap();
    std::fs::remove_dir_all(directory).ok();
    relocate(staged, directory);
}

/// An HSMDevice whose agents use the SoftHSM token that `values.yaml` mounts from their node.
pub async fn vendor_device(name: &str, node: Node, discovery: Value) -> Value {
    make_token(&node.var_lib("vendor-token")).await;
    let mut device = resource("HSMDevice", NAMESPACE, name);
    device["spec"] = json!({
        "deviceType": "Generic",
        "discovery": discovery,
        "serials": ["*"],
        "pkcs11": {
            "libraryPath": "/usr/lib/softhsm/libsofthsm2.so",
            "pinSecret": {"name": "hsm-pin", "key": "pin"},
        },
    });
    device
}
