//! `make bench-cluster`: how long a moved token takes to serve again, against the time that the cluster takes to
//! start any pinned pod of the same image. It fails on a wrong Secret, not on a slow one.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]
#![allow(dead_code, reason = "it shares the scenarios' helpers, and needs only some")]

mod installation;
mod node;

use std::time::{Duration, Instant};

use futures::StreamExt;
use hsm_crds::{HSMPool, HSMSecret};
use hsm_harness::eventually;
use k8s_openapi::api::apps::v1::Deployment;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Resource};
use serde_json::{Value, json};

use crate::installation::{Installation, NAMESPACE, deployment};
use crate::node::{NODE_1, NODE_2, Node, relocate};

const REPEATS: u32 = 21;
/// How often a kubelet looks for containers that have started.
const RELIST: Duration = Duration::from_secs(1);

/// By a watch, as polling would blur the figures.
async fn until<K>(api: Api<K>, name: &str, holds: impl Fn(&Value) -> bool)
where
    K: Resource + Clone + std::fmt::Debug + serde::Serialize + serde::de::DeserializeOwned + Send + 'static,
{
    let objects =
        watcher(api, watcher::Config::default().fields(&format!("metadata.name={name}"))).applied_objects();
    let seen =
        objects.any(|object| std::future::ready(object.is_ok_and(|object| holds(&json!(object)["status"]))));
    tokio::time::timeout(Duration::from_secs(120), seen).await.unwrap();
}

/// Ready as soon as its container runs: no probe and no volume.
async fn bare_start(installation: &Installation, node: Node) -> Duration {
    let (mut bare, labels) = (deployment("bare"), json!({"app": "bare"}));
    let term = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node.name()]}]});
    let pod = json!({
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}},
        "containers": [{"name": "c", "image": "localhost/hsm-operator:test", "args": ["agent", "--bind-address=127.0.0.1", "--pkcs11-library=/usr/lib/softhsm/libsofthsm2.so"]}],
    });
    bare["spec"] = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
    let started = Instant::now();
    installation.apply(bare.clone()).await;
    until(installation.api::<Deployment>(NAMESPACE), "bare", |status| status["readyReplicas"] == 1).await;
    let took = started.elapsed();
    installation.delete(&bare).await;
    eventually("the bare pod is gone", async || installation.pods("app=bare").await.is_empty()).await;
    took
}

fn is_ready(status: &Value) -> bool {
    let mut conditions = status["conditions"].as_array().into_iter().flatten();
    conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
}

/// The times until the HSMSecret is in sync again, and until the pool's coalesced status says so too.
async fn migration(installation: &mut Installation, from: Node, to: Node) -> (Duration, Duration) {
    let secrets = installation.api::<HSMSecret>("prod");
    until(secrets.clone(), "orders-db", is_ready).await;
    let started = Instant::now();
    relocate(from.token("token-a"), to.token("token-a"));
    until(secrets.clone(), "orders-db", |status| !is_ready(status)).await;
    until(secrets, "orders-db", is_ready).await;
    let resumed = started.elapsed();
    until(installation.api::<HSMPool>(NAMESPACE), "lab-pool", |status| {
        let mut tokens = status["tokens"].as_array().into_iter().flatten();
        tokens.any(|token| token["nodeName"] == to.name() && token["state"] == "Ready")
    })
    .await;
    let reported = started.elapsed();
    installation.sync_works().await;
    // So that the scheduler believes, as after a real move, that the node has no token.
    let node = installation::resource_of("v1", "Node", None, &from.name());
    eventually("the old node has given the token up", async || {
        let resources = installation.get(&node).await.unwrap()["status"]["allocatable"].take();
        resources
            .as_object()
            .unwrap()
            .iter()
            .all(|(name, count)| !name.starts_with("hsm.j5t.io/") || count == "0")
    })
    .await;
    (resumed, reported)
}

fn summarise(what: &str, times: &mut [Duration]) -> f64 {
    times.sort();
    let [least, median, most] = [0, times.len() / 2, times.len() - 1].map(|index| times[index].as_secs_f64());
    println!("{what:<44} median {median:.2} s ({least:.2} to {most:.2})");
    median
}

#[tokio::test]
async fn migration_against_a_bare_pod() {
    let mut installation = Installation::ready().await;
    // A directory raises no uevent, so this stands in for one.
    installation.upgrade("--set discovery.syncInterval=100ms").await;
    let (mut bare, mut moved, mut nodes) = (Vec::new(), Vec::new(), (NODE_1, NODE_2));
    for repeat in 0..REPEATS {
        // Each trial follows news from a kubelet, and would else always start at the same point of its period.
        let offset = RELIST * repeat / REPEATS;
        tokio::time::sleep(offset).await;
        bare.push(bare_start(&installation, nodes.1).await);
        tokio::time::sleep(offset).await;
        moved.push(migration(&mut installation, nodes.0, nodes.1).await);
        nodes = (nodes.1, nodes.0);
    }
    let floor = summarise("A pinned Deployment, to Ready", &mut bare);
    let (mut resumed, mut reported): (Vec<_>, Vec<_>) = moved.into_iter().unzip();
    let ratio = summarise("A moved token, to sync resumed", &mut resumed) / floor;
    summarise("A moved token, to Ready in the pool's status", &mut reported);
    println!("Sync resumes in {ratio:.2} x the Deployment's time; the target is at most 1.5");
    installation.finish().await;
}
