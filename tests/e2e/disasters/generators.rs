//! A password that was generated is not generated again unless a person asks.

use hsm_harness::{ControlPlane, Fixture};

use super::shop::*;

const MISSING: &str = "GeneratedKeyMissing";

async fn generations(f: &Fixture) -> i32 {
    let events = f.events(SHOP, "orders-db").await;
    let generated = events.iter().filter(|event| event.reason.as_deref() == Some("Generated"));
    generated.map(|event| event.series.as_ref().and_then(|series| series.count).unwrap_or(1)).sum()
}

#[tokio::test]
async fn a_password_that_only_a_dead_token_held_is_kept_in_its_secret() {
    let plane = ControlPlane::start();
    let f = empty(&plane, &["*"]).await;
    attach_blank(&f, "a").await;
    attach_blank(&f, "spare").await;
    f.hsm("create shared/ca --from-literal ca.crt=the-ca").await.says("on 2 tokens");
    f.hsm("create ns/shop/adopted --from-literal token=1").await.says("on 2 tokens");
    detach(&f, "spare").await;
    set_source(&f, "first").await;
    apply_git(&f).await;
    let baseline = Baseline::take(&f).await;

    detach(&f, "a").await;
    attach(&f, "spare").await;
    forget(&f, "a").await;
    baseline.assert_undisturbed(&f).await;
    write_back(&f, "orders-db", MISSING).await;
    baseline.assert_recovered(&f).await;
    assert_eq!(generations(&f).await, 1);
    // It is the push's own again.
    rotate(&f, "2").await;
}

#[tokio::test]
async fn a_deleted_or_renamed_password_waits_for_a_new_request() {
    let plane = ControlPlane::start();
    let (mut f, baseline) = running(&plane, &["a"]).await;
    f.hsm(&format!("rename-key {ORDERS} password pw")).await.text();
    baseline.assert_undisturbed(&f).await;
    f.await_ready(&push("orders-db"), Some(MISSING)).await;
    f.hsm(&format!("rename-key {ORDERS} pw password")).await.text();
    baseline.assert_recovered(&f).await;

    f.hsm(&format!("delete {ORDERS} --force")).await.says("Deleted");
    f.await_ready(&push("orders-db"), Some(MISSING)).await;
    // Without its status, and with an annotation that it cannot tell from an answered one.
    f.delete(&push("orders-db")).await;
    apply_git(&f).await;
    f.await_ready(&push("orders-db"), Some(MISSING)).await;
    f.restart().await;
    baseline.assert_undisturbed(&f).await;

    rotate(&f, "2").await;
    await_all_ready(&f).await;
    assert_eq!(generations(&f).await, 2);
}

#[tokio::test]
async fn a_request_that_git_brings_back_is_not_answered_again() {
    let plane = ControlPlane::start();
    let (f, _) = running(&plane, &["a"]).await;
    rotate(&f, "2").await;
    let baseline = Baseline::take(&f).await;
    apply_git(&f).await;
    baseline.assert_recovered(&f).await;
    // The token alone remembers it.
    f.delete(&push("orders-db")).await;
    apply_git(&f).await;
    baseline.assert_recovered(&f).await;
    assert_eq!(generations(&f).await, 2);
}
