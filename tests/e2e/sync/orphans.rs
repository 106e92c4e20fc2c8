//! Deleting a resource with `--cascade=orphan` leaves all that it made.

use std::process::Command;

use futures::{StreamExt, stream};
use hsm_harness::{Cluster, ControlPlane, Fixture, ManagerAccount, Process, free_port};
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;

use super::hub_proxy::{HubProxy, Mode};
use super::services::secret_service;
use crate::support::*;

fn object(api_version: &str, kind: &str, namespace: &str, name: &str) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"namespace": namespace, "name": name}})
}

fn replica(f: &Fixture, name: &str, source: &str) -> Value {
    let spec = json!({"source": {"namespace": f.namespace, "name": source}, "target": {"name": name}});
    with(resource("SecretReplica", f.tenant(), name), "spec", spec)
}

async fn offer(f: &Fixture, name: &str) -> Value {
    let grant = json!({"hsm.j5t.io/replicate-to": f.tenant()});
    f.apply(with(secret_with(&f.namespace, name, &[("k", "1")]), "metadata.annotations", grant)).await
}

/// Waits until the garbage collector has seen every object of this one's kind. It orphans only those.
async fn await_collector(f: &Cluster, like: &Value) {
    let mut probe = like.clone();
    let nobody = json!([{"apiVersion": "v1", "kind": "Namespace", "name": "nobody", "uid": "0"}]);
    probe["metadata"] =
        json!({"namespace": like["metadata"]["namespace"], "name": "probe", "ownerReferences": nobody});
    await_gone(f, &f.apply(probe).await).await;
}

async fn orphan(f: &Cluster, resource: &str, namespace: &str) {
    let delete = ["delete", resource, "--all", "-n", namespace, "--cascade=orphan", "--wait=false"];
    f.kubectl(&delete).await.unwrap();
}

#[tokio::test]
async fn hundreds_of_secrets_outlive_resources_that_are_orphaned_at_once() {
    // Of its own, as this keeps its garbage collector busy.
    let plane = ControlPlane::start();
    let f = Fixture::prepare_on(&plane, crate::OPERATOR, &["token-a"]).await.start().await;
    let (tenant, path) = (f.tenant(), own(&f, "shared"));
    store(&f, &path, &[("k", "1")]).await;
    offer(&f, "source").await;
    let synced =
        (0..300).map(|n| with(resource("HSMSecret", tenant, &format!("s{n}")), "spec.path", json!(path)));
    let resources = synced.chain((0..100).map(|n| replica(&f, &format!("r{n}"), "source")));
    stream::iter(resources).for_each_concurrent(8, async |resource| drop(f.apply(resource).await)).await;
    let secrets = async || f.api::<Secret>(tenant).list_metadata(&Default::default()).await.unwrap().items;
    eventually("every Secret is written", async || secrets().await.len() == 400).await;
    for kind in [
        secret(tenant, ""),
        with(resource("HSMSecret", tenant, ""), "spec", json!({})),
        replica(&f, "probe", "none"),
    ] {
        await_collector(&f, &kind).await;
    }

    for resources in ["hsmsecrets", "secretreplicas"] {
        let all =
            format!("/apis/hsm.j5t.io/v1alpha1/namespaces/{tenant}/{resources}?propagationPolicy=Orphan");
        f.kubectl(&["delete", "--raw", &all]).await.unwrap();
    }
    eventually("the resources are gone", async || {
        f.kubectl(&["get", "hsmsecrets,secretreplicas", "-n", tenant, "-o", "name"]).await.unwrap().is_empty()
    })
    .await;
    await_silence(&f).await;
    let left = secrets().await;
    assert_eq!(left.iter().filter(|secret| secret.owner_references().is_empty()).count(), 400);
}

#[tokio::test]
async fn every_child_stays_while_the_watch_of_its_orphaned_owner_is_late() {
    let plane = ControlPlane::start();
    let mut builder =
        Fixture::prepare_on(&plane, crate::OPERATOR, &["token-a"]).await.watching_all_namespaces();
    let proxy = HubProxy::start(&plane).await;
    builder.account().await.connect_through(&proxy.url);
    let f = builder.start().await;
    let (tenant, home) = (f.tenant(), &f.namespace);

    synced(&f, "synced", json!({})).await;
    let source = offer(&f, "source").await;
    f.await_ready(&f.apply(replica(&f, "copy", "source")).await, None).await;
    f.apply(secret_with(tenant, "backends", &[("billing", "192.0.2.10:80")])).await;
    f.await_ready(&f.apply(secret_service(tenant, "backends")).await, None).await;
    let fan_out = json!({
        "apiVersion": "hsm.j5t.io/v1alpha1", "kind": "ClusterHSMSecret", "metadata": {"name": "spread"},
        "spec": {"namespaces": [home], "hsmSecretSpec": {"path": own(&f, "synced")}},
    });
    f.await_ready(&f.apply(fan_out.clone()).await, None).await;
    let service = object("v1", "Service", tenant, "billing");
    let slice = object("discovery.k8s.io/v1", "EndpointSlice", tenant, "billing");
    let (child, pool) = (resource("HSMSecret", home, "spread"), f.pool());
    for kind in [
        secret(tenant, ""),
        with(service.clone(), "spec.ports", json!([{"port": 80}])),
        with(slice.clone(), "addressType", json!("IPv4")),
        with(child.clone(), "spec", json!({})),
        with(pool.clone(), "spec", json!({})),
    ] {
        await_collector(&f, &kind).await;
    }
    let children = [secret(tenant, "synced"), secret(tenant, "copy"), service, slice, child, pool];
    let mut uids = Vec::new();
    for child in &children {
        uids.push(f.get(child).await.unwrap()["metadata"]["uid"].take());
    }

    // The slices' watch is late too, so that the operator sees a Service lose its owner before its slice does.
    const LATE: &[&str] = &[
        "hsmsecrets",
        "secretreplicas",
        "secretservices",
        "clusterhsmsecrets",
        "hsmdevices",
        "endpointslices",
    ];
    proxy.mode.send_replace(Mode::SilentAbout(LATE));
    proxy.held.clone().wait_for(|held| *held >= LATE.len()).await.unwrap();
    orphan(&f, "hsmsecrets,secretreplicas,secretservices,clusterhsmsecrets", tenant).await;
    orphan(&f, "hsmdevices", home).await;
    let (secret_service, replica) = (secret_service(tenant, "backends"), replica(&f, "copy", "source"));
    for owner in [resource("HSMSecret", tenant, "synced"), replica, secret_service, fan_out, f.device()] {
        await_gone(&f, &owner).await;
    }
    let all_stay = async || {
        let mut lost = Vec::new();
        for (child, uid) in children.iter().zip(&uids) {
            let metadata = f.get(child).await.unwrap_or_default()["metadata"].take();
            if metadata["uid"] != *uid || !metadata["ownerReferences"].is_null() {
                lost.push(format!("{} {}", child["kind"], child["metadata"]["name"]));
            }
        }
        if lost.is_empty() { Ok(()) } else { Err(lost) }
    };
    stays(A_WHILE, "every child stays, without an owner", all_stay).await;
    f.delete(&source).await;
    stays(A_WHILE, "the copy no longer follows its source", all_stay).await;
    proxy.mode.send_replace(Mode::Expired);
    stays(A_WHILE, "they stay once the watches catch up", all_stay).await;
}

#[tokio::test]
async fn discovery_stays_while_the_watch_of_its_orphaned_device_is_late() {
    let plane = ControlPlane::start();
    let (cluster, proxy) = (plane.connect().await, HubProxy::start(&plane).await);
    let mut command = Command::new(crate::OPERATOR);
    command.args(["manager", "--enable-api=false", "--metrics-bind-address=0"]);
    command.args(["--discovery-image=example.com/hsm:1", "--agent-image=example.com/hsm:1"]);
    command.arg(format!("--health-probe-bind-address=127.0.0.1:{}", free_port()));
    command.env("POD_NAMESPACE", "default");
    let account = ManagerAccount::install(&cluster, "default", "manager", &mut command).await;
    account.connect_through(&proxy.url);
    let _manager = Process::spawn("the manager", command);
    let device = with(resource("HSMDevice", "default", "pico"), "spec.deviceType", json!("PicoHSM"));
    cluster.apply(device.clone()).await;
    let named = object("apps/v1", "DaemonSet", "default", "pico-discovery");
    let discovery = eventually("discovery is deployed", async || cluster.get(&named).await).await;
    await_collector(&cluster, &with(named.clone(), "spec", discovery["spec"].clone())).await;
    await_collector(&cluster, &with(resource("HSMPool", "default", ""), "spec", json!({}))).await;

    proxy.mode.send_replace(Mode::SilentAbout(&["hsmdevices"]));
    proxy.held.clone().wait_for(|held| *held >= 1).await.unwrap();
    orphan(&cluster, "hsmdevices", "default").await;
    await_gone(&cluster, &device).await;
    stays(A_WHILE, "it stays, without an owner", async || {
        let metadata = cluster.get(&named).await.unwrap_or_default()["metadata"].take();
        metadata["uid"] == discovery["metadata"]["uid"] && metadata["ownerReferences"].is_null()
    })
    .await;
}
