//! What the manager runs, and how it keeps it so.

use hsm_harness::{eventually, resource};
use serde_json::json;

use crate::installation::{Installation, NAMESPACE, deployment, pool, resource_of};
use crate::node::NODE_1;

const AGENT: &str = "hsm-agent-lab-token-a";

#[tokio::test]
async fn agents_hold_no_privilege_and_tenants_get_no_token() {
    let installation = Installation::ready().await;
    let agent = installation.agent("token-a", NODE_1, None).await;
    let script = "grep -E '^(CapEff|NoNewPrivs|Seccomp):' /proc/1/status; ! touch /x; test ! -e /run/secrets";
    assert_eq!(
        installation.in_pod(&agent, script).await,
        "CapEff:\t0000000000000000\nNoNewPrivs:\t1\nSeccomp:\t2\n"
    );
    let script = "ldd /usr/sbin/pcscd /usr/lib/opensc-pkcs11.so /usr/lib/*/libpcsclite_real.so.1 \
                  /usr/lib/pcsc/drivers/ifd-ccid.bundle/Contents/Linux/libccid.so";
    let linked = installation.in_pod(&agent, script).await;
    assert!(linked.contains("libusb") && !linked.contains("not found"), "{linked}");

    let name =
        installation.get(&pool("lab")).await.unwrap()["status"]["aggregatedDevices"][0]["resourceName"]
            .take();
    let mut pod = resource_of("v1", "Pod", Some("prod"), "wants-a-token");
    let limits = json!({name.as_str().unwrap(): 1});
    pod["spec"] = json!({"containers": [{"name": "c", "image": "localhost/busybox:test", "resources": {"limits": limits}}]});
    let refusal = installation.try_apply(&pod).await.unwrap_err().to_string();
    assert!(refusal.contains("only agents"), "{refusal}");
    installation.finish().await;
}

#[tokio::test]
async fn agents_are_repaired_rolled_and_swept() {
    let mut installation = Installation::ready().await;
    let mut stray = deployment("hsm-agent-gone-1");
    let labels = json!({
        "app.kubernetes.io/component": "hsm-agent",
        "app.kubernetes.io/part-of": "hsm-secrets-operator",
        "hsm.j5t.io/device": "gone",
    });
    let template =
        json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "c", "image": "none"}]}});
    stray["spec"] = json!({"replicas": 0, "selector": {"matchLabels": labels}, "template": template});
    stray["metadata"]["labels"] = labels;
    installation.apply(stray.clone()).await;

    let edited = installation
        .patch(&deployment(AGENT), json!({"spec": {"replicas": 3}, "metadata": {"labels": null}}))
        .await;
    eventually("the edit is undone", async || {
        let now = installation.get(&edited).await.unwrap();
        now["spec"]["replicas"] == 1 && now["metadata"]["labels"]["app"] == AGENT
    })
    .await;

    let discovery = resource_of("apps/v1", "DaemonSet", Some(NAMESPACE), "lab-discovery");
    installation.patch(&discovery, json!({"spec": {"revisionHistoryLimit": 3}})).await;
    eventually("discovery is repaired", async || {
        installation.get(&discovery).await.unwrap()["spec"]["revisionHistoryLimit"] != 3
    })
    .await;

    let first = installation.agent("token-a", NODE_1, None).await;
    installation.delete(&deployment(AGENT)).await;
    let second = installation.agent("token-a", NODE_1, Some(&first)).await;

    let device = resource("HSMDevice", NAMESPACE, "lab");
    installation.patch(&device, json!({"spec": {"pkcs11": {"maxObjects": 999}}})).await;
    let third = installation.agent("token-a", NODE_1, Some(&second)).await;
    assert!(installation.in_pod(&third, "cat /proc/1/cmdline").await.contains("999"));
    installation.sync_works().await;
    eventually("the stray agent is swept", async || installation.get(&stray).await.is_none()).await;
    installation.finish().await;
}
