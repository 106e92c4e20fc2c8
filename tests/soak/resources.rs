//! The Kubernetes objects of a run.

use hsm_crds::{names::annotations, reasons};
use hsm_harness::resource;
use serde_json::{Value, json};

use crate::layout::{APPS, COPIES, GENERATED, INTRUDER, Item, THEIRS};

/// The resources that can never work, by name, with what each must say.
pub const HOPELESS: [(&str, &str); 3] = [
    (INTRUDER, reasons::ACCESS_DENIED),
    (THEIRS, reasons::SECRET_CONFLICT),
    ("typo", reasons::KEY_NOT_FOUND),
];

pub fn all() -> impl Iterator<Item = Value> {
    let generator = json!({"apiVersion": "hsm.j5t.io/v1alpha1", "kind": "ClusterGenerator", "metadata": {"name": "uuid"}, "spec": {"kind": "UUID"}});
    let generated = GENERATED
        .into_iter()
        .flat_map(|name| [generating_push(name), ours("HSMSecret", APPS, name, json!({}))]);
    [generator].into_iter().chain(generated).chain(hopeless()).chain(Item::all().flat_map(of_item))
}

pub fn secret(namespace: &str, name: &str, key: &str, value: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": namespace, "name": name}, "stringData": {key: value}})
}

fn generators() -> Value {
    json!({"generators": [{"destinationSecretName": "password", "generatorRef": {"kind": "UUID", "name": "uuid"}}]})
}

pub fn generating_push(name: &str) -> Value {
    ours("HSMPushSecret", APPS, name, json!({"push": generators()}))
}

fn hopeless() -> [Value; 6] {
    let (busy, quiet) = (Item(14), Item(0));
    let (reads, copies) = (
        json!({"path": busy.path()}),
        json!({"source": {"namespace": APPS, "name": busy.name()}, "target": {"name": THEIRS}}),
    );
    let overwrites =
        json!({"destination": {"path": quiet.path()}, "updatePolicy": "Replace", "push": generators()});
    [
        ours("HSMSecret", INTRUDER, INTRUDER, json!({"path": busy.path(), "secretName": "read"})),
        ours("SecretReplica", INTRUDER, INTRUDER, copies.clone()),
        ours("HSMPushSecret", INTRUDER, INTRUDER, overwrites),
        ours("HSMSecret", APPS, THEIRS, reads),
        ours("SecretReplica", COPIES, THEIRS, copies),
        ours("HSMSecret", APPS, "typo", json!({"path": quiet.path(), "keys": [{"key": "passwrod"}]})),
    ]
}

pub fn ours(kind: &str, namespace: &str, name: &str, spec: Value) -> Value {
    let mut object = resource(kind, namespace, name);
    object["spec"] = spec;
    object
}

fn of_item(item: Item) -> Vec<Value> {
    let (name, mut objects) = (item.name(), Vec::new());
    let policy = if item.follows_deletion() { "Delete" } else { "Retain" };
    let mut sync = json!({"path": item.path(), "deletionPolicy": policy});
    if item.is_quiet() {
        // So that some checks fall into the few seconds in which nothing may be written.
        sync["syncInterval"] = json!(2);
    }
    if item.is_replicated() {
        sync["template"] =
            json!({"includeAllSecrets": true, "annotations": {annotations::REPLICATE_TO: COPIES}});
        objects.push(ours(
            "SecretReplica",
            COPIES,
            &name,
            json!({"source": {"namespace": APPS, "name": name}}),
        ));
    }
    objects.push(ours("HSMSecret", APPS, &name, sync));
    if item.is_pushed() {
        objects.push(ours(
            "HSMPushSecret",
            APPS,
            &name,
            json!({"push": {"secret": {"secretName": item.source()}}}),
        ));
    }
    if item.is_reloaded() {
        // No kubelet runs here, and a rollout of no pods ends at once.
        let container = json!({"name": "app", "image": "none", "envFrom": [{"secretRef": {"name": name}}]});
        objects.push(json!({
            "apiVersion": "apps/v1", "kind": "Deployment",
            "metadata": {"namespace": APPS, "name": name, "annotations": {annotations::AUTO_RELOAD: "true"}},
            "spec": {
                "replicas": 0, "revisionHistoryLimit": 0, "selector": {"matchLabels": {"app": name}},
                "template": {"metadata": {"labels": {"app": name}}, "spec": {"containers": [container]}},
            },
        }));
    }
    objects
}
