//! The commands of `docs/install.md` under Helm 3 and Helm 4, with an HSMDevice among the chart's values.
//!
//! It sorts next to `after_go`, which also starts and ends with nothing installed. That saves an installation.

use hsm_harness::{Helm, eventually, resource};
use serde_json::json;

use crate::installation::{Installation, NAMESPACE, commands_of, make_token};
use crate::node::{NODE_1, cluster_directory, drawer, relocate};

/// Runs the page's lines from the one that starts with `first` to the one that starts with `last`.
async fn follow(installation: &Installation, helm: Helm, first: &str, last: &str) {
    let page = commands_of("docs/install.md").replace("\\\n", "");
    let lines: Vec<_> = page.lines().skip_while(|line| !line.starts_with(first)).collect();
    let script = lines[..=lines.iter().position(|line| line.starts_with(last)).unwrap()].join("\n");
    let script = script
        .replace("registry.example.com/hsm-secrets-operator", "$REPOSITORY")
        .replace("v1.0.0", "$TAG --values ~/device.json")
        .replace("v1.1.0", "next");
    installation.shell(&format!("PATH={}:$PATH\n{script}", helm.directory().display())).await;
}

#[tokio::test]
async fn install_upgrade_and_roll_back_with_and_without_a_token() {
    let mut installation = Installation::empty().await;
    let lab = json!({
        "name": "lab", "deviceType": "SoftHSM", "serials": ["token-a"],
        "discovery": {"devicePath": {"path": "/var/lib/hsm-tokens/*"}},
        "pkcs11": {"pinSecret": {"name": "hsm-pin", "key": "pin"}},
    });
    let values =
        json!({"hsmdevice": {"enabled": true, "devices": [lab]}, "discovery": {"syncInterval": "1s"}});
    std::fs::write(cluster_directory().join("device.json"), values.to_string()).unwrap();
    let (device, token) = (resource("HSMDevice", NAMESPACE, "lab"), NODE_1.token("token-a"));

    for helm in Helm::BOTH {
        let runs = async |tag: &str| {
            eventually(&format!("{helm:?} has brought the image {tag}"), async || {
                let pods = installation.managers().await;
                pods.iter().all(|pod| {
                    pod["spec"]["containers"][0]["image"] == format!("localhost/hsm-operator:{tag}")
                })
            })
            .await;
        };
        follow(&installation, helm, "kubectl create namespace", "helm test").await;
        installation
            .shell(&format!("kubectl -n {NAMESPACE} create secret generic hsm-pin --from-literal=pin=648219"))
            .await;
        std::fs::create_dir_all(NODE_1.var_lib("hsm-tokens")).unwrap();
        make_token(&token).await;
        installation.await_ready(&device, None).await;

        follow(&installation, helm, "helm upgrade", "helm upgrade").await;
        runs("next").await;
        installation.await_ready(&device, None).await;

        relocate(&token, drawer(&format!("{helm:?}")));
        installation.await_token("lab", "token-a", "Lost").await;
        follow(&installation, helm, "helm rollback", "helm rollback").await;
        runs("test").await;
        installation.remove_everything().await;
    }
    installation.finish().await;
}
