//! SecretService. It runs under the operator of [`super::replicas`].

use hsm_harness::Fixture;

use crate::support::*;

pub fn secret_service(namespace: &str, name: &str) -> Value {
    let metadata = json!({"namespace": namespace, "name": name});
    json!({"apiVersion": "apps.j5t.io/v1", "kind": "SecretService", "metadata": metadata, "spec": {"secretName": name}})
}

pub async fn services_follow_the_secret(f: &Fixture) {
    let tenant = f.tenant();
    let service = |name| json!({"apiVersion": "v1", "kind": "Service", "metadata": {"namespace": tenant, "name": name}});
    let slice = |name| {
        with(with(service(name), "apiVersion", json!("discovery.k8s.io/v1")), "kind", json!("EndpointSlice"))
    };
    let source = secret(tenant, "backends");
    let set = async |data: &[(&str, &str)]| drop(f.patch(&source, json!({"data": encoded(data)})).await);
    let object =
        f.await_ready(&f.apply(secret_service(tenant, "backends")).await, Some("SourceNotFound")).await;
    apply_example(f, tenant, "secret-service.yaml").await;
    assert_eq!(
        f.await_ready(&object, Some("InSync")).await["status"]["services"],
        json!(["billing", "ledger"])
    );

    let (billing, ledger) =
        (f.get(&service("billing")).await.unwrap(), f.get(&slice("ledger")).await.unwrap());
    assert_eq!([&billing["spec"]["type"], &billing["spec"]["selector"]], [&json!("ClusterIP"), &Value::Null]);
    assert_eq!(
        billing["spec"]["ports"],
        json!([{"name": "http", "port": 8080, "targetPort": 8080, "protocol": "TCP"}])
    );
    assert_eq!(ledger["ports"], json!([{"name": "http", "port": 443, "protocol": "TCP"}]));
    assert_eq!(
        ledger["endpoints"],
        json!(
            ["192.0.2.20", "192.0.2.21"].map(|ip| json!({"addresses": [ip], "conditions": {"ready": true}}))
        )
    );
    assert_eq!(ledger["metadata"]["labels"]["kubernetes.io/service-name"], "ledger");
    assert_eq!(
        ledger["metadata"]["labels"]["endpointslice.kubernetes.io/managed-by"],
        "hsm-secrets-operator"
    );
    for owned in [&billing, &ledger] {
        assert_eq!(owned["metadata"]["ownerReferences"][0]["uid"], object["metadata"]["uid"]);
    }

    set(&[("billing", "192.0.2.1:80\n"), ("ledger", " [2001:db8::1]:443, 192.0.2.2:443 ")]).await;
    let changed = await_field(f, &billing, "/spec/ports/0/port", json!(80)).await;
    assert_eq!(changed["spec"]["clusterIP"], billing["spec"]["clusterIP"]);
    await_field(f, &slice("ledger"), "/addressType", json!("IPv6")).await;
    await_field(f, &slice("ledger.2"), "/endpoints/0/addresses", json!(["192.0.2.2"])).await;

    f.patch(&billing, json!({"spec": {"type": "NodePort", "externalIPs": ["192.0.2.99"]}})).await;
    await_field(f, &billing, "/spec", changed["spec"].clone()).await;
    f.patch(
        &slice("billing"),
        json!({"endpoints": [{"addresses": ["192.0.2.99"]}], "metadata": {"labels": null}}),
    )
    .await;
    await_field(f, &slice("billing"), "/endpoints/0/addresses", json!(["192.0.2.1"])).await;
    f.delete(&billing).await;
    await_field(f, &billing, "/spec/ports/0/port", json!(80)).await;

    let theirs = f.apply(with(service("taken"), "spec.ports", json!([{"port": 1}]))).await;
    f.patch(&source, json!({"data": {"ledger": null}})).await;
    set(&[
        ("Bad_Name", "192.0.2.1:80"),
        ("billing", "typo"),
        ("far", "198.51.100.1:80"),
        ("loop", "127.0.0.1:80"),
        ("new", "192.0.2.3:80"),
        ("taken", "192.0.2.4:80"),
    ])
    .await;
    let status = await_field(f, &object, "/status/services", json!(["new"])).await["status"].take();
    let skipped: Vec<_> = status["skipped"]
        .as_array()
        .unwrap()
        .iter()
        .map(|skip| format!("{} {}", skip["key"], skip["reason"]).replace('"', ""))
        .collect();
    assert_eq!(
        skipped,
        [
            "Bad_Name InvalidServiceName",
            "billing InvalidAddress",
            "far AddressNotAllowed",
            "loop AddressNotAllowed",
            "taken ServiceConflict"
        ]
    );
    assert!(!status.to_string().contains(".1:80"));
    for pruned in [service("ledger"), slice("ledger"), slice("ledger.2"), service("far"), service("loop")] {
        await_gone(f, &pruned).await;
    }
    assert!(f.get(&billing).await.is_some());
    assert_eq!(f.get(&theirs).await.as_ref(), Some(&theirs));
    f.delete(&theirs).await;
    await_field(f, &object, "/status/services", json!(["new", "taken"])).await;

    // Our slice would go on taking a share of its traffic.
    f.patch(&service("new"), json!({"metadata": {"ownerReferences": null}})).await;
    await_gone(f, &slice("new")).await;
}

pub async fn a_restored_resource_knows_its_services(f: &mut Fixture) {
    let tenant = f.tenant().to_owned();
    let source = f
        .apply(secret_with(&tenant, "restored", &[("moved", "192.0.2.1:80"), ("dropped", "192.0.2.2:80")]))
        .await;
    let object = f.await_ready(&f.apply(secret_service(&tenant, "restored")).await, None).await;
    let named = |version, kind, name| json!({"apiVersion": version, "kind": kind, "metadata": {"namespace": tenant, "name": name}});
    let children = ["moved", "dropped"]
        .map(|name| [named("v1", "Service", name), named("discovery.k8s.io/v1", "EndpointSlice", name)]);

    f.operator.kill();
    restore_from_backup(f, &object, children.as_flattened()).await;
    f.patch(&source, json!({"data": with(encoded(&[("moved", "192.0.2.9:80")]), "dropped", Value::Null)}))
        .await;
    f.restart().await;
    let [[service, slice], dropped] = &children;
    await_field(f, slice, "/endpoints/0/addresses", json!(["192.0.2.9"])).await;
    let uid = f.await_ready(&object, None).await["metadata"]["uid"].take();
    await_field(f, service, "/metadata/ownerReferences/0/uid", uid).await;
    // These could as well be orphans that a namesake has no use for.
    for child in dropped {
        assert!(f.get(child).await.unwrap()["metadata"]["ownerReferences"].is_null());
    }
    f.patch(&source, json!({"data": null})).await;
    await_gone(f, service).await;
}
