//! ClusterHSMSecret. It runs under the operator of [`super::generators`].

use hsm_harness::Fixture;

use crate::support::*;

pub async fn hsm_secrets_follow_the_namespaces(f: &Fixture) {
    let namespace = |name: &str, labels: Value| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}});
    let trusting = json!({"trusts-ca": "true"});
    let parent = json!({"apiVersion": "hsm.j5t.io/v1alpha1", "kind": "ClusterHSMSecret", "metadata": {"name": "company-ca"}});
    let child = |namespace| resource("HSMSecret", namespace, "company-ca");
    f.patch(&f.device(), json!({"spec": {"access": [{"namespaceSelector": {"matchLabels": trusting}, "paths": ["shared/ca"]}]}})).await;
    store(f, "shared/ca", &[("ca.crt", "ca")]).await;
    f.apply(namespace("early", trusting.clone())).await;
    apply_example(f, "default", "fan-out.yaml").await;
    f.patch(&parent, json!({"metadata": {"labels": {"argocd.argoproj.io/instance": "app"}}})).await;
    f.apply(namespace("late", trusting.clone())).await;
    for name in ["early", "late"] {
        f.await_secret(name, "company-ca", &[("ca.crt", "ca")]).await;
        assert_eq!(f.get(&child(name)).await.unwrap()["metadata"]["labels"], Value::Null);
    }
    await_field(f, &parent, "/status/readyNamespaces", json!(2)).await;
    f.await_ready(&parent, None).await;

    f.patch(&child("early"), json!({"spec": {"secretName": "edited"}})).await;
    await_field(f, &child("early"), "/spec/secretName", Value::Null).await;
    f.apply(namespace("late", json!({}))).await;
    await_gone(f, &child("late")).await;
    await_gone(f, &secret("late", "company-ca")).await;

    // Naming a namespace grants it nothing, and takes over nothing in it.
    f.apply(namespace("occupied", json!({}))).await;
    let theirs = f.hsm_secret("occupied", "company-ca", json!({"parentRef": {"name": "another"}})).await;
    f.patch(&parent, json!({"spec": {"namespaces": ["late", "occupied", "not-yet"]}})).await;
    await_field(f, &parent, "/status/failures/0/reason", json!("AccessDenied")).await;
    let status =
        await_field(f, &parent, "/status/failures/1/reason", json!("NameTaken")).await["status"].take();
    assert_eq!(
        [&status["failures"][0]["namespace"], &status["matchedNamespaces"]],
        [&json!("late"), &json!(3)]
    );
    f.await_ready(&parent, Some("NamespacesFailing")).await;
    f.apply(namespace("late", trusting)).await;
    f.await_secret("late", "company-ca", &[("ca.crt", "ca")]).await;
    f.delete(&namespace("late", json!({}))).await;
    await_field(f, &parent, "/status/matchedNamespaces", json!(2)).await;

    f.patch(
        &parent,
        json!({"spec": {"namespaceSelector": {"matchExpressions": [{"key": "a", "operator": "Typo"}]}}}),
    )
    .await;
    f.await_ready(&parent, Some("InvalidSpec")).await;
    f.await_secret("early", "company-ca", &[("ca.crt", "ca")]).await;
    f.delete(&parent).await;
    await_gone(f, &secret("early", "company-ca")).await;
    assert_eq!(f.get(&theirs).await, Some(theirs));
}

pub async fn a_restored_resource_knows_its_hsm_secrets(f: &mut Fixture) {
    let tenant = f.tenant().to_owned();
    let spec = json!({"namespaces": [tenant], "hsmSecretSpec": {"path": "shared/before"}});
    let parent = json!({"apiVersion": "hsm.j5t.io/v1alpha1", "kind": "ClusterHSMSecret", "metadata": {"name": "restored"}, "spec": spec});
    let (parent, child) = (f.apply(parent).await, resource("HSMSecret", &tenant, "restored"));
    await_field(f, &child, "/spec/path", json!("shared/before")).await;

    f.operator.kill();
    restore_from_backup(f, &parent, std::slice::from_ref(&child)).await;
    let parent = f.patch(&parent, json!({"spec": {"hsmSecretSpec": {"path": "shared/after"}}})).await;
    f.restart().await;
    await_field(f, &child, "/spec/path", json!("shared/after")).await;
    f.delete(&parent).await;
    await_gone(f, &child).await;
}
