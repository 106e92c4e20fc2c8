//! What looks blank, and must not be initialised unasked or at all.

use hsm_harness::stays;

use super::*;
use crate::support::{A_WHILE, Run};

async fn auto_provisioning(builder: FixtureBuilder) -> Fixture {
    let path = format!("{}:{}", strict_token::tools_directory().display(), std::env::var("PATH").unwrap());
    let builder =
        builder.device_field("serials", json!(["a"])).device_field("pkcs11.autoProvision", json!(true));
    builder.env("PATH", path).start().await
}

#[tokio::test]
async fn a_go_written_card_that_opensc_misreads_is_provisioned_by_no_route() {
    let (builder, tokens) = strict(&["a"]).await;
    tokens[0].plant("x/k", "hsm-secrets-operator", b"only copy").unwrap();
    tokens[0].set_faults(|faults| faults.failed_binds = u32::MAX).unwrap();
    let f = auto_provisioning(builder).await;
    let message = f.await_state("a", "TokenUnavailable").await["message"].take();
    assert_mentions(&message, "it has a PIN");
    assert!(!message.to_string().contains(" init"), "{message}");
    f.hsm("devices init a").await.fails("it has a PIN");

    tokens[0].set_faults(|faults| faults.failed_binds = 0).unwrap();
    f.await_state("a", "Ready").await;
    assert_eq!(f.value("x").await, "only copy");
}

#[tokio::test]
async fn a_serial_that_has_opened_is_initialised_only_by_a_person() {
    // It is never written to, so it has no token id to be known by.
    let (builder, _) = strict(&["a"]).await;
    let mut f = auto_provisioning(builder).await;
    f.await_state("a", "Ready").await;
    f.unplug(&["a"]).await;
    Run::of(f.plugin("devices forget a"), b"a\n").await.says("forgotten");
    f.await_saved().await;
    f.restart().await;

    let drawer = tempfile::tempdir_in(f.token("a").in_drawer().parent().unwrap()).unwrap();
    StrictToken::create_blank(drawer.path().join("a"), STRICT).unwrap();
    std::fs::rename(drawer.path().join("a"), f.token("a").path()).unwrap();
    assert_mentions(&f.await_state("a", "Uninitialized").await["message"], "bring that one back");
    f.hsm("devices approve a").await.says("Uninitialized");
    let is_left_alone = async || !f.token("a").path().join("strict.sc-hsm-tool").exists();
    stays(A_WHILE, "it is not initialised", is_left_alone).await;
    f.await_state("a", "Uninitialized").await;
    f.hsm("devices init a").await.says("SO PIN is in");
    f.await_state("a", "Ready").await;
}
