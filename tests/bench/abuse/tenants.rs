//! Namespaces whose objects cost the manager as much as they can.

use futures::{StreamExt, stream};
use hsm_harness::{Cluster, FixtureBuilder, endless_template, resource};
use serde_json::{Value, json};

pub struct Tenants {
    aliases: String,
    sources: String,
    templates: String,
    ballast: String,
    pub pushes: String,
    pub uploads: String,
    pub keys: String,
    pub deleted: Vec<String>,
}

/// A path of the full store, whose one key `value` has a million bytes.
fn large(index: usize) -> String {
    format!("full/{}", crate::setup::name(index))
}

fn object(kind: &str, namespace: &str, index: usize, spec: Value) -> Value {
    let mut object = resource(kind, namespace, &crate::setup::name(index));
    object["spec"] = spec;
    object
}

fn aliases(namespace: &str, index: usize, count: usize) -> Value {
    let keys: Value = (0..count).map(|key| json!({"key": "value", "as": format!("{key:x}")})).collect();
    object("HSMSecret", namespace, index, json!({"path": large(0), "keys": keys}))
}

async fn apply_all(cluster: &Cluster, objects: impl Iterator<Item = Value>) {
    stream::iter(objects).for_each_concurrent(4, async |object| drop(cluster.apply(object).await)).await;
}

impl Tenants {
    pub async fn add_to(builder: &mut FixtureBuilder) -> Self {
        let mut names = Vec::new();
        for _ in 0..17 {
            names.push(builder.add_tenant().await);
        }
        let deleted = names.split_off(7);
        let [aliases, sources, templates, ballast, pushes, uploads, keys] = names.try_into().unwrap();
        Self { aliases, sources, templates, ballast, pushes, uploads, keys, deleted }
    }

    pub fn access(&self) -> Value {
        json!([{"namespaces": [self.aliases, self.sources, self.templates], "paths": ["full/*"]}])
    }

    /// What is there when the manager starts.
    pub async fn fill(&self, cluster: &Cluster) {
        assert!(cluster.try_apply(&aliases(&self.aliases, 0, 30_000)).await.is_err(), "the schema takes it");
        apply_all(cluster, (0..30).map(|index| aliases(&self.aliases, index, 10_000))).await;

        // Half of them gather too much. In the others each source replaces the one before, so they are written.
        let sources = |index: usize| {
            let source = |at| json!({"path": large(at), "keys": [{"key": "value", "as": format!("k{}", at * (index % 2))}]});
            let keys = json!([{"key": "value", "as": "k0"}]);
            json!({"path": large(0), "keys": keys, "sources": Vec::from_iter((0..32).map(source))})
        };
        apply_all(cluster, (0..200).map(|index| object("HSMSecret", &self.sources, index, sources(index))))
            .await;

        let runaways = ["{{ ([value] * 1000) | string }}", &endless_template()];
        let template =
            |index: usize| json!({"path": large(0), "template": {"data": {"k": runaways[index % 2]}}});
        apply_all(
            cluster,
            (0..100).map(|index| object("HSMSecret", &self.templates, index, template(index))),
        )
        .await;
    }

    /// Pushes for the HSMDevice `hung`.
    pub async fn push(&self, cluster: &Cluster) {
        let metadata = json!({"name": "source", "namespace": self.pushes});
        cluster
            .apply(
                json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"k": "v"}}),
            )
            .await;
        let spec =
            json!({"destination": {"deviceRef": "hung"}, "push": {"secret": {"secretName": "source"}}});
        apply_all(cluster, (0..320).map(|index| object("HSMPushSecret", &self.pushes, index, spec.clone())))
            .await;
    }

    /// Unrelated Secrets with so many labels that the manager cannot hold them all.
    pub async fn swell(&self, cluster: &Cluster) {
        let labels: Value = (0..5_000).map(|index| (format!("l{index}"), "")).collect();
        for index in 0..300 {
            let metadata =
                json!({"name": crate::setup::name(index), "namespace": self.ballast, "labels": labels});
            let secret = serde_json::from_value(json!({"metadata": metadata})).unwrap();
            let api = cluster.api::<k8s_openapi::api::core::v1::Secret>(&self.ballast);
            api.create(&Default::default(), &secret).await.unwrap();
        }
    }
}
