//! Taking over a Secret loses nothing: not the data that it held, nor what it was labelled as.

use hsm_harness::Fixture;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;

use crate::support::*;

const THEIRS: [(&str, &str); 2] = [("k", "their-password"), ("apikey", "their-apikey")];

async fn names(f: &Fixture, namespace: &str, prefix: &str) -> Vec<String> {
    let all = f.api::<Secret>(namespace).list_metadata(&Default::default()).await.unwrap();
    all.iter().map(ResourceExt::name_any).filter(|name| name.starts_with(prefix)).collect()
}

/// Checks the one copy of what Secret `name` held, and the Event of the resource `name` that points to it.
async fn assert_kept(f: &Fixture, namespace: &str, name: &str, data: &[(&str, &str)]) {
    let copy_name = format!("{name}-replaced-1");
    assert_eq!(names(f, namespace, &format!("{name}-replaced")).await, [&*copy_name]);
    let copy = f.get(&secret(namespace, &copy_name)).await.unwrap();
    assert_eq!([&copy["data"], &copy["type"]], [&encoded(data), &json!("Opaque")], "{name}");
    let metadata = &copy["metadata"];
    assert_eq!(
        json!([metadata["labels"], metadata["annotations"], metadata["ownerReferences"]]),
        json!([{"hsm.j5t.io/replaced-data": "true"}, {"hsm.j5t.io/replaced-in": name}, null])
    );
    let events = f.events(namespace, name).await;
    let kept = events.iter().find(|event| event.reason.as_deref() == Some("ReplacedDataKept")).unwrap();
    assert!(kept.message.as_ref().unwrap().contains(&copy_name), "{kept:?}");
    assert!(!json!(events).to_string().contains("their-"));
}

async fn offer(f: &Fixture, name: &str) -> Value {
    let grant = json!({"hsm.j5t.io/replicate-to": f.tenant()});
    f.apply(with(secret_with(&f.namespace, name, &[("k", "1")]), "metadata.annotations", grant)).await;
    let spec = json!({"source": {"namespace": f.namespace, "name": name}, "creationPolicy": "Adopt"});
    with(resource("SecretReplica", f.tenant(), name), "spec", spec)
}

#[tokio::test]
async fn data_that_was_not_ours_is_kept_before_it_is_replaced() {
    let f = prepare().await.start().await;
    let tenant = f.tenant();

    let marks = json!({"argocd.argoproj.io/secret-type": "repository"});
    let theirs = with(secret_with(tenant, "adopted", &THEIRS), "type", json!("example.com/x"));
    f.apply(with(theirs, "metadata.labels", marks)).await;
    let spec = json!({"creationPolicy": "Adopt", "secretType": "example.com/x"});
    let adopter = synced(&f, "adopted", spec).await;
    assert_kept(&f, tenant, "adopted", &THEIRS).await;

    f.apply(with(secret_with(tenant, "frozen", &THEIRS), "immutable", json!(true))).await;
    synced(&f, "frozen", json!({"creationPolicy": "Adopt", "replaceImmutable": true})).await;
    assert_kept(&f, tenant, "frozen", &THEIRS).await;
    assert_eq!(f.get(&secret(tenant, "frozen")).await.unwrap()["immutable"], true);

    f.apply(secret_with(tenant, "merged", &THEIRS)).await;
    synced(&f, "merged", json!({"creationPolicy": "Merge"})).await;
    assert_kept(&f, tenant, "merged", &THEIRS[..1]).await;

    f.apply(secret_with(tenant, "replica", &THEIRS)).await;
    f.await_ready(&f.apply(offer(&f, "replica").await).await, None).await;
    assert_kept(&f, tenant, "replica", &THEIRS).await;

    store(&f, "from-go", &[("k", "1")]).await;
    let labels = json!({"managed-by": "hsm-secrets-operator", "hsm-path": "from-go"});
    f.apply(with(secret_with(&f.namespace, "from-go", &THEIRS), "metadata.labels", labels)).await;
    f.await_ready(&f.hsm_secret(&f.namespace, "from-go", json!({})).await, None).await;
    assert_kept(&f, &f.namespace, "from-go", &THEIRS).await;

    // An orphan is anyone's to edit, until a namesake takes it up again.
    let orphaning = synced(&f, "orphan", json!({"creationPolicy": "Orphan"})).await;
    f.delete(&orphaning).await;
    await_silence(&f).await;
    f.patch(&secret(tenant, "orphan"), json!({"data": encoded(&THEIRS)})).await;
    f.await_ready(&f.hsm_secret(tenant, "orphan", json!({"creationPolicy": "Orphan"})).await, None).await;
    assert_kept(&f, tenant, "orphan", &THEIRS).await;

    f.apply(secret_with(tenant, "same", &[("k", "1")])).await;
    synced(&f, "same", json!({"creationPolicy": "Adopt"})).await;
    assert_eq!(names(&f, tenant, "same").await, ["same"]);

    // From now on the data is ours: a change costs the Secret and the status, and makes no copy.
    for name in ["adopted", "merged", "orphan"] {
        await_silence(&f).await;
        let audit = f.operator_audit().from_now();
        store(&f, &own(&f, name), &[("k", "2")]).await;
        await_field(&f, &secret(tenant, name), "/data/k", encoded(&[("k", "2")])["k"].take()).await;
        await_silence(&f).await;
        assert_eq!(audit.writes().iter().filter(|write| write.namespace == tenant).count(), 2, "{name}");
    }
    f.delete(&adopter).await;
    eventually("only the copy is left", async || {
        names(&f, tenant, "adopted").await == ["adopted-replaced-1"]
    })
    .await;
}

#[tokio::test]
async fn the_manuals_command_makes_replaced_values_live_again() {
    let f = Fixture::start(crate::OPERATOR).await;
    let tenant = f.tenant();
    f.admin.put(&own(&f, "db"), json!({"k": "1"})).await.data(201);
    f.apply(secret_with(tenant, "db", &THEIRS)).await;
    f.await_ready(&f.hsm_secret(tenant, "db", json!({"creationPolicy": "Adopt"})).await, None).await;
    f.hsm(&format!("import --from-secret {tenant}/db-replaced-1 --for {tenant} --path db"))
        .await
        .says("1 updated");
    f.await_secret(tenant, "db", &THEIRS).await;
}

#[tokio::test]
async fn adoption_holds_until_the_copy_is_made_and_makes_it_once() {
    let mut f = prepare().await.start().await;
    let tenant = f.tenant().to_owned();
    store(&f, &own(&f, "db"), &[("k", "1")]).await;
    let theirs = f.apply(secret_with(&tenant, "db", &THEIRS)).await;
    let squatter = f.apply(secret_with(&tenant, "db-replaced-1", &[("other", "x")])).await;
    let quota = json!({
        "apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "secrets", "namespace": tenant},
        "spec": {"hard": {"secrets": "2"}},
    });
    f.apply(quota.clone()).await;
    await_field(&f, &quota, "/status/used/secrets", json!("2")).await;
    eventually("the quota holds", async || {
        f.kubectl(&["create", "secret", "generic", "probe", "-n", &tenant, "--dry-run=server"]).await.is_err()
    })
    .await;
    // Only the API server refuses this label, so the replacement fails after the copy, as in a crash there.
    let spec = json!({"creationPolicy": "Adopt", "template": {"labels": {"a b": "c"}}});
    let object = f.hsm_secret(&tenant, "db", spec).await;
    let held = f.await_ready(&object, Some("APIError")).await;
    assert!(message(&held).contains("db-replaced-2") && message(&held).contains("quota"), "{held}");
    assert_eq!(f.get(&theirs).await.as_ref(), Some(&theirs));

    f.delete(&quota).await;
    f.await_secret(&tenant, "db-replaced-2", &THEIRS).await;
    f.operator.kill();
    f.patch(&theirs, json!({"metadata": {"labels": {"touched": "meanwhile"}}})).await;
    f.patch(&object, json!({"spec": {"template": null}})).await;
    f.restart().await;
    f.await_secret(&tenant, "db", &[("k", "1")]).await;
    assert_eq!(names(&f, &tenant, "db-replaced").await, ["db-replaced-1", "db-replaced-2"]);
    assert_eq!(f.get(&squatter).await, Some(squatter));
}

#[tokio::test]
async fn an_adopted_secret_returns_as_it_was_but_for_tracking_marks() {
    let mut f = prepare().await.start().await;
    let tenant = f.tenant().to_owned();
    let tracking = json!({
        "labels": {
            "app.kubernetes.io/instance": "app", "app.kubernetes.io/managed-by": "Helm",
            "kustomize.toolkit.fluxcd.io/name": "app", "helm.toolkit.fluxcd.io/namespace": "flux",
        },
        "annotations": {
            "argocd.argoproj.io/tracking-id": "app", "meta.helm.sh/release-name": "app",
            "kubectl.kubernetes.io/last-applied-configuration": "{\"canary\": 1}",
        },
    });
    let own_marks = json!({
        "labels": {"argocd.argoproj.io/secret-type": "repository", "dropped": "later"},
        "annotations": {"checksum": "canary-digest"},
    });
    let cases = ["synced", "replica"];
    for name in cases {
        let theirs = with(secret_with(&tenant, name, &[("k", "1")]), "immutable", json!(true));
        let theirs = f
            .apply(with(theirs, "type", json!(if name == "synced" { "example.com/x" } else { "Opaque" })))
            .await;
        for marks in [&tracking, &own_marks] {
            f.patch(&theirs, json!({"metadata": marks})).await;
        }
    }
    let spec = json!({"creationPolicy": "Adopt", "secretType": "example.com/x"});
    let resources = [synced(&f, "synced", spec).await, f.apply(offer(&f, "replica").await).await];
    let mut expected = Vec::new();
    for (name, resource) in cases.into_iter().zip(&resources) {
        f.await_ready(resource, None).await;
        let edit = json!({"metadata": {"labels": {"dropped": null, "added": "later"}}});
        let mut adopted = f.patch(&secret(&tenant, name), edit).await;
        let seen = adopted["metadata"]["resourceVersion"].clone();
        let resource = await_field(&f, resource, "/status/secretRef/resourceVersion", seen).await;
        assert!(!resource.to_string().contains("canary"));
        for field in ["labels", "annotations"] {
            let marks = adopted["metadata"][field].as_object_mut().unwrap();
            marks.retain(|key, _| tracking[field][key].is_null());
        }
        assert_eq!(adopted["metadata"]["labels"]["argocd.argoproj.io/secret-type"], "repository");
        expected.push(adopted);
    }

    let essence = |secret: &Value| {
        let metadata = &secret["metadata"];
        let marks = [&metadata["labels"], &metadata["annotations"], &metadata["ownerReferences"]];
        json!([marks, secret["type"], secret["immutable"], secret["data"]])
    };
    for while_down in [false, true] {
        if while_down {
            f.operator.kill();
        }
        for secret in &expected {
            f.delete(secret).await;
        }
        if while_down {
            f.restart().await;
        }
        for secret in &expected {
            assert_eq!(
                essence(&eventually("it returns", async || f.get(secret).await).await),
                essence(secret)
            );
        }
    }

    // As after an upgrade from a release that kept no record.
    await_silence(&f).await;
    let records = names(&f, &tenant, "synced-adopted").await;
    f.operator.kill();
    f.delete(&secret(&tenant, &records[0])).await;
    f.restart().await;
    eventually("the record is made", async || names(&f, &tenant, "synced-adopted").await == records).await;

    await_silence(&f).await;
    let audit = f.operator_audit().from_now();
    f.restart().await;
    f.await_ready(&f.hsm_secret(&f.namespace, "barrier", json!({"path": own(&f, "synced")})).await, None)
        .await;
    await_silence(&f).await;
    assert_eq!(audit.writes_to(&tenant, "secrets"), []);
}
