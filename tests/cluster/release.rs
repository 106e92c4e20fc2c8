//! The release's life: install, test, upgrade and uninstall.

use hsm_harness::eventually;
use serde_json::json;

use crate::lab::{Lab, NAMESPACE, RELEASE, resource_of};
use crate::node::NODE_1;

/// What `make test-image` asks of the image that it built.
#[tokio::test]
async fn a_secret_on_a_token_becomes_a_secret() {
    let mut lab = Lab::ready().await;
    lab.sync_works().await;
    lab.finish().await;
}

#[tokio::test]
async fn an_upgrade_rolls_the_pods_and_brings_the_crds_along() {
    let mut lab = Lab::ready().await;
    let crd = resource_of("apiextensions.k8s.io/v1", "CustomResourceDefinition", None, "hsmpools.hsm.j5t.io");
    lab.patch(&crd, json!({"spec": {"names": {"categories": ["outdated"]}}})).await;
    let agent = lab.agent("token-a", NODE_1, None).await;
    lab.upgrade("--set image.tag=next").await;
    lab.agent("token-a", NODE_1, Some(&agent)).await;
    assert_eq!(lab.get(&crd).await.unwrap()["spec"]["names"]["categories"], json!(["hsm"]));
    lab.sync_works().await;
    lab.shell(&format!("helm test {RELEASE} -n {NAMESPACE}")).await;
    lab.finish().await;
}

#[tokio::test]
async fn certificates_are_renewed_inside_running_pods() {
    let mut lab = Lab::ready().await;
    let agent = lab.agent("token-a", NODE_1, None).await;
    let mounted = async || lab.in_pod(&agent, "cat /etc/hsm/tls/tls.crt").await;
    let first = mounted().await;
    eventually("the agent has a new certificate", async || mounted().await != first).await;
    lab.sync_works().await;
    assert_eq!(lab.agent("token-a", NODE_1, None).await, agent);
    lab.finish().await;
}

#[tokio::test]
async fn uninstalling_deletes_no_secret() {
    let mut lab = Lab::ready().await;
    let list = "kubectl get secrets -A -l owner!=helm -o jsonpath={..metadata.uid}";
    let before = lab.shell(list).await;
    lab.uninstall().await;
    lab.kubectl(&["get", "hsmsecret", "orders-db", "-n", "prod"]).await.unwrap();
    assert_eq!(lab.shell(list).await, before);

    lab.upgrade("").await;
    lab.sync_works().await;
    lab.finish().await;
}
