//! Whatever is named after a resource is valid, also for the longest name.

use super::services::secret_service;
use crate::support::*;

#[tokio::test]
async fn the_longest_names_get_their_children_and_their_events() {
    // Each cut lands just behind a dot or a dash.
    let name = format!("{}-{}.{}", "a".repeat(219), "b".repeat(15), "c".repeat(17));
    let mut builder = prepare().await;
    let spec = builder.device.take().unwrap();
    let f = builder.start().await;
    f.await_ready(&f.apply(with(resource("HSMDevice", &f.namespace, &name), "spec", spec)).await, None).await;
    let pool = resource("HSMPool", &f.namespace, &hsm_crds::names::pool_name(&name));
    await_field(&f, &pool, "/metadata/ownerReferences/0/name", json!(name)).await;

    let path = own(&f, "long");
    let failing = [
        (f.hsm_secret(f.tenant(), &name, json!({"path": path})).await, "PathNotFound"),
        (f.apply(secret_service(f.tenant(), &name)).await, "SourceNotFound"),
    ];
    for (object, reason) in &failing {
        f.await_ready(object, Some(reason)).await;
        eventually(reason, async || event_reasons(&f, f.tenant(), &name).await.contains(*reason)).await;
    }
    store(&f, &path, &[("backend", "192.0.2.1:80")]).await;
    for (object, _) in &failing {
        f.await_ready(object, Some("InSync")).await;
    }

    // Its message is longer than the note of an Event may be.
    let labels = json!({"é".repeat(1000): "v"});
    let spec = json!({"path": path, "secretName": "wordy", "template": {"labels": labels}});
    let wordy = f.await_ready(&f.hsm_secret(f.tenant(), "wordy", spec).await, Some("APIError")).await;
    assert!(message(&wordy).len() > 1024);
    eventually("its Event is posted", async || !f.events(f.tenant(), "wordy").await.is_empty()).await;
}
