//! The release's life: install, test, upgrade and uninstall.

use hsm_harness::eventually;
use serde_json::json;

use crate::installation::{Installation, NAMESPACE, RELEASE, resource_of};
use crate::node::NODE_1;

/// What `make test-image` asks of the image that it built.
#[tokio::test]
async fn a_secret_on_a_token_becomes_a_secret() {
    let mut installation = Installation::ready().await;
    installation.sync_works().await;
    installation.finish().await;
}

#[tokio::test]
async fn an_upgrade_rolls_the_pods_and_brings_the_crds_along() {
    let mut installation = Installation::ready().await;
    let crd = resource_of("apiextensions.k8s.io/v1", "CustomResourceDefinition", None, "hsmpools.hsm.j5t.io");
    installation.patch(&crd, json!({"spec": {"names": {"categories": ["outdated"]}}})).await;
    let agent = installation.agent("token-a", NODE_1, None).await;
    installation.upgrade("--set image.tag=next").await;
    installation.agent("token-a", NODE_1, Some(&agent)).await;
    assert_eq!(installation.get(&crd).await.unwrap()["spec"]["names"]["categories"], json!(["hsm"]));
    installation.sync_works().await;
    installation.shell(&format!("helm test {RELEASE} -n {NAMESPACE}")).await;
    installation.finish().await;
}

#[tokio::test]
async fn certificates_are_renewed_inside_running_pods() {
    let mut installation = Installation::ready().await;
    let agent = installation.agent("token-a", NODE_1, None).await;
    let mounted = async || installation.in_pod(&agent, "cat /etc/hsm/tls/tls.crt").await;
    let first = mounted().await;
    eventually("the agent has a new certificate", async || mounted().await != first).await;
    installation.sync_works().await;
    assert_eq!(installation.agent("token-a", NODE_1, None).await, agent);
    installation.finish().await;
}

#[tokio::test]
async fn uninstalling_deletes_no_secret() {
    let mut installation = Installation::ready().await;
    let list = "kubectl get secrets -A -l owner!=helm -o jsonpath={..metadata.uid}";
    let before = installation.shell(list).await;
    installation.uninstall().await;
    installation.kubectl(&["get", "hsmsecret", "orders-db", "-n", "prod"]).await.unwrap();
    assert_eq!(installation.shell(list).await, before);

    installation.upgrade("").await;
    installation.sync_works().await;
    installation.finish().await;
}
