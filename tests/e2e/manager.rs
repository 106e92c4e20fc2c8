//! `hsm-operator manager` against a control plane without nodes. What needs pods is in `tests/cluster`.

use std::process::Command;

use hsm_harness::{
    AuditLog, Cluster, ControlPlane, ManagerAccount, Process, eventually, free_port, resource, run,
};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::OPERATOR;

struct Candidate {
    process: Process,
    audit: AuditLog,
    _account: ManagerAccount,
}

/// With a command line as the Go operator's kustomize files write it.
async fn start(cluster: &Cluster, namespace: &str, name: &str) -> Candidate {
    let mut command = Command::new(OPERATOR);
    command.args(["--mode=manager", "-leader-elect", "--enable-api=false", "--metrics-bind-address=0"]);
    command.args([
        "--discovery-image",
        "example.com/hsm:2",
        "--agent-image=example.com/agent:1",
        "--mirror-periodic-interval=5m",
        "--watch-namespaces",
        namespace,
    ]);
    command.arg(format!("--health-probe-bind-address=127.0.0.1:{}", free_port()));
    command.env("POD_NAMESPACE", namespace).env("POD_NAME", name);
    let account = ManagerAccount::install(cluster, namespace, name, &mut command).await;
    Candidate { process: Process::spawn(name, command), audit: account.audit(), _account: account }
}

fn object(api_version: &str, kind: &str, namespace: &str, name: &str) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "namespace": namespace}})
}

async fn leader(cluster: &Cluster, namespace: &str) -> Value {
    let lease = object("coordination.k8s.io/v1", "Lease", namespace, "64b68d60.j5t.io");
    cluster.get(&lease).await.unwrap_or_default()["spec"]["holderIdentity"].take()
}

async fn apply_device(cluster: &Cluster, namespace: &str) -> Value {
    let mut device = resource("HSMDevice", namespace, "pico");
    device["spec"] = json!({"deviceType": "PicoHSM"});
    cluster.apply(device).await
}

#[tokio::test]
async fn a_leader_frozen_past_its_lease_writes_nothing_more() {
    let cluster = ControlPlane::shared().connect().await;
    let namespace = cluster.namespace("lease").await;
    let mut first = start(&cluster, &namespace, "first").await;
    let certificate = object("v1", "Secret", &namespace, "hsm-api-tls");
    eventually("the first has issued its certificates", async || cluster.get(&certificate).await).await;
    let mut second = start(&cluster, &namespace, "second").await;
    eventually("the second has read the Lease", async || {
        second.audit.events().iter().any(|e| e.resource == "leases")
    })
    .await;
    assert_eq!((leader(&cluster, &namespace).await, second.audit.writes()), (json!("first"), vec![]));

    first.process.signal(Signal::STOP);
    eventually("the second leads", async || leader(&cluster, &namespace).await == "second").await;
    // Work that the first finds waiting when it thaws.
    second.process.signal(Signal::STOP);
    apply_device(&cluster, &namespace).await;
    cluster.delete(&certificate).await;
    let thawed = first.audit.from_now();
    first.process.signal(Signal::CONT);
    second.process.signal(Signal::CONT);
    assert_eq!(first.process.exited().await.code(), Some(1));
    assert!(first.process.log().contains("no longer holds the Lease"));
    assert_eq!(thawed.writes(), []);

    eventually("the second does the work", async || cluster.get(&certificate).await).await;
    assert!(second.process.terminate().await.success());
    assert_eq!(leader(&cluster, &namespace).await, Value::Null, "a clean exit frees the Lease");
}

#[tokio::test]
async fn a_leader_that_cannot_renew_stops_and_a_standby_waits() {
    let plane = ControlPlane::start();
    let cluster = plane.connect().await;
    let mut first = start(&cluster, "default", "first").await;
    eventually("the first leads", async || first.process.log().contains("leading as")).await;
    let mut second = start(&cluster, "default", "second").await;
    plane.stop_api_server();
    assert_eq!(first.process.exited().await.code(), Some(1));
    assert_eq!(second.process.exit_status(), None);
    plane.start_api_server();
    eventually("the second leads", async || second.process.log().contains("leading as")).await;
}

fn go_workload(kind: &str, namespace: &str, name: &str, labels: Value) -> Value {
    let mut workload = object("apps/v1", kind, namespace, name);
    let pod =
        json!({"serviceAccountName": "manager", "containers": [{"name": "c", "image": "example.com/go:1"}]});
    workload["spec"] = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
    workload["metadata"]["labels"] = labels;
    workload
}

#[tokio::test]
async fn the_go_operators_workloads_and_certificates_are_replaced_and_no_others() {
    let cluster = ControlPlane::shared().connect().await;
    let namespace = cluster.namespace("upgrade").await;
    apply_device(&cluster, &namespace).await;
    let labels = json!({
        "app.kubernetes.io/name": "hsm-secrets-operator",
        "app.kubernetes.io/component": "discovery",
        "hsm.j5t.io/device": "pico",
    });
    let discovery = cluster.apply(go_workload("DaemonSet", &namespace, "pico-discovery", labels)).await;
    let mut labels = json!({
        "app.kubernetes.io/component": "hsm-agent",
        "app.kubernetes.io/part-of": "hsm-secrets-operator",
        "hsm.j5t.io/device": "pico",
    });
    let by_index =
        cluster.apply(go_workload("Deployment", &namespace, "hsm-agent-pico-0", labels.clone())).await;
    labels["hsm.j5t.io/serial-number"] = json!("E661");
    let by_serial = cluster.apply(go_workload("Deployment", &namespace, "hsm-agent-pico-e661", labels)).await;
    let foreign =
        go_workload("Deployment", &namespace, "hsm-agent-pico-x", json!({"hsm.j5t.io/device": "pico"}));
    let foreign = cluster.apply(foreign).await;

    let mut generate = Command::new("openssl");
    generate.args(["ecparam", "-name", "prime256v1", "-genkey", "-noout"]);
    let sec1_key = run(generate, b"").await.unwrap();
    let certificate = std::fs::read_to_string(ControlPlane::shared().directory().join("ca.crt")).unwrap();
    let names = ["hsm-mtls-ca", "hsm-agent-server-tls", "hsm-manager-client-tls"];
    for name in names {
        let mut secret = object("v1", "Secret", &namespace, name);
        secret["metadata"]["labels"] = json!({"app.kubernetes.io/managed-by": "hsm-secrets-operator"});
        (secret["type"], secret["stringData"]) =
            (json!("kubernetes.io/tls"), json!({"tls.crt": certificate, "tls.key": sec1_key}));
        cluster.apply(secret).await;
    }

    let mut manager = start(&cluster, &namespace, "manager").await;
    for agent in [&by_index, &by_serial] {
        eventually("the Go operator's agent is gone", async || cluster.get(agent).await.is_none()).await;
    }
    for name in names {
        let key = async || cluster.secret_data(&namespace, name).await.unwrap().remove("tls.key").unwrap();
        eventually("the key is replaced", async || key().await != sec1_key.as_bytes()).await;
    }
    let is_repaired = async || {
        let now = cluster.get(&discovery).await.unwrap();
        let pod = &now["spec"]["template"]["spec"];
        assert_eq!(now["metadata"]["uid"], discovery["metadata"]["uid"]);
        pod["containers"][0]["image"] == "example.com/hsm:2"
            && pod["serviceAccountName"].is_null()
            && now["metadata"]["labels"]["hsm.j5t.io/device"] == "pico"
    };
    eventually("discovery is ours", is_repaired).await;
    cluster.patch(&discovery, json!({"metadata": {"labels": null}})).await;
    eventually("its labels are repaired", is_repaired).await;
    assert_eq!(cluster.get(&foreign).await.unwrap()["metadata"]["generation"], 1);

    // With no node to look on, the token counts as lost, but as one of the pool.
    let pool = resource("HSMPool", &namespace, "pico-pool");
    let lost = async || cluster.get(&pool).await.unwrap_or_default()["status"]["tokens"][0].clone();
    eventually("the token is known", async || lost().await["state"] == "Lost").await;
    assert_eq!(lost().await["serial"], "E661");

    assert!(manager.process.terminate().await.success());
    let restarted = start(&cluster, &namespace, "manager").await;
    let renewals = || restarted.audit.writes_to(&namespace, "leases").len();
    eventually("it has run for a while", async || renewals() >= 3).await;
    let others: Vec<_> =
        restarted.audit.writes().into_iter().filter(|write| write.resource != "leases").collect();
    assert_eq!(others, [], "a restart writes nothing but the Lease");
}
