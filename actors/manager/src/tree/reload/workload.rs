//! What reloading needs to know of a Deployment, StatefulSet or DaemonSet.

use std::collections::BTreeMap;

use hsm_crds::names::annotations;
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, StatefulSet};
use k8s_openapi::api::core::v1::{KeyToPath, ObjectReference, PodSpec, PodTemplateSpec};
use kube::{Resource, ResourceExt};

const INFISICAL: &str = "secrets.infisical.com/auto-reload";
const RELOADER: &str = "reloader.stakater.com/auto";

/// One key of a Secret, or all of it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Use {
    pub secret: String,
    pub key: Option<String>,
}

/// The cache holds `None` for a workload that no annotation opts in, so those cost next to nothing.
#[derive(Clone, Debug, Default)]
pub struct Workload {
    pub reference: ObjectReference,
    /// Only Reloader's annotation opts it in.
    pub by_reloader: bool,
    /// Each use, and whether the pods start without it.
    pub uses: BTreeMap<Use, bool>,
    pub stamp: Option<String>,
    pub rolling: bool,
    /// A new template replaces pods that are ready now.
    pub disruptable: bool,
}

impl Workload {
    pub fn of_deployment(object: Deployment) -> Option<Self> {
        let (spec, status) = (object.spec.as_ref()?, object.status.clone().unwrap_or_default());
        let counts = [status.replicas, status.updated_replicas, status.available_replicas];
        let rolling = counts.iter().any(|count| count.unwrap_or(0) != spec.replicas.unwrap_or(1));
        let disruptable = spec.paused != Some(true) && status.ready_replicas > Some(0);
        Self::of(&object, &spec.template, status.observed_generation, rolling, disruptable)
    }

    pub fn of_stateful_set(object: StatefulSet) -> Option<Self> {
        let (spec, status) = (object.spec.as_ref()?, object.status.clone().unwrap_or_default());
        let (replicas, strategy) =
            (spec.replicas.unwrap_or(1), spec.update_strategy.clone().unwrap_or_default());
        let held_back = strategy.rolling_update.and_then(|update| update.partition).unwrap_or(0);
        let rolling = status.updated_replicas.unwrap_or(0) < replicas - held_back
            || status.available_replicas.unwrap_or(0) < replicas;
        let disruptable = strategy.type_.as_deref() != Some("OnDelete") && status.ready_replicas > Some(0);
        Self::of(&object, &spec.template, status.observed_generation, rolling, disruptable)
    }

    pub fn of_daemon_set(object: DaemonSet) -> Option<Self> {
        let (spec, status) = (object.spec.as_ref()?, object.status.clone().unwrap_or_default());
        let counts = [status.updated_number_scheduled, status.number_available];
        let rolling = counts.iter().any(|count| count.unwrap_or(0) < status.desired_number_scheduled);
        let strategy = spec.update_strategy.as_ref().and_then(|strategy| strategy.type_.as_deref());
        let disruptable = strategy != Some("OnDelete") && status.number_ready > 0;
        Self::of(&object, &spec.template, status.observed_generation, rolling, disruptable)
    }

    fn of(
        object: &impl Resource<DynamicType = ()>,
        template: &PodTemplateSpec,
        observed_generation: Option<i64>,
        rolling: bool,
        disruptable: bool,
    ) -> Option<Self> {
        // The first that is there decides, so ours can opt out a workload that Reloader looks after.
        let choice = |name| Some((name, object.annotations().get(name)?.eq_ignore_ascii_case("true")));
        let (name, opted_in) =
            [annotations::AUTO_RELOAD, INFISICAL, RELOADER].into_iter().find_map(choice)?;
        (opted_in && object.meta().deletion_timestamp.is_none()).then(|| Self {
            reference: object.object_ref(&()),
            by_reloader: name == RELOADER,
            uses: template.spec.as_ref().map(uses).unwrap_or_default(),
            stamp: template
                .metadata
                .as_ref()
                .and_then(|meta| meta.annotations.as_ref()?.get(annotations::RELOADED).cloned()),
            rolling: rolling || observed_generation < object.meta().generation,
            disruptable,
        })
    }

    pub fn uid(&self) -> &str {
        self.reference.uid.as_deref().unwrap_or_default()
    }
}

fn uses(pod: &PodSpec) -> BTreeMap<Use, bool> {
    let mut uses = BTreeMap::new();
    let mut add = |secret: &str, keys: Vec<&String>, optional: Option<bool>| {
        let whole = keys.is_empty().then_some(None);
        for key in keys.into_iter().cloned().map(Some).chain(whole) {
            *uses.entry(Use { secret: secret.to_owned(), key }).or_insert(true) &= optional == Some(true);
        }
    };
    fn keys(items: &Option<Vec<KeyToPath>>) -> Vec<&String> {
        items.iter().flatten().map(|item| &item.key).collect()
    }
    // Native sidecars are init containers.
    for container in pod.containers.iter().chain(pod.init_containers.iter().flatten()) {
        for from in
            container.env.iter().flatten().filter_map(|env| env.value_from.as_ref()?.secret_key_ref.as_ref())
        {
            add(&from.name, vec![&from.key], from.optional);
        }
        for from in container.env_from.iter().flatten().filter_map(|from| from.secret_ref.as_ref()) {
            add(&from.name, Vec::new(), from.optional);
        }
    }
    for volume in pod.volumes.iter().flatten() {
        if let Some(from) = &volume.secret {
            add(from.secret_name.as_deref().unwrap_or_default(), keys(&from.items), from.optional);
        }
        let projected = volume.projected.iter().flat_map(|projected| projected.sources.iter().flatten());
        for from in projected.filter_map(|source| source.secret.as_ref()) {
            add(&from.name, keys(&from.items), from.optional);
        }
    }
    uses
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn deployment(annotations: Value, pod: Value, status: Value) -> Option<Workload> {
        let spec = json!({"replicas": 2, "selector": {}, "template": {"spec": pod}});
        let object = json!({"metadata": {"annotations": annotations, "generation": 3}, "spec": spec, "status": status});
        Workload::of_deployment(serde_json::from_value(object).unwrap())
    }

    #[test]
    fn our_annotation_decides_before_the_others() {
        for (annotations, by_reloader) in [
            (json!({}), None),
            (json!({annotations::AUTO_RELOAD: "true"}), Some(false)),
            (json!({INFISICAL: "true", RELOADER: "true"}), Some(false)),
            (json!({RELOADER: "true"}), Some(true)),
            (json!({annotations::AUTO_RELOAD: "false", RELOADER: "true"}), None),
        ] {
            assert_eq!(
                deployment(annotations, json!({}), json!({})).map(|found| found.by_reloader),
                by_reloader
            );
        }
    }

    #[test]
    fn every_kind_of_use_is_found() {
        let pod = json!({
            "containers": [{"name": "a", "env": [{"name": "X", "valueFrom": {"secretKeyRef": {"name": "env", "key": "k"}}}]}],
            "initContainers": [{"name": "b", "envFrom": [{"secretRef": {"name": "init", "optional": true}}]}],
            "volumes": [
                {"name": "other-name", "secret": {"secretName": "volume"}},
                {"name": "p", "projected": {"sources": [{"secret": {"name": "projected", "items": [{"key": "k", "path": "p"}]}}]}},
                {"name": "env", "configMap": {"name": "env"}},
            ],
        });
        let uses = deployment(json!({INFISICAL: "true"}), pod, json!({})).unwrap().uses;
        let uses: Vec<_> =
            uses.iter().map(|(used, optional)| (&*used.secret, used.key.as_deref(), *optional)).collect();
        assert_eq!(
            uses,
            [
                ("env", Some("k"), false),
                ("init", None, true),
                ("projected", Some("k"), false),
                ("volume", None, false)
            ]
        );
    }

    #[test]
    fn a_rollout_lasts_until_only_new_pods_are_left_and_available() {
        for (observed, replicas, updated, available, rolling) in [
            (3, 2, 2, 2, false),
            (2, 2, 2, 2, true),
            (3, 3, 2, 2, true),
            (3, 2, 1, 2, true),
            (3, 2, 2, 1, true),
        ] {
            let status = json!({"observedGeneration": observed, "replicas": replicas, "updatedReplicas": updated, "availableReplicas": available});
            assert_eq!(deployment(json!({INFISICAL: "true"}), json!({}), status).unwrap().rolling, rolling);
        }
    }
}
