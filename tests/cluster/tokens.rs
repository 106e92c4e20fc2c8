//! Tokens that come, go and move.

use std::os::unix::fs::MetadataExt;

use hsm_harness::eventually;
use serde_json::json;

use crate::installation::{Installation, NAMESPACE, deployment, make_token, pool};
use crate::node::{NODE_1, NODE_2, drawer, relocate};

#[tokio::test]
async fn a_moved_token_takes_its_agent_along() {
    let mut installation = Installation::ready().await;
    for (from, to) in [(NODE_1, NODE_2), (NODE_2, NODE_1)] {
        relocate(from.token("token-a"), to.token("token-a"));
        installation.agent("token-a", to, None).await;
        installation.sync_works().await;
        assert_eq!(installation.await_token("lab", "token-a", "Ready").await["nodeName"], to.name());
        eventually("the old agent is gone", async || {
            installation.pods("hsm.j5t.io/serial-number=token-a").await.len() == 1
        })
        .await;
    }
    installation.await_event("lab", "TokenMigrated").await;
    installation.finish().await;
}

#[tokio::test]
async fn a_lost_token_keeps_its_agent_for_the_grace_period_only() {
    let mut installation = Installation::ready().await;
    let agent = installation.agent("token-a", NODE_1, None).await;
    relocate(NODE_1.token("token-a"), drawer("token-a"));
    installation.await_token("lab", "token-a", "Lost").await;
    relocate(drawer("token-a"), NODE_1.token("token-a"));
    installation.await_token("lab", "token-a", "Ready").await;
    installation.sync_works().await;
    assert_eq!(installation.agent("token-a", NODE_1, None).await, agent);

    relocate(NODE_1.token("token-a"), drawer("token-a"));
    let lost = installation.await_token("lab", "token-a", "Lost").await;
    installation
        .shell(&format!("kubectl -n {NAMESPACE} delete pod -l control-plane=controller-manager"))
        .await;
    installation.managers().await;
    assert_eq!(installation.token("lab", "token-a").await["graceDeadline"], lost["graceDeadline"]);
    assert!(installation.get(&deployment("hsm-agent-lab-token-a")).await.is_some());
    installation.patch(&pool("lab"), json!({"spec": {"gracePeriod": "1s"}})).await;
    eventually("the agent is removed", async || {
        installation.pods("hsm.j5t.io/serial-number=token-a").await.is_empty()
    })
    .await;
    assert_eq!(installation.get(&deployment("hsm-agent-lab-token-a")).await, None);
    installation.await_event("lab", "TokenRemoved").await;

    installation.patch(&pool("lab"), json!({"spec": {"gracePeriod": "5m"}})).await;
    relocate(drawer("token-a"), NODE_1.token("token-a"));
    installation.agent("token-a", NODE_1, Some(&agent)).await;
    installation.sync_works().await;
    installation.finish().await;
}

#[tokio::test]
async fn an_agent_survives_a_reset_of_its_token() {
    let mut installation = Installation::ready().await;
    let agent = installation.agent("token-a", NODE_1, None).await;
    // The device stays where it is, and stops answering.
    let inside = std::fs::read_dir(NODE_1.token("token-a")).unwrap().next().unwrap().unwrap().path();
    relocate(&inside, drawer("inside"));
    eventually("the failure is noticed", async || {
        installation.token("lab", "token-a").await["state"] != "Ready"
    })
    .await;
    relocate(drawer("inside"), &inside);
    installation.await_token("lab", "token-a", "Ready").await;
    installation.sync_works().await;
    assert_eq!(installation.agent("token-a", NODE_1, None).await, agent);
    installation.finish().await;
}

#[tokio::test]
async fn two_tokens_on_one_node_get_an_agent_each() {
    let mut installation = Installation::ready().await;
    let first = installation.agent("token-a", NODE_1, None).await;
    make_token(&NODE_1.token("token-b")).await;
    let second = installation.agent("token-b", NODE_1, None).await;
    for (agent, serial) in [(&first, "token-a"), (&second, "token-b")] {
        let seen =
            installation.in_pod(agent, "stat -c %i /var/lib/hsm-token; test ! -e /var/lib/hsm-tokens").await;
        assert_eq!(seen.trim(), std::fs::metadata(NODE_1.token(serial)).unwrap().ino().to_string());
    }
    installation.sync_works().await;
    eventually("the second holds every secret", async || {
        installation.token("lab", "token-b").await["inSync"] == true
    })
    .await;

    relocate(NODE_1.token("token-b"), drawer("token-b"));
    installation.await_token("lab", "token-b", "Lost").await;
    installation.patch(&pool("lab"), json!({"spec": {"gracePeriod": "1s"}})).await;
    eventually("its agent is removed", async || {
        installation.pods("hsm.j5t.io/serial-number=token-b").await.is_empty()
    })
    .await;
    installation.patch(&pool("lab"), json!({"spec": {"gracePeriod": "5m"}})).await;
    installation.sync_works().await;
    assert_eq!(installation.agent("token-a", NODE_1, None).await, first);
    installation.finish().await;
}
