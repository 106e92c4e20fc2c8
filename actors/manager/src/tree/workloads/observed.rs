//! What we need to know of the pods and Deployments that exist.

use std::net::{IpAddr, SocketAddr};

use hsm_crds::{
    names::{OPERATOR, labels},
    time::from_api,
};
use jiff::Timestamp;
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{Pod, PodStatus, PodTemplateSpec},
};
use kube::ResourceExt;

use super::{AGENT, GATE, Placement, manifests::REVISION, pod::GRPC_PORT};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct PodView {
    pub name: String,
    pub uid: String,
    pub created: Timestamp,
    /// These three are labels.
    pub component: String,
    pub device: String,
    pub serial: Option<String>,
    pub revision: Option<String>,
    pub placement: Option<Placement>,
    /// Where it runs, or is meant to.
    pub node: String,
    /// Our scheduling gate holds it back.
    pub gated: bool,
    pub terminating: bool,
    /// It will never run again.
    pub finished: bool,
    /// Its gRPC server, while its container runs.
    pub address: Option<SocketAddr>,
    /// Why its container does not run.
    pub failure: Option<String>,
    /// Why the scheduler has not placed it.
    pub unschedulable: Option<String>,
}

impl PodView {
    pub fn of(pod: Pod) -> Self {
        let label = |name| pod.labels().get(name).cloned();
        let (spec, status) = (pod.spec.clone().unwrap_or_default(), pod.status.clone().unwrap_or_default());
        let placement = Placement::read(pod.annotations());
        // A DaemonSet pins its pods in the same way as we do.
        let pinned = || {
            let affinity = spec.affinity.as_ref()?.node_affinity.as_ref()?;
            let required = affinity.required_during_scheduling_ignored_during_execution.as_ref()?;
            let by_name = required.node_selector_terms.first()?.match_fields.as_ref()?.first()?;
            by_name.values.as_ref()?.first().cloned()
        };
        let container = status.container_statuses.iter().flatten().find(|container| {
            spec.containers
                .iter()
                .any(|own| own.name == container.name && ["agent", "discovery"].contains(&&*own.name))
        });
        let runs = container.and_then(|container| container.state.as_ref()?.running.as_ref()).is_some();
        let ip = status.pod_ip.as_ref().filter(|_| runs).and_then(|ip| ip.parse::<IpAddr>().ok());
        let scheduling =
            status.conditions.iter().flatten().find(|c| c.reason.as_deref() == Some("Unschedulable"));
        Self {
            name: pod.name_any(),
            uid: pod.uid().unwrap_or_default(),
            created: pod.metadata.creation_timestamp.as_ref().map(from_api).unwrap_or_default(),
            component: label(labels::APP_COMPONENT).unwrap_or_default(),
            device: label(labels::DEVICE).unwrap_or_default(),
            serial: label(labels::SERIAL_NUMBER),
            revision: pod.annotations().get(REVISION).cloned(),
            node: spec.node_name.clone().or_else(pinned).unwrap_or_default(),
            placement,
            gated: spec.scheduling_gates.iter().flatten().any(|gate| gate.name == GATE),
            terminating: pod.metadata.deletion_timestamp.is_some(),
            finished: matches!(status.phase.as_deref(), Some("Failed" | "Succeeded")),
            address: ip.map(|ip| (ip, GRPC_PORT).into()),
            failure: failure(&status),
            unschedulable: scheduling.and_then(|condition| condition.message.clone()),
        }
    }

    pub fn is_live(&self) -> bool {
        !self.terminating && !self.finished
    }
}

/// In words that stay the same from one attempt to the next, so that a status is not rewritten for each.
fn failure(status: &PodStatus) -> Option<String> {
    status.container_statuses.iter().flatten().find_map(|container| {
        let state = container.state.as_ref().filter(|state| state.running.is_none())?;
        let ended = state.terminated.as_ref().or_else(|| container.last_state.as_ref()?.terminated.as_ref());
        match (state.waiting.as_ref().and_then(|waiting| waiting.reason.as_deref()), ended) {
            (Some("ContainerCreating" | "PodInitializing"), _) | (None, None) => None,
            (Some("ErrImagePull" | "ImagePullBackOff"), _) => {
                Some(format!("cannot pull {}", container.image))
            }
            (Some("CrashLoopBackOff") | None, Some(ended)) => {
                let error = ended
                    .message
                    .iter()
                    .flat_map(|log| log.lines())
                    .rfind(|line| line.starts_with("Error: "));
                Some(format!(
                    "it exited with {}: {}",
                    ended.exit_code,
                    error.or(ended.reason.as_deref()).unwrap_or_default()
                ))
            }
            (Some(reason), _) => {
                Some(format!("{reason}: {}", state.waiting.as_ref()?.message.as_deref().unwrap_or_default()))
            }
        }
    })
}

pub fn revision(template: &PodTemplateSpec) -> Option<&String> {
    template.metadata.as_ref()?.annotations.as_ref()?.get(REVISION)
}

/// None for a Deployment that we did not make.
pub fn placement(deployment: &Deployment) -> Option<Placement> {
    Placement::read(deployment.spec.as_ref()?.template.metadata.as_ref()?.annotations.as_ref()?)
}

/// Whether it is ours or the Go operator's.
pub fn is_agent(deployment: &Deployment) -> bool {
    let has = |label, value: &str| deployment.labels().get(label).is_some_and(|own| own == value);
    placement(deployment).is_some()
        || (has(labels::APP_COMPONENT, AGENT) && has(labels::APP_PART_OF, OPERATOR))
}
