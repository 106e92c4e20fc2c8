//! From a Secret to the token.

use std::collections::BTreeSet;
use std::ffi::OsString;

use hsm_harness::{ControlPlane, Fixture, Token};

use super::hub_proxy::{HubProxy, Mode};
use crate::support::*;

pub fn push(namespace: &str, name: &str, spec: Value) -> Value {
    with(resource("HSMPushSecret", namespace, name), "spec", spec)
}

fn from_secret(name: &str) -> Value {
    json!({"push": {"secret": {"secretName": name}}, "resyncInterval": "100ms"})
}

/// An HSMSecret that shows in the Secret `<name>-seen` what the token holds at the tenant's path `name`.
pub async fn observe(f: &Fixture, name: &str) -> Value {
    f.hsm_secret(
        f.tenant(),
        &format!("{name}-seen"),
        json!({"path": own(f, name), "deletionPolicy": "Delete"}),
    )
    .await
}

pub async fn await_stored(f: &Fixture, name: &str, data: &[(&str, impl AsRef<[u8]>)]) {
    observe(f, name).await;
    f.await_secret(f.tenant(), &format!("{name}-seen"), data).await;
}

/// Every write makes a new object, and SoftHSM keeps each in a file of a random name.
pub fn objects(token: &Token) -> BTreeSet<OsString> {
    let inside = |directory: std::path::PathBuf| {
        directory.read_dir().into_iter().flatten().map(|entry| entry.unwrap())
    };
    inside(token.path()).flat_map(|entry| inside(entry.path())).map(|entry| entry.file_name()).collect()
}

#[tokio::test]
async fn a_push_keeps_its_own_keys_on_the_token() {
    let mut builder = prepare().await;
    let (tenant, other) = (builder.tenants[0].clone(), builder.add_tenant().await);
    let by_hand = json!({format!("ns/{tenant}/foreign"): {"theirs": "x", "clash": "theirs"}, format!("ns/{other}/victim"): {"k": "v"}});
    import(&builder.tokens.get("token-a"), by_hand).await;
    let mut f = builder.start().await;
    tokio::join!(
        it_follows_its_source_byte_for_byte(&f),
        a_foreign_key_is_reported_or_replaced(&f),
        two_pushers_on_one_key_settle(&f),
        a_push_and_a_pull_that_feed_each_other_settle(&f),
        delete_removes_its_keys_and_its_finalizer_alone(&f),
        it_cannot_reach_another_namespace(&f, &other),
    );
    limits_refuse_before_anything_is_written(&f).await;

    let token = f.token("token-a");
    await_silence(&f).await;
    let before = objects(&token);
    assert!(!before.is_empty());
    stays(A_WHILE, "resyncs write nothing to the token", async || objects(&token) == before).await;
    drift_is_repaired(&f).await;
    a_forged_status_is_checked_again(&mut f, &other).await;
}

#[tokio::test]
async fn a_lost_connection_and_then_a_crash_are_not_taken_for_an_etcd_restore() {
    let plane = ControlPlane::start();
    let mut builder = Fixture::prepare_on(&plane, crate::OPERATOR, &["token-a"]).await;
    let proxy = HubProxy::start(&plane).await;
    builder.account().await.connect_through(&proxy.url);
    let mut f = builder.start_ready().await;
    f.apply(secret_with(f.tenant(), "db", &[("k", "1")])).await;
    let object = f.apply(push(f.tenant(), "db", json!({"push": {"secret": {"secretName": "db"}}}))).await;
    f.await_ready(&object, None).await;

    let before = objects(&f.token("token-a"));
    proxy.mode.send_replace(Mode::DropsPushStatus);
    f.apply(secret_with(f.tenant(), "db", &[("k", "2")])).await;
    proxy.held.clone().wait_for(|dropped| *dropped >= 1).await.unwrap();
    stays(A_WHILE, "nothing is pushed unannounced", async || objects(&f.token("token-a")) == before).await;
    f.operator.kill();
    f.apply(secret_with(f.tenant(), "db", &[("k", "3")])).await;
    proxy.mode.send_replace(Mode::Forward);
    f.restart().await;
    await_stored(&f, "db", &[("k", "3")]).await;
}

async fn it_follows_its_source_byte_for_byte(f: &Fixture) {
    let tenant = f.tenant();
    let object = f.apply(push(tenant, "bytes", from_secret("bytes"))).await;
    f.await_ready(&object, Some("SourceNotFound")).await;
    let mut data = vec![
        ("every", every_byte()),
        ("empty", vec![]),
        ("lf", b"a\n".into()),
        ("crlf", b"a\r\n".into()),
        ("space", b"a ".into()),
    ];
    f.apply(secret_with(tenant, "bytes", &data)).await;
    await_stored(f, "bytes", &data).await;
    assert_eq!(f.await_ready(&object, None).await["metadata"]["finalizers"], Value::Null);

    data.truncate(2);
    f.apply(secret_with(tenant, "bytes", &data)).await;
    await_stored(f, "bytes", &data).await;
    let template =
        json!({"includeAllSecrets": true, "data": {"empty": "the template wins", "copy": "{{ every }}"}});
    f.patch(&object, json!({"spec": {"push": {"secret": {"template": template}}}})).await;
    let data = [("every", every_byte()), ("copy", every_byte()), ("empty", b"the template wins".into())];
    await_stored(f, "bytes", &data).await;

    f.delete(&secret(tenant, "bytes")).await;
    assert_eq!(
        f.await_ready(&object, Some("SourceNotFound")).await["status"]["ownedKeys"],
        json!(["copy", "empty", "every"])
    );
    await_stored(f, "bytes", &data).await;
}

async fn a_foreign_key_is_reported_or_replaced(f: &Fixture) {
    f.apply(secret_with(f.tenant(), "foreign", &[("clash", "ours"), ("new", "1")])).await;
    let object = f.apply(push(f.tenant(), "foreign", from_secret("foreign"))).await;
    assert_eq!(f.await_ready(&object, Some("KeyConflict")).await["status"]["foreignKeys"], json!(["clash"]));
    await_stored(f, "foreign", &[("theirs", "x"), ("clash", "theirs"), ("new", "1")]).await;
    f.patch(&object, json!({"spec": {"updatePolicy": "Replace"}})).await;
    f.await_ready(&object, None).await;

    // The token remembers the owner, so a namesake may go on without Replace.
    f.delete(&object).await;
    f.apply(secret_with(f.tenant(), "foreign", &[("clash", "changed")])).await;
    f.apply(push(f.tenant(), "foreign", from_secret("foreign"))).await;
    await_stored(f, "foreign", &[("theirs", "x"), ("clash", "changed")]).await;
}

async fn two_pushers_on_one_key_settle(f: &Fixture) {
    let pusher = async |name: &str| {
        f.apply(secret_with(f.tenant(), name, &[("k", name)])).await;
        let spec = with(
            with(from_secret(name), "destination.path", json!(own(f, "contested"))),
            "updatePolicy",
            json!("Replace"),
        );
        f.apply(push(f.tenant(), name, spec)).await
    };
    let first = f.await_ready(&pusher("first").await, None).await;
    let second = f.await_ready(&pusher("second").await, Some("KeyConflict")).await;
    assert!(message(&second).contains(&format!("{}/first", f.tenant())));
    await_stored(f, "contested", &[("k", "first")]).await;
    f.delete(&first).await;
    await_stored(f, "contested", &[("k", "second")]).await;
}

async fn a_push_and_a_pull_that_feed_each_other_settle(f: &Fixture) {
    let tenant = f.tenant();
    f.apply(secret_with(tenant, "loop", &[("k", "1")])).await;
    let object = f.await_ready(&f.apply(push(tenant, "loop", from_secret("loop"))).await, None).await;
    f.await_ready(&f.hsm_secret(tenant, "loop", json!({"creationPolicy": "Adopt"})).await, None).await;
    f.patch(&object, json!({"spec": {"push": {"secret": {"template": {"data": {"k": "{{ k }}+"}}}}}})).await;
    f.await_ready(&object, Some("FeedbackLoop")).await;
    f.await_secret(tenant, "loop", &[("k", "1")]).await;

    // Two hops: ring-a is pushed to path ring-a, which fills ring-b, and so on back.
    store(f, &own(f, "ring-b"), &[("k", "1")]).await;
    for (name, other) in [("ring-a", "ring-b"), ("ring-b", "ring-a")] {
        f.hsm_secret(tenant, name, json!({"path": own(f, other)})).await;
        let spec = with(
            from_secret(name),
            "push.secret.template.data",
            json!({"k": "{{ k }}+", "more": "{{ more | default('') }}+"}),
        );
        f.apply(push(tenant, name, spec)).await;
    }
    f.await_ready(&resource("HSMPushSecret", tenant, "ring-b"), Some("FeedbackLoop")).await;
}

async fn delete_removes_its_keys_and_its_finalizer_alone(f: &Fixture) {
    let tenant = f.tenant();
    store(f, &own(f, "cleaned"), &[("theirs", "x")]).await;
    f.apply(secret_with(tenant, "cleaned", &[("ours", "1")])).await;
    let spec = with(
        with(from_secret("cleaned"), "deletionPolicy", json!("Delete")),
        "destination.path",
        json!(own(f, "moved-from")),
    );
    let object = f
        .apply(with(push(tenant, "cleaned", spec), "metadata.finalizers", json!(["example.com/theirs"])))
        .await;
    await_stored(f, "moved-from", &[("ours", "1")]).await;
    f.patch(&object, json!({"spec": {"destination": null}})).await;
    await_stored(f, "cleaned", &[("theirs", "x"), ("ours", "1")]).await;
    await_gone(f, &secret(tenant, "moved-from-seen")).await;
    f.delete(&object).await;
    await_field(f, &object, "/metadata/finalizers", json!(["example.com/theirs"])).await;
    await_stored(f, "cleaned", &[("theirs", "x")]).await;
    f.patch(&object, json!({"metadata": {"finalizers": null}})).await;
}

async fn it_cannot_reach_another_namespace(f: &Fixture, other: &str) {
    let (tenant, victim) = (f.tenant(), format!("ns/{other}/victim"));
    f.apply(secret_with(other, "private", &[("k", "private")])).await;
    let mut messages = BTreeSet::new();
    for name in ["private", "no-such-secret"] {
        let object = f
            .apply(push(
                tenant,
                "reaching",
                with(from_secret(name), "push.secret.secretNamespace", json!(other)),
            ))
            .await;
        messages.insert(message(&f.await_ready(&object, Some("AccessDenied")).await).to_owned());
    }
    assert_eq!(messages.len(), 1);
    f.apply(secret_with(tenant, "reaching", &[("k", "overwritten")])).await;
    let spec = with(
        with(from_secret("reaching"), "updatePolicy", json!("Replace")),
        "deletionPolicy",
        json!("Delete"),
    );
    for path in [victim.clone(), format!("ns/{tenant}b/k")] {
        let object =
            f.apply(push(tenant, "reaching", with(spec.clone(), "destination.path", json!(path)))).await;
        f.await_ready(&object, Some("AccessDenied")).await;
    }
    let object = f.await_ready(&f.apply(push(tenant, "reaching", spec)).await, None).await;
    f.delete(&object).await;
    await_gone(f, &object).await;

    let empty = f.try_apply(&push(tenant, "empty", json!({"push": {}}))).await.unwrap_err();
    assert!(empty.to_string().contains("give a secret, generators or both"));
    let generators = json!([{"destinationSecretName": "k", "generatorRef": {"name": "any"}}]);
    let object = f.apply(push(tenant, "unwatched", json!({"push": {"generators": generators}}))).await;
    assert!(
        message(&f.await_ready(&object, Some("GeneratorUnavailable")).await).contains("--watch-namespaces")
    );
}

async fn limits_refuse_before_anything_is_written(f: &Fixture) {
    let tenant = f.tenant();
    let set = async |spec: Value| {
        drop(f.await_ready(&f.patch(&f.device(), json!({"spec": spec})).await, None).await)
    };
    f.apply(secret_with(tenant, "limited", &[("k", "small")])).await;
    let object = f.await_ready(&f.apply(push(tenant, "limited", from_secret("limited"))).await, None).await;
    set(json!({"namespaceQuota": {"bytes": 50_000}})).await;
    f.apply(secret_with(tenant, "limited", &[("k", "x".repeat(300_000))])).await;
    f.await_ready(&object, Some("QuotaExceeded")).await;
    set(json!({"pkcs11": {"maxBytes": 200_000}})).await;
    set(json!({"namespaceQuota": {"bytes": 0}})).await;
    f.await_ready(&object, Some("TokenFull")).await;
    await_stored(f, "limited", &[("k", "small")]).await;

    set(json!({"namespaceQuota": {"writesPerMinute": 1}})).await;
    let mut edits = 0;
    eventually("the write rate is used up", async || {
        edits += 1;
        f.apply(secret_with(tenant, "limited", &[("k", format!("edit {edits}"))])).await;
        condition(&f.get(&object).await.unwrap(), "Ready")["reason"] == "RateLimited"
    })
    .await;
    set(json!({"namespaceQuota": {"writesPerMinute": 0}})).await;
    await_stored(f, "limited", &[("k", format!("edit {edits}"))]).await;
}

async fn drift_is_repaired(f: &Fixture) {
    let token = f.token("token-a");
    take_out(&token).await;
    token.put(&own(f, "foreign"), &[("clash", "drifted"), ("theirs", "by hand")]).await;
    token.plug();
    await_stored(f, "foreign", &[("clash", "changed"), ("theirs", "by hand")]).await;
}

#[tokio::test]
async fn a_deletion_does_not_wait_for_the_token_for_good() {
    // Under `watchNamespaces`, deleting the namespace would take the operator's Role there with it.
    let plane = ControlPlane::start();
    let builder = Fixture::prepare_on(&plane, crate::OPERATOR, &["token-a"]).await;
    let f = builder.watching_all_namespaces().start().await;
    let doomed = f.tenant();
    f.apply(secret_with(doomed, "private", &[("k", "v")])).await;
    let spec =
        with(with(from_secret("private"), "deletionPolicy", json!("Delete")), "deletionTimeout", json!("2s"));
    let objects =
        [f.apply(push(doomed, "left", spec.clone())).await, f.apply(push(doomed, "unbound", spec)).await];
    for object in &objects {
        f.await_ready(object, None).await;
    }
    f.patch(&objects[1], json!({"spec": {"destination": {"deviceRef": "removed"}}})).await;
    f.delete(&secret(&f.namespace, "hsm-pin")).await;
    f.token("token-a").unplug();
    f.await_ready(&objects[0], Some("TokenUnavailable")).await;
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": doomed}});
    f.delete(&namespace).await;
    await_gone(&f, &namespace).await;
    let notes: Vec<_> =
        f.events(&f.namespace, "lab").await.into_iter().filter_map(|event| event.message).collect();
    for name in ["left", "unbound"] {
        let expected = format!("left the keys k at ns/{doomed}/{name}");
        assert!(
            f.operator.log().contains(&expected) && notes.iter().any(|note| note.contains(&expected)),
            "{notes:#?}"
        );
    }
}

/// A running operator goes by its memory, so the status is forged while it is down.
async fn a_forged_status_is_checked_again(f: &mut Fixture, other: &str) {
    let tenant = f.tenant().to_owned();
    let spec = with(from_secret("reaching"), "deletionPolicy", json!("Delete"));
    let claims =
        [("forged-far", format!("ns/{other}/victim"), "k"), ("forged-near", own(f, "foreign"), "theirs")];
    let mut objects = Vec::new();
    for (name, ..) in &claims {
        objects.push(f.await_ready(&f.apply(push(&tenant, name, spec.clone())).await, None).await);
    }
    f.operator.kill();
    for ((name, path, key), object) in claims.iter().zip(&objects) {
        let forged = json!({"status": {"path": path, "ownedKeys": [key]}}).to_string();
        let patch = [
            "patch",
            "hsmpushsecret",
            name,
            "-n",
            &tenant,
            "--subresource=status",
            "--type=merge",
            "-p",
            &forged,
        ];
        f.kubectl(&patch).await.unwrap();
        f.delete(object).await;
    }
    f.restart().await;
    for object in &objects {
        await_gone(f, object).await;
    }
    // New resources, since a Secret that exists would outlive its path.
    for (namespace, path, key) in [(other, &claims[0].1, "k"), (tenant.as_str(), &claims[1].1, "theirs")] {
        let spec = json!({"path": path, "keys": [{"key": key}]});
        f.await_ready(&f.hsm_secret(namespace, "survivor", spec).await, None).await;
    }

    assert!(event_reasons(f, &tenant, "forged-far").await.contains("KeysLeftBehind"));
}
