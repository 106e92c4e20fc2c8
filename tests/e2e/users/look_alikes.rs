//! The plugin connects to an operator that was installed, and to nothing that only looks like one.
//!
//! There are no nodes here, so the API server refuses each port-forward. Its audit log shows where one was asked for.

use std::path::Path;
use std::process::Command;

use hsm_harness::{Cluster, ControlPlane, repo_path, run};

use crate::support::*;

async fn kubectl(cluster: &Cluster, line: &str) {
    cluster.kubectl(&line.split_whitespace().collect::<Vec<_>>()).await.unwrap();
}

async fn run_pod(cluster: &Cluster, namespace: &str, service: &Value) {
    cluster.service_account_token(namespace, "manager").await;
    let metadata = json!({"name": "manager", "namespace": namespace, "labels": service["spec"]["selector"]});
    let spec = json!({"serviceAccountName": "manager", "containers": [{"name": "manager", "image": "x"}]});
    cluster.apply(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})).await;
    let running = r#"{"status":{"phase":"Running"}}"#;
    kubectl(
        cluster,
        &format!("-n {namespace} patch pod manager --subresource status --type merge -p {running}"),
    )
    .await;
}

#[tokio::test]
async fn a_tenants_look_alike_service_is_never_connected_to() {
    // Of its own, as the plugin looks through every namespace.
    let plane = ControlPlane::start();
    let cluster = plane.connect().await;
    let (home, team) = (cluster.namespace("elsewhere").await, cluster.namespace("team").await);
    let mut helm = cluster.command("helm");
    helm.args(["install", "r", "-n", &home, "--skip-crds", "--no-hooks"]);
    helm.args(["--set", "image.repository=x,fullnameOverride=hsm"])
        .arg(repo_path("charts/hsm-secrets-operator"));
    run(helm, b"").await.unwrap();
    let named =
        json!({"apiVersion": "v1", "kind": "Service", "metadata": {"namespace": home, "name": "hsm-api"}});
    let service = cluster.get(&named).await.unwrap();
    let mut look_alike = with(named, "metadata.namespace", json!(team));
    look_alike["metadata"]["labels"] = service["metadata"]["labels"].clone();
    look_alike["spec"] = json!({"selector": service["spec"]["selector"], "ports": service["spec"]["ports"]});
    cluster.apply(look_alike).await;
    for namespace in [&home, &team] {
        run_pod(&cluster, namespace, &service).await;
    }

    let user = Caller::new(&cluster, "", &team, "user").await;
    let subject = format!("--serviceaccount {team}:user");
    for line in [
        // Many applications may review tokens, so that right does not tell an operator apart.
        format!(
            "create clusterrolebinding team --clusterrole system:auth-delegator --serviceaccount {team}:manager"
        ),
        format!("-n {home} create rolebinding user --role hsm-connect {subject}"),
        format!("-n {team} create rolebinding user --clusterrole cluster-admin {subject}"),
    ] {
        kubectl(&cluster, &line).await;
    }
    let attributes = json!({"namespace": team, "resource": "services", "verb": "list"});
    user.await_allowed(&cluster, json!({"resourceAttributes": attributes})).await;

    let (as_user, as_admin) = (cluster.kubeconfig_for_token(&user.token), cluster.kubeconfig());
    let hsm = async |kubeconfig: &Path, line: &str| {
        let mut plugin = Command::new(PLUGIN);
        plugin.args(line.split(' ')).env("KUBECONFIG", kubeconfig).env("HOME", plane.directory());
        Run::of(plugin, b"").await
    };
    let forwards_to = |namespace: &str| {
        let events = cluster.audit().events();
        events
            .iter()
            .filter(|event| event.subresource == "portforward" && event.namespace == namespace)
            .count()
    };
    for kubeconfig in [&as_user, &as_admin] {
        for line in ["list", "create db --from-literal k=v", "console", "auth status"] {
            hsm(kubeconfig, &format!("-n {team} {line}")).await.fails("is not known as an operator's");
        }
    }
    for (kubeconfig, line) in [(&as_user, format!("-n {home} list")), (&as_admin, "list".to_owned())] {
        let before = forwards_to(&home);
        hsm(kubeconfig, &line).await.fails("port-forward to pod");
        eventually("it went for the operator", async || forwards_to(&home) > before).await;
    }
    assert_eq!(forwards_to(&team), 0);
}
