//! The chart under Helm 3 and Helm 4, as far as it goes without nodes. The rest is in `tests/cluster`.

use std::process::Command;

use hsm_harness::{Cluster, ControlPlane, Helm, Process, eventually, free_port, repo_path, resource, run};
use serde_json::{Value, json};

use crate::OPERATOR;

/// Runs at the repository's root. `values` is what `-f -` reads.
async fn helm_with(mut command: Command, arguments: &str, values: &str) -> Result<String, String> {
    command.current_dir(repo_path("")).args(arguments.split_whitespace());
    run(command, values.as_bytes()).await
}

pub async fn helm(cluster: &Cluster, version: Helm, arguments: &str, values: &str) -> Result<String, String> {
    let output = helm_with(cluster.command(&version.program()), arguments, values).await;
    output.map_err(|error| format!("{version:?}: {arguments} {values}: {error}"))
}

async fn try_render(version: Helm, flags: &str, values: &str) -> Result<Vec<Value>, String> {
    let arguments = format!("template r charts/hsm-secrets-operator -f - {flags}");
    let yaml = helm_with(Command::new(version.program()), &arguments, values).await?;
    Ok(serde_saphyr::from_multiple(&yaml).unwrap())
}

/// What both versions make of a values file.
async fn render(values: &str) -> Vec<Value> {
    let flags = "--set image.repository=x";
    let objects = try_render(Helm::V3, flags, values).await.unwrap();
    assert_eq!(try_render(Helm::V4, flags, values).await.unwrap(), objects);
    objects
}

fn of_kind<'a>(objects: &'a [Value], kind: &'a str) -> impl Iterator<Item = &'a Value> {
    objects.iter().filter(move |object| object["kind"] == kind)
}

async fn manager_pod(cluster: &Cluster, namespace: &str) -> Value {
    let list = cluster.kubectl(&["-n", namespace, "get", "deployments", "-o", "json"]).await.unwrap();
    serde_json::from_str::<Value>(&list).unwrap()["items"][0]["spec"]["template"]["spec"].take()
}

#[tokio::test]
async fn mistakes_in_values_are_refused_with_their_fix() {
    for version in Helm::BOTH {
        assert!(try_render(version, "", "").await.unwrap_err().contains("make image IMAGE="));
        for (values, says) in [
            ("watchNamespace: prod", "watchNamespace"),
            ("discovery: {syncInterval: soon}", "syncInterval"),
            (
                "{controllerManager: {replicas: 2}, leaderElection: {enabled: false}}",
                "leaderElection.enabled",
            ),
            ("agentTls: {certManager: {enabled: true}}", "issuerRef.name"),
            ("agentTls: {leafValidity: 4w}", "agentTls.renewBefore must be"),
            ("agentTls: {leafValidity: 1826d}", "up to 1825d"),
            ("teams: {shop: {group: [devs]}}", "group"),
            ("teams: {default: {users: [a]}}", "no team's"),
            ("{readers: {ci: {path: db, users: [a]}}, api: {enabled: false}}", "api.enabled"),
            ("health: {port: 8080}", "health.port 8080 is taken"),
            ("image: {tag: 1.10}", "tag"),
            ("image: {tag: 1234e56}", "put it in quotes"),
            // The manager would refuse each of these, and so never start.
            ("agent: {extraEnv: [{name: DEBUG, value: 1}]}", "extraEnv"),
            ("agent: {extraVolumeMounts: [{name: a, mountPath: /a, subPath: 1}]}", "subPath"),
            ("discovery: {tolerations: [{key: hsm, value: true}]}", "tolerations"),
            ("imagePullSecrets: [{name: 1}]", "imagePullSecrets"),
        ] {
            let error = try_render(version, "--set image.repository=x", values).await.unwrap_err();
            assert!(error.contains(says), "{version:?}: {values}: {error}");
        }
    }
}

#[tokio::test]
async fn numbers_stay_as_they_were_written() {
    let objects = render(
        "{image: {tag: 20261229}, agentImage: {tag: 0}, discoveryImage: {tag: 20261229120000}, fullnameOverride: '1',
          api: {requestsPerSecond: 1000000}, metrics: {serviceMonitor: {enabled: true}, prometheusRule: {enabled: true}},
          agentTls: {serverSecretName: '2', clientSecretName: 'no', certManager: {enabled: true, issuerRef: {name: ca}}}}",
    )
    .await;
    let manager =
        &of_kind(&objects, "Deployment").next().unwrap()["spec"]["template"]["spec"]["containers"][0];
    assert_eq!(manager["image"], "x:20261229");
    for argument in ["--agent-image=x:0", "--discovery-image=x:20261229120000", "--api-rate-limit=1000000"] {
        assert!(manager["args"].as_array().unwrap().contains(&json!(argument)), "{argument}: {manager}");
    }
    assert!(objects.iter().all(|object| object["metadata"]["name"].is_string()));
    assert!(of_kind(&objects, "Certificate").map(|object| &object["spec"]["secretName"]).eq(["2", "no"]));
}

#[tokio::test]
async fn cert_manager_is_asked_for_both_sides_in_units_that_go_knows() {
    let objects = render(
        "agentTls: {leafValidity: 90d, renewBefore: 1.5w30m, certManager: {enabled: true, issuerRef: {name: ca}}}",
    )
    .await;
    let asked = of_kind(&objects, "Certificate").map(|object| &object["spec"]);
    let asked = asked
        .map(|spec| json!([spec["dnsNames"][0], spec["usages"][1], spec["duration"], spec["renewBefore"]]));
    assert_eq!(
        asked.collect::<Vec<_>>(),
        [
            json!(["hsm-agent", "server auth", "7776000s", "909000s"]),
            json!(["hsm-manager", "client auth", "7776000s", "909000s"])
        ]
    );
}

#[tokio::test]
async fn services_take_every_address_family_that_the_cluster_has() {
    let objects = render("").await;
    let policies = of_kind(&objects, "Service").map(|service| &service["spec"]["ipFamilyPolicy"]);
    assert_eq!(policies.collect::<Vec<_>>(), ["PreferDualStack"; 3]);
}

#[tokio::test]
async fn every_switch_can_be_thrown_and_rolled_back() {
    // Of its own, as the other tests' plugins would find these Services.
    let plane = ControlPlane::start();
    let cluster = plane.connect().await;
    for version in Helm::BOTH {
        let home = cluster.namespace("switches").await;
        let upgrade = format!(
            "upgrade --install r charts/hsm-secrets-operator -n {home} --skip-crds --no-hooks --set image.repository=x -f -"
        );
        let strategy = async || {
            let path = "jsonpath={..strategy.type}";
            cluster.kubectl(&["-n", &home, "get", "deployments", "-o", path]).await.unwrap()
        };
        helm(&cluster, version, &upgrade, "").await.unwrap();
        a_token_is_refused_to_other_namespaces(&cluster, &home).await;
        let first = manager_pod(&cluster, &home).await;
        for values in [
            "{api: {port: 443, plainHttp: true, pluginAccount: false}, health: {port: 9000}, watchNamespaces: [default],
              networkPolicy: {enabled: true, from: [{ipBlock: {cidr: 'fd00::/8'}}]}, podDisruptionBudget: {enabled: true},
              imagePullSecrets: [{name: a}, {name: a}], serviceAccount: {name: other},
              controllerManager: {extraEnv: [{name: POD_NAME, value: a}, {name: B, value: b}, {name: B, value: c}]}}",
            "{api: {enabled: false}, metrics: {enabled: false}, agentTls: {enabled: false}, rbac: {create: false},
              admissionPolicy: {enabled: false}, leaderElection: {enabled: false}}",
        ] {
            helm(&cluster, version, &upgrade, values).await.unwrap();
            assert_ne!(manager_pod(&cluster, &home).await, first);
            helm(&cluster, version, &format!("rollback r 1 -n {home}"), "").await.unwrap();
            assert_eq!(manager_pod(&cluster, &home).await, first, "{version:?}: {values}");
        }
        // A manager without the Lease never runs beside another, whichever of the two it is.
        for (elects, expected) in [(false, "Recreate"), (true, "Recreate"), (true, "RollingUpdate")] {
            helm(&cluster, version, &upgrade, &format!("leaderElection: {{enabled: {elects}}}"))
                .await
                .unwrap();
            assert_eq!(strategy().await, expected, "{version:?}");
        }
        helm(&cluster, version, &format!("uninstall r -n {home}"), "").await.unwrap();
    }
}

async fn a_token_is_refused_to_other_namespaces(cluster: &Cluster, home: &str) {
    let pod = |namespace: &str, resources: Value| {
        let spec = json!({"containers": [{"name": "c", "image": "x", "resources": resources}]});
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p", "namespace": namespace}, "spec": spec})
    };
    let create = async |pod: Value| {
        cluster.kubectl_with_input(&["create", "--dry-run=server", "-f", "-"], &pod.to_string()).await
    };
    let token = json!({"limits": {hsm_proto::naming::resource_name(home, "lab", "token-a"): 1}});
    eventually("the policy refuses the token", async || match create(pod("default", token.clone())).await {
        Err(error) if error.contains("may use this token") => Ok(()),
        other => Err(other),
    })
    .await;
    create(pod("default", json!({}))).await.unwrap();
    create(pod("default", json!({"limits": {"cpu": 1}}))).await.unwrap();
    eventually("an agent may have it", async || create(pod(home, token.clone())).await).await;
}

#[tokio::test]
async fn helm_4_installs_over_the_crds_that_helm_3_left() {
    let plane = ControlPlane::start_without_crds();
    let cluster = plane.connect().await;
    let shell = async |script: &str| {
        let mut bash = cluster.command("bash");
        bash.env("PATH", format!("{}:{}", Helm::V4.directory().display(), std::env::var("PATH").unwrap()));
        bash.current_dir(repo_path("")).args(["-ec", script]);
        run(bash, b"").await.unwrap()
    };
    let cycle = async |version, chart: &str, flags: &str| {
        helm(&cluster, version, &format!("install r {chart} --no-hooks {flags}"), "").await.unwrap();
        helm(&cluster, version, "uninstall r", "").await.unwrap();
    };
    let (ours, image) = ("charts/hsm-secrets-operator", "--set image.repository=x");

    // Those of another chart take the manual's command.
    cycle(
        Helm::V3,
        "tests/cluster/go-release",
        "--set image.repository=x,image.tag=y,hsmdevice.enabled=false",
    )
    .await;
    let manual = std::fs::read_to_string(repo_path("docs/install.md")).unwrap();
    shell(manual.lines().find(|line| line.starts_with("kubectl apply --server-side")).unwrap()).await;
    cycle(Helm::V4, ours, image).await;

    // Those of this chart take nothing, once its Job has run.
    shell(&format!("kubectl delete -f {ours}/crds")).await;
    cycle(Helm::V3, ours, image).await;
    shell(&format!("{OPERATOR} crds --apply")).await;
    let next = plane.directory().join("next-chart").display().to_string();
    shell(&format!("cp -r {ours} {next} && sed -i 's/name: Age/name: Next/' {next}/crds/*")).await;
    cycle(Helm::V4, &next, image).await;
    assert!(shell("kubectl get crd hsmsecrets.hsm.j5t.io -o yaml").await.contains("name: Next"));
}

#[tokio::test]
async fn the_go_charts_values_install_on_an_empty_cluster_and_old_crds_are_upgraded() {
    for version in Helm::BOTH {
        install_the_go_charts_values(version).await;
    }
}

async fn install_the_go_charts_values(version: Helm) {
    let plane = ControlPlane::start_without_crds();
    let cluster = plane.connect().await;
    let install = "install hsm-secrets-operator charts/hsm-secrets-operator --no-hooks -f tests/e2e/go-chart-values.yaml";
    helm(&cluster, version, install, "").await.unwrap();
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

    helm(&cluster, version, "uninstall hsm-secrets-operator", "").await.unwrap();
    for kept in [crd, device, secret] {
        assert!(cluster.get(&kept).await.is_some(), "{kept}");
    }
}

#[tokio::test]
async fn with_watch_namespaces_roles_are_enough() {
    for version in Helm::BOTH {
        serve_with_roles(version).await;
    }
}

async fn serve_with_roles(version: Helm) {
    let cluster = ControlPlane::shared().connect().await;
    let (home, tenant) = (cluster.namespace("roles").await, cluster.namespace("tenant").await);
    let install = format!(
        "install r charts/hsm-secrets-operator -n {home} --skip-crds --set fullnameOverride=manager,watchNamespaces={{{tenant}}} \
         --set image.repository=x,api.enabled=false,metrics.enabled=false,crds.install=false,admissionPolicy.enabled=false \
         --set config.verboseLogging=true"
    );
    helm(&cluster, version, &install, "").await.unwrap();
    let manifest = helm(&cluster, version, &format!("get manifest r -n {home}"), "").await.unwrap();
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
    let objects = render("metrics: {enabled: false}").await;
    assert!(objects.iter().any(|object| object["roleRef"]["name"] == "system:auth-delegator"));
    let role = objects.iter().find(|object| {
        object["kind"] == "Role" && object["metadata"]["name"].as_str().unwrap().ends_with("-workloads")
    });
    let mut rules = role.unwrap()["rules"].as_array().unwrap().iter();
    let pods = rules.find(|rule| rule["resources"] == json!(["pods"])).unwrap();
    assert!(pods["verbs"].as_array().unwrap().contains(&json!("delete")));
}
