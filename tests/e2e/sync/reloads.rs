//! Workloads restart once for each change that they would see, and for nothing else.

use std::collections::BTreeMap;

use hsm_harness::{AuditLog, Fixture};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Patch, PatchParams};

use crate::support::*;

const STAMP: &str = "/spec/template/metadata/annotations/hsm.j5t.io~1reloaded";
const OPT_IN: &str = "hsm.j5t.io/auto-reload";

/// With no replica, and no node, it has no pods.
fn workload(f: &Fixture, kind: &str, name: &str, mut pod: Value) -> Value {
    let labels = json!({"app": name});
    pod.as_object_mut().unwrap().entry("containers").or_insert(json!([{"name": "app", "image": "app"}]));
    let mut spec = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
    if kind != "DaemonSet" {
        spec["replicas"] = json!(0);
    }
    let metadata = json!({"name": name, "namespace": f.tenant(), "annotations": {OPT_IN: "true"}});
    json!({"apiVersion": "apps/v1", "kind": kind, "metadata": metadata, "spec": spec})
}

fn env_from(secrets: &[&str]) -> Value {
    let sources: Value = secrets.iter().map(|name| json!({"secretRef": {"name": name}})).collect();
    json!({"containers": [{"name": "app", "image": "app", "envFrom": sources}]})
}

/// How often the operator has patched each workload.
fn restarts(audit: &AuditLog) -> BTreeMap<String, usize> {
    let mut counts = BTreeMap::new();
    let patches = audit
        .writes()
        .into_iter()
        .filter(|event| ["deployments", "statefulsets", "daemonsets"].contains(&&*event.resource));
    patches.for_each(|event| *counts.entry(event.name).or_default() += 1);
    counts
}

/// Those of the operator's Events about a workload.
async fn notes(f: &Fixture, name: &str) -> Vec<String> {
    let events = f.events(f.tenant(), name).await.into_iter();
    let ours =
        events.filter(|event| event.reason.as_ref().is_some_and(|reason| reason.starts_with("Reload")));
    ours.filter_map(|event| event.message).collect()
}

/// Waits until exactly these have been restarted once since `audit` began, and the operator is idle.
async fn await_restarts(f: &Fixture, audit: &AuditLog, names: &[&str]) {
    eventually("the restarts happen", async || restarts(audit).len() >= names.len()).await;
    await_silence(f).await;
    assert_eq!(restarts(audit), names.iter().map(|name| (name.to_string(), 1)).collect());
}

#[tokio::test]
async fn workloads_restart_exactly_when_their_secrets_change() {
    let mut f = prepare().await.arg("--reload-debounce=2s").arg("--reload-max-rollouts=1").start().await;
    // The longest name that a Secret can have.
    let long = "s".repeat(253);
    store(&f, &own(&f, "db"), &[("password", "1234-pin"), ("other", "1")]).await;
    for name in ["db", &long] {
        f.await_ready(
            &f.hsm_secret(f.tenant(), name, json!({"path": own(&f, "db"), "syncInterval": 1})).await,
            None,
        )
        .await;
    }
    synced(&f, "crowd", json!({})).await;
    f.apply(secret_with(f.tenant(), "unmanaged", &[("k", "1")])).await;

    let audit = f.operator_audit().from_now();
    let one_key = |key| json!({"containers": [{"name": "app", "image": "app", "env": [{"name": "V", "valueFrom": {"secretKeyRef": {"name": "db", "key": key}}}]}]});
    let init = |policy: Value| json!({"initContainers": [{"name": "init", "image": "app", "restartPolicy": policy, "envFrom": [{"secretRef": {"name": "db"}}]}]});
    let annotated = |name, annotations| {
        with(workload(&f, "Deployment", name, env_from(&["db"])), "metadata.annotations", annotations)
    };
    let consumers = [
        workload(&f, "Deployment", "env", one_key("password")),
        workload(&f, "Deployment", "two-secrets", env_from(&["db", &long])),
        workload(&f, "Deployment", "init", init(Value::Null)),
        workload(&f, "Deployment", "sidecar", init(json!("Always"))),
        workload(
            &f,
            "StatefulSet",
            "volume",
            json!({"volumes": [{"name": "other-name", "secret": {"secretName": long}}]}),
        ),
        workload(
            &f,
            "DaemonSet",
            "projected",
            json!({"volumes": [{"name": "v", "projected": {"sources": [{"secret": {"name": "db"}}]}}]}),
        ),
        annotated("infisical", json!({"secrets.infisical.com/auto-reload": "true"})),
    ];
    let bystanders = [
        workload(&f, "Deployment", "other-key", one_key("other")),
        workload(&f, "Deployment", "unmanaged", env_from(&["unmanaged"])),
        annotated("not-opted-in", json!({})),
        annotated("reloader", json!({"reloader.stakater.com/auto": "true"})),
    ];
    let crowd: Vec<_> = (0..50)
        .map(|index| workload(&f, "Deployment", &format!("crowd-{index}"), env_from(&["crowd"])))
        .collect();
    for object in consumers.iter().chain(&bystanders).chain(&crowd) {
        f.apply(object.clone()).await;
    }
    let names: Vec<_> = consumers.iter().map(|object| object["metadata"]["name"].as_str().unwrap()).collect();
    await_restarts(&f, &audit, &[]).await;

    nothing_but_data_restarts_anything(&mut f).await;

    let audit = f.operator_audit().from_now();
    store(&f, &own(&f, "db"), &[("password", "5678-pin"), ("other", "1")]).await;
    await_restarts(&f, &audit, &names).await;
    assert_eq!(notes(&f, "env").await, ["Secret db changed, and there is no pod to replace"]);
    assert_not_leaked(&f, "deployments,statefulsets,daemonsets", "5678-pin").await;

    the_stamp_survives_apply_and_is_not_fought_for(&f, &consumers[0]).await;

    // Killed in the middle of the debounce, and then a change made while it is down.
    f.operator.command_mut().arg("--reload-reloader-annotation");
    let audit = f.operator_audit().from_now();
    store(&f, &own(&f, "db"), &[("password", "third"), ("other", "1")]).await;
    for name in ["db", &long] {
        f.await_secret(f.tenant(), name, &[("password", "third"), ("other", "1")]).await;
    }
    f.restart().await;
    await_restarts(&f, &audit, &names).await;
    let audit = f.operator_audit().from_now();
    assert!(f.operator.terminate().await.success());
    let token = f.token("token-a");
    take_out(&token).await;
    token.put(&own(&f, "db"), &[("password", "third"), ("other", "2")]).await;
    token.plug();
    f.restart().await;
    await_restarts(&f, &audit, &[&names[1..], &["other-key", "reloader"]].concat()).await;

    rollouts_take_turns(&f).await;
}

async fn nothing_but_data_restarts_anything(f: &mut Fixture) {
    let (audit, token, db) =
        (f.operator_audit().from_now(), f.token("token-a"), resource("HSMSecret", f.tenant(), "db"));
    f.restart().await;
    take_out(&token).await;
    f.await_ready(&db, Some("TokenUnavailable")).await;
    token.plug();
    f.await_ready(&db, None).await;
    f.patch(&db, json!({"spec": {"template": {"labels": {"only": "metadata"}}}})).await;
    f.apply(secret_with(f.tenant(), "unmanaged", &[("k", "2")])).await;
    f.delete(&secret(f.tenant(), "crowd")).await;
    f.await_secret(f.tenant(), "crowd", &[("k", "1")]).await;
    await_restarts(f, &audit, &[]).await;

    // Losing the key of the stamps restarts nothing either.
    assert!(f.operator.terminate().await.success());
    let lost = f
        .kubectl(&["delete", "secrets", "-n", &f.namespace, "-l", "app.kubernetes.io/component=reload"])
        .await
        .unwrap();
    assert!(lost.contains("deleted"));
    let since = f.operator_audit().from_now();
    f.restart().await;
    eventually("a new ledger is written", async || {
        since.writes().iter().any(|event| event.name.starts_with("hsm-reload-"))
    })
    .await;
    await_restarts(f, &audit, &[]).await;
}

async fn the_stamp_survives_apply_and_is_not_fought_for(f: &Fixture, manifest: &Value) {
    let audit = f.operator_audit().from_now();
    let applied = f.apply(manifest.clone()).await;
    assert!(applied.pointer(STAMP).is_some());
    let ours = applied["metadata"]["managedFields"]
        .as_array()
        .unwrap()
        .iter()
        .find(|fields| fields["manager"] == "hsm-secrets-operator-reload");
    assert_eq!(ours.unwrap()["fieldsV1"]["f:spec"].to_string().matches("\"f:").count(), 4);
    f.kubectl_with_input(&["replace", "-f", "-"], &manifest.to_string()).await.unwrap();
    await_restarts(f, &audit, &[]).await;
    assert_eq!(f.get(manifest).await.unwrap().pointer(STAMP), None);
}

/// Does what a kubelet would.
async fn make_pods_ready(f: &Fixture) {
    make_pods_ready_in(f, f.tenant()).await;
}

async fn make_pods_ready_in(f: &Fixture, namespace: &str) {
    let pods = f.api::<Pod>(namespace);
    let status = Patch::Merge(
        json!({"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}),
    );
    for pod in pods.list(&Default::default()).await.unwrap() {
        // An old pod may be gone by now.
        pods.patch_status(&pod.metadata.name.unwrap(), &PatchParams::default(), &status).await.ok();
    }
}

async fn with_a_ready_pod(f: &Fixture, name: &str, secret: &str) {
    let object =
        f.apply(with(workload(f, "Deployment", name, env_from(&[secret])), "spec.replicas", json!(1))).await;
    eventually("its pod is ready", async || {
        make_pods_ready(f).await;
        f.get(&object).await.unwrap()["status"]["availableReplicas"] == 1
    })
    .await;
}

async fn rollouts_take_turns(f: &Fixture) {
    synced(f, "paced", json!({})).await;
    for name in ["paced-a", "paced-b"] {
        with_a_ready_pod(f, name, "paced").await;
    }
    await_silence(f).await;
    let audit = f.operator_audit().from_now();
    store(f, &own(f, "paced"), &[("k", "2")]).await;
    eventually("one restarts", async || !restarts(&audit).is_empty()).await;
    stays(A_WHILE, "the other waits for its rollout", async || restarts(&audit).len() == 1).await;
    eventually("the other follows", async || {
        make_pods_ready(f).await;
        restarts(&audit).len() == 2
    })
    .await;
    await_restarts(f, &audit, &["paced-a", "paced-b"]).await;
}

#[tokio::test]
async fn a_stuck_rollout_gives_its_place_up_however_often_its_secret_changes() {
    let flags = ["--reload-debounce=100ms", "--reload-max-rollouts=1", "--reload-rollout-timeout=5s"];
    let f = flags.into_iter().fold(prepare().await, |builder, flag| builder.arg(flag)).start().await;
    for name in ["stuck", "waiting"] {
        synced(&f, name, json!({})).await;
        with_a_ready_pod(&f, name, name).await;
    }
    await_silence(&f).await;
    let audit = f.operator_audit().from_now();
    store(&f, &own(&f, "stuck"), &[("k", "2")]).await;
    eventually("one restarts", async || restarts(&audit).contains_key("stuck")).await;
    store(&f, &own(&f, "waiting"), &[("k", "2")]).await;
    let mut changes = 0;
    eventually("the other has its turn", async || {
        changes += 1;
        store(&f, &own(&f, "stuck"), &[("k", format!("change {changes}"))]).await;
        restarts(&audit).contains_key("waiting")
    })
    .await;
}

#[tokio::test]
async fn an_event_says_restarted_only_once_the_pods_are_new() {
    let mut f = prepare().await.arg("--reload-debounce=100ms").start().await;
    synced(&f, "db", json!({})).await;
    let make = async |kind, name, replicas: u32, field, value| {
        let object = with(workload(&f, kind, name, env_from(&["db"])), "spec.replicas", json!(replicas));
        f.apply(with(object, field, value)).await
    };
    let objects = [
        make("Deployment", "rolls", 1, "spec.paused", json!(false)).await,
        make("Deployment", "paused", 1, "spec.paused", json!(false)).await,
        make("StatefulSet", "on-delete", 1, "spec.updateStrategy.type", json!("OnDelete")).await,
        make("StatefulSet", "partition", 2, "spec.updateStrategy.rollingUpdate.partition", json!(1)).await,
    ];
    for object in &objects {
        eventually("its pods are ready", async || {
            make_pods_ready(&f).await;
            f.get(object).await.unwrap()["status"]["availableReplicas"] == object["spec"]["replicas"]
        })
        .await;
    }
    f.patch(&objects[1], json!({"spec": {"paused": true}})).await;
    let unready = make("StatefulSet", "unready", 1, "spec.podManagementPolicy", json!("OrderedReady")).await;
    await_field(&f, &unready, "/status/replicas", json!(1)).await;
    await_silence(&f).await;

    store(&f, &own(&f, "db"), &[("k", "2")]).await;
    let cases = [
        ("rolls", "are to be replaced"),
        ("paused", "it is paused"),
        ("on-delete", "OnDelete"),
        ("partition", "below 1"),
        ("unready", "not ready"),
    ];
    for (name, words) in cases {
        eventually(words, async || notes(&f, name).await.iter().any(|note| note.contains(words))).await;
    }
    // What is still to be announced outlasts the manager.
    await_silence(&f).await;
    f.restart().await;
    let await_restarted = async |names: &[&str]| {
        let restarted = async || {
            make_pods_ready(&f).await;
            let mut found = Vec::new();
            for (name, _) in cases {
                found.extend(
                    notes(&f, name)
                        .await
                        .contains(&"restarted, since Secret db changed".into())
                        .then_some(name),
                );
            }
            if found == names { Ok(()) } else { Err(found) }
        };
        eventually("these have restarted", restarted).await;
        stays(A_WHILE, "and no other", restarted).await;
    };
    await_restarted(&["rolls", "unready"]).await;
    f.patch(&objects[1], json!({"spec": {"paused": false}})).await;
    f.patch(&objects[3], json!({"spec": {"updateStrategy": {"rollingUpdate": {"partition": 0}}}})).await;
    f.kubectl(&["-n", f.tenant(), "delete", "pod", "on-delete-0", "--wait=false"]).await.unwrap();
    await_restarted(&cases.map(|(name, _)| name)).await;
}

#[tokio::test]
async fn a_crowd_of_workloads_does_not_keep_another_namespace_waiting() {
    let mut builder = prepare().await.arg("--reload-debounce=100ms").arg("--reload-max-rollouts=2");
    let other = builder.add_tenant().await;
    let f = builder.start().await;
    synced(&f, "db", json!({})).await;
    for name in ["stuck-a", "stuck-b", "stuck-c"] {
        with_a_ready_pod(&f, name, "db").await;
    }
    let path = format!("ns/{other}/db");
    store(&f, &path, &[("k", "1")]).await;
    f.await_ready(&f.hsm_secret(&other, "db", json!({"path": path})).await, None).await;
    let object = with(workload(&f, "Deployment", "bystander", env_from(&["db"])), "spec.replicas", json!(1));
    let object = f.apply(with(object, "metadata.namespace", json!(other))).await;
    eventually("its pod is ready", async || {
        make_pods_ready_in(&f, &other).await;
        f.get(&object).await.unwrap()["status"]["availableReplicas"] == 1
    })
    .await;
    // More than one turn's worth.
    for number in 0..25 {
        f.apply(workload(&f, "Deployment", &format!("idle-{number}"), env_from(&["db"]))).await;
    }
    await_silence(&f).await;

    let audit = f.operator_audit().from_now();
    store(&f, &own(&f, "db"), &[("k", "2")]).await;
    eventually("all but two of the crowd restart", async || restarts(&audit).len() == 26).await;
    store(&f, &path, &[("k", "2")]).await;
    eventually("the bystander restarts", async || restarts(&audit).contains_key("bystander")).await;
    assert_eq!(restarts(&audit).len(), 27);
}

#[tokio::test]
async fn all_also_follows_config_maps_and_the_secrets_of_others() {
    let mut f = prepare().await.arg("--reload-debounce=1s").start_ready().await;
    let namespace = f.tenant().to_owned();
    let config = |name: &str, a: &str, b: &str| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "namespace": namespace}, "data": {"a": a}, "binaryData": encoded(&[("b", b)])});
    let has_watch = async |f: &Fixture| f.hsm("actors reload").await.text().contains("configmaps");
    f.apply(config("same-name", "1", "1")).await;
    f.apply(secret_with(f.tenant(), "same-name", &[("k", "1")])).await;
    let volume = |source: Value| json!({"volumes": [with(source, "name", json!("v"))]});
    let both = volume(
        json!({"projected": {"sources": [{"secret": {"name": "same-name"}}, {"configMap": {"name": "same-name"}}]}}),
    );
    f.apply(workload(&f, "Deployment", "only-ours", both.clone())).await;
    await_silence(&f).await;
    assert!(!has_watch(&f).await);
    let one_key = json!({"containers": [{"name": "app", "image": "app", "env": [{"name": "V", "valueFrom": {"configMapKeyRef": {"name": "same-name", "key": "a"}}}]}]});
    let all = |name, pod| {
        with(workload(&f, "Deployment", name, pod), "metadata.annotations", json!({OPT_IN: "all"}))
    };
    let on_template = with(
        workload(&f, "StatefulSet", "on-template", env_from(&["same-name"])),
        "metadata.annotations",
        json!({}),
    );
    let workloads = [
        all("both", both),
        all("one-key", one_key),
        all("optional", volume(json!({"configMap": {"name": "later", "optional": true}}))),
        with(on_template, "spec.template.metadata.annotations", json!({OPT_IN: "all"})),
    ];
    let mut audit = f.operator_audit().from_now();
    for object in &workloads {
        f.apply(object.clone()).await;
    }
    f.patch(&config("same-name", "", ""), annotations(json!({"only": "metadata"}))).await;
    f.apply(config("unused", "1", "1")).await;
    await_restarts(&f, &audit, &[]).await;
    assert!(has_watch(&f).await && audit.events().iter().all(|event| event.name != "unused"));

    f.apply(config("same-name", "1", "2")).await;
    f.apply(secret_with(f.tenant(), "same-name", &[("k", "2")])).await;
    f.apply(config("later", "1", "1")).await;
    await_restarts(&f, &audit, &["both", "on-template", "optional"]).await;
    assert!(notes(&f, "both").await[0].starts_with("Secret same-name and ConfigMap same-name changed"));

    f.operator.kill();
    audit = f.operator_audit().from_now();
    f.apply(config("same-name", "2", "2")).await;
    f.restart().await;
    await_restarts(&f, &audit, &["both", "one-key"]).await;

    for object in &workloads {
        f.delete(object).await;
    }
    eventually("the watch ends", async || !has_watch(&f).await).await;
}
