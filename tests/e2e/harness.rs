//! The harness itself: other tests prove nothing if it sees no writes or lends everyone admin rights.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;

use hsm_harness::{ControlPlane, ManagerAccount, Process, eventually, run};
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
async fn a_manager_has_only_the_rights_of_its_flags_and_fails_its_test_by_asking_for_more() {
    let cluster = ControlPlane::shared().connect().await;
    let (home, tenant) = (cluster.namespace("operator").await, cluster.namespace("tenant").await);
    let mut manager = Command::new(OPERATOR);
    manager.args(["standalone", "--watch-namespaces", &tenant, "--enable-reload=false"]);
    let account = ManagerAccount::install(&cluster, &home, "manager", &mut manager).await;
    let list = async |resource: &str, namespace: &str| {
        let mut kubectl = cluster.command("kubectl");
        kubectl.env("KUBECONFIG", &account.kubeconfig).args(["get", resource, "-n", namespace]);
        run(kubectl, b"").await
    };
    list("secrets", &tenant).await.unwrap();
    for (resource, namespace) in [("secrets", "default"), ("statefulsets", &tenant)] {
        assert!(list(resource, namespace).await.unwrap_err().contains("Forbidden"), "{resource}");
    }
    eventually("both refusals are logged", async || account.missing_rights().len() >= 2).await;
    assert!(catch_unwind(AssertUnwindSafe(|| drop(account))).is_err());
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
