//! A password that was generated is not generated again unless a person asks.

use super::site::*;

const MISSING: &str = "GeneratedKeyMissing";

async fn generations(site: &Site) -> i32 {
    let events = site.lab.events(SHOP, "orders-db").await;
    let generated = events.iter().filter(|event| event.reason.as_deref() == Some("Generated"));
    generated.map(|event| event.series.as_ref().and_then(|series| series.count).unwrap_or(1)).sum()
}

#[tokio::test]
async fn a_password_that_only_a_dead_token_held_is_kept_in_its_secret() {
    let mut site = Site::empty(&["*"]).await;
    site.attach_blank("a").await;
    site.attach_blank("spare").await;
    site.lab.hsm("create shared/ca --from-literal ca.crt=the-ca").await.says("on 2 tokens");
    site.lab.hsm("create ns/shop/adopted --from-literal token=1").await.says("on 2 tokens");
    site.detach("spare").await;
    site.set_source("first").await;
    site.apply_git().await;
    site.accept().await;

    site.detach("a").await;
    site.attach("spare").await;
    site.forget("a").await;
    site.assert_undisturbed().await;
    site.write_back("orders-db", MISSING).await;
    site.assert_recovered().await;
    assert_eq!(generations(&site).await, 1);
    // It is the push's own again.
    site.rotate("2").await;
}

#[tokio::test]
async fn a_deleted_or_renamed_password_waits_for_a_new_request() {
    let mut site = Site::running(&["a"]).await;
    site.lab.hsm(&format!("rename-key {ORDERS} password pw")).await.text();
    site.assert_undisturbed().await;
    site.lab.await_ready(&push("orders-db"), Some(MISSING)).await;
    site.lab.hsm(&format!("rename-key {ORDERS} pw password")).await.text();
    site.assert_recovered().await;

    site.lab.hsm(&format!("delete {ORDERS} --force")).await.says("Deleted");
    site.lab.await_ready(&push("orders-db"), Some(MISSING)).await;
    // Without its status, and with an annotation that it cannot tell from an answered one.
    site.lab.delete(&push("orders-db")).await;
    site.apply_git().await;
    site.lab.await_ready(&push("orders-db"), Some(MISSING)).await;
    site.lab.restart().await;
    site.assert_undisturbed().await;

    site.rotate("2").await;
    site.await_all_ready().await;
    assert_eq!(generations(&site).await, 2);
}

#[tokio::test]
async fn a_request_that_git_brings_back_is_not_answered_again() {
    let mut site = Site::running(&["a"]).await;
    site.rotate("2").await;
    site.accept().await;
    site.apply_git().await;
    site.assert_recovered().await;
    // The token alone remembers it.
    site.lab.delete(&push("orders-db")).await;
    site.apply_git().await;
    site.assert_recovered().await;
    assert_eq!(generations(&site).await, 2);
}
