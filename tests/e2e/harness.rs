//! The harness itself: other tests prove nothing if it sees no writes or lends everyone admin rights.

use std::process::Command;

use hsm_harness::{ControlPlane, Process, eventually, run};
use serde_json::json;

use crate::OPERATOR;

#[tokio::test]
async fn the_audit_log_shows_writes_and_refusals() {
    let cluster = ControlPlane::shared().connect().await;
    let namespace = cluster.namespace("audit").await;
    let audit = cluster.audit().from_now();
    let metadata = json!({"name": "a", "namespace": namespace});
    cluster.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata})).await;
    eventually("the write is logged", async || audit.writes_to(&namespace, "secrets").len() == 1).await;

    let token = cluster.service_account_token(&namespace, "nobody").await;
    let mut kubectl = cluster.command("kubectl");
    kubectl
        .env("KUBECONFIG", cluster.kubeconfig_for_token(&token))
        .args(["get", "secrets", "-n", &namespace]);
    assert!(run(kubectl, b"").await.unwrap_err().contains("Forbidden"));
    let audit = audit.by_user(&format!("system:serviceaccount:{namespace}:nobody"));
    eventually("the refusal is logged", async || audit.events().iter().any(|event| event.code == 403)).await;
}

#[tokio::test]
async fn a_process_keeps_its_log_across_restarts() {
    let mut version = Command::new(OPERATOR);
    version.arg("--version");
    let mut process = Process::spawn("version", version);
    assert!(process.exited().await.success());
    let once = process.log();
    process.restart();
    process.exited().await;
    assert_eq!(process.log(), once.repeat(2));
}
