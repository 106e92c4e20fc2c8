//! What to do about one token's Deployment and pods. Pure.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use hsm_crds::HSMDevice;
use hsm_proto::discovery::Attachment;
use jiff::Timestamp;
use k8s_openapi::api::apps::v1::Deployment;
use kube::ResourceExt;

use super::Wanted;
use crate::tree::workloads::{
    AGENT, Manifests, Offers, Placement, agent_names,
    go_agents::is_go_agent,
    label_value,
    observed::{self, PodView},
    write,
};

/// Waiting for the kubelet and the scheduler is routine for this long, and worth a word after it.
pub const ROUTINE_WAIT: Duration = Duration::from_secs(30);

pub struct Observed<'a> {
    pub manifests: &'a Manifests,
    pub device: &'a HSMDevice,
    pub serial: &'a str,
    pub wanted: &'a Wanted,
    /// All of the namespace.
    pub deployments: &'a [Arc<Deployment>],
    /// Those of this HSMDevice.
    pub pods: &'a [Arc<PodView>],
    pub offers: &'a Offers,
    /// Whether a kubelet has lately rejected or evicted one of this token's pods.
    pub rejected: bool,
    pub now: Timestamp,
}

#[derive(Debug)]
pub enum Action {
    Put {
        existing: Option<Arc<Deployment>>,
        desired: Box<Deployment>,
    },
    Delete(Arc<Deployment>),
    /// A rejected or evicted pod, which its ReplicaSet would leave lying.
    DeletePod(Arc<PodView>),
    LiftGate(Arc<PodView>),
    /// To the node that it is pinned to.
    Bind(Arc<PodView>),
}

#[derive(Debug, Default, PartialEq)]
pub enum Outlook {
    #[default]
    NoAgent,
    Starting,
    Failing(String),
    At {
        uid: String,
        address: SocketAddr,
    },
}

#[derive(Debug, Default)]
pub struct Plan {
    pub actions: Vec<Action>,
    pub outlook: Outlook,
}

pub fn plan(observed: &Observed) -> serde_json::Result<Plan> {
    let (device, serial) = (observed.device.name_any(), observed.serial);
    let is_own = |at: &Placement| at.device == device && at.serial == serial;
    let mut own = observed
        .deployments
        .iter()
        .filter_map(|agent| Some((agent, observed::placement(agent).filter(is_own)?)));
    let existing = own.next();
    let mut plan = Plan {
        actions: own.map(|(surplus, _)| Action::Delete(surplus.clone())).collect(),
        ..Plan::default()
    };
    let finished = observed
        .pods
        .iter()
        .filter(|pod| pod.finished && !pod.terminating && pod.placement.as_ref().is_some_and(is_own));
    plan.actions.extend(finished.cloned().map(Action::DeletePod));

    let at = match (observed.wanted, &existing) {
        (Wanted::At(location), _) => {
            let (node, attachment) = (location.node.clone(), location.token.attachment.clone());
            Placement { device: device.clone(), serial: serial.into(), node, attachment }
        }
        (Wanted::AsItIs, Some((deployment, at))) => {
            plan.outlook = follow_pod(observed, deployment, at, &mut plan.actions);
            return Ok(plan);
        }
        (Wanted::AsItIs | Wanted::Gone, _) => {
            plan.actions.extend(existing.map(|(deployment, _)| Action::Delete(deployment.clone())));
            return Ok(plan);
        }
    };
    plan.outlook = place(observed, &at, existing, &mut plan.actions)?;
    Ok(plan)
}

fn place(
    observed: &Observed,
    at: &Placement,
    existing: Option<(&Arc<Deployment>, Placement)>,
    actions: &mut Vec<Action>,
) -> serde_json::Result<Outlook> {
    if let Some(rival) = earlier_claim(observed, at, existing.as_ref().map(|(deployment, _)| &***deployment))
    {
        actions.extend(existing.map(|(deployment, _)| Action::Delete(deployment.clone())));
        return Ok(Outlook::Failing(format!(
            "the HSMDevice {rival} already uses this token; let only one select it"
        )));
    }
    let Some((deployment, was)) = existing else { return create(observed, at, actions) };
    // Recreate would wait for the old pod, and on a dead node that never ends.
    if was.node != at.node {
        actions.push(Action::Delete(deployment.clone()));
        return Ok(Outlook::Starting);
    }
    let desired = observed.manifests.deployment(observed.device, &deployment.name_any(), at)?;
    // A working agent is not given up until its successor can have the token.
    let may_write = was != *at || is_offered(observed, at) || write::is_edited(&**deployment);
    if may_write
        && !write::is_current(&**deployment, &desired)
        && deployment.metadata.deletion_timestamp.is_none()
    {
        actions.push(Action::Put { existing: Some(deployment.clone()), desired: desired.into() });
        let pod = observed
            .pods
            .iter()
            .find(|pod| pod.is_live() && pod.placement.as_ref() == Some(at) && pod.address.is_some());
        return Ok(pod.map_or(Outlook::Starting, |pod| outlook(observed, pod)));
    }
    Ok(follow_pod(observed, deployment, at, actions))
}

fn create(observed: &Observed, at: &Placement, actions: &mut Vec<Action>) -> serde_json::Result<Outlook> {
    let names = agent_names(&at.device, &at.serial);
    for name in &names {
        match observed.deployments.iter().find(|deployment| deployment.metadata.name.as_ref() == Some(name)) {
            None => {
                let desired = observed.manifests.deployment(observed.device, name, at)?.into();
                actions.push(Action::Put { existing: None, desired });
                return Ok(Outlook::Starting);
            }
            // Discovery is about to delete it.
            Some(taken) if is_go_agent(taken, &at.device) => {
                return Ok(Outlook::Starting);
            }
            Some(_) => {}
        }
    }
    Ok(Outlook::Failing(format!("other Deployments have the names {}; delete one", names.join(" and "))))
}

/// The other HSMDevice whose agent for this very token came first.
fn earlier_claim(observed: &Observed, at: &Placement, own: Option<&Deployment>) -> Option<String> {
    let rank =
        |deployment: &Deployment| (deployment.metadata.creation_timestamp.clone(), deployment.name_any());
    let earlier = observed.deployments.iter().filter(|other| own.is_none_or(|own| rank(other) < rank(own)));
    let mut claims = earlier.filter_map(|other| observed::placement(other));
    claims.find(|claim| claim.device != at.device && claim.shares_token_with(at)).map(|claim| claim.device)
}

fn is_offered(observed: &Observed, at: &Placement) -> bool {
    observed
        .offers
        .get(&at.node)
        .is_some_and(|serials| at.attachment == Attachment::Static || serials.contains(&at.serial))
}

fn follow_pod(
    observed: &Observed,
    deployment: &Deployment,
    at: &Placement,
    actions: &mut Vec<Action>,
) -> Outlook {
    let revision = deployment.spec.as_ref().and_then(|spec| observed::revision(&spec.template));
    let current = observed.pods.iter().filter(|pod| pod.is_live() && pod.revision.as_ref() == revision);
    let Some(pod) = current.min_by_key(|pod| (pod.address.is_none(), pod.gated, pod.created)) else {
        let conditions = deployment.status.iter().flat_map(|status| status.conditions.iter().flatten());
        let refusal = conditions
            .filter(|condition| condition.type_ == "ReplicaFailure")
            .find_map(|c| c.message.clone());
        return refusal
            .map_or(Outlook::Starting, |why| Outlook::Failing(format!("its agent's pod is refused: {why}")));
    };
    if !pod.gated {
        if is_offered(observed, at) && is_unschedulable_only_for_the_token(observed, pod) {
            actions.push(Action::Bind(pod.clone()));
        }
        return outlook(observed, pod);
    }
    let problem = match observed.pods.iter().find(|other| could_hold(other, at)) {
        Some(other) if other.node != at.node => {
            return Outlook::Failing(format!(
                "its previous agent, the pod {}, may still be running on {}; if that node is off, delete the Node or force-delete the pod",
                other.name, other.node
            ));
        }
        Some(other) => format!("its previous agent, the pod {}, has not ended", other.name),
        None if is_offered(observed, at) && matches!(observed.wanted, Wanted::At(_)) => {
            actions.push(Action::LiftGate(pod.clone()));
            return Outlook::Starting;
        }
        None => format!("discovery on {} does not offer it to the kubelet; see its log", at.node),
    };
    failing_if_overdue(observed, pod, problem)
}

/// The scheduler learns of a token only with the node's next status, up to ten seconds after the kubelet has.
/// When it has found the node fit in every other way, we need not wait. Any doubt leaves the pod to it.
fn is_unschedulable_only_for_the_token(observed: &Observed, pod: &PodView) -> bool {
    let objection = pod.unschedulable.as_deref().unwrap_or_default();
    let lacking: Vec<_> = objection.split("Insufficient ").skip(1).collect();
    // It looks at volume claims only after resources.
    let volumes = &observed.manifests.agent.extra_volumes;
    let has_claims =
        volumes.iter().any(|volume| volume.persistent_volume_claim.is_some() || volume.ephemeral.is_some());
    !lacking.is_empty()
        && lacking.iter().all(|resource| resource.starts_with("hsm.j5t.io/"))
        && !objection.contains("Too many pods")
        && !has_claims
        && !observed.rejected
}

/// Whether that pod may have the token open. A token that is attached here cannot be open on another node.
fn could_hold(pod: &PodView, at: &Placement) -> bool {
    pod.component == AGENT
        && !pod.gated
        && !pod.finished
        && pod.serial.as_ref().is_none_or(|serial| *serial == label_value(&at.serial))
        && (pod.node == at.node || at.attachment == Attachment::Static)
}

fn outlook(observed: &Observed, pod: &PodView) -> Outlook {
    let agent = format!("its agent, the pod {},", pod.name);
    match (pod.address, &pod.failure, &pod.unschedulable) {
        (Some(address), ..) => Outlook::At { uid: pod.uid.clone(), address },
        (_, Some(why), _) => Outlook::Failing(format!("{agent} does not run: {why}")),
        (_, _, Some(why)) => failing_if_overdue(observed, pod, format!("{agent} is not scheduled: {why}")),
        _ => failing_if_overdue(observed, pod, format!("{agent} has not started; see its Events")),
    }
}

/// A problem counts as one only after the routine wait.
fn failing_if_overdue(observed: &Observed, pod: &PodView, problem: String) -> Outlook {
    let waited = observed.now.duration_since(pod.created);
    if waited.is_positive() && waited.unsigned_abs() >= ROUTINE_WAIT {
        Outlook::Failing(problem)
    } else {
        Outlook::Starting
    }
}
