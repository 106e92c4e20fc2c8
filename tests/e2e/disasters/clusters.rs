//! The cluster is lost, and the tokens are not: an etcd restore, and a new cluster.

use super::site::*;
use crate::support::*;

const NOT_NEWER: &str = "SourceNotNewer";

async fn pushed_key(site: &Site) -> String {
    site.lab.hsm("get ns/shop/signing --key key").await.text()
}

/// Once revisions have caught up, a change to the old source's metadata must not pass for a renewal.
async fn touch_source(site: &Site) {
    for _ in 0..100 {
        let touch = annotations(json!({"touched": hsm_harness::unique_name("at")}));
        site.lab.patch(&secret(SHOP, "signing-source"), touch).await;
    }
}

async fn etcd_restore(manager_runs: bool) {
    let mut site = Site::running(&["a", "b"]).await;
    site.plane.snapshot_etcd();
    site.rotate("2").await;
    // The restore brings the old value back, and that is no request.
    site.annotate(&push("signing"), "force-sync", "since the snapshot").await;
    site.set_source("renewed").await;
    site.await_value("signing", "key", "renewed").await;
    site.accept().await;
    let (password, rollouts) = (site.value("orders-db", "password").await, site.rollouts().await);
    if manager_runs {
        let rotate = format!("rotate-pin --old-pin {} --new-pin 777777 --force", PROFILE.pin());
        site.lab.hsm(&rotate).await.says("2 of 2");
    } else {
        site.lab.operator.kill();
    }

    site.plane.restore_etcd();
    if !manager_runs {
        touch_source(&site).await;
        site.lab.restart().await;
    }
    // The restore took the Secrets back, and the tokens bring them forward again.
    site.await_value("orders-db", "password", &password).await;
    site.await_value("signing", "key", "renewed").await;
    let held = site.lab.await_ready(&push("signing"), Some(NOT_NEWER)).await;
    assert!(message(&held).contains("updatePolicy: Replace"), "{}", message(&held));
    site.lab.hsm("create after --from-literal k=1").await.says("on 2 tokens");

    touch_source(&site).await;
    site.lab.restart().await;
    site.lab.await_token("a", "Ready").await;
    site.lab.await_token("b", "Ready").await;
    await_silence(&site.lab).await;
    assert_eq!(
        [pushed_key(&site).await, site.value("orders-db", "password").await],
        ["renewed".into(), password]
    );
    assert!(
        site.rollouts().await.as_u64() <= rollouts.as_u64().map(|before| before.min(2)),
        "it rolled twice"
    );
    assert_eq!(["a", "b"].map(|serial| site.card(serial).counts().unwrap().rejected_pins()), [0, 0]);

    // With the token's value in the source, renewals flow again.
    site.set_source("renewed").await;
    site.await_all_ready().await;
    site.set_source("again").await;
    site.await_value("signing", "key", "again").await;
}

#[tokio::test]
async fn an_etcd_restore_under_a_running_manager_costs_no_value_and_no_try() {
    etcd_restore(true).await;
}

#[tokio::test]
async fn an_etcd_restore_while_the_manager_is_down_costs_no_value() {
    etcd_restore(false).await;
}

/// Carries a token, as the runbook says, to a cluster whose chart makes a new source.
async fn move_to_new_cluster(old: &Site, serial: &str, git_first: bool) -> Site {
    old.detach(serial).await;
    let new = Site::empty(&[serial]).await;
    std::fs::rename(old.lab.token(serial).in_drawer(), new.lab.token(serial).in_drawer()).unwrap();
    let install = async || {
        new.set_source("made by the chart").await;
        new.apply_git().await;
    };
    if git_first {
        install().await;
        new.lab.await_ready(&push("signing"), Some("TokenUnavailable")).await;
    }
    new.attach(serial).await;
    if !git_first {
        install().await;
    }
    eventually("the secrets follow the token", async || new.has_values_of(old).await).await;
    await_silence(&new.lab).await;
    assert!(new.has_values_of(old).await);
    assert_eq!(new.rollouts().await, 1);
    new.lab.await_ready(&push("signing"), Some(NOT_NEWER)).await;
    assert!(event_reasons(&new.lab, SHOP, "signing").await.contains(NOT_NEWER));
    new
}

#[tokio::test]
async fn a_new_cluster_takes_the_tokens_values_in_either_order() {
    let mut old = Site::running(&["a", "b"]).await;
    // Git still says 1.
    old.rotate("2").await;
    old.accept().await;
    old.lab.hsm("mirror sync").await.says("2 of 2");

    let mut new = move_to_new_cluster(&old, "a", true).await;
    new.lab.patch(&push("signing"), json!({"spec": {"updatePolicy": "IfNotExists"}})).await;
    new.accept().await;
    new.set_source("ignored").await;
    new.assert_recovered().await;
    new.lab.patch(&push("signing"), json!({"spec": {"updatePolicy": "Replace"}})).await;
    new.await_value("signing", "key", "ignored").await;
    drop(new);

    let mut new = move_to_new_cluster(&old, "b", false).await;
    new.annotate(&push("signing"), "force-sync", "now").await;
    new.await_value("signing", "key", "made by the chart").await;
    // A source that cannot be edited is renewed by making it anew.
    new.lab.delete(&secret(SHOP, "signing-source")).await;
    new.set_source("recreated").await;
    new.await_value("signing", "key", "recreated").await;
    eventually("an Event says so", async || {
        event_reasons(&new.lab, SHOP, "signing").await.contains("SourceReplaced")
    })
    .await;

    // A crash right after a push holds up no renewal.
    for value in ["one", "two", "three"] {
        new.lab.operator.kill();
        new.set_source(value).await;
        new.lab.restart().await;
        new.await_value("signing", "key", value).await;
    }
    old.assert_undisturbed().await;
}
