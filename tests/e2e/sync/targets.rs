//! The life of the Secret that an HSMSecret writes: who may take it, change its type, and delete it.

use std::process::Command;

use hsm_harness::{Fixture, run};

use crate::support::*;

#[tokio::test]
async fn a_secret_is_changed_only_as_its_policies_allow() {
    let f = prepare().await.start().await;
    tokio::join!(
        an_immutable_secret_is_replaced_only_by_opt_in(&f),
        a_type_change_validates_first_and_then_recreates(&f),
        privileged_types_are_refused(&f),
        a_lasting_refusal_backs_off_in_silence(&f),
        an_existing_secret_is_taken_only_by_adoption(&f),
        two_writers_have_one_winner(&f),
        a_merge_keeps_to_its_own_keys(&f),
        an_orphan_outlives_its_resource(&f),
        a_tombstone_deletes_only_when_asked_and_only_ours(&f),
    );
    await_silence(&f).await;
    only_a_tombstone_deletes_and_no_stale_token_rolls_back(&f).await;
}

async fn uid(f: &Fixture, name: &str) -> Value {
    f.get(&secret(f.tenant(), name)).await.unwrap()["metadata"]["uid"].take()
}

async fn an_immutable_secret_is_replaced_only_by_opt_in(f: &Fixture) {
    let object = synced(f, "frozen", json!({"immutable": true, "syncInterval": 1})).await;
    let target = f.get(&secret(f.tenant(), "frozen")).await.unwrap();
    assert_eq!(target["immutable"], true);
    store(f, &own(f, "frozen"), &[("k", "2")]).await;
    f.await_ready(&object, Some("SecretImmutable")).await;
    assert_eq!(f.get(&target).await.as_ref(), Some(&target));
    f.delete(&target).await;
    f.await_secret(f.tenant(), "frozen", &[("k", "2")]).await;
    f.patch(&object, json!({"spec": {"replaceImmutable": true}})).await;
    store(f, &own(f, "frozen"), &[("k", "3")]).await;
    f.await_secret(f.tenant(), "frozen", &[("k", "3")]).await;
    assert_eq!(f.get(&target).await.unwrap()["immutable"], true);
}

async fn a_type_change_validates_first_and_then_recreates(f: &Fixture) {
    let (object, target) = (synced(f, "typed", json!({})).await, secret(f.tenant(), "typed"));
    let before = f.get(&target).await;
    allow_deletion_only_by_uid(f, "typed").await;
    f.patch(&object, json!({"spec": {"secretType": "kubernetes.io/tls"}})).await;
    assert!(message(&f.await_ready(&object, Some("InvalidSecretData")).await).contains("tls.key"));
    assert_eq!(f.get(&target).await, before);

    // Only the API server can tell that this label's name is bad.
    f.patch(
        &object,
        json!({"spec": {"secretType": "example.com/custom", "template": {"labels": {"a b": "c"}}}}),
    )
    .await;
    f.await_ready(&object, Some("APIError")).await;
    assert_eq!(f.get(&target).await, before);

    f.patch(&object, json!({"spec": {"secretType": "kubernetes.io/tls", "template": null}})).await;
    let keys = ["tls.crt", "tls.key", "username", "ssh-privatekey", ".dockercfg", ".dockerconfigjson"];
    store(f, &own(f, "typed"), &keys.map(|key| (key, "{}"))).await;
    for type_ in ["tls", "basic-auth", "ssh-auth", "dockercfg", "dockerconfigjson"] {
        let type_ = json!(format!("kubernetes.io/{type_}"));
        f.patch(&object, json!({"spec": {"secretType": type_}})).await;
        await_field(f, &target, "/type", type_).await;
    }
    f.await_ready(&object, None).await;
}

/// For the operator, and for the dry run that shows when the policy holds.
async fn allow_deletion_only_by_uid(f: &Fixture, secret: &str) {
    let (api, name) = ("admissionregistration.k8s.io/v1", format!("{}-uid", f.tenant()));
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["DELETE"], "resources": ["secrets"], "resourceNames": [secret]});
    let expression = format!(
        "!(request.dryRun || request.userInfo.username == '{}') \
         || (has(request.options.preconditions) && has(request.options.preconditions.uid))",
        f.account.user
    );
    let tenant = json!({"matchLabels": {"kubernetes.io/metadata.name": f.tenant()}});
    let policy = json!({"matchConstraints": {"resourceRules": [rule], "namespaceSelector": tenant}, "validations": [{"expression": expression}]});
    let binding = json!({"policyName": name, "validationActions": ["Deny"]});
    for (kind, spec) in [("ValidatingAdmissionPolicy", policy), ("ValidatingAdmissionPolicyBinding", binding)]
    {
        f.apply(json!({"apiVersion": api, "kind": kind, "metadata": {"name": name}, "spec": spec})).await;
    }
    eventually("the policy holds", async || {
        f.kubectl(&["delete", "secret", secret, "-n", f.tenant(), "--dry-run=server"]).await.is_err()
    })
    .await;
}

async fn privileged_types_are_refused(f: &Fixture) {
    store(f, &own(f, "privileged"), &[("token", "x")]).await;
    for type_ in ["kubernetes.io/service-account-token", "bootstrap.kubernetes.io/token"] {
        let object = f.hsm_secret(f.tenant(), "privileged", json!({"secretType": type_})).await;
        f.await_ready(&object, Some("ForbiddenSecretType")).await;
        assert_eq!(f.secret_data(f.tenant(), "privileged").await, None);
    }
}

async fn an_existing_secret_is_taken_only_by_adoption(f: &Fixture) {
    store(f, &own(f, "existing"), &[("k", "1")]).await;
    let existing = f.apply(secret_with(f.tenant(), "existing", &[("theirs", "x")])).await;
    let object = f.hsm_secret(f.tenant(), "existing", json!({"syncInterval": 1})).await;
    assert!(message(&f.await_ready(&object, Some("SecretConflict")).await).contains("Adopt"));
    assert_eq!(f.get(&existing).await.as_ref(), Some(&existing));
    f.patch(&object, json!({"spec": {"creationPolicy": "Adopt"}})).await;
    f.await_secret(f.tenant(), "existing", &[("k", "1")]).await;
    assert_eq!(uid(f, "existing").await, existing["metadata"]["uid"]);

    // The Go operator's paths were bare names, which the operator's namespace may read.
    store(f, "from-go", &[("k", "1")]).await;
    let labels = json!({"managed-by": "hsm-secrets-operator", "hsm-path": "from-go"});
    let from_go =
        f.apply(with(secret_with(&f.namespace, "from-go", &[("k", "old")]), "metadata.labels", labels)).await;
    let object = f.hsm_secret(&f.namespace, "from-go", json!({})).await;
    let adopted =
        await_field(f, &from_go, "/metadata/ownerReferences/0/uid", object["metadata"]["uid"].clone()).await;
    assert_eq!(
        (&adopted["data"], &adopted["metadata"]["uid"]),
        (&encoded(&[("k", "1")]), &from_go["metadata"]["uid"])
    );
}

async fn two_writers_have_one_winner(f: &Fixture) {
    let spec = json!({"secretName": "contested", "creationPolicy": "Adopt", "syncInterval": 1});
    let mut writers = Vec::new();
    for name in ["left", "right"] {
        store(f, &own(f, name), &[("by", name)]).await;
    }
    for name in ["left", "right"] {
        writers.push((name, f.hsm_secret(f.tenant(), name, spec.clone()).await));
    }
    let written = eventually("one of them wins", async || f.secret_data(f.tenant(), "contested").await).await;
    writers.sort_by_key(|(name, _)| written["by"] != name.as_bytes());
    let [(winner, first), (loser, second)] = &writers[..] else { unreachable!() };
    assert!(
        message(&f.await_ready(second, Some("SecretConflict")).await)
            .contains(&format!("HSMSecret/{winner}"))
    );
    f.await_ready(first, None).await;
    f.delete(first).await;
    f.await_secret(f.tenant(), "contested", &[("by", loser)]).await;
}

async fn a_merge_keeps_to_its_own_keys(f: &Fixture) {
    let (tenant, target) = (f.tenant(), secret(f.tenant(), "merged"));
    let spec = |path: &str| json!({"path": own(f, path), "secretName": "merged", "creationPolicy": "Merge", "deletionPolicy": "Delete"});
    store(f, &own(f, "merge-a"), &[("a", "1"), ("dropped", "1")]).await;
    store(f, &own(f, "merge-b"), &[("b", "1")]).await;
    let a = f.hsm_secret(tenant, "merge-a", spec("merge-a")).await;
    f.await_ready(&a, Some("SecretMissing")).await;
    f.apply(secret_with(tenant, "merged", &[("theirs", "x")])).await;
    f.await_ready(&a, None).await;
    f.await_ready(&f.hsm_secret(tenant, "merge-b", spec("merge-b")).await, None).await;
    let rival = f.hsm_secret(tenant, "merge-rival", spec("merge-a")).await;
    assert!(message(&f.await_ready(&rival, Some("SecretConflict")).await).contains("HSMSecret/merge-a"));

    f.patch(&target, json!({"data": encoded(&[("added", "y"), ("b", "edited")]), "metadata": {"annotations": {"note": "kept"}}})).await;
    store(f, &own(f, "merge-a"), &[("a", "2")]).await;
    f.await_secret(tenant, "merged", &[("theirs", "x"), ("added", "y"), ("a", "2"), ("b", "1")]).await;
    erase(f, &own(f, "merge-b")).await;
    f.await_secret(tenant, "merged", &[("theirs", "x"), ("added", "y"), ("a", "2")]).await;
    let metadata = f.get(&target).await.unwrap()["metadata"].take();
    assert_eq!(
        [&metadata["annotations"]["note"], &metadata["ownerReferences"], &metadata["labels"]],
        [&json!("kept"), &Value::Null, &Value::Null]
    );
}

async fn an_orphan_outlives_its_resource(f: &Fixture) {
    let object = synced(f, "orphan", json!({})).await;
    let before = uid(f, "orphan").await;
    f.patch(&object, json!({"spec": {"creationPolicy": "Orphan"}})).await;
    await_field(f, &secret(f.tenant(), "orphan"), "/metadata/ownerReferences", Value::Null).await;
    f.delete(&object).await;
    store(f, &own(f, "orphan"), &[("k", "2")]).await;
    f.hsm_secret(f.tenant(), "orphan", json!({"creationPolicy": "Orphan"})).await;
    f.await_secret(f.tenant(), "orphan", &[("k", "2")]).await;
    assert_eq!(uid(f, "orphan").await, before);
}

async fn a_tombstone_deletes_only_when_asked_and_only_ours(f: &Fixture) {
    let (tenant, path) = (f.tenant(), own(f, "retained"));
    let retained = synced(f, "retained", json!({})).await;
    f.apply(secret_with(tenant, "not-ours", &[("theirs", "x")])).await;
    let spec = json!({"path": path, "deletionPolicy": "Delete"});
    let (deleted, not_ours) =
        (f.hsm_secret(tenant, "deleted", spec.clone()).await, f.hsm_secret(tenant, "not-ours", spec).await);
    f.await_ready(&deleted, None).await;
    erase(f, &path).await;
    for object in [&retained, &deleted, &not_ours] {
        f.await_ready(object, Some("PathDeleted")).await;
    }
    assert_eq!(f.secret_data(tenant, "deleted").await, None);
    f.await_secret(tenant, "retained", &[("k", "1")]).await;
    f.await_secret(tenant, "not-ours", &[("theirs", "x")]).await;
    store(f, &path, &[("k", "again")]).await;
    f.await_secret(tenant, "deleted", &[("k", "again")]).await;

    f.patch(&not_ours, json!({"metadata": {"finalizers": ["hsmsecret.hsm.j5t.io/finalizer"]}})).await;
    f.delete(&not_ours).await;
    await_gone(f, &not_ours).await;
    stays(A_WHILE, "their Secret outlives it", async || f.secret_data(tenant, "not-ours").await).await;
}

async fn only_a_tombstone_deletes_and_no_stale_token_rolls_back(f: &Fixture) {
    for leftover in ["hsmsecrets", "secrets"] {
        f.kubectl(&["delete", leftover, "--all", "--wait=false", "-n", f.tenant()]).await.unwrap();
    }
    let (token, path) = (f.token("token-a"), own(f, "precious"));
    take_out(&token).await;
    token.put(&path, &[("k", "old")]).await;
    let stale = token.in_drawer().with_file_name("stale");
    let mut copy = Command::new("cp");
    copy.arg("-a").args([&token.in_drawer(), &stale]);
    run(copy, b"").await.unwrap();
    token.put(&path, &[("k", "new")]).await;
    token.plug();
    let object =
        f.hsm_secret(f.tenant(), "precious", json!({"deletionPolicy": "Delete", "syncInterval": 1})).await;
    f.await_ready(&object, None).await;
    let target = f.get(&secret(f.tenant(), "precious")).await.unwrap();

    take_out(&token).await;
    assert_eq!(f.await_ready(&object, Some("TokenUnavailable")).await["status"]["syncStatus"], "OutOfSync");
    let blank = f.tokens.create("token-blank").await;
    f.await_ready(&object, Some("StaleToken")).await;
    blank.unplug();
    f.await_ready(&object, Some("TokenUnavailable")).await;
    std::fs::rename(&stale, token.path()).unwrap();
    f.await_ready(&object, Some("StaleToken")).await;
    std::fs::rename(token.path(), &stale).unwrap();
    f.await_ready(&object, Some("TokenUnavailable")).await;
    token.plug();
    f.await_ready(&object, None).await;
    assert_eq!(f.get(&target).await.as_ref(), Some(&target));
}

async fn a_lasting_refusal_backs_off_in_silence(f: &Fixture) {
    store(f, &own(f, "refused"), &[("k", "1")]).await;
    let audit = f.operator_audit().from_now();
    let spec = json!({"syncInterval": 1, "template": {"labels": {"a b": "c"}}});
    let object = f.await_ready(&f.hsm_secret(f.tenant(), "refused", spec).await, Some("APIError")).await;
    let tries =
        || audit.writes_to(f.tenant(), "secrets").iter().filter(|write| write.name == "refused").count();
    eventually("it is retried", async || tries() >= 5).await;
    let so_far = tries();
    stays(A_WHILE, "the retries have slowed down", async || tries() <= so_far + 2).await;
    assert_eq!(revision(f, &object).await, object["metadata"]["resourceVersion"]);
    assert_eq!(f.events(f.tenant(), "refused").await.len(), 1);
    f.delete(&object).await;
}
