//! SecretReplica, between two control planes and within one. The operator has no token.

use base64::prelude::{BASE64_STANDARD, Engine};
use hsm_harness::{Cluster, Fixture};

use super::hub_proxy::{HubProxy, Mode};
use crate::support::*;

const HUB_NAMESPACE: &str = "cluster-a";

struct Hub {
    cluster: Cluster,
    url: String,
    /// May read every Secret of the namespace.
    reader: String,
}

impl Hub {
    fn kubeconfig(&self, server: &str, user: Value) -> Value {
        let authority =
            BASE64_STANDARD.encode(std::fs::read(second_plane().directory().join("ca.crt")).unwrap());
        json!({
            "current-context": "hub",
            "contexts": [{"name": "hub", "context": {"cluster": "hub", "user": "hub"}}],
            "clusters": [{"name": "hub", "cluster": {"server": server, "certificate-authority-data": authority}}],
            "users": [{"name": "hub", "user": user}],
        })
    }

    async fn put(&self, name: &str, value: &str) {
        self.cluster.apply(secret_with(HUB_NAMESPACE, name, &[("k", value)])).await;
    }

    /// A replica of the hub's Secret `name`, reached at `server` with a kubeconfig of its own.
    async fn replica(&self, f: &Fixture, server: &str, name: &str, spec: Value) -> Value {
        let kubeconfig = format!("{name}-hub");
        give(f, &kubeconfig, &self.kubeconfig(server, json!({"token": self.reader}))).await;
        let source =
            json!({"namespace": HUB_NAMESPACE, "name": name, "kubeconfigSecretRef": {"name": kubeconfig}});
        f.apply(with(resource("SecretReplica", f.tenant(), name), "spec", with(spec, "source", source))).await
    }
}

async fn give(f: &Fixture, name: &str, kubeconfig: &Value) {
    f.apply(secret_with(f.tenant(), name, &[("kubeconfig", kubeconfig.to_string())])).await;
}

#[tokio::test]
async fn replicas_and_services_need_no_token() {
    let cluster = second_plane().connect().await;
    cluster
        .apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": HUB_NAMESPACE}}))
        .await;
    apply_example(&cluster, HUB_NAMESPACE, "replica-hub.yaml").await;
    let reader = cluster.service_account_token(HUB_NAMESPACE, "reader").await;
    let account = format!("--serviceaccount={HUB_NAMESPACE}:reader");
    cluster
        .kubectl(&[
            "create",
            "role",
            "reader",
            "-n",
            HUB_NAMESPACE,
            "--verb=list,watch",
            "--resource=secrets",
        ])
        .await
        .unwrap();
    cluster
        .kubectl(&["create", "rolebinding", "reader", "-n", HUB_NAMESPACE, "--role=reader", &account])
        .await
        .unwrap();
    let url = std::fs::read_to_string(second_plane().directory().join("server")).unwrap().trim().to_owned();
    let (hub, proxy) = (Hub { cluster, url, reader }, HubProxy::start(second_plane()).await);

    let mut builder = Fixture::prepare(crate::OPERATOR, &[]).await;
    let neighbour = builder.add_tenant().await;
    builder.device = None;
    let metrics = hsm_harness::free_port();
    let builder = builder.arg(format!("--metrics-bind-address=127.0.0.1:{metrics}"));
    let builder = builder.arg(format!("--allowed-hub-servers={},{}", hub.url, proxy.url));
    let mut f = builder.arg("--allowed-service-ranges=192.0.2.0/24,2001:db8::/32").start().await;
    tokio::join!(
        the_example_copies_data_and_type_and_follows_its_credential(&f, &hub),
        only_our_copy_of_a_deleted_source_goes(&f, &hub),
        a_kubeconfig_is_not_trusted(&f, &hub),
        a_hub_that_is_away_or_silent_deletes_nothing_by_mistake(&f, &hub, &proxy, metrics),
        a_local_source_must_name_the_namespace(&f, &neighbour),
        super::services::services_follow_the_secret(&f),
    );
    for kind in ["SecretReplica", "SecretService"] {
        await_metric(metrics, &format!(r#"hsm_syncs_total{{kind="{kind}",result="InSync"}}"#)).await;
    }
    super::services::a_restored_resource_knows_its_services(&mut f).await;
    it_catches_up_after_downtime_and_stands_down_for_an_uninstall(&mut f, &hub).await;
}

async fn the_example_copies_data_and_type_and_follows_its_credential(f: &Fixture, hub: &Hub) {
    let (tenant, name) = (f.tenant(), "policy-encryption-key");
    let data = [("every", every_byte()), ("empty", vec![]), ("line", b"a\r\n".into())];
    let source = with(secret_with(HUB_NAMESPACE, name, &data), "type", json!("example.com/key"));
    let source = with(
        with(source, "metadata.labels", json!({"hub": "only"})),
        "metadata.annotations",
        json!({"hub": "only"}),
    );
    hub.cluster.apply(source.clone()).await;
    let as_account = async |account| {
        hub.kubeconfig(
            &hub.url,
            json!({"token": hub.cluster.service_account_token(HUB_NAMESPACE, account).await}),
        )
    };
    give(f, "hub", &as_account("replicator").await).await;
    apply_example(f, tenant, "replica.yaml").await;
    let (object, copy) = (resource("SecretReplica", tenant, name), secret(tenant, name));
    f.await_secret(tenant, name, &data).await;
    let written = f.get(&copy).await.unwrap();
    assert_eq!(written["type"], "example.com/key");
    assert!(!written["metadata"].to_string().contains("only"));

    hub.cluster.patch(&source, json!({"metadata": {"labels": {"metadata": "only"}}})).await;
    for (kubeconfig, code) in
        [(hub.kubeconfig(&hub.url, json!({"token": "expired"})), "401"), (as_account("nobody").await, "403")]
    {
        give(f, "hub", &kubeconfig).await;
        eventually(&format!("it reports the {code}"), async || {
            message(&f.await_ready(&object, Some("HubRefused")).await).contains(code)
        })
        .await;
    }
    give(f, "hub", &as_account("replicator").await).await;
    f.await_ready(&object, None).await;
    assert_eq!(f.get(&copy).await, Some(written));

    f.patch(&copy, json!({"data": encoded(&[("extra", "x")])})).await;
    f.await_secret(tenant, name, &data).await;
    f.delete(&copy).await;
    f.await_secret(tenant, name, &data).await;
    hub.cluster.apply(with(source, "data", encoded(&[("k", "rotated")]))).await;
    f.await_secret(tenant, name, &[("k", "rotated")]).await;

    // A mistyped source is not a deleted one.
    f.patch(&object, json!({"spec": {"target": {"name": name}, "source": {"name": "typo"}}})).await;
    give(f, "hub", &as_account("reader").await).await;
    f.await_ready(&object, Some("SourceNotFound")).await;
    f.await_secret(tenant, name, &[("k", "rotated")]).await;
}

async fn only_our_copy_of_a_deleted_source_goes(f: &Fixture, hub: &Hub) {
    let tenant = f.tenant();
    for (name, existing, spec, first, left) in [
        ("deleted", false, json!({}), "InSync", None),
        ("retained", false, json!({"deletionPolicy": "Retain"}), "InSync", Some("hub")),
        ("tls-cert", true, json!({}), "SecretConflict", Some("theirs")),
        ("adopted", true, json!({"creationPolicy": "Adopt"}), "InSync", None),
    ] {
        hub.put(name, "hub").await;
        if existing {
            f.apply(secret_with(tenant, name, &[("k", "theirs")])).await;
        }
        let object = f.await_ready(&hub.replica(f, &hub.url, name, spec).await, Some(first)).await;
        hub.cluster.delete(&secret(HUB_NAMESPACE, name)).await;
        f.await_ready(&object, Some("SourceNotFound")).await;
        assert_eq!(
            f.secret_data(tenant, name).await.map(|data| data["k"].clone()),
            left.map(Vec::from),
            "{name}"
        );
    }
    let privileged = with(
        secret_with(HUB_NAMESPACE, "privileged", &[("token-id", "abcdef")]),
        "type",
        json!("bootstrap.kubernetes.io/token"),
    );
    hub.cluster.apply(privileged).await;
    f.await_ready(&hub.replica(f, &hub.url, "privileged", json!({})).await, Some("ForbiddenSecretType"))
        .await;
    assert_eq!(f.secret_data(tenant, "privileged").await, None);
}

async fn a_kubeconfig_is_not_trusted(f: &Fixture, hub: &Hub) {
    hub.put("guarded", "hub").await;
    let object = f.await_ready(&hub.replica(f, &hub.url, "guarded", json!({})).await, None).await;
    let directory = tempfile::tempdir().unwrap();
    let (ran, token_file) = (directory.path().join("ran"), directory.path().join("token"));
    std::fs::write(&token_file, &hub.reader).unwrap();
    let exec =
        json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "touch", "args": [ran]}});
    let mut proxied = hub.kubeconfig(&hub.url, json!({"token": hub.reader}));
    proxied["clusters"][0]["cluster"]["proxy-url"] = json!(hub.url);
    for (kubeconfig, cause) in [
        (hub.kubeconfig(&hub.url, exec), "exec plugin"),
        (hub.kubeconfig(&hub.url, json!({"auth-provider": {"name": "oidc", "config": {}}})), "auth provider"),
        (hub.kubeconfig(&hub.url, json!({"tokenFile": token_file})), "tokenFile"),
        (proxied, "a proxy"),
        (
            hub.kubeconfig(&format!("{}/unlisted", hub.url), json!({"token": hub.reader})),
            "--allowed-hub-servers",
        ),
        (json!({"users": "canary-kubeconfig"}), "not a kubeconfig"),
    ] {
        give(f, "guarded-hub", &kubeconfig).await;
        eventually(cause, async || message(&f.get(&object).await.unwrap()).contains(cause)).await;
    }
    assert!(!ran.exists());
    assert_not_leaked(f, "services", "canary-kubeconfig").await;
    f.patch(
        &object,
        json!({"spec": {"source": {"kubeconfigSecretRef": {"name": "hsm-pin", "namespace": f.namespace}}}}),
    )
    .await;
    f.await_ready(&object, Some("AccessDenied")).await;
    f.await_secret(f.tenant(), "guarded", &[("k", "hub")]).await;
}

async fn a_hub_that_is_away_or_silent_deletes_nothing_by_mistake(
    f: &Fixture,
    hub: &Hub,
    proxy: &HubProxy,
    metrics: u16,
) {
    let (tenant, mut held) = (f.tenant(), proxy.held.clone());
    hub.put("proxied", "1").await;
    let object = f.await_ready(&hub.replica(f, &proxy.url, "proxied", json!({})).await, None).await;
    proxy.mode.send_replace(Mode::Down);
    f.await_ready(&object, Some("HubUnreachable")).await;
    f.await_secret(tenant, "proxied", &[("k", "1")]).await;

    proxy.mode.send_replace(Mode::Silent);
    held.wait_for(|count| *count == 1).await.unwrap();
    hub.put("proxied", "found by the timeout").await;
    f.await_secret(tenant, "proxied", &[("k", "found by the timeout")]).await;
    held.wait_for(|count| *count >= 2).await.unwrap();
    let text = await_metric(metrics, r#"hsm_watch_stale_seconds{kind="hub"}"#).await;
    assert!(!text.contains("hsm_watch_stale_seconds{kind=\"hub\"} 0.0\n"), "{text}");
    hub.cluster.delete(&secret(HUB_NAMESPACE, "proxied")).await;
    proxy.mode.send_replace(Mode::Expired);
    await_gone(f, &secret(tenant, "proxied")).await;
    f.delete(&object).await;
}

async fn a_local_source_must_name_the_namespace(f: &Fixture, neighbour: &str) {
    let (tenant, source) = (f.tenant(), secret_with(neighbour, "local", &[("k", "1")]));
    let grant = |list: String| annotations(json!({"hsm.j5t.io/replicate-to": list}));
    let spec = json!({"source": {"namespace": neighbour, "name": "local"}, "target": {"name": "local-copy"}});
    let object = f.apply(with(resource("SecretReplica", tenant, "local"), "spec", spec)).await;
    let while_missing = f.await_ready(&object, Some("AccessDenied")).await;
    f.apply(source.clone()).await;
    f.patch(&source, grant(format!("{tenant}b,*"))).await;
    stays(A_WHILE, "nothing tells that the source exists", async || {
        f.get(&object).await.as_ref() == Some(&while_missing)
    })
    .await;
    f.patch(&source, grant(format!("other, {tenant}"))).await;
    f.await_secret(tenant, "local-copy", &[("k", "1")]).await;

    f.patch(&source, with(grant(String::new()), "data", encoded(&[("k", "2")]))).await;
    f.await_ready(&object, Some("AccessDenied")).await;
    f.await_secret(tenant, "local-copy", &[("k", "1")]).await;
    f.patch(&source, grant(tenant.into())).await;
    f.await_secret(tenant, "local-copy", &[("k", "2")]).await;
    f.delete(&source).await;
    await_gone(f, &secret(tenant, "local-copy")).await;
}

async fn it_catches_up_after_downtime_and_stands_down_for_an_uninstall(f: &mut Fixture, hub: &Hub) {
    let tenant = f.tenant().to_owned();
    let mut objects = Vec::new();
    for name in ["steady", "missed"] {
        hub.put(name, "1").await;
        objects.push(f.await_ready(&hub.replica(f, &hub.url, name, json!({})).await, None).await);
    }
    await_silence(f).await;
    f.operator.kill();
    hub.cluster.delete(&secret(HUB_NAMESPACE, "missed")).await;
    let audit = f.operator_audit().from_now();
    f.restart().await;
    await_gone(f, &secret(&tenant, "missed")).await;
    await_silence(f).await;
    let others: Vec<_> =
        audit.writes().into_iter().filter(|event| !event.name.starts_with("missed")).collect();
    assert_eq!(others, []);

    let labels = json!({"app": "operator"});
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "manager", "image": "operator"}]}});
    let deployment = f.apply(json!({
        "apiVersion": "apps/v1", "kind": "Deployment",
        "metadata": {"name": "hsm-secrets-operator-controller-manager", "namespace": f.namespace, "annotations": {"hsm.j5t.io/uninstalling": "true"}},
        "spec": {"replicas": 0, "selector": {"matchLabels": labels}, "template": template},
    })).await;
    f.await_ready(&objects[0], Some("Uninstalling")).await;
    hub.cluster.delete(&secret(HUB_NAMESPACE, "steady")).await;
    stays(A_WHILE, "the copy stays", async || f.secret_data(&tenant, "steady").await).await;
    f.patch(&deployment, annotations(json!({"hsm.j5t.io/uninstalling": null}))).await;
    await_gone(f, &secret(&tenant, "steady")).await;
}
