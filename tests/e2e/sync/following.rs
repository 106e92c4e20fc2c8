//! A Secret follows its path on the token, and costs nothing while neither changes.

use futures::{StreamExt, stream};
use hsm_harness::Fixture;
use k8s_openapi::api::core::v1::Secret;

use crate::support::*;

#[tokio::test]
async fn secrets_follow_the_token() {
    let mut builder = prepare().await;
    let (tenant, outsider) = (builder.tenants[0].clone(), builder.add_tenant().await);
    let token = builder.tokens.get("token-a");
    let large: Vec<u8> =
        (0..100 << 10).map(|index: u32| (index.wrapping_mul(2_654_435_761) >> 24) as u8).collect();
    let bytes = [
        ("every", every_byte()),
        ("empty", vec![]),
        ("large", large),
        ("bare", b"a".into()),
        ("lf", b"a\n".into()),
        ("crlf", b"a\r\n".into()),
        ("space", b"a ".into()),
    ];
    token.put(&format!("ns/{tenant}/bytes"), &bytes).await;
    let shared = json!({"db": {"password": "of db"}, "db-prod": {"password": "of db-prod"}, "example.com-tls": {"k": "v"}});
    import(&token, shared).await;
    let rule = json!([{"namespaces": [tenant], "paths": ["db", "db-prod", "*-tls"]}]);
    let f = builder.device_field("access", rule).arg("--instance-name=ours").start().await;

    let exact = f.hsm_secret(&tenant, "bytes", json!({})).await;
    f.await_secret(&tenant, "bytes", &bytes).await;
    assert_eq!(f.await_ready(&exact, None).await["status"]["path"], own(&f, "bytes"));
    tokio::join!(
        a_go_manifest_gives_what_the_go_operator_gave(&f),
        a_change_costs_two_writes_and_no_event(&f),
        an_edited_or_deleted_secret_is_repaired(&f),
        a_new_secret_name_moves_the_secret(&f),
        auto_sync_off_syncs_once_for_each_request(&f),
        parent_ref_picks_the_instance(&f),
        a_missing_device_or_path_is_reported(&f),
    );
    a_namespace_reads_only_what_it_was_granted(&f, &outsider).await;
    #[cfg(debug_assertions)]
    a_panic_in_one_actor_disturbs_no_other(&f).await;
}

async fn a_go_manifest_gives_what_the_go_operator_gave(f: &Fixture) {
    for (name, key, value) in
        [("db", "password", "of db"), ("db-prod", "password", "of db-prod"), ("example.com-tls", "k", "v")]
    {
        let spec = json!({"parentRef": {"name": "ours", "group": "apps", "kind": "Deployment"}, "syncInterval": 300});
        let manifest = with(resource("HSMSecret", f.tenant(), name), "spec", spec);
        let manifest = with(manifest, "metadata.labels", json!({"argocd.argoproj.io/instance": "app"}));
        f.apply(with(manifest.clone(), "metadata.finalizers", json!(["hsmsecret.hsm.j5t.io/finalizer"])))
            .await;
        f.await_secret(f.tenant(), name, &[(key, value)]).await;
        let stored = f.await_ready(&manifest, None).await;
        let written = f.get(&secret(f.tenant(), name)).await.unwrap();
        assert_eq!(
            (&stored["metadata"]["finalizers"], &stored["metadata"]["generation"]),
            (&Value::Null, &json!(1))
        );
        assert_eq!(
            written["metadata"]["labels"],
            json!({"managed-by": "hsm-secrets-operator", "hsm-path": name})
        );
        assert_eq!(written["metadata"]["ownerReferences"][0]["uid"], stored["metadata"]["uid"]);
        let status = &stored["status"];
        assert_eq!((&status["syncStatus"], &status["primaryDevice"]), (&json!("InSync"), &json!("token-a")));
        assert_eq!(status["secretRef"]["uid"], written["metadata"]["uid"]);
        assert_eq!(status["secretChecksum"], written["metadata"]["annotations"]["hsm.j5t.io/version"]);
        assert_eq!(status["secretChecksum"], status["hsmChecksum"]);
    }
    f.delete(&resource("HSMSecret", f.tenant(), "db-prod")).await;
    await_gone(f, &secret(f.tenant(), "db-prod")).await;
}

async fn a_change_costs_two_writes_and_no_event(f: &Fixture) {
    let path = own(f, "counted");
    store(f, &path, &[("a", "1"), ("dropped", "x")]).await;
    let audit = f.operator_audit().from_now();
    let object = f.hsm_secret(f.tenant(), "counted", json!({})).await;
    f.await_ready(&object, None).await;
    store(f, &path, &[("a", "2")]).await;
    f.await_secret(f.tenant(), "counted", &[("a", "2")]).await;
    let written = revision(f, &secret(f.tenant(), "counted")).await;
    await_field(f, &object, "/status/secretRef/resourceVersion", written).await;
    let requests = || {
        let ours = busy_requests(&audit).into_iter().filter(|event| event.name == "counted");
        ours.map(|event| format!("{} {}", event.verb, event.resource)).collect::<Vec<_>>()
    };
    eventually("the audit log has caught up", async || requests().len() >= 4).await;
    assert_eq!(requests(), ["create secrets", "patch hsmsecrets", "update secrets", "patch hsmsecrets"]);
    assert_eq!(event_reasons(f, f.tenant(), "counted").await, [].into());
}

async fn an_edited_or_deleted_secret_is_repaired(f: &Fixture) {
    synced(f, "repaired", json!({"syncInterval": 3600})).await;
    let target = secret(f.tenant(), "repaired");
    let edit = json!({"data": encoded(&[("k", "edited"), ("extra", "x")]), "metadata": {"labels": {"theirs": "kept"}}});
    f.patch(&target, edit).await;
    f.await_secret(f.tenant(), "repaired", &[("k", "1")]).await;
    assert_eq!(f.get(&target).await.unwrap()["metadata"]["labels"]["theirs"], "kept");
    f.patch(
        &target,
        json!({"data": null, "metadata": {"labels": null, "annotations": null, "ownerReferences": null}}),
    )
    .await;
    await_field(f, &target, "/metadata/ownerReferences/0/name", json!("repaired")).await;
    f.delete(&target).await;
    f.await_secret(f.tenant(), "repaired", &[("k", "1")]).await;
}

async fn a_new_secret_name_moves_the_secret(f: &Fixture) {
    let object = synced(f, "renamed", json!({"secretName": "old-name"})).await;
    f.apply(secret_with(f.tenant(), "taken-name", &[("theirs", "x")])).await;
    f.patch(&object, json!({"spec": {"secretName": "taken-name"}})).await;
    f.await_ready(&object, Some("SecretConflict")).await;
    f.await_secret(f.tenant(), "old-name", &[("k", "1")]).await;
    f.patch(&object, json!({"spec": {"secretName": "new-name"}})).await;
    f.await_secret(f.tenant(), "new-name", &[("k", "1")]).await;
    await_gone(f, &secret(f.tenant(), "old-name")).await;
    f.await_secret(f.tenant(), "taken-name", &[("theirs", "x")]).await;
}

async fn auto_sync_off_syncs_once_for_each_request(f: &Fixture) {
    let object = synced(f, "manual", json!({"autoSync": false})).await;
    for (held, value, request) in [
        ("1", "2", annotations(json!({"hsm.j5t.io/force-sync": "now"}))),
        ("2", "3", json!({"spec": {"syncInterval": 60}})),
    ] {
        store(f, &own(f, "manual"), &[("k", value)]).await;
        assert_eq!(f.await_ready(&object, Some("AutoSyncOff")).await["status"]["syncStatus"], "OutOfSync");
        f.await_secret(f.tenant(), "manual", &[("k", held)]).await;
        f.patch(&object, request).await;
        f.await_secret(f.tenant(), "manual", &[("k", value)]).await;
        assert_eq!(f.await_ready(&object, Some("InSync")).await["spec"]["autoSync"], false);
    }
}

async fn parent_ref_picks_the_instance(f: &Fixture) {
    let spec = |parent| json!({"path": "db", "parentRef": parent});
    let others = [
        f.hsm_secret(f.tenant(), "other-name", spec(json!({"name": "theirs"}))).await,
        f.hsm_secret(f.tenant(), "other-namespace", spec(json!({"name": "ours", "namespace": "elsewhere"})))
            .await,
    ];
    let ours = f
        .hsm_secret(f.tenant(), "named-in-full", spec(json!({"name": "ours", "namespace": f.namespace})))
        .await;
    f.await_ready(&ours, None).await;
    for other in &others {
        assert_eq!(f.get(other).await.as_ref(), Some(other));
    }
    f.patch(&others[0], json!({"spec": {"parentRef": null}})).await;
    f.await_ready(&others[0], None).await;
}

async fn a_missing_device_or_path_is_reported(f: &Fixture) {
    let object = with(
        resource("HSMSecret", f.tenant(), "waiting"),
        "spec",
        json!({"deviceRef": "typo", "path": own(f, "waiting")}),
    );
    f.apply(with(object.clone(), "metadata.finalizers", json!(["hsmsecret.hsm.j5t.io/finalizer"]))).await;
    let unbound = f.await_ready(&object, Some("DeviceNotFound")).await;
    assert_eq!(
        (&unbound["status"]["syncStatus"], &unbound["metadata"]["finalizers"]),
        (&json!("Pending"), &Value::Null)
    );
    f.patch(&object, json!({"spec": {"deviceRef": "lab"}})).await;
    assert!(message(&f.await_ready(&object, Some("PathNotFound")).await).contains("kubectl hsm create"));
    store(f, &own(f, "waiting"), &[("k", "v")]).await;
    f.await_ready(&object, None).await;
    let expected = ["DeviceNotFound", "PathNotFound", "Recovered"].map(String::from).into();
    eventually("trouble and recovery have Events", async || {
        event_reasons(f, f.tenant(), "waiting").await == expected
    })
    .await;
}

async fn a_namespace_reads_only_what_it_was_granted(f: &Fixture, outsider: &str) {
    let mut statuses = Vec::new();
    for (name, path) in [("there", own(f, "bytes")), ("not-there", own(f, "other"))] {
        let object = f.hsm_secret(outsider, name, json!({"path": path})).await;
        let mut status = f.await_ready(&object, Some("AccessDenied")).await["status"].take();
        status["conditions"][0]["lastTransitionTime"].take();
        statuses.push(status.to_string().replace(&path, "PATH"));
        assert_eq!(f.secret_data(outsider, name).await, None);
    }
    assert_eq!(statuses[0], statuses[1]);

    let object = f.hsm_secret(outsider, "db", json!({})).await;
    let denied = f.await_ready(&object, Some("PathNotFound")).await;
    let quoted = &message(&denied)[message(&denied).find('{').unwrap()..=message(&denied).find('}').unwrap()];
    let before = f.get(&f.device()).await.unwrap()["spec"]["access"].take();
    f.patch(
        &f.device(),
        json!({"spec": {"access": [before[0], serde_saphyr::from_str::<Value>(quoted).unwrap()]}}),
    )
    .await;
    f.await_secret(outsider, "db", &[("password", "of db")]).await;

    f.patch(&f.device(), json!({"spec": {"access": before}})).await;
    f.await_ready(&object, Some("AccessDenied")).await;
    store(f, "db", &[("password", "rotated")]).await;
    f.await_secret(f.tenant(), "db", &[("password", "rotated")]).await;
    f.await_secret(outsider, "db", &[("password", "of db")]).await;
}

#[cfg(debug_assertions)]
async fn a_panic_in_one_actor_disturbs_no_other(f: &Fixture) {
    let (victim, neighbour) = (synced(f, "victim", json!({})).await, synced(f, "neighbour", json!({})).await);
    let agents = f.operator.children();
    f.patch(&victim, annotations(json!({"hsm.j5t.io/debug-panic": "true"}))).await;
    let failures = || {
        f.operator
            .log()
            .lines()
            .filter(|line| line.contains(" failed: "))
            .map(String::from)
            .collect::<Vec<_>>()
    };
    eventually("the actor has failed and restarted", async || failures().len() >= 3).await;
    store(f, &own(f, "victim"), &[("k", "2")]).await;
    store(f, &own(f, "neighbour"), &[("k", "2")]).await;
    f.await_secret(f.tenant(), "neighbour", &[("k", "2")]).await;
    f.await_ready(&neighbour, None).await;
    f.patch(&victim, annotations(json!({"hsm.j5t.io/debug-panic": null}))).await;
    f.await_secret(f.tenant(), "victim", &[("k", "2")]).await;
    assert!(failures().iter().all(|line| line.contains("/victim")), "{:#?}", failures());
    assert_eq!(f.operator.children(), agents);
}

#[tokio::test]
async fn three_hundred_secrets_cost_two_writes_each_and_then_nothing() {
    const COUNT: usize = 300;
    let builder = prepare().await;
    let tenant = builder.tenants[0].clone();
    let secrets = (0..COUNT).map(|index| {
        (format!("ns/{tenant}/s{index}"), json!({"user": "app", "password": format!("p{index}")}))
    });
    import(&builder.tokens.get("token-a"), secrets.collect()).await;
    // One is denied for good, and must fall as silent as the others.
    let manifests = (0..=COUNT).map(|index| {
        with(resource("HSMSecret", &tenant, &format!("s{index}")), "spec", json!({"syncInterval": 1}))
    });
    stream::iter(manifests)
        .for_each_concurrent(16, async |manifest| drop(builder.cluster.apply(manifest).await))
        .await;
    let mut f = builder.start().await;

    let audit = f.operator_audit();
    eventually("every status is written", async || audit.writes_to(&tenant, "hsmsecrets").len() > COUNT)
        .await;
    await_silence(&f).await;
    let requests = busy_requests(&audit);
    let count = |resource: &str| {
        requests.iter().filter(|event| event.namespace == tenant && event.resource == resource).count()
    };
    assert_eq!([count("secrets"), count("hsmsecrets"), count("events")], [COUNT, COUNT + 1, 1]);
    let secrets = f.api::<Secret>(&tenant).list(&Default::default()).await.unwrap().items;
    assert_eq!(secrets.len(), COUNT);
    for secret in secrets {
        assert_eq!(
            secret.data.unwrap()["password"].0,
            secret.metadata.name.unwrap().replace('s', "p").into_bytes()
        );
    }

    assert!(f.operator.terminate().await.success());
    f.delete(&secret(&tenant, "s7")).await;
    let audit = f.operator_audit().from_now();
    f.restart().await;
    f.await_secret(&tenant, "s7", &[("user", "app"), ("password", "p7")]).await;
    await_silence(&f).await;
    let requests = busy_requests(&audit).into_iter().filter(|event| event.namespace == tenant);
    assert_eq!(requests.map(|event| event.name).collect::<Vec<_>>(), ["s7", "s7"]);

    // A spare is filled whole, however much there is.
    f.tokens.create("token-b").await;
    await_field(&f, &f.pool(), "/status/tokens/1/secrets", json!(COUNT)).await;
    await_field(&f, &f.pool(), "/status/tokens/1/inSync", json!(true)).await;
}
