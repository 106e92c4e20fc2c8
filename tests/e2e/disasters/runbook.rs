//! The procedures of docs/runbook.md that stay in one cluster, step by step.

use std::process::Command;

use strict_token::{Profile, StrictToken};

use super::site::*;
use crate::support::*;

#[tokio::test]
async fn tokens_are_added_replaced_given_a_new_pin_and_unblocked() {
    let site = Site::running_with(&["a"], &["a"]).await;
    let lab = &site.lab;

    // Add a spare.
    StrictToken::create(lab.token("spare").in_drawer(), PROFILE, "lab").unwrap();
    lab.token("spare").plug();
    lab.await_token("spare", "PendingApproval").await;
    lab.hsm("devices approve spare").await.says(r#"serials: ["a", "spare"]"#);
    lab.hsm("mirror sync").await.says("2 of 2 tokens hold every secret");
    site.assert_recovered().await;

    // Replace a dead token.
    site.detach("a").await;
    lab.patch(&lab.device(), json!({"spec": {"serials": ["spare"]}})).await;
    site.forget("a").await;
    site.assert_recovered().await;

    // Rotate the PIN.
    lab.hsm(&format!("rotate-pin --old-pin {} --new-pin 777777 --force", PROFILE.pin())).await.says("1 of 1");
    lab.apply(secret_with(&lab.namespace, "hsm-pin", &[("pin", "777777")])).await;
    site.assert_recovered().await;
    assert_eq!(site.card("spare").counts().unwrap().rejected_pins(), 0);

    // Unblock a locked token.
    site.card("spare").set_wrong_pins(3).unwrap();
    site.card("spare").replug().unwrap();
    lab.await_token("spare", "Locked").await;
    site.detach("spare").await;
    eventually("the SO PIN unblocks it", async || {
        let mut unblock = Command::new("pkcs11-tool");
        unblock.arg("--module").arg(strict_token::module_path().unwrap());
        unblock.args([
            "--login",
            "--login-type",
            "so",
            "--init-pin",
            "--so-pin",
            Profile::SO_PIN,
            "--new-pin",
            "777777",
        ]);
        unblock.env("SOFTHSM2_CONF", lab.token("spare").config());
        hsm_harness::run(unblock, b"").await
    })
    .await;
    site.attach("spare").await;
    site.assert_recovered().await;
}

#[tokio::test]
async fn a_backup_replaces_every_token_before_or_after_they_are_forgotten() {
    let site = Site::running(&["a"]).await;
    site.back_up().await;

    site.detach("a").await;
    site.attach_blank("b").await;
    site.forget("a").await;
    site.assert_undisturbed().await;
    site.restore("--dry-run").await.says("orders-db would be restored");
    site.restore("").await.says("orders-db restored");
    site.assert_recovered().await;

    site.detach("b").await;
    site.attach_blank("c").await;
    let restored = site.restore("").await;
    assert!(restored.says("4 secrets changed").remarks().contains("devices forget b"));
    site.forget("b").await;
    site.assert_recovered().await;
    assert_eq!(
        site.lab.hsm(&format!("get {ORDERS} --key password")).await.text(),
        site.value("orders-db", "password").await
    );
}

#[tokio::test]
async fn what_changed_after_the_backup_stays_live_until_a_person_chooses() {
    let mut site = Site::running(&["a"]).await;
    site.back_up().await;
    site.rotate("2").await;
    site.set_source("renewed").await;
    site.lab.hsm("update ns/shop/adopted --from-literal token=newer").await.says("updated");
    site.lab.hsm("update shared/ca --from-literal ca.crt=newer").await.says("updated");
    site.await_value("signing", "key", "renewed").await;
    site.accept().await;

    site.detach("a").await;
    site.attach_blank("b").await;
    site.forget("a").await;
    site.lab.await_ready(&push("signing"), None).await;
    let restored = site.restore("").await;
    assert!(restored.says("signing skipped: a newer").remarks().contains("later version of ns/shop/adopted"));
    for name in ["orders-db", "adopted", "company-ca"] {
        site.lab.await_ready(&pull(name), Some("StaleToken")).await;
    }
    site.assert_undisturbed().await;

    // Keep the live password.
    site.write_back("orders-db", "StaleToken").await;
    site.lab.await_ready(&pull("orders-db"), None).await;
    site.lab.await_ready(&push("orders-db"), None).await;
    site.assert_undisturbed().await;

    // Go back to the backup's values: one by writing it again, and then all by force.
    site.lab.hsm("update ns/shop/adopted --from-literal token=from-before").await.says("updated");
    site.await_value("adopted", "token", "from-before").await;
    site.restore("--force").await.says("shared/ca restored").says("adopted unchanged");
    site.await_value("company-ca", "ca.crt", "the-ca").await;
    site.await_all_ready().await;
}
