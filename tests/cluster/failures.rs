//! A kubelet, a node and a leader that fail.

use hsm_harness::eventually;
use serde_json::{Value, json};

use crate::installation::{Installation, MANAGER, NAMESPACE, deployment, pool, resource_of, vendor_device};
use crate::node::{NODE_1, NODE_2, relocate};
use crate::tpm::Mirrors;

#[tokio::test]
async fn the_device_plugin_registers_again_after_a_kubelet_restart() {
    let mut installation = Installation::ready().await;
    let agent = installation.agent("token-a", NODE_1, None).await;
    let sockets =
        async || NODE_1.shell("stat -c %z /var/lib/kubelet/device-plugins/hsm-*.sock || true").await;
    let before = sockets().await;
    NODE_1.control("restart-kubelet", &[]).await;
    eventually("the plugin has a new socket", async || ![&*before, ""].contains(&&*sockets().await)).await;
    installation.sync_works().await;
    assert_eq!(installation.agent("token-a", NODE_1, None).await, agent);

    installation.kubectl(&["-n", NAMESPACE, "delete", "pod", &agent.pod]).await.unwrap();
    installation.agent("token-a", NODE_1, Some(&agent)).await;
    installation.sync_works().await;
    installation.finish().await;
}

#[tokio::test]
async fn a_token_leaves_a_dead_node_a_static_one_waits_and_a_tpm_has_its_mirror() {
    let mut installation = Installation::ready().await;
    let mut tpms = Mirrors::start(&installation).await;
    let mut network = vendor_device("network", NODE_1, json!({})).await;
    // SoftHSM names a token's directory by a UUID that ends in its serial.
    let directory = std::fs::read_dir(NODE_1.var_lib("vendor-token"))
        .unwrap()
        .flatten()
        .find(|entry| entry.path().is_dir());
    let uuid = directory.unwrap().file_name().to_string_lossy().replace('-', "");
    let at = |node| json!({"static": [{"serial": "luna-1", "tokenSerial": uuid[16..], "nodeName": node}]});
    network["spec"]["discovery"] = at("node-1");
    let network = installation.apply(network).await;
    installation.agent("luna-1", NODE_1, None).await;
    let stranded = installation.agent("token-a", NODE_1, None).await;
    let stranded_tpm = installation.agent("tpm-node-1", NODE_1, None).await;

    NODE_1.control("kill", &[]).await;
    relocate(NODE_1.token("token-a"), NODE_2.token("token-a"));
    installation.patch(&network, json!({"spec": {"discovery": at("node-2")}})).await;
    installation.agent("token-a", NODE_2, None).await;
    installation.sync_works().await;
    assert!(installation.get(&resource_of("v1", "Pod", Some(NAMESPACE), &stranded.pod)).await.is_some());
    let phase = async || installation.get(&pool("lab")).await.unwrap()["status"]["phase"].take();
    eventually("the dead node is overdue", async || phase().await == "Partial").await;
    installation.await_ready(&pool("lab"), None).await;
    installation.sync_works().await;

    tpms.outlast_node_1(&installation).await;

    // For all the manager knows, the old agent still runs and reaches the network HSM.
    eventually("the static token waits", async || {
        let token = installation.token("network", "luna-1").await;
        if token["message"].to_string().contains("previous agent") { Ok(()) } else { Err(token.to_string()) }
    })
    .await;
    let pods = installation.pods("hsm.j5t.io/serial-number=luna-1").await;
    assert!(pods.iter().all(|pod| pod["spec"]["nodeName"] != "node-2"));

    // The same token, as a network HSM would be.
    std::fs::remove_dir_all(NODE_2.var_lib("vendor-token")).ok();
    relocate(NODE_1.var_lib("vendor-token"), NODE_2.var_lib("vendor-token"));
    NODE_1.control("start", &[]).await;
    installation.agent("luna-1", NODE_2, None).await;
    installation.delete_device("network").await;
    relocate(NODE_2.token("token-a"), NODE_1.token("token-a"));
    installation.agent("token-a", NODE_1, Some(&stranded)).await;
    tpms.finish(&installation).await;
    // A kubelet that boots rejects the pods it finds before any device plugin is up. No other may be rejected.
    for agent in [stranded, stranded_tpm] {
        let of_agent = format!("involvedObject.name={}", agent.pod);
        installation
            .kubectl(&["-n", NAMESPACE, "delete", "events", "--field-selector", &of_agent])
            .await
            .unwrap();
    }
    installation.sync_works().await;
    installation.finish().await;
}

async fn leader(installation: &Installation) -> Value {
    let lease = resource_of("coordination.k8s.io/v1", "Lease", Some(NAMESPACE), "64b68d60.j5t.io");
    installation.get(&lease).await.unwrap()["spec"]["holderIdentity"].take()
}

#[tokio::test]
async fn a_standby_takes_over_from_a_killed_leader() {
    let mut installation = Installation::ready().await;
    let agent = installation.agent("token-a", NODE_1, None).await;
    installation.patch(&deployment(MANAGER), json!({"spec": {"replicas": 2}})).await;
    let managers =
        eventually("two managers", async || Some(installation.managers().await).filter(|all| all.len() == 2))
            .await;
    let first = leader(&installation).await;
    let pod = managers.iter().find(|pod| pod["metadata"]["name"] == first).unwrap();
    let container = pod["status"]["containerStatuses"][0]["containerID"].as_str().unwrap();
    let signal =
        |name| format!("ctr -n k8s.io task kill -s {name} {}", container.trim_start_matches("containerd://"));
    let audit = installation.manager_audit().from_now();

    // Frozen first: its container would otherwise be back, and leading again, before the Lease ran out.
    NODE_2.shell(&signal("STOP")).await;
    eventually("the standby leads", async || leader(&installation).await != first).await;
    NODE_2.shell(&signal("KILL")).await;
    installation.sync_works().await;
    assert_ne!(leader(&installation).await, first);
    assert_eq!(installation.agent("token-a", NODE_1, None).await, agent);
    for workloads in ["deployments", "daemonsets", "pods"] {
        assert_eq!(audit.writes_to(NAMESPACE, workloads), [], "a new leader has nothing to change");
    }

    installation.patch(&deployment(MANAGER), json!({"spec": {"replicas": 1}})).await;
    eventually("one manager", async || installation.managers().await.len() == 1).await;
    installation.sync_works().await;
    installation.finish().await;
}
