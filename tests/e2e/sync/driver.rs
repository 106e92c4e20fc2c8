//! What the driver promises for every kind: one resource's trouble holds up no other, and no other work.

use hsm_harness::Fixture;
use strict_token::{Call, Effect, Profile, StrictToken, module_path};

use super::pushes::{await_stored, push};
use crate::support::*;

fn from_secret(name: &str) -> Value {
    json!({"push": {"secret": {"secretName": name}}})
}

#[tokio::test]
async fn pushes_that_wait_for_a_hung_token_hold_no_permit() {
    let builder = prepare().await;
    let token = StrictToken::attach(builder.tokens.get("token-a").path(), Profile::Card).unwrap();
    let f = builder.device_field("pkcs11.libraryPath", json!(module_path().unwrap())).start().await;
    store(&f, &own(&f, "first"), &[("k", "1")]).await;
    f.apply(secret_with(f.tenant(), "source", &[("k", "1")])).await;

    let before = token.counts().unwrap().of(Call::CreateObject);
    token.at_call(Some(Call::CreateObject), 1, Effect::Hang).unwrap();
    // More than there are permits.
    let mut waiting = Vec::new();
    for index in 0..60 {
        waiting.push(f.apply(push(f.tenant(), &format!("p{index}"), from_secret("source"))).await);
    }
    eventually("the token hangs", async || token.counts().unwrap().of(Call::CreateObject) > before).await;
    let last = f.apply(push(f.tenant(), "last", from_secret("missing"))).await;
    f.await_ready(&last, Some("SourceNotFound")).await;
    for object in &waiting {
        let ready = condition(&f.get(object).await.unwrap(), "Ready").clone();
        assert!(ready.is_null(), "the write is over already, so this proves nothing: {ready}");
    }

    token.set_faults(|faults| faults.hung = false).unwrap();
    for object in &waiting {
        f.await_ready(object, None).await;
    }
}

#[tokio::test]
async fn a_status_that_cannot_be_written_delays_no_push_and_a_wake_up_is_no_sync() {
    let metrics = hsm_harness::free_port();
    let f = prepare().await.arg(format!("--metrics-bind-address=127.0.0.1:{metrics}")).start().await;
    let tenant = f.tenant();
    let source = f.apply(secret_with(tenant, "flowing", &[("k", "0")])).await;
    let object = f.await_ready(&f.apply(push(tenant, "flowing", from_secret("flowing"))).await, None).await;

    let policy = refuse_push_statuses(&f, &object).await;
    // Were each to wait for the status's backoff, which doubles, the last ones would time out.
    for value in (1..=12).map(|round| round.to_string()) {
        f.patch(&source, json!({"data": encoded(&[("k", &value)])})).await;
        await_stored(&f, "flowing", &[("k", &value)]).await;
    }
    assert_eq!(f.get(&object).await.unwrap()["status"], object["status"]);
    f.delete(&policy).await;
    f.delete(&object).await;

    let restless = with(from_secret("flowing"), "resyncInterval", json!("100ms"));
    f.await_ready(&f.apply(push(tenant, "restless", restless)).await, None).await;
    await_silence(&f).await;
    let syncs = async || {
        let sample = r#"hsm_syncs_total{kind="HSMPushSecret",result="Pushed"}"#;
        let text = await_metric(metrics, sample).await;
        text.lines().find_map(|line| line.strip_prefix(sample)).unwrap().to_owned()
    };
    let before = syncs().await;
    stays(A_WHILE, "resyncs that find nothing changed are not counted", async || syncs().await == before)
        .await;
}

/// As when a write has landed and only its reply was lost.
#[tokio::test]
async fn an_actor_recovers_once_the_status_that_it_could_not_write_is_there() {
    let f = prepare().await.start().await;
    f.apply(secret_with(f.tenant(), "steady", &[("k", "0")])).await;
    let object = f.await_ready(&f.apply(push(f.tenant(), "steady", from_secret("steady"))).await, None).await;
    refuse_push_statuses(&f, &object).await;
    for (generation, is_troubled) in [(9, true), (1, false)] {
        let patch = format!(
            r#"patch hsmpushsecret steady -n {} --subresource=status --type=merge -p {{"status":{{"observedGeneration":{generation}}}}}"#,
            f.tenant()
        );
        f.kubectl(&Vec::from_iter(patch.split(' '))).await.unwrap();
        eventually("the actor says how it is", async || {
            f.admin.get("debug/actors?unhealthy=true").await.data(200).to_string().contains("/steady")
                == is_troubled
        })
        .await;
    }
}

/// Refuses the operator's writes, and dry runs. Returns the policy's binding, once it is in force.
async fn refuse_push_statuses(f: &Fixture, object: &Value) -> Value {
    let name = f.tenant();
    let admission = |kind: &str, spec: Value| json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec});
    let rule = json!({
        "apiGroups": ["hsm.j5t.io"], "apiVersions": ["*"], "operations": ["UPDATE"], "resources": ["hsmpushsecrets/status"],
    });
    let only_here = json!({"matchLabels": {"kubernetes.io/metadata.name": name}});
    let policy = json!({
        "matchConstraints": {"resourceRules": [rule], "namespaceSelector": only_here},
        "validations": [{"expression": "request.userInfo.username == 'admin' && !request.dryRun"}],
    });
    f.apply(admission("ValidatingAdmissionPolicy", policy)).await;
    let binding = json!({"policyName": name, "validationActions": ["Deny"]});
    let binding = f.apply(admission("ValidatingAdmissionPolicyBinding", binding)).await;
    let push = object["metadata"]["name"].as_str().unwrap();
    let probe = format!(
        r#"patch hsmpushsecret {push} -n {name} --subresource=status --dry-run=server --type=merge -p {{"status":{{"observedGeneration":9}}}}"#
    );
    eventually("the policy is in force", async || {
        f.kubectl(&probe.split(' ').collect::<Vec<_>>()).await.is_err_and(|error| error.contains("denied"))
    })
    .await;
    binding
}

#[tokio::test]
async fn a_deleted_replica_lets_go_of_its_secret_while_replicas_are_off() {
    let mut f = prepare().await.start().await;
    let tenant = f.tenant().to_owned();
    let source = secret_with(&tenant, "source", &[("k", "replicated")]);
    f.apply(with(source, "metadata.annotations", json!({"hsm.j5t.io/replicate-to": tenant}))).await;
    let spec = json!({"source": {"namespace": tenant, "name": "source"}, "target": {"name": "copy"}});
    f.await_ready(&f.apply(with(resource("SecretReplica", &tenant, "copy"), "spec", spec)).await, None).await;

    f.operator.kill();
    let unseen = f.hsm_secret(&tenant, "copy", json!({"creationPolicy": "Adopt"})).await;
    assert_eq!(f.get(&unseen).await.unwrap()["status"], json!({"observedGeneration": -1}));
    f.operator.command_mut().arg("--enable-replicas=false");
    f.restart().await;
    store(&f, &own(&f, "copy"), &[("k", "stored")]).await;
    f.await_ready(&unseen, Some("SecretConflict")).await;
    f.kubectl(&["delete", "secretreplica", "copy", "-n", &tenant, "--cascade=orphan"]).await.unwrap();
    f.await_secret(&tenant, "copy", &[("k", "stored")]).await;
}

#[tokio::test]
async fn a_deleted_adoption_record_is_written_again() {
    let f = prepare().await.start().await;
    let theirs = secret_with(f.tenant(), "adopted", &[("k", "1")]);
    f.apply(with(theirs, "metadata.labels", json!({"team": "shop"}))).await;
    synced(&f, "adopted", json!({"creationPolicy": "Adopt", "syncInterval": 1})).await;
    let record = async || {
        let names = f.kubectl(&["get", "secrets", "-n", f.tenant(), "-o", "name"]).await.unwrap();
        names.lines().find(|name| name.contains("-adopted-")).map(String::from)
    };
    let name = eventually("there is a record", record).await;
    await_silence(&f).await;
    f.kubectl(&["delete", "-n", f.tenant(), &name]).await.unwrap();
    eventually("it is back", record).await;
}
