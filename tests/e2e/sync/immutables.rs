//! Replacing an immutable Secret: under a quota, and while pods use it. `tests/cluster` has the real kubelet's part.

use hsm_harness::Fixture;

use crate::support::*;

async fn frozen(f: &Fixture) -> Value {
    synced(f, "frozen", json!({"immutable": true, "replaceImmutable": true})).await
}

#[tokio::test]
async fn a_full_quota_allows_a_replacement_and_an_overdrawn_one_keeps_the_secret() {
    let f = prepare().await.start().await;
    let object = frozen(&f).await;
    f.apply(secret_with(f.tenant(), "other", &[("k", "1")])).await;
    let limit = async |count: &str| {
        let (metadata, hard) = (json!({"name": "q", "namespace": f.tenant()}), json!({"secrets": count}));
        let quota = json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": {"hard": hard}});
        await_field(&f, &f.apply(quota).await, "/status", json!({"hard": hard, "used": {"secrets": "2"}}))
            .await;
    };
    limit("2").await;
    store(&f, &own(&f, "frozen"), &[("k", "2")]).await;
    f.await_secret(f.tenant(), "frozen", &[("k", "2")]).await;

    limit("1").await;
    store(&f, &own(&f, "frozen"), &[("k", "3")]).await;
    assert!(message(&f.await_ready(&object, Some("APIError")).await).contains("exceeded quota"));
    f.await_secret(f.tenant(), "frozen", &[("k", "2")]).await;
}

/// The finalizer keeps it from the collector of pods whose node does not exist.
async fn start_pod(f: &Fixture, name: &str, node: &str) -> Value {
    let container = json!({"name": "app", "image": "app", "envFrom": [{"secretRef": {"name": "frozen"}}]});
    let metadata = json!({"name": name, "namespace": f.tenant(), "finalizers": ["example.com/test"]});
    let spec = json!({"nodeName": node, "containers": [container], "terminationGracePeriodSeconds": 0});
    f.apply(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})).await
}

async fn end_pod(f: &Fixture, pod: &Value) {
    f.delete(pod).await;
    f.patch(pod, json!({"metadata": {"finalizers": null}})).await;
    await_gone(f, pod).await;
}

#[tokio::test]
async fn a_node_is_stale_until_no_pod_on_it_uses_the_replaced_secret() {
    let mut f = prepare().await.start().await;
    let (a, b) = (start_pod(&f, "a-1", "a").await, start_pod(&f, "b-1", "b").await);
    let object = frozen(&f).await;
    store(&f, &own(&f, "frozen"), &[("k", "2")]).await;
    assert_eq!(f.await_ready(&object, Some("StaleOnNodes")).await["status"]["staleNodes"], json!(["a", "b"]));
    f.await_secret(f.tenant(), "frozen", &[("k", "2")]).await;

    // Between two looks, one node's pods overlap and the other's do not. A third node never had the old Secret.
    f.operator.signal(rustix::process::Signal::STOP);
    let successor = start_pod(&f, "a-2", "a").await;
    end_pod(&f, &a).await;
    end_pod(&f, &b).await;
    let running = start_pod(&f, "b-2", "b").await;
    start_pod(&f, "c-1", "c").await;
    f.operator.signal(rustix::process::Signal::CONT);
    await_field(&f, &object, "/status/staleNodes", json!(["a"])).await;

    f.restart().await;
    let is_stale = async || condition(&f.get(&object).await.unwrap(), "Ready")["reason"] == "StaleOnNodes";
    stays(A_WHILE, "a restart forgets nothing", is_stale).await;
    end_pod(&f, &successor).await;
    f.await_ready(&object, Some("InSync")).await;
    await_silence(&f).await;

    // Deleting the resource and making it again replaces the Secret too.
    let patch = r#"{"status": {"phase": "Running"}}"#;
    let name = running["metadata"]["name"].as_str().unwrap();
    f.kubectl(&["-n", f.tenant(), "patch", "pod", name, "--subresource=status", "-p", patch]).await.unwrap();
    f.delete(&object).await;
    await_gone(&f, &secret(f.tenant(), "frozen")).await;
    let again =
        f.hsm_secret(f.tenant(), "frozen", json!({"path": own(&f, "frozen"), "immutable": true})).await;
    assert_eq!(f.await_ready(&again, Some("StaleOnNodes")).await["status"]["staleNodes"], json!(["b"]));
}
