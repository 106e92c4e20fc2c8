//! SecretService on clusters of each IP family.

use hsm_harness::{ControlPlane, Fixture};

use super::services::secret_service;
use crate::{OPERATOR, support::*};

const V4: &str = "192.0.2.1:80";
const V6: &str = "[2001:db8::1]:80";
const BOTH: &str = "192.0.2.1:80,[2001:db8::1]:80";

fn service(f: &Fixture, name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Service", "metadata": {"namespace": f.tenant(), "name": name}})
}

async fn publish(plane: &ControlPlane) -> (Fixture, Value) {
    let f = Fixture::prepare_on(plane, OPERATOR, &[]).await.start().await;
    f.apply(secret_with(f.tenant(), "backends", &[("four", V4), ("six", V6), ("both", BOTH)])).await;
    let object = f.apply(secret_service(f.tenant(), "backends")).await;
    (f, object)
}

async fn with_one_family(plane: &ControlPlane, family: &str, (served, skipped): (&str, &str), other: &str) {
    let (f, object) = publish(plane).await;
    let status = f.await_ready(&object, Some("KeysSkipped")).await["status"].take();
    assert_eq!(status["services"], json!(["both", served]));
    assert_eq!(
        [&status["skipped"][0]["key"], &status["skipped"][0]["reason"]],
        [skipped, "IPFamilyUnavailable"]
    );
    assert_eq!(f.get(&service(&f, skipped)).await, None);
    await_field(&f, &service(&f, "both"), "/spec/ipFamilies", json!([family])).await;
    let before = await_field(&f, &service(&f, served), "/spec/ipFamilies", json!([family])).await;

    f.patch(&secret(f.tenant(), "backends"), json!({"data": encoded(&[(served, other)])})).await;
    await_field(&f, &object, "/status/services", json!(["both"])).await;
    await_silence(&f).await;
    assert_eq!(f.get(&before).await, Some(before), "as after a typo, it stays as it was");
}

#[tokio::test]
async fn an_ipv4_cluster_skips_ipv6_addresses() {
    with_one_family(ControlPlane::shared(), "IPv4", ("four", "six"), V6).await;
}

#[tokio::test]
async fn an_ipv6_cluster_skips_ipv4_addresses() {
    with_one_family(&ControlPlane::start_with_service_ranges("fd00::/112"), "IPv6", ("six", "four"), V4)
        .await;
}

#[tokio::test]
async fn on_a_dual_stack_cluster_a_service_follows_its_addresses() {
    let plane = ControlPlane::start_with_service_ranges("fd00::/112,10.96.0.0/16");
    let (f, object) = publish(&plane).await;
    for (values, families) in [
        ([V4, V6, BOTH], json!([["IPv4"], ["IPv6"], ["IPv6", "IPv4"]])),
        ([BOTH, V4, V6], json!([["IPv4", "IPv6"], ["IPv4"], ["IPv6"]])),
        ([V6, BOTH, V4], json!([["IPv6"], ["IPv4", "IPv6"], ["IPv4"]])),
    ] {
        let data: Vec<_> = ["four", "six", "both"].into_iter().zip(values).collect();
        f.patch(&secret(f.tenant(), "backends"), json!({"data": encoded(&data)})).await;
        for ((name, _), families) in data.iter().zip(families.as_array().unwrap()) {
            await_field(&f, &service(&f, name), "/spec/ipFamilies", families.clone()).await;
        }
        f.await_ready(&object, Some("InSync")).await;
    }
    await_silence(&f).await;
}
