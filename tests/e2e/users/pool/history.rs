//! Undoing a mistake: through the plugin and the API, beside pushes, and across mirrors.

use hsm_harness::{resource, stays};
use reqwest::Method;

use super::*;
use crate::support::{A_WHILE, Reply, VALUES, secret_with, with};

async fn value_at(f: &Fixture, path: &str, version: &str) -> String {
    f.hsm(&format!("get {path} --key k --version {version}")).await.text()
}

#[tokio::test]
async fn a_mistake_is_seen_compared_and_undone() {
    let mut builder = Fixture::prepare(OPERATOR, &["a"]).await;
    builder.add_tenant().await;
    let f = builder.start_ready().await;
    each_route_keeps_what_it_replaces(&f).await;
    a_namespace_sees_and_undoes_only_its_own(&f).await;
    a_push_does_not_revert_a_rollback(&f).await;

    f.patch(&f.device(), json!({"spec": {"history": {"versions": 1}}})).await;
    let mut round = 0..;
    eventually("one earlier version is kept", async || {
        f.write("db", &format!("{:?}", round.next())).await;
        history(&f, "db", "state").await == ["current", "kept"]
    })
    .await;
}

async fn each_route_keeps_what_it_replaces(f: &Fixture) {
    f.hsm("create db --from-literal k=first-value --from-literal user=admin").await.says("created");
    f.sync("db").await;
    let original = [("k", "first-value"), ("user", "admin")];
    f.file("db.json", r#"{"db": {"k": "imported"}}"#);
    for line in [
        "update db --from-literal k=typo",
        "import db.json",
        "delete db --key k --force",
        "rename-key db k l",
    ] {
        f.hsm(line).await.text();
        f.hsm("rollback db").await.says("Changed: k");
        f.await_secret(&f.namespace, "db", &original).await;
    }
    f.write("db", "by-rest").await;
    f.await_value("db", "by-rest").await;
    f.hsm("diff db").await.says("~ k\n  - user").hides("first-value");
    f.hsm("diff db --show-values").await.says(r#"~ k: "first-value" -> "by-rest""#);
    f.hsm("rollback db --key user").await.says("Changed: user");
    let versions = history(f, "db", "version").await;
    assert_eq!(value_at(f, "db", &versions[2]).await, "first-value");
    f.hsm(&format!("get db --version {}", versions[1])).await.says("Keys:").hides("by-rest");
    f.hsm(&format!("diff db {} {}", versions[2], versions[0])).await.says("~ k");
    f.hsm(&format!("rollback db --to {}", versions[0])).await.says("nothing was written");
    f.hsm("get db --version 1-1").await.fails("has no version");
    let stale = f.admin.request(Method::POST, "hsm/history/db/rollback").header("If-Match", &versions[1]);
    Reply::to(stale).await.refused(412, "precondition_failed");

    f.hsm("delete db --force").await.text();
    f.hsm("list --deleted").await.says("db");
    f.hsm("get db").await.fails("rollback db");
    f.hsm("rollback db").await.says("Rolled db back");
    f.hsm("list --deleted").await.says("No secrets");
    f.await_secret(&f.namespace, "db", &[("k", "by-rest"), ("user", "admin")]).await;

    // The administrator's kubeconfig has a certificate, so the plugin acts through the shared account.
    let own_name =
        f.kubectl(&["auth", "whoami", "-o", "jsonpath={.status.userInfo.username}"]).await.unwrap();
    let author = format!("user {own_name:?} via {}/kubectl-hsm", f.namespace);
    f.hsm("history db").await.says(&author).says("k,user").hides("by-rest");
    let audited =
        format!("who={author} path=db version={} changed=k,user", history(f, "db", "version").await[0]);
    assert!(f.operator.log().contains(&audited), "{audited}");
}

async fn a_namespace_sees_and_undoes_only_its_own(f: &Fixture) {
    let [own, other] = [0, 1].map(|index| format!("ns/{}/x", f.tenants[index]));
    for (path, value) in [(&own, "1"), (&other, "1"), (&own, "2"), (&other, "2")] {
        f.write(path, value).await;
    }
    let (user, route) = (f.caller(f.tenant()).await, format!("hsm/history/{}", own.replace('/', "%2F")));
    let roll_back = async || user.send(Method::POST, &format!("{route}/rollback"), json!({})).await;
    user.grant(f, Some(f.tenant()), json!({"resources": [VALUES], "verbs": ["list", "update"]})).await;
    for refused in [user.get(&route).await, user.get("hsm/history").await, roll_back().await] {
        refused.refused(403, "forbidden");
    }
    user.grant(f, Some(f.tenant()), json!({"resources": [VALUES], "verbs": ["get"]})).await;
    roll_back().await.data(200);
    let changes = user.get("hsm/history").await.data(200)["versions"].take();
    assert_eq!(Vec::from_iter(changes.as_array().unwrap().iter().map(|change| &change["path"])), [&own; 3]);
    user.send(Method::DELETE, &route, Value::Null).await.refused(403, "forbidden");
    // A version of another path is no way to it.
    let foreign = &history(f, &other, "version").await[1];
    user.get(&format!("{}?version={foreign}", route_of(&own))).await.refused(404, "version_not_found");
    f.hsm("history --limit 2").await.says(&own).says(&other).hides(" db ");
}

async fn a_push_does_not_revert_a_rollback(f: &Fixture) {
    let source = async |value| f.apply(secret_with(f.tenant(), "source", &[("k", value)])).await;
    let spec = json!({"push": {"secret": {"secretName": "source"}}, "updatePolicy": "Replace", "resyncInterval": "100ms"});
    let (push, path) = (
        f.apply(with(resource("HSMPushSecret", f.tenant(), "copied"), "spec", spec)).await,
        format!("ns/{}/copied", f.tenant()),
    );
    let await_stored = async |value: &str| {
        eventually(value, async || f.hsm(&format!("get {path} --key k")).await.0.stdout == value.as_bytes())
            .await
    };
    for value in ["good", "bad"] {
        source(value).await;
        await_stored(value).await;
    }
    assert!(
        f.hsm(&format!("rollback {path}"))
            .await
            .says("Rolled")
            .remarks()
            .contains("holds while its source differs")
    );
    f.await_ready(&push, Some("RolledBack")).await;
    stays(A_WHILE, "the rollback stands", async || f.value(&path).await == "good").await;
    assert_eq!(history(f, &path, "author").await[1], format!("HSMPushSecret {}/copied", f.tenant()));

    source("good").await;
    f.await_ready(&push, None).await;
    source("better").await;
    await_stored("better").await;
    f.hsm(&format!("rollback {path}")).await.text();
    f.await_ready(&push, Some("RolledBack")).await;
    f.patch(&push, json!({"metadata": {"annotations": {"hsm.j5t.io/force-sync": "1"}}})).await;
    await_stored("better").await;
}

#[tokio::test]
async fn history_and_its_destruction_reach_a_mirror_that_was_away() {
    let f = Fixture::prepare(OPERATOR, &["a", "b"]).await.start_ready().await;
    f.await_in_sync(&["a", "b"]).await;
    for path in ["missed", "destroyed", "raced", "split"] {
        f.write(path, "old").await;
        assert_eq!(f.write(path, "new").await, 2);
    }
    f.unplug(&["b"]).await;
    for (path, value) in [("missed", "newer"), ("missed", "newest"), ("split", "loser")] {
        f.write(path, value).await;
    }
    for path in ["destroyed", "raced"] {
        assert!(
            f.hsm(&format!("destroy {path} --force"))
                .await
                .says("Destroyed")
                .remarks()
                .contains("when it returns")
        );
    }
    for path in ["raced", "split"] {
        offline(&f.token("b"), "put", &[path, "--from-literal", "k=offline"]).await;
    }
    f.plug(&["b"]).await;
    eventually("both hold the same", async || {
        let tokens = f.hsm("mirror sync -o json").await.json()["tokens"].take();
        tokens.as_array().unwrap().iter().all(|token| token["inSync"] == true)
    })
    .await;

    assert_eq!(history(&f, "split", "state").await, ["current", "conflict", "kept", "kept"]);
    let loser = &history(&f, "split", "version").await[1];
    assert_eq!(value_at(&f, "split", loser).await, "loser");
    f.hsm("rollback split").await.text();
    assert_eq!(f.value("split").await, "new");
    f.hsm(&format!("destroy split --version {loser} --force")).await.text();
    f.hsm("list _conflicts/split").await.says("No secrets");

    f.unplug(&["a"]).await;
    let mut missed = Vec::new();
    for version in history(&f, "missed", "version").await {
        missed.push(value_at(&f, "missed", &version).await);
    }
    assert_eq!(missed, ["newest", "newer", "new", "old"]);
    assert_eq!(history(&f, "destroyed", "state").await, ["current"]);
    let recipient = f.age_key("key.txt").await;
    f.hsm(&format!("backup all.age -r {recipient}")).await.text();
    let identities = hsm_secrets::backup::Identities { identity: vec![f.home.path().join("key.txt")] };
    let backup = hsm_secrets::backup::Backup::open(
        &std::fs::read(f.home.path().join("all.age")).unwrap(),
        &identities,
    )
    .unwrap();
    let having = |value: &str| {
        let entries = backup.history.values().flatten();
        let entries = entries
            .filter(|entry| entry.content().is_some_and(|old| old.data["k"].expose() == value.as_bytes()));
        Vec::from_iter(entries.map(|entry| entry.path().as_str()))
    };
    assert_eq!([having("old"), having("loser")], [vec!["missed", "split"], vec![]]);
}
