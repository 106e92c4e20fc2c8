//! The chart, as far as it goes without nodes. The rest is in `tests/cluster`.

use std::process::Command;

use hsm_harness::{Cluster, ControlPlane, Process, eventually, free_port, repo_path, resource, run, tool};
use serde_json::{Value, json};

use crate::OPERATOR;

async fn helm(mut command: Command, arguments: &str) -> Result<String, String> {
    command.current_dir(repo_path("")).args(arguments.split_whitespace());
    run(command, b"").await
}

async fn render(flags: &str) -> Result<Vec<Value>, String> {
    let yaml = helm(tool("helm"), &format!("template r charts/hsm-secrets-operator {flags}")).await?;
    Ok(serde_saphyr::from_multiple(&yaml).unwrap())
}

async fn manager_pod(cluster: &Cluster, namespace: &str) -> Value {
    let list = cluster.kubectl(&["-n", namespace, "get", "deployments", "-o", "json"]).await.unwrap();
    serde_json::from_str::<Value>(&list).unwrap()["items"][0]["spec"]["template"]["spec"].take()
}

#[tokio::test]
async fn mistakes_in_values_are_refused_with_their_fix() {
    for (flags, says) in [
        ("", "make image IMAGE="),
        ("--set image.repository=x,watchNamespace=prod", "watchNamespace"),
        ("--set image.repository=x,discovery.syncInterval=soon", "syncInterval"),
        (
            "--set image.repository=x,controllerManager.replicas=2,leaderElection.enabled=false",
            "leaderElection.enabled",
        ),
        ("--set image.repository=x,agentTls.certManager.enabled=true", "issuerRef.name"),
    ] {
        let error = render(flags).await.unwrap_err();
        assert!(error.contains(says), "{flags}: {error}");
    }
}

#[tokio::test]
async fn options_for_other_operators_render() {
    let flags = "--set image.repository=x,metrics.serviceMonitor.enabled=true,agentTls.certManager.enabled=true \
                 --set agentTls.certManager.issuerRef.name=ca";
    let objects = render(flags).await.unwrap();
    let specs = |kind: &'static str| {
        objects.iter().filter(move |object| object["kind"] == kind).map(|object| &object["spec"])
    };
    let uses: Vec<_> =
        specs("Certificate").map(|spec| json!([spec["dnsNames"][0], spec["usages"][1]])).collect();
    assert_eq!(uses, [json!(["hsm-agent", "server auth"]), json!(["hsm-manager", "client auth"])]);
    assert_eq!(specs("ServiceMonitor").count(), 1);
}

#[tokio::test]
async fn the_go_charts_values_install_on_an_empty_cluster_and_old_crds_are_upgraded() {
    let plane = ControlPlane::start_without_crds();
    let cluster = plane.connect().await;
    let install = "install hsm-secrets-operator charts/hsm-secrets-operator --no-hooks -f tests/e2e/go-chart-values.yaml";
    helm(cluster.command("helm"), install).await.unwrap();
    let (device, secret) =
        (resource("HSMDevice", "default", "pico"), resource("HSMSecret", "default", "orders-db"));
    assert_eq!(cluster.get(&device).await.unwrap()["spec"]["serials"], json!(["0012"]));
    let spec = cluster.get(&secret).await.unwrap()["spec"].take();
    assert_eq!(spec["autoSync"], false);
    assert_eq!(spec["parentRef"]["name"], "hsm-secrets-operator-controller-manager");

    let mut restricted = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "default"}});
    restricted["metadata"]["labels"] = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    cluster.apply(restricted).await;
    let (metadata, spec) =
        (json!({"name": "manager", "namespace": "default"}), manager_pod(&cluster, "default").await);
    cluster.apply(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})).await;

    let crd = json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "hsmdevices.hsm.j5t.io"}});
    let current = cluster.get(&crd).await.unwrap()["spec"].take();
    let old = json!({"name": "v1alpha1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
    cluster.patch(&crd, json!({"spec": {"versions": [old]}})).await;
    let mut apply = cluster.command(OPERATOR);
    apply.args(["crds", "--apply"]);
    run(apply, b"").await.unwrap();
    assert_eq!(cluster.get(&crd).await.unwrap()["spec"], current);

    helm(cluster.command("helm"), "uninstall hsm-secrets-operator").await.unwrap();
    for kept in [crd, device, secret] {
        assert!(cluster.get(&kept).await.is_some(), "{kept}");
    }
}

#[tokio::test]
async fn with_watch_namespaces_roles_are_enough() {
    let cluster = ControlPlane::shared().connect().await;
    let (home, tenant) = (cluster.namespace("roles").await, cluster.namespace("tenant").await);
    let install = format!(
        "install r charts/hsm-secrets-operator -n {home} --skip-crds --set fullnameOverride=manager,watchNamespaces={{{tenant}}} \
         --set image.repository=x,api.enabled=false,metrics.enabled=false,crds.install=false,admissionPolicy.enabled=false \
         --set config.verboseLogging=true"
    );
    helm(cluster.command("helm"), &install).await.unwrap();
    let manifest = helm(cluster.command("helm"), &format!("get manifest r -n {home}")).await.unwrap();
    assert!(!manifest.contains("kind: Cluster"), "{manifest}");

    let mut command = Command::new(OPERATOR);
    let arguments: Vec<String> =
        serde_json::from_value(manager_pod(&cluster, &home).await["containers"][0]["args"].take()).unwrap();
    command.args(arguments.iter().filter(|argument| !argument.starts_with("--health-probe")));
    command.arg(format!("--health-probe-bind-address=127.0.0.1:{}", free_port())).env("POD_NAMESPACE", &home);
    command.env(
        "KUBECONFIG",
        cluster.kubeconfig_for_token(&cluster.service_account_token(&home, "manager").await),
    );
    let audit = cluster.audit().from_now().by_user(&format!("system:serviceaccount:{home}:manager"));
    let _manager = Process::spawn("the manager", command);

    let mut device = resource("HSMDevice", &home, "lab");
    device["spec"] = json!({"deviceType": "PicoHSM"});
    cluster.apply(device).await;
    let secret = cluster.apply(resource("HSMSecret", &tenant, "orders-db")).await;
    cluster.await_ready(&secret, Some("TokenUnavailable")).await;
    eventually("the pool says why nothing is found", async || {
        let status = cluster.get(&resource("HSMPool", &home, "lab-pool")).await.unwrap_or_default()["status"]
            .to_string();
        if status.contains("no node is eligible") { Ok(()) } else { Err(status) }
    })
    .await;
    assert_eq!(audit.events().into_iter().filter(|event| event.code == 403).collect::<Vec<_>>(), []);
}

#[tokio::test]
async fn without_metrics_the_manager_still_reviews_tokens_and_deletes_rejected_pods() {
    let objects = render("--set image.repository=x,metrics.enabled=false").await.unwrap();
    assert!(objects.iter().any(|object| object["roleRef"]["name"] == "system:auth-delegator"));
    let role = objects.iter().find(|object| {
        object["kind"] == "Role" && object["metadata"]["name"].as_str().unwrap().ends_with("-workloads")
    });
    let mut rules = role.unwrap()["rules"].as_array().unwrap().iter();
    let pods = rules.find(|rule| rule["resources"] == json!(["pods"])).unwrap();
    assert!(pods["verbs"].as_array().unwrap().contains(&json!("delete")));
}
