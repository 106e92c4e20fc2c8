//! A stored resource that does not fit its type, as a looser CRD of another release can leave behind.

use hsm_harness::{ControlPlane, Fixture};

use crate::{OPERATOR, support::*};

#[tokio::test]
async fn a_resource_that_does_not_parse_stops_no_watch_and_deletes_nothing() {
    let plane = ControlPlane::start();
    let builder = Fixture::prepare_on(&plane, OPERATOR, &["token-a"]).await;
    let (cluster, tenant) = (builder.cluster.clone(), builder.tenants[0].clone());
    let anything = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let mut broken = Vec::new();
    for mut crd in hsm_crds::all_crds().into_iter().map(|crd| json!(crd)) {
        crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"] = anything.clone();
        crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["x-kubernetes-validations"].take();
        let spec = cluster.patch(&crd, json!({"spec": crd["spec"]})).await["spec"].take();
        let version =
            [&spec["group"], &spec["versions"][0]["name"]].map(|part| part.as_str().unwrap()).join("/");
        let namespace = match spec["names"]["kind"].as_str().unwrap() {
            _ if spec["scope"] == "Cluster" => None,
            "HSMDevice" | "HSMPool" => Some(&builder.namespace),
            _ => Some(&tenant),
        };
        // It sorts before the sound ones.
        let object = json!({
            "apiVersion": version, "kind": spec["names"]["kind"], "metadata": {"name": "a-broken", "namespace": namespace},
            "spec": {"parentRef": 1, "deviceType": 1, "gracePeriod": 1, "kind": 1, "hsmSecretSpec": 1},
        });
        broken.push(eventually("the looser CRD counts", async || cluster.try_apply(&object).await).await);
    }

    // They are in the first list.
    let f = builder.watching_all_namespaces().start().await;
    let sound = synced(&f, "sound", json!({"deletionPolicy": "Delete"})).await;
    for object in &broken {
        let namespace = object["metadata"]["namespace"].as_str().unwrap_or("default");
        eventually(&format!("an Event tells of the {}", object["kind"]), async || {
            let mut events = f.events(namespace, "a-broken").await.into_iter();
            events.any(|event| {
                json!(event.involved_object.kind) == object["kind"]
                    && event.message.unwrap().contains("cannot be read")
            })
        })
        .await;
    }

    // And this one comes through the watch. The last spec that could be read goes on counting.
    f.patch(&sound, json!({"spec": {"keys": "none"}})).await;
    synced(&f, "later", json!({})).await;
    store(&f, &own(&f, "sound"), &[("k", "2")]).await;
    f.await_secret(&tenant, "sound", &[("k", "2")]).await;

    let repaired = broken.iter().find(|object| object["kind"] == "HSMSecret").unwrap();
    let mut spec =
        repaired["spec"].as_object().unwrap().keys().map(|key| (key, Value::Null)).collect::<Value>();
    spec["path"] = json!(own(&f, "later"));
    f.patch(repaired, json!({"spec": spec})).await;
    f.await_secret(&tenant, "a-broken", &[("k", "1")]).await;
}
