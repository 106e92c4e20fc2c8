//! The procedures of docs/runbook.md that stay in one cluster, step by step.

use std::process::Command;

use hsm_harness::ControlPlane;
use strict_token::{Profile, StrictToken};

use super::shop::*;
use crate::support::*;

#[tokio::test]
async fn tokens_are_added_replaced_given_a_new_pin_and_unblocked() {
    let plane = ControlPlane::start();
    let (f, baseline) = running_with(&plane, &["a"], &["a"]).await;

    // Add a spare.
    StrictToken::create(f.token("spare").in_drawer(), PROFILE, "lab").unwrap();
    f.token("spare").plug();
    f.await_token("spare", "PendingApproval").await;
    f.hsm("devices approve spare").await.says(r#"serials: ["a", "spare"]"#);
    f.hsm("mirror sync").await.says("2 of 2 tokens hold every secret");
    baseline.assert_recovered(&f).await;

    // Replace a dead token.
    detach(&f, "a").await;
    f.patch(&f.device(), json!({"spec": {"serials": ["spare"]}})).await;
    forget(&f, "a").await;
    baseline.assert_recovered(&f).await;

    // Rotate the PIN.
    f.hsm(&format!("rotate-pin --old-pin {} --new-pin 777777 --force", Profile::PIN)).await.says("1 of 1");
    f.apply(secret_with(&f.namespace, "hsm-pin", &[("pin", "777777")])).await;
    baseline.assert_recovered(&f).await;
    assert_eq!(card(&f, "spare").counts().unwrap().rejected_pins(), 0);

    // Unblock a locked token.
    card(&f, "spare").set_wrong_pins(3).unwrap();
    card(&f, "spare").replug().unwrap();
    f.await_token("spare", "Locked").await;
    detach(&f, "spare").await;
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
        unblock.env("SOFTHSM2_CONF", f.token("spare").config());
        hsm_harness::run(unblock, b"").await
    })
    .await;
    attach(&f, "spare").await;
    baseline.assert_recovered(&f).await;
}

#[tokio::test]
async fn a_backup_replaces_every_token_before_or_after_they_are_forgotten() {
    let plane = ControlPlane::start();
    let (f, baseline) = running(&plane, &["a"]).await;
    back_up(&f).await;

    detach(&f, "a").await;
    attach_blank(&f, "b").await;
    forget(&f, "a").await;
    baseline.assert_undisturbed(&f).await;
    restore(&f, "--dry-run").await.says("orders-db would be restored");
    restore(&f, "").await.says("orders-db restored");
    baseline.assert_recovered(&f).await;

    detach(&f, "b").await;
    attach_blank(&f, "c").await;
    let restored = restore(&f, "").await;
    assert!(restored.says("4 secrets changed").remarks().contains("devices forget b"));
    forget(&f, "b").await;
    baseline.assert_recovered(&f).await;
    assert_eq!(
        f.hsm(&format!("get {ORDERS} --key password")).await.text(),
        live_value(&f, "orders-db", "password").await
    );
}

#[tokio::test]
async fn what_changed_after_the_backup_stays_live_until_a_person_chooses() {
    let plane = ControlPlane::start();
    let (f, _) = running(&plane, &["a"]).await;
    back_up(&f).await;
    rotate(&f, "2").await;
    set_source(&f, "renewed").await;
    f.hsm("update ns/shop/adopted --from-literal token=newer").await.says("updated");
    f.hsm("update shared/ca --from-literal ca.crt=newer").await.says("updated");
    await_value(&f, "signing", "key", "renewed").await;
    let baseline = Baseline::take(&f).await;

    detach(&f, "a").await;
    attach_blank(&f, "b").await;
    forget(&f, "a").await;
    f.await_ready(&push("signing"), None).await;
    let restored = restore(&f, "").await;
    assert!(restored.says("signing skipped: a newer").remarks().contains("later version of ns/shop/adopted"));
    for name in ["orders-db", "adopted", "company-ca"] {
        f.await_ready(&pull(name), Some("StaleToken")).await;
    }
    baseline.assert_undisturbed(&f).await;

    // Keep the live password.
    write_back(&f, "orders-db", "StaleToken").await;
    f.await_ready(&pull("orders-db"), None).await;
    f.await_ready(&push("orders-db"), None).await;
    baseline.assert_undisturbed(&f).await;

    // Go back to the backup's values: one by writing it again, and then all by force.
    f.hsm("update ns/shop/adopted --from-literal token=from-before").await.says("updated");
    await_value(&f, "adopted", "token", "from-before").await;
    restore(&f, "--force").await.says("shared/ca restored").says("adopted unchanged");
    await_value(&f, "company-ca", "ca.crt", "the-ca").await;
    await_all_ready(&f).await;
}
