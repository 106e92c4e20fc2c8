//! What reloading needs to know of a Deployment, StatefulSet or DaemonSet.

use std::collections::BTreeMap;

use hsm_crds::names::annotations;
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, StatefulSet};
use k8s_openapi::api::core::v1::{ObjectReference, PodTemplateSpec};
use kube::{Resource, ResourceExt};

use crate::shared::pod_uses::{Kind, Use, uses};

const INFISICAL: &str = "secrets.infisical.com/auto-reload";
const RELOADER: &str = "reloader.stakater.com/auto";

/// Bounds what one workload costs. With more keys its Secrets count as used whole, and more Secrets are not followed.
const MOST_USES: usize = 500;

/// Why a new template does not replace every pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hold {
    Paused,
    OnDelete,
    Partition(i32),
    /// A StatefulSet goes in order, and waits for a pod that is not ready.
    UnreadyPod,
}

/// The cache holds `None` for a workload that no annotation opts in, so those cost next to nothing.
#[derive(Clone, Debug, Default)]
pub struct Workload {
    pub reference: ObjectReference,
    /// Only Reloader's annotation opts it in.
    pub by_reloader: bool,
    /// It also follows ConfigMaps, and the Secrets of others.
    pub follows_all: bool,
    /// Each use, and whether the pods start without it.
    pub uses: BTreeMap<Use, bool>,
    pub stamp: Option<String>,
    pub generation: Option<i64>,
    pub pods: Pods,
}

/// How a workload's pods stand against its template.
#[derive(Clone, Debug, Default)]
pub struct Pods {
    pub are_wanted: bool,
    pub some_are_old: bool,
    pub rolling: bool,
    /// A new template replaces pods that are ready now.
    pub disruptable: bool,
    pub hold: Option<Hold>,
}

impl Pods {
    /// Every pod is of the present template, and available.
    pub fn are_current(&self) -> bool {
        self.are_wanted && !self.rolling && !self.some_are_old
    }
}

impl Workload {
    /// Whether an etcd restore has taken back a restart that `earlier` showed. Its pods then start anew, with whatever
    /// their Secrets hold at that moment.
    pub fn has_lost_restart_of(&self, earlier: &Self) -> bool {
        self.generation < earlier.generation && self.stamp != earlier.stamp
    }

    pub fn of_deployment(object: Deployment) -> Option<Self> {
        let (spec, status) = (object.spec.as_ref()?, object.status.clone().unwrap_or_default());
        let (replicas, paused) = (spec.replicas.unwrap_or(1), spec.paused == Some(true));
        let counts = [status.replicas, status.updated_replicas, status.available_replicas];
        let pods = Pods {
            are_wanted: replicas > 0,
            some_are_old: status.updated_replicas.unwrap_or(0) < status.replicas.unwrap_or(0),
            rolling: counts.iter().any(|count| count.unwrap_or(0) != replicas),
            disruptable: !paused && status.ready_replicas > Some(0),
            hold: paused.then_some(Hold::Paused),
        };
        Self::of(&object, &spec.template, status.observed_generation, pods)
    }

    pub fn of_stateful_set(object: StatefulSet) -> Option<Self> {
        let (spec, status) = (object.spec.as_ref()?, object.status.clone().unwrap_or_default());
        let (replicas, strategy) =
            (spec.replicas.unwrap_or(1), spec.update_strategy.clone().unwrap_or_default());
        let held_back = strategy.rolling_update.and_then(|update| update.partition).unwrap_or(0);
        let (updated, ready) = (status.updated_replicas.unwrap_or(0), status.ready_replicas.unwrap_or(0));
        let on_delete = strategy.type_.as_deref() == Some("OnDelete");
        let is_ordered = spec.pod_management_policy.as_deref() != Some("Parallel");
        let holds = [
            (on_delete, Hold::OnDelete),
            (held_back > 0, Hold::Partition(held_back)),
            (is_ordered && ready < status.replicas, Hold::UnreadyPod),
        ];
        let pods = Pods {
            are_wanted: replicas > 0,
            some_are_old: updated < status.replicas,
            rolling: updated < replicas - held_back || status.available_replicas.unwrap_or(0) < replicas,
            disruptable: !on_delete && ready > 0,
            hold: holds.into_iter().find_map(|(applies, hold)| applies.then_some(hold)),
        };
        Self::of(&object, &spec.template, status.observed_generation, pods)
    }

    pub fn of_daemon_set(object: DaemonSet) -> Option<Self> {
        let (spec, status) = (object.spec.as_ref()?, object.status.clone().unwrap_or_default());
        let counts = [status.updated_number_scheduled, status.number_available];
        let strategy = spec.update_strategy.as_ref().and_then(|strategy| strategy.type_.as_deref());
        let on_delete = strategy == Some("OnDelete");
        let pods = Pods {
            are_wanted: status.desired_number_scheduled > 0,
            some_are_old: status.updated_number_scheduled.unwrap_or(0) < status.current_number_scheduled,
            rolling: counts.iter().any(|count| count.unwrap_or(0) < status.desired_number_scheduled),
            disruptable: !on_delete && status.number_ready > 0,
            hold: on_delete.then_some(Hold::OnDelete),
        };
        Self::of(&object, &spec.template, status.observed_generation, pods)
    }

    fn of(
        object: &impl Resource<DynamicType = ()>,
        template: &PodTemplateSpec,
        observed_generation: Option<i64>,
        mut pods: Pods,
    ) -> Option<Self> {
        pods.rolling |= observed_generation < object.meta().generation;
        // The first that is there decides, so ours can opt out a workload that Reloader looks after.
        let of_pods = template.metadata.as_ref().and_then(|meta| meta.annotations.as_ref());
        let choice =
            |name| Some((name, object.annotations().get(name).or(of_pods.and_then(|all| all.get(name)))?));
        let (name, choice) = [annotations::AUTO_RELOAD, INFISICAL, RELOADER].into_iter().find_map(choice)?;
        let follows_all = name == annotations::AUTO_RELOAD && choice.eq_ignore_ascii_case("all");
        let opted_in = follows_all || choice.eq_ignore_ascii_case("true");
        let followed = |pod| {
            bounded(
                uses(pod).into_iter().filter(|(used, _)| follows_all || used.kind == Kind::Secret).collect(),
            )
        };
        (opted_in && object.meta().deletion_timestamp.is_none()).then(|| Self {
            reference: object.object_ref(&()),
            by_reloader: name == RELOADER,
            generation: object.meta().generation,
            follows_all,
            uses: template.spec.as_ref().map(followed).unwrap_or_default(),
            stamp: template
                .metadata
                .as_ref()
                .and_then(|meta| meta.annotations.as_ref()?.get(annotations::RELOADED).cloned()),
            pods,
        })
    }

    pub fn uid(&self) -> &str {
        self.reference.uid.as_deref().unwrap_or_default()
    }
}

fn bounded(uses: BTreeMap<Use, bool>) -> BTreeMap<Use, bool> {
    if uses.len() <= MOST_USES {
        return uses;
    }
    let mut whole = BTreeMap::new();
    for (used, optional) in uses {
        *whole.entry(Use { key: None, ..used }).or_insert(true) &= optional;
    }
    whole.into_iter().take(MOST_USES).collect()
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
            uses.iter().map(|(used, optional)| (&*used.name, used.key.as_deref(), *optional)).collect();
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
    fn a_huge_template_costs_little() {
        let from = |number| json!({"name": "X", "valueFrom": {"secretKeyRef": {"name": "s", "key": format!("k{number}")}}});
        let pod = json!({"containers": [{"name": "a", "env": Vec::from_iter((0..=MOST_USES).map(from))}]});
        let uses = deployment(json!({INFISICAL: "true"}), pod, json!({})).unwrap().uses;
        assert_eq!(uses, [(Use { kind: Kind::Secret, name: "s".into(), key: None }, false)].into());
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
            assert_eq!(
                deployment(json!({INFISICAL: "true"}), json!({}), status).unwrap().pods.rolling,
                rolling
            );
        }
    }
}
