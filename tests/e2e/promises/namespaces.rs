//! A namespace that cannot be listed, or takes too much memory, fails alone and comes back by itself.

use crate::support::*;

/// A replica in the first tenant, of a Secret in `from`.
async fn replica_of(f: &Fixture, from: &str) -> Value {
    let source = secret_with(from, "shared", &[("k", "theirs")]);
    f.apply(with(source, "metadata.annotations", json!({"hsm.j5t.io/replicate-to": f.tenant()}))).await;
    let source = json!({"namespace": from, "name": "shared"});
    f.await_ready(
        &f.apply(with(resource("SecretReplica", f.tenant(), "shared"), "spec.source", source)).await,
        None,
    )
    .await
}

async fn await_doctor(f: &Fixture, says: &str, wanted: bool) {
    eventually(&format!("doctor says {says}: {wanted}"), async || {
        let report =
            String::from_utf8(f.hsm(&format!("doctor --for {}", f.tenant())).await.0.stdout).unwrap();
        (report.contains("it answers") && report.contains(says) == wanted).then_some(()).ok_or(report)
    })
    .await;
}

#[tokio::test]
async fn a_deleted_namespace_stops_no_other() {
    let mut builder = prepare().await;
    let gone = builder.add_tenant().await;
    let mut f = builder.start().await;
    let replica = replica_of(&f, &gone).await;

    f.operator.kill();
    f.kubectl(&["delete", "namespace", &gone]).await.unwrap();
    f.restart().await;
    synced(&f, "db", json!({})).await;
    await_doctor(&f, &format!("namespace {gone}: cannot watch"), true).await;
    // A refusal does not show that the source is gone.
    f.await_ready(&replica, Some("NamespaceUnavailable")).await;
    f.await_secret(f.tenant(), "shared", &[("k", "theirs")]).await;

    f.kubectl(&["create", "namespace", &gone]).await.unwrap();
    f.renew_accounts().await;
    store(&f, &format!("ns/{gone}/db"), &[("k", "back")]).await;
    f.hsm_secret(&gone, "db", json!({})).await;
    f.await_secret(&gone, "db", &[("k", "back")]).await;
    await_doctor(&f, "cannot watch", false).await;
    await_gone(&f, &secret(f.tenant(), "shared")).await;
}

#[tokio::test]
async fn a_namespace_over_the_allowance_is_suspended_and_loses_nothing() {
    let plane = hsm_harness::ControlPlane::start();
    let builder = Fixture::prepare_on(&plane, crate::OPERATOR, &["token-a"]).await.watching_all_namespaces();
    let mut builder = builder.arg("--memory-limit=8").arg("--reload-debounce=100ms");
    let (heavy, tenant) = (builder.add_tenant().await, builder.tenants[0].clone());
    let rules = json!([
        {"namespaces": [heavy], "paths": ["shared"]},
        {"namespaces": [tenant], "paths": ["shared"], "verbs": ["read", "write"]},
    ]);
    let f = builder.device_field("access", rules).start().await;
    let replica = replica_of(&f, &heavy).await;
    let theirs = format!("ns/{heavy}/db");
    store(&f, &theirs, &[("k", "1")]).await;
    f.await_ready(&f.hsm_secret(&heavy, "db", json!({})).await, None).await;
    let app = f.apply(optional_consumer(&heavy, "db")).await;
    await_silence(&f).await;

    let mut ballast = Vec::new();
    for index in 0..6 {
        let spec = json!({"parentRef": {"name": "another", "kind": "x".repeat(900_000)}});
        ballast.push(f.hsm_secret(&heavy, &format!("ballast-{index}"), spec).await);
    }
    eventually("its tenant is told", async || {
        event_reasons(&f, &heavy, &heavy).await.contains("NamespaceSuspended")
    })
    .await;
    await_doctor(&f, &format!("namespace {heavy}: it is suspended"), true).await;
    synced(&f, "db", json!({})).await;
    f.await_ready(&replica, Some("NamespaceUnavailable")).await;
    f.await_secret(&tenant, "shared", &[("k", "theirs")]).await;
    f.await_secret(&heavy, "db", &[("k", "1")]).await;
    assert_eq!(f.get(&app).await.unwrap()["metadata"]["generation"], 1);

    // One of its Secrets could hold an earlier password from that path.
    let generator = with(resource("ClusterGenerator", "", "password"), "spec.kind", json!("Password"));
    f.apply(with(generator, "metadata.namespace", Value::Null)).await;
    let keys = json!([{"destinationSecretName": "password", "generatorRef": {"name": "password"}}]);
    let spec = json!({"destination": {"path": "shared"}, "push": {"generators": keys}});
    let push = f.apply(with(resource("HSMPushSecret", &tenant, "shared"), "spec", spec)).await;
    f.await_ready(&push, Some("NamespaceUnavailable")).await;

    store(&f, &theirs, &[("k", "2")]).await;
    for object in &ballast {
        f.delete(object).await;
    }
    f.await_secret(&heavy, "db", &[("k", "2")]).await;
    await_field(&f, &app, "/metadata/generation", json!(2)).await;
    for object in [&replica, &push] {
        f.await_ready(object, None).await;
    }
    await_doctor(&f, "suspended", false).await;
}

/// A Deployment that starts without the Secret, so that the Secret's seeming absence would restart it.
fn optional_consumer(namespace: &str, secret: &str) -> Value {
    let container = json!({"name": "app", "image": "app", "envFrom": [{"secretRef": {"name": secret, "optional": true}}]});
    let labels = json!({"app": "app"});
    json!({
        "apiVersion": "apps/v1", "kind": "Deployment",
        "metadata": {"namespace": namespace, "name": "app", "annotations": {"hsm.j5t.io/auto-reload": "true"}},
        "spec": {
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": {"containers": [container]}},
        },
    })
}
