//! A blank, stale or foreign store changes no Secret.

use super::site::*;
use crate::support::*;

const OTHER_STORE: &str = "OtherStore";

#[tokio::test]
async fn a_deleted_operator_namespace_and_a_blank_spare_change_nothing() {
    let mut site = Site::running(&["a"]).await;
    site.detach("a").await;
    site.reinstall().await;
    site.attach_blank("spare").await;
    site.assert_undisturbed().await;
    site.lab.await_ready(&push("signing"), Some(OTHER_STORE)).await;

    site.attach("a").await;
    site.assert_recovered().await;
    site.lab.hsm("mirror sync").await.says("2 of 2");
    assert_eq!(site.lab.hsm("list -o json").await.json()["count"], 4, "nothing was a conflict");
}

#[tokio::test]
async fn another_store_replaces_a_secret_only_when_it_is_chosen() {
    let mut site = Site::running(&["a"]).await;
    site.back_up().await;
    site.detach("a").await;
    // A change that was made before the other store came does not choose it.
    site.annotate(&pull("adopted"), "force-sync", "early").await;
    site.lab.patch(&pull("adopted"), json!({"spec": {"syncInterval": 20}})).await;
    site.lab.await_ready(&pull("adopted"), Some("TokenUnavailable")).await;
    site.reinstall().await;
    site.attach_blank("other").await;
    for path in ["shared/ca", "ns/shop/adopted", ORDERS] {
        site.lab.hsm(&format!("create {path} --from-literal password=foreign")).await.says("created");
    }
    site.assert_undisturbed().await;
    // Nor does a resource choose by being new.
    site.lab.kubectl(&["-n", SHOP, "delete", "hsmsecret", "orders-db", "--cascade=orphan"]).await.unwrap();
    site.apply_git().await;
    for name in ["orders-db", "adopted", "company-ca"] {
        site.lab.await_ready(&pull(name), Some(OTHER_STORE)).await;
    }
    let restored = site.restore("").await;
    restored.fails("differ at 3 of the paths");
    site.lab.await_ready(&pull("signing"), None).await;
    site.assert_undisturbed().await;

    site.annotate(&pull("orders-db"), "force-sync", "now").await;
    site.await_value("orders-db", "password", "foreign").await;
    site.lab.patch(&pull("adopted"), json!({"spec": {"deviceRef": "lab"}})).await;
    site.lab.await_secret(SHOP, "adopted", &[("password", "foreign")]).await;
    site.lab.hsm("import --from-secret shop/company-ca --path shared/ca --replace").await.says("updated");
    site.lab.await_ready(&pull("company-ca"), None).await;
    assert_eq!(site.value("company-ca", "ca.crt").await, "the-ca");
}

#[tokio::test]
async fn without_the_pools_state_a_blank_token_joins_the_backups_store() {
    let mut site = Site::running(&["a"]).await;
    site.back_up().await;
    site.lab.hsm("update ns/shop/adopted --from-literal token=newer").await.says("updated");
    site.await_value("adopted", "token", "newer").await;
    site.accept().await;

    site.detach("a").await;
    site.reinstall().await;
    site.attach_blank("b").await;
    site.restore("").await.says("changed");
    site.assert_undisturbed().await;
    site.lab.await_ready(&pull("adopted"), Some("StaleToken")).await;
    site.lab.hsm("import --from-secret shop/adopted --path ns/shop/adopted").await.says("updated");
    site.assert_recovered().await;
    site.set_source("renewed").await;
    site.await_value("signing", "key", "renewed").await;
}

#[tokio::test]
async fn a_crash_right_after_a_write_leaves_the_other_token_stale() {
    let mut site = Site::running(&["a", "b"]).await;
    site.detach("b").await;
    // A save in the background would wait for half a second after the first write's.
    let mut version = Value::Null;
    for round in ["1", "2", "3"] {
        let reply = site.lab.admin.put("plain", json!({"k": round})).await.data(201);
        assert_eq!(reply["copies"], 1);
        assert!(reply["warnings"][0].as_str().is_some_and(|text| text.contains("token b")), "{reply}");
        version = reply["version"].clone();
    }
    site.lab.operator.kill();
    let state = site.lab.secret_data(&site.lab.namespace, "lab-pool-state").await.unwrap();
    let state: Value = serde_json::from_slice(&state["state.json"]).unwrap();
    let clock = version.as_str().unwrap().parse::<hsm_proto::Version>().unwrap().clock;
    assert_eq!(state["marks"]["clock"], clock, "the last write was acknowledged before its mark was saved");

    // The same for a value that reaches its Secret.
    site.lab.restart().await;
    site.attach("b").await;
    site.lab.hsm("mirror sync").await.says("2 of 2");
    site.detach("b").await;
    site.rotate("2").await;
    site.lab.operator.kill();
    let password = site.value("orders-db", "password").await;
    site.lab.token("a").unplug();
    site.lab.token("b").plug();
    site.lab.restart().await;
    site.lab.await_ready(&site.lab.pool(), Some("StaleToken")).await;
    await_silence(&site.lab).await;
    assert_eq!(site.lab.admin.get(&route_of(ORDERS)).await.status, 503);
    assert_eq!(site.value("orders-db", "password").await, password);
}
