//! A node's TPM beside a token, through each way of losing its pages.

use std::{fs, path::Path};

use hsm_harness::{Fixture, Swtpm, TPM_PIN, condition};

use crate::support::*;

const TPM: &str = "tpm-localhost";

async fn await_words(f: &Fixture, state: &str, words: &str) {
    eventually(words, async || {
        let token = f.await_token(TPM, state).await;
        if token["message"].to_string().contains(words) { Ok(()) } else { Err(token) }
    })
    .await;
}

async fn await_mirrored(f: &Fixture) {
    f.await_token("token-a", "Ready").await;
    eventually("the TPM is in sync", async || f.await_token(TPM, "Ready").await["inSync"] == true).await;
}

/// Both tokens get it, and then the TPM alone serves it.
async fn change(f: &Fixture, password: &str) {
    await_mirrored(f).await;
    store(f, &own(f, "db"), &[("password", password)]).await;
    f.await_secret(f.tenant(), "db", &[("password", password)]).await;
    await_mirrored(f).await;
}

async fn unplug(f: &Fixture) {
    f.token("token-a").unplug();
    f.await_token("token-a", "Lost").await;
}

fn copy(from: &Path, to: &Path) {
    assert!(std::process::Command::new("cp").arg("-a").args([from, to]).status().unwrap().success());
}

#[tokio::test]
async fn a_tpm_mirrors_a_token_and_is_healed_from_it_after_each_loss() {
    let (tpm, disk) = (Swtpm::start(), tempfile::tempdir().unwrap());
    let [pages, older] = ["pages", "older"].map(|name| disk.path().join(name));
    let builder = prepare().await.device_field("serials", json!(["token-a", TPM]));
    let mut f =
        builder.device_field("tpm", json!({"tcti": tpm.tcti(), "pagesDir": pages})).start_ready().await;
    await_words(&f, "Uninitialized", "too weak for a TPM").await;
    f.hsm(&format!("rotate-pin --force --old-pin {} --new-pin {TPM_PIN}", hsm_harness::PIN)).await.text();
    f.hsm_secret(f.tenant(), "db", json!({})).await;
    change(&f, "first").await;

    let losses: [(&str, &dyn Fn()); 2] = [
        ("directory is missing", &|| fs::rename(&pages, disk.path().join("gone")).unwrap()),
        ("has been cleared", &|| _ = tpm.tools("tpm2_clear")),
    ];
    for (name, lose) in losses {
        lose();
        await_words(&f, "Unusable", name).await;
        f.hsm(&format!("devices init {TPM}")).await.says("has the pool's PIN").hides("SO PIN");
        change(&f, name).await;
    }

    copy(&pages, &older);
    change(&f, "newest").await;
    unplug(&f).await;
    assert_eq!(f.hsm(&format!("get {} --key password", own(&f, "db"))).await.text(), "newest");
    fs::rename(&pages, disk.path().join("newest")).and_then(|()| fs::rename(&older, &pages)).unwrap();
    await_words(&f, "Damaged", "was rolled back").await;
    let db = resource("HSMSecret", f.tenant(), "db");
    f.await_ready(&db, Some("StaleToken")).await;

    // A pool that has lost its own marks learns it from the TPM.
    f.operator.terminate().await;
    f.delete(&secret(&f.namespace, "lab-pool-state")).await;
    f.apply(secret_with(&f.namespace, "hsm-pin", &[("pin", TPM_PIN)])).await;
    f.restart().await;
    eventually("the read is refused", async || {
        f.hsm(&format!("get {} --key password", own(&f, "db"))).await.remarks().contains("have missed writes")
    })
    .await;
    assert_eq!(f.secret_data(f.tenant(), "db").await.unwrap()["password"], b"newest");

    f.token("token-a").plug();
    await_mirrored(&f).await;
    unplug(&f).await;
    assert_eq!(f.hsm(&format!("get {} --key password", own(&f, "db"))).await.text(), "newest");
    f.hsm("devices forget token-a --force").await.text();
    f.patch(&f.device(), json!({"spec": {"serials": [TPM]}})).await;
    eventually("one TPM and no backup is Degraded", async || {
        let degraded = condition(&f.get(&f.device()).await.unwrap(), "Degraded").clone();
        if degraded["reason"] == "OneCopyNoBackup" { Ok(()) } else { Err(degraded) }
    })
    .await;
    assert_eq!(tpm.lockout_counter(), 0);
}
