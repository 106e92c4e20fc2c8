//! The cluster is lost, and the tokens are not: an etcd restore, and a new cluster.

use hsm_harness::ControlPlane;

use super::shop::*;
use crate::support::*;

const NOT_NEWER: &str = "SourceNotNewer";

async fn pushed_key(f: &Fixture) -> String {
    f.hsm("get ns/shop/signing --key key").await.text()
}

/// Once revisions have caught up, a change to the old source's metadata must not pass for a renewal.
async fn touch_source(f: &Fixture) {
    for _ in 0..100 {
        let touch = annotations(json!({"touched": hsm_harness::unique_name("at")}));
        f.patch(&secret(SHOP, "signing-source"), touch).await;
    }
}

async fn etcd_restore(manager_runs: bool) {
    let plane = ControlPlane::start();
    let (mut f, _) = running(&plane, &["a", "b"]).await;
    plane.snapshot_etcd();
    rotate(&f, "2").await;
    // The restore brings the old value back, and that is no request.
    annotate(&f, &push("signing"), "force-sync", "since the snapshot").await;
    set_source(&f, "renewed").await;
    await_value(&f, "signing", "key", "renewed").await;
    Baseline::take(&f).await;
    let (password, rolled) = (live_value(&f, "orders-db", "password").await, rollouts(&f).await);
    if manager_runs {
        let rotate_pin =
            format!("rotate-pin --old-pin {} --new-pin 777777 --force", strict_token::Profile::PIN);
        f.hsm(&rotate_pin).await.says("2 of 2");
    } else {
        f.operator.kill();
    }

    plane.restore_etcd();
    if !manager_runs {
        touch_source(&f).await;
        f.restart().await;
    }
    // The restore took the Secrets back, and the tokens bring them forward again.
    await_value(&f, "orders-db", "password", &password).await;
    await_value(&f, "signing", "key", "renewed").await;
    eventually("pods that began with the snapshot's values are replaced", async || rollouts(&f).await == 2)
        .await;
    let held = f.await_ready(&push("signing"), Some(NOT_NEWER)).await;
    assert!(message(&held).contains("updatePolicy: Replace"), "{}", message(&held));
    f.hsm("create after --from-literal k=1").await.says("on 2 tokens");

    touch_source(&f).await;
    f.restart().await;
    f.await_token("a", "Ready").await;
    f.await_token("b", "Ready").await;
    await_silence(&f).await;
    assert_eq!(
        [pushed_key(&f).await, live_value(&f, "orders-db", "password").await],
        ["renewed".into(), password]
    );
    assert!(rollouts(&f).await.as_u64() <= rolled.as_u64().map(|before| before.min(2)), "it rolled twice");
    assert_eq!(["a", "b"].map(|serial| card(&f, serial).counts().unwrap().rejected_pins()), [0, 0]);

    // With the token's value in the source, renewals flow again.
    set_source(&f, "renewed").await;
    await_all_ready(&f).await;
    set_source(&f, "again").await;
    await_value(&f, "signing", "key", "again").await;
}

#[tokio::test]
async fn an_etcd_restore_under_a_running_manager_costs_no_value_and_no_try() {
    etcd_restore(true).await;
}

#[tokio::test]
async fn an_etcd_restore_while_the_manager_is_down_costs_no_value() {
    etcd_restore(false).await;
}

/// Takes a snapshot in which the manager may not list one resource, so that this watch alone stays down after a
/// restore. Returns the role, and the patch that gives the right back.
async fn snapshot_without(f: &Fixture, plane: &ControlPlane, resource: &str) -> (Value, Value) {
    let name = format!("{}-manager-manager-role", f.namespace);
    let role = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": name}});
    let rules = f.get(&role).await.unwrap()["rules"].take();
    let mut fewer = rules.clone();
    for rule in fewer.as_array_mut().unwrap() {
        rule["resources"].as_array_mut().unwrap().retain(|other| other != resource);
    }
    fewer.as_array_mut().unwrap().retain(|rule| rule["resources"] != json!([]));
    let verbs = ["get", "create", "update", "patch", "delete"];
    fewer.as_array_mut().unwrap().push(json!({"apiGroups": ["*"], "resources": [resource], "verbs": verbs}));
    f.patch(&role, json!({"rules": fewer})).await;
    plane.snapshot_etcd();
    let rights = json!({"rules": rules});
    f.patch(&role, rights.clone()).await;
    (role, rights)
}

#[tokio::test]
async fn after_an_etcd_restore_a_restart_waits_for_the_watch_of_secrets() {
    let plane = ControlPlane::start();
    let (f, _) = running(&plane, &["a"]).await;
    let (role, rights) = snapshot_without(&f, &plane, "secrets").await;
    rotate(&f, "2").await;
    await_silence(&f).await;
    let password = live_value(&f, "orders-db", "password").await;

    plane.restore_etcd();
    eventually("the watch of Deployments is back", async || {
        !f.admin.get("debug/actors?unhealthy=true").await.data(200).to_string().contains("watch/deployments")
    })
    .await;
    stays(A_WHILE * 2, "no pod starts with the snapshot's values", async || rollouts(&f).await == 1).await;
    f.patch(&role, rights).await;
    await_value(&f, "orders-db", "password", &password).await;
    eventually("the pods are replaced", async || rollouts(&f).await.as_u64() > Some(1)).await;
}

#[tokio::test]
async fn after_an_etcd_restore_a_push_waits_for_its_own_watch() {
    let plane = ControlPlane::start();
    let (f, _) = running(&plane, &["a"]).await;
    let (role, rights) = snapshot_without(&f, &plane, "hsmpushsecrets").await;
    touch_source(&f).await;
    set_source(&f, "renewed").await;
    await_value(&f, "signing", "key", "renewed").await;
    await_silence(&f).await;

    plane.restore_etcd();
    await_value(&f, "signing", "key", "renewed").await;
    // Twice, so that its revision passes the one that was pushed.
    touch_source(&f).await;
    touch_source(&f).await;
    stays(A_WHILE, "the token keeps the renewal", async || pushed_key(&f).await == "renewed").await;
    f.patch(&role, rights).await;
    f.await_ready(&push("signing"), Some(NOT_NEWER)).await;
    assert_eq!(pushed_key(&f).await, "renewed");
}

/// Carries a token, as the runbook says, to a cluster whose chart makes a new source.
async fn move_to_new_cluster(old: &Fixture, plane: &ControlPlane, serial: &str, git_first: bool) -> Fixture {
    detach(old, serial).await;
    let new = empty(plane, &[serial]).await;
    std::fs::rename(old.token(serial).in_drawer(), new.token(serial).in_drawer()).unwrap();
    let install = async || {
        set_source(&new, "made by the chart").await;
        apply_git(&new).await;
    };
    if git_first {
        install().await;
        new.await_ready(&push("signing"), Some("TokenUnavailable")).await;
    }
    attach(&new, serial).await;
    if !git_first {
        install().await;
    }
    eventually("the secrets follow the token", async || same_values(&new, old).await).await;
    await_silence(&new).await;
    assert!(same_values(&new, old).await);
    assert_eq!(rollouts(&new).await, 1);
    new.await_ready(&push("signing"), Some(NOT_NEWER)).await;
    assert!(event_reasons(&new, SHOP, "signing").await.contains(NOT_NEWER));
    new
}

#[tokio::test]
async fn a_new_cluster_takes_the_tokens_values_in_either_order() {
    let old_plane = ControlPlane::start();
    let (old, _) = running(&old_plane, &["a", "b"]).await;
    // Git still says 1.
    rotate(&old, "2").await;
    let old_baseline = Baseline::take(&old).await;
    old.hsm("mirror sync").await.says("2 of 2");

    let plane = ControlPlane::start();
    let new = move_to_new_cluster(&old, &plane, "a", true).await;
    new.patch(&push("signing"), json!({"spec": {"updatePolicy": "IfNotExists"}})).await;
    let baseline = Baseline::take(&new).await;
    set_source(&new, "ignored").await;
    baseline.assert_recovered(&new).await;
    new.patch(&push("signing"), json!({"spec": {"updatePolicy": "Replace"}})).await;
    await_value(&new, "signing", "key", "ignored").await;
    drop((baseline, new, plane));

    let plane = ControlPlane::start();
    let mut new = move_to_new_cluster(&old, &plane, "b", false).await;
    annotate(&new, &push("signing"), "force-sync", "now").await;
    await_value(&new, "signing", "key", "made by the chart").await;
    // A source that cannot be edited is renewed by making it anew.
    new.delete(&secret(SHOP, "signing-source")).await;
    set_source(&new, "recreated").await;
    await_value(&new, "signing", "key", "recreated").await;
    eventually("an Event says so", async || {
        event_reasons(&new, SHOP, "signing").await.contains("SourceReplaced")
    })
    .await;

    // A crash right after a push holds up no renewal.
    for value in ["one", "two", "three"] {
        new.operator.kill();
        set_source(&new, value).await;
        new.restart().await;
        await_value(&new, "signing", "key", value).await;
    }
    old_baseline.assert_undisturbed(&old).await;
}
