//! Tokens that come, go and move.

use std::os::unix::fs::MetadataExt;

use hsm_harness::eventually;
use serde_json::json;

use crate::lab::{Lab, NAMESPACE, deployment, make_token, pool};
use crate::node::{NODE_1, NODE_2, drawer, relocate};

#[tokio::test]
async fn a_moved_token_takes_its_agent_along() {
    let mut lab = Lab::ready().await;
    for (from, to) in [(NODE_1, NODE_2), (NODE_2, NODE_1)] {
        relocate(from.token("token-a"), to.token("token-a"));
        lab.agent("token-a", to, None).await;
        lab.sync_works().await;
        assert_eq!(lab.await_token("lab", "token-a", "Ready").await["nodeName"], to.name());
        eventually("the old agent is gone", async || {
            lab.pods("hsm.j5t.io/serial-number=token-a").await.len() == 1
        })
        .await;
    }
    lab.await_event("lab", "TokenMigrated").await;
    lab.finish().await;
}

#[tokio::test]
async fn a_lost_token_keeps_its_agent_for_the_grace_period_only() {
    let mut lab = Lab::ready().await;
    let agent = lab.agent("token-a", NODE_1, None).await;
    relocate(NODE_1.token("token-a"), drawer("token-a"));
    lab.await_token("lab", "token-a", "Lost").await;
    relocate(drawer("token-a"), NODE_1.token("token-a"));
    lab.await_token("lab", "token-a", "Ready").await;
    lab.sync_works().await;
    assert_eq!(lab.agent("token-a", NODE_1, None).await, agent);

    relocate(NODE_1.token("token-a"), drawer("token-a"));
    let lost = lab.await_token("lab", "token-a", "Lost").await;
    lab.shell(&format!("kubectl -n {NAMESPACE} delete pod -l control-plane=controller-manager")).await;
    lab.managers().await;
    assert_eq!(lab.token("lab", "token-a").await["graceDeadline"], lost["graceDeadline"]);
    assert!(lab.get(&deployment("hsm-agent-lab-token-a")).await.is_some());
    lab.patch(&pool("lab"), json!({"spec": {"gracePeriod": "1s"}})).await;
    eventually("the agent is removed", async || {
        lab.pods("hsm.j5t.io/serial-number=token-a").await.is_empty()
    })
    .await;
    assert_eq!(lab.get(&deployment("hsm-agent-lab-token-a")).await, None);
    lab.await_event("lab", "TokenRemoved").await;

    lab.patch(&pool("lab"), json!({"spec": {"gracePeriod": "5m"}})).await;
    relocate(drawer("token-a"), NODE_1.token("token-a"));
    lab.agent("token-a", NODE_1, Some(&agent)).await;
    lab.sync_works().await;
    lab.finish().await;
}

#[tokio::test]
async fn an_agent_survives_a_reset_of_its_token() {
    let mut lab = Lab::ready().await;
    let agent = lab.agent("token-a", NODE_1, None).await;
    // The device stays where it is, and stops answering.
    let inside = std::fs::read_dir(NODE_1.token("token-a")).unwrap().next().unwrap().unwrap().path();
    relocate(&inside, drawer("inside"));
    eventually("the failure is noticed", async || lab.token("lab", "token-a").await["state"] != "Ready")
        .await;
    relocate(drawer("inside"), &inside);
    lab.await_token("lab", "token-a", "Ready").await;
    lab.sync_works().await;
    assert_eq!(lab.agent("token-a", NODE_1, None).await, agent);
    lab.finish().await;
}

#[tokio::test]
async fn two_tokens_on_one_node_get_an_agent_each() {
    let mut lab = Lab::ready().await;
    let first = lab.agent("token-a", NODE_1, None).await;
    make_token(&NODE_1.token("token-b")).await;
    let second = lab.agent("token-b", NODE_1, None).await;
    for (agent, serial) in [(&first, "token-a"), (&second, "token-b")] {
        let seen = lab.in_pod(agent, "stat -c %i /var/lib/hsm-token; test ! -e /var/lib/hsm-tokens").await;
        assert_eq!(seen.trim(), std::fs::metadata(NODE_1.token(serial)).unwrap().ino().to_string());
    }
    lab.sync_works().await;
    eventually("the second holds every secret", async || lab.token("lab", "token-b").await["inSync"] == true)
        .await;

    relocate(NODE_1.token("token-b"), drawer("token-b"));
    lab.await_token("lab", "token-b", "Lost").await;
    lab.patch(&pool("lab"), json!({"spec": {"gracePeriod": "1s"}})).await;
    eventually("its agent is removed", async || {
        lab.pods("hsm.j5t.io/serial-number=token-b").await.is_empty()
    })
    .await;
    lab.patch(&pool("lab"), json!({"spec": {"gracePeriod": "5m"}})).await;
    lab.sync_works().await;
    assert_eq!(lab.agent("token-a", NODE_1, None).await, first);
    lab.finish().await;
}
