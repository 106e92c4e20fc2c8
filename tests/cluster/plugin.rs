//! `kubectl hsm` through a real port-forward, under the chart's roles, with two replicas.

use std::path::Path;

use hsm_harness::{
    Process,
    browser::{Browser, ENTER, Engine},
    eventually,
};
use serde_json::json;

use crate::installation::{Installation, MANAGER, NAMESPACE, RELEASE, deployment};

#[tokio::test]
async fn the_plugin_reaches_the_leader_through_any_replica_under_the_charts_roles() {
    let mut installation = Installation::ready().await;
    installation.patch(&deployment(MANAGER), json!({"spec": {"replicas": 2}})).await;
    let two = async || Some(installation.managers().await).filter(|managers| managers.len() == 2);
    let managers = eventually("there is a standby", two).await;
    installation.sync_works().await;
    let doctor = async || installation.try_shell("kubectl hsm doctor prod/orders-db").await;
    assert!(eventually("the chain is whole", doctor).await.contains("in sync"));

    for pod in managers.iter().map(|pod| pod["metadata"]["name"].as_str().unwrap()) {
        let script = format!(
            "coproc kubectl -n {NAMESPACE} port-forward {pod} --address 127.0.0.1 :8090
             trap \"kill $COPROC_PID\" EXIT
             read -r _ _ address _ <&\"${{COPROC[0]}}\"
             kubectl hsm actors -o json --server \"$address\" --service-account {RELEASE}-kubectl"
        );
        let wanted =
            ["pool/lab-pool/device/token-a/agent/token", "pool/lab-pool/discovery/node/node-2/scanner"];
        eventually("the replica shows the whole tree", async || {
            let tree = installation.try_shell(&script).await?;
            wanted.iter().all(|path| tree.contains(path)).then_some(()).ok_or(tree)
        })
        .await;
    }

    let token = installation.service_account_token("prod", "tenant").await;
    installation.shell(&format!(
        "kubectl -n prod create rolebinding tenant --clusterrole {RELEASE}-reader --serviceaccount prod:tenant
         kubectl -n {NAMESPACE} create rolebinding tenant --role {RELEASE}-connect --serviceaccount prod:tenant"
    ))
    .await;
    let kubeconfig = installation.kubeconfig_for_token(&token);
    let as_tenant = async |line: &str| {
        installation.try_shell(&format!("kubectl hsm {line} --kubeconfig {}", kubeconfig.display())).await
    };
    assert!(
        eventually("the tenant may list", async || as_tenant("list").await)
            .await
            .contains("ns/prod/orders-db")
    );
    assert!(as_tenant("delete orders-db --for prod --force").await.unwrap_err().contains("may not delete"));
    assert!(as_tenant("actors").await.unwrap_err().contains("hsmadmin"));
    let as_manager = installation.try_shell(&format!("kubectl hsm list --service-account {RELEASE}")).await;
    assert!(as_manager.unwrap_err().contains("the manager's ServiceAccount"));

    console_through_a_change_of_leader(&mut installation, &kubeconfig, &token).await;

    installation
        .shell(&format!(
            "kubectl -n prod delete rolebinding tenant writer; kubectl -n {NAMESPACE} delete rolebinding tenant"
        ))
        .await;
    installation.patch(&deployment(MANAGER), json!({"spec": {"replicas": 1}})).await;
    eventually("one manager is left", async || installation.managers().await.len() == 1).await;
    installation.sync_works().await;
    installation.finish().await;
}

/// As a tenant, who reads at first and then gets the right to write.
async fn console_through_a_change_of_leader(installation: &mut Installation, kubeconfig: &Path, token: &str) {
    let mut command = installation.command(env!("CARGO_BIN_EXE_kubectl-hsm"));
    command.arg("console").arg("--kubeconfig").arg(kubeconfig);
    let plugin = Process::spawn("kubectl hsm console", command);
    let url =
        async || plugin.log().split_whitespace().find(|word| word.starts_with("http://")).map(str::to_owned);
    let page = Browser::start(Engine::Chromium).await;
    page.open(&eventually("it prints the URL", url).await).await;
    page.click("Token").await;
    page.press(&format!("{token}{ENTER}")).await;
    page.click("Resources").await;
    page.sees("#resources", "HSMSecret prod/orders-db").await;
    page.click("Secrets").await;
    page.click("ns/prod/orders-db").await;
    assert!(!page.sees("#detail", "Current").await.contains("Edit"));
    assert!(!page.text("nav").await.contains("Actors"));

    let bind = format!(
        "kubectl -n prod create rolebinding writer --clusterrole {RELEASE}-writer --serviceaccount prod:tenant"
    );
    installation.shell(&bind).await;
    page.click("Refresh").await;
    page.click("Edit").await;
    let password = installation.next_password();
    page.fill("Value of password", &password).await;
    page.click("Save…").await;
    page.sees("#editor", "Secret prod/orders-db").await;
    // Both the leader and whichever pod the plugin had chosen.
    for pod in installation.managers().await {
        installation.shell(&format!("kubectl -n {NAMESPACE} delete pod {}", pod["metadata"]["name"])).await;
    }
    eventually("the draft is saved through the new leader", async || {
        let text = page.text("main").await;
        if text.contains("Back to the draft") {
            page.click("Save").await;
        }
        text.contains("Saved ns/prod/orders-db").then_some(()).ok_or(text)
    })
    .await;
    installation.await_secret("prod", "orders-db", &[("password", password)]).await;
    assert_eq!(page.errors().await, "");
}
