//! `docs/upgrade.md`, from a cluster in the state that the Go operator leaves.

use std::path::Path;
use std::process::Command;

use hsm_harness::{Helm, eventually, resource, run, softhsm_module};
use serde_json::{Value, json};

use crate::installation::{Installation, MANAGER, NAMESPACE, RELEASE, commands_of, make_token, resource_of};
use crate::node::{NODE_1, NODE_2, Node, drawer};
use crate::usb::{enumerate, make_device_nodes};

const DEVICE: &str = "pico-hsm";
const TOKENS: [(Node, &str); 2] = [(NODE_1, "E6614C310001"), (NODE_2, "E6614C310002")];
/// The namespace, name, key and value of each secret.
const SECRETS: [(&str, &str, &str, &str); 4] = [
    ("shop", "orders-db", "password", "s3cret"),
    ("shop", "license", "data", "bare label\n"),
    ("blog", "orders-db", "password", "s3cret"),
    (NAMESPACE, "registry", "token", "dGVzdA=="),
];

async fn write_object(token: &Path, label: &str, value: &str) {
    let (file, configuration) = (drawer("value"), drawer("softhsm2.conf"));
    std::fs::write(&file, value).unwrap();
    std::fs::write(&configuration, format!("directories.tokendir = {}\n", token.display())).unwrap();
    let mut tool = Command::new("pkcs11-tool");
    tool.env("SOFTHSM2_CONF", configuration).arg("--module").arg(softhsm_module());
    tool.args([
        "--pin",
        "648219",
        "--type",
        "data",
        "--private",
        "--application-label",
        "hsm-secrets-operator",
    ]);
    tool.args(["--label", label, "--write-object"]).arg(file);
    run(tool, b"").await.unwrap();
}

async fn attach_tokens() {
    let metadata =
        r#"{"description":"Orders","labels":{"sync.timestamp":"2026-07-01T10:00:00Z","sync.version":"3"}}"#;
    for (node, serial) in TOKENS {
        let token = node.var_lib("vendor-token");
        make_token(&token).await;
        for (label, value) in [
            ("orders-db/password", "s3cret"),
            ("orders-db/_metadata", metadata),
            ("license", "bare label\n"),
            ("license/_metadata", "{}"),
            ("registry/token", "dGVzdA=="),
        ] {
            write_object(&token, label, value).await;
        }
        make_device_nodes(node).await;
        enumerate(&node.var_lib("sysfs-fixture"), serial, "5");
    }
}

fn workload(kind: &str, namespace: &str, name: &str, labels: Value, mut pod: Value) -> Value {
    let mut workload = resource_of("apps/v1", kind, Some(namespace), name);
    pod["terminationGracePeriodSeconds"] = json!(0);
    pod["containers"] = json!([{"name": "c", "image": "localhost/busybox:test"}]);
    workload["spec"] = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
    workload["metadata"]["labels"] = labels;
    workload
}

fn owned_by(owner: &Value) -> Value {
    let (name, uid) = (&owner["metadata"]["name"], &owner["metadata"]["uid"]);
    json!([{"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name, "uid": uid, "controller": true, "blockOwnerDeletion": true}])
}

async fn install_the_go_operator(installation: &Installation) {
    let helm_3 = Helm::V3.program();
    installation.shell(&format!(
        "for name in {NAMESPACE} shop blog; do kubectl create namespace $name; done
         {helm_3} install {RELEASE} tests/cluster/go-release -n {NAMESPACE} -f tests/cluster/go-release/user-values.yaml
         kubectl -n {NAMESPACE} create secret generic hsm-pin --from-literal=pin=648219
         openssl ecparam -name prime256v1 -genkey -noout -out ~/go.key
         openssl req -x509 -key ~/go.key -subj /CN=hsm-mtls-ca -out ~/go.crt
         for name in hsm-mtls-ca hsm-agent-server-tls hsm-manager-client-tls; do
           kubectl -n {NAMESPACE} create secret tls $name --cert ~/go.crt --key ~/go.key
           kubectl -n {NAMESPACE} label secret $name app.kubernetes.io/managed-by=hsm-secrets-operator app.kubernetes.io/component=mtls
         done"
    ))
    .await;
    let owner = owned_by(&installation.get(&resource("HSMDevice", NAMESPACE, DEVICE)).await.unwrap());
    let mut pool = resource("HSMPool", NAMESPACE, "pico-hsm-pool");
    (pool["metadata"]["ownerReferences"], pool["spec"]) =
        (owner.clone(), json!({"gracePeriod": "7m0s", "hsmDeviceRefs": [DEVICE]}));
    pool["status"] = json!({"phase": "Ready", "totalDevices": 2, "availableDevices": 2, "expectedPods": 2});
    installation.apply(pool).await;

    let labels = json!({"app.kubernetes.io/name": RELEASE, "app.kubernetes.io/component": "discovery", "hsm.j5t.io/device": DEVICE});
    let mut discovery = workload("DaemonSet", NAMESPACE, "pico-hsm-discovery", labels, json!({}));
    discovery["metadata"]["ownerReferences"] = owner;
    installation.apply(discovery).await;
    // The second is named by index, as up to 0.10.
    for ((node, serial), name) in
        TOKENS.into_iter().zip(["hsm-agent-pico-hsm-e6614c310001", "hsm-agent-pico-hsm-1"])
    {
        let labels = json!({
            "app": name,
            "app.kubernetes.io/name": "hsm-agent",
            "app.kubernetes.io/component": "hsm-agent",
            "app.kubernetes.io/part-of": "hsm-secrets-operator",
            "hsm.j5t.io/device": DEVICE,
            "hsm.j5t.io/serial-number": serial,
        });
        installation
            .apply(workload("Deployment", NAMESPACE, name, labels, json!({"nodeName": node.name()})))
            .await;
    }
}

async fn sync_as_the_go_operator(installation: &Installation) {
    let parent = json!({"name": MANAGER, "namespace": NAMESPACE, "group": "apps", "kind": "Deployment"});
    let specs = [
        json!({"parentRef": parent, "secretType": "Opaque", "autoSync": true, "syncInterval": 30}),
        json!({"parentRef": {"name": MANAGER}, "syncInterval": 300}),
        json!({"parentRef": parent}),
        json!({"secretName": "registry"}),
    ];
    for ((namespace, name, key, value), spec) in SECRETS.into_iter().zip(specs) {
        let mut source = resource("HSMSecret", namespace, name);
        (source["spec"], source["metadata"]["finalizers"]) =
            (spec, json!(["hsmsecret.hsm.j5t.io/finalizer"]));
        source["status"] = json!({"syncStatus": "InSync", "hsmChecksum": "sha256:7d660bc9", "secretChecksum": "sha256:7d660bc9"});
        let source = installation.apply(source).await;
        let mut secret = resource_of("v1", "Secret", Some(namespace), name);
        secret["metadata"]["labels"] = json!({"managed-by": "hsm-secrets-operator", "hsm-path": name});
        // It filled a Secret that was there already, without adopting it.
        secret["metadata"]["ownerReferences"] =
            if namespace == "blog" { json!([]) } else { owned_by(&source) };
        secret["stringData"] = json!({key: value});
        installation.apply(secret).await;
    }
    let pod = json!({"volumes": [{"name": "db", "secret": {"secretName": "orders-db"}}]});
    let mut app = workload("Deployment", "shop", "app", json!({"app": "app"}), pod);
    app["metadata"]["annotations"] = json!({"hsm.j5t.io/auto-reload": "true"});
    installation.apply(app).await;
}

/// What the upgrade must not change.
async fn state(installation: &Installation) -> Vec<Value> {
    let app = installation.get(&resource_of("apps/v1", "Deployment", Some("shop"), "app")).await.unwrap();
    let mut state = vec![app["spec"]["template"].clone()];
    for (namespace, name, ..) in SECRETS {
        let secret = installation.get(&resource_of("v1", "Secret", Some(namespace), name)).await.unwrap();
        state.push(json!([secret["metadata"]["uid"], secret["data"]]));
    }
    state
}

#[tokio::test]
async fn the_upgrade_page_changes_no_secret() {
    let mut installation = Installation::empty().await;
    attach_tokens().await;
    install_the_go_operator(&installation).await;
    sync_as_the_go_operator(&installation).await;
    let before = state(&installation).await;

    installation
        .shell(&format!(
            "NAMESPACE={NAMESPACE} RELEASE={RELEASE} DEVICE={DEVICE}\n{}",
            commands_of("docs/upgrade.md")
        ))
        .await;
    for (node, serial) in TOKENS {
        installation.agent(serial, node, None).await;
        installation.await_token(DEVICE, serial, "Ready").await;
    }
    assert_eq!(state(&installation).await, before);
    assert_eq!(installation.pods("app.kubernetes.io/component=hsm-agent").await.len(), 2);
    assert_eq!(installation.shell("kubectl get hsmsecrets -A -o jsonpath={..finalizers}").await, "");
    assert_eq!(
        installation.get(&crate::installation::pool(DEVICE)).await.unwrap()["spec"]["gracePeriod"],
        "7m0s"
    );

    installation.shell("kubectl hsm update orders-db --from-literal password=later").await;
    for namespace in ["shop", "blog"] {
        installation.await_secret(namespace, "orders-db", &[("password", "later")]).await;
    }
    for (_, serial) in TOKENS {
        eventually("the write is on both tokens", async || {
            let token = installation.token(DEVICE, serial).await;
            if token["inSync"] == true && token["oldLayoutSecrets"] == 2 {
                Ok(())
            } else {
                Err(token.to_string())
            }
        })
        .await;
    }
    installation.remove_everything().await;
    installation.finish().await;
}
