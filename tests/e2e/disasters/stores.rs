//! A blank, stale or foreign store changes no Secret.

use hsm_harness::ControlPlane;

use super::shop::*;
use crate::support::*;

const OTHER_STORE: &str = "OtherStore";

#[tokio::test]
async fn a_deleted_operator_namespace_and_a_blank_spare_change_nothing() {
    let plane = ControlPlane::start();
    let (mut f, baseline) = running(&plane, &["a"]).await;
    detach(&f, "a").await;
    reinstall(&mut f).await;
    attach_blank(&f, "spare").await;
    baseline.assert_undisturbed(&f).await;
    f.await_ready(&push("signing"), Some(OTHER_STORE)).await;

    attach(&f, "a").await;
    baseline.assert_recovered(&f).await;
    f.hsm("mirror sync").await.says("2 of 2");
    assert_eq!(f.hsm("list -o json").await.json()["count"], 4, "nothing was a conflict");
}

#[tokio::test]
async fn another_store_replaces_a_secret_only_when_it_is_chosen() {
    let plane = ControlPlane::start();
    let (mut f, baseline) = running(&plane, &["a"]).await;
    back_up(&f).await;
    detach(&f, "a").await;
    // A change that was made before the other store came does not choose it.
    annotate(&f, &pull("adopted"), "force-sync", "early").await;
    f.patch(&pull("adopted"), json!({"spec": {"syncInterval": 20}})).await;
    f.await_ready(&pull("adopted"), Some("TokenUnavailable")).await;
    reinstall(&mut f).await;
    attach_blank(&f, "other").await;
    for path in ["shared/ca", "ns/shop/adopted", ORDERS] {
        f.hsm(&format!("create {path} --from-literal password=foreign")).await.says("created");
    }
    baseline.assert_undisturbed(&f).await;
    // Nor does a resource choose by being new.
    f.kubectl(&["-n", SHOP, "delete", "hsmsecret", "orders-db", "--cascade=orphan"]).await.unwrap();
    apply_git(&f).await;
    for name in ["orders-db", "adopted", "company-ca"] {
        f.await_ready(&pull(name), Some(OTHER_STORE)).await;
    }
    let restored = restore(&f, "").await;
    restored.fails("differ at 3 of the paths");
    f.await_ready(&pull("signing"), None).await;
    baseline.assert_undisturbed(&f).await;

    annotate(&f, &pull("orders-db"), "force-sync", "now").await;
    await_value(&f, "orders-db", "password", "foreign").await;
    f.patch(&pull("adopted"), json!({"spec": {"deviceRef": "lab"}})).await;
    f.await_secret(SHOP, "adopted", &[("password", "foreign")]).await;
    f.hsm("import --from-secret shop/company-ca --path shared/ca --replace").await.says("updated");
    f.await_ready(&pull("company-ca"), None).await;
    assert_eq!(live_value(&f, "company-ca", "ca.crt").await, "the-ca");
}

#[tokio::test]
async fn without_the_pools_state_a_blank_token_joins_the_backups_store() {
    let plane = ControlPlane::start();
    let (mut f, _) = running(&plane, &["a"]).await;
    back_up(&f).await;
    f.hsm("update ns/shop/adopted --from-literal token=newer").await.says("updated");
    await_value(&f, "adopted", "token", "newer").await;
    let baseline = Baseline::take(&f).await;

    detach(&f, "a").await;
    reinstall(&mut f).await;
    attach_blank(&f, "b").await;
    restore(&f, "").await.says("changed");
    baseline.assert_undisturbed(&f).await;
    f.await_ready(&pull("adopted"), Some("StaleToken")).await;
    f.hsm("import --from-secret shop/adopted --path ns/shop/adopted").await.says("updated");
    baseline.assert_recovered(&f).await;
    set_source(&f, "renewed").await;
    await_value(&f, "signing", "key", "renewed").await;
}

#[tokio::test]
async fn a_crash_right_after_a_write_leaves_the_other_token_stale() {
    let plane = ControlPlane::start();
    let (mut f, _) = running(&plane, &["a", "b"]).await;
    detach(&f, "b").await;
    // A save in the background would wait for half a second after the first write's.
    let mut version = Value::Null;
    for round in ["1", "2", "3"] {
        let reply = f.admin.put("plain", json!({"k": round})).await.data(201);
        assert_eq!(reply["copies"], 1);
        assert!(reply["warnings"][0].as_str().is_some_and(|text| text.contains("token b")), "{reply}");
        version = reply["version"].clone();
    }
    f.operator.kill();
    let state = f.secret_data(&f.namespace, "lab-pool-state").await.unwrap();
    let state: Value = serde_json::from_slice(&state["state.json"]).unwrap();
    let clock = version.as_str().unwrap().parse::<hsm_proto::Version>().unwrap().clock;
    assert_eq!(state["marks"]["clock"], clock, "the last write was acknowledged before its mark was saved");

    // The same for a value that reaches its Secret.
    f.restart().await;
    attach(&f, "b").await;
    f.hsm("mirror sync").await.says("2 of 2");
    detach(&f, "b").await;
    rotate(&f, "2").await;
    f.operator.kill();
    let password = live_value(&f, "orders-db", "password").await;
    f.token("a").unplug();
    f.token("b").plug();
    f.restart().await;
    f.await_ready(&f.pool(), Some("StaleToken")).await;
    await_silence(&f).await;
    assert_eq!(f.admin.get(&route_of(ORDERS)).await.status, 503);
    assert_eq!(live_value(&f, "orders-db", "password").await, password);
}
