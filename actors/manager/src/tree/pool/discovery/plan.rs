//! What to do about a pool's DaemonSet. Pure.

use hsm_crds::HSMDevice;
use k8s_openapi::api::apps::v1::DaemonSet;
use kube::ResourceExt;

use crate::tree::workloads::write;

pub enum Action {
    Keep,
    Put,
    /// Its selector is wrong, and cannot be changed.
    Delete {
        uid: Option<String>,
    },
    Refuse(String),
}

pub fn daemon_set(existing: Option<&DaemonSet>, desired: &DaemonSet, device: &HSMDevice) -> Action {
    let Some(existing) = existing else { return Action::Put };
    let selector = |set: &DaemonSet| set.spec.as_ref().map(|spec| spec.selector.clone());
    let labelled = desired.labels().iter().all(|(label, value)| existing.labels().get(label) == Some(value));
    let owned =
        existing.owner_references().iter().any(|owner| Some(&owner.uid) == device.metadata.uid.as_ref());
    if !labelled && !owned {
        let name = desired.name_any();
        Action::Refuse(format!("the DaemonSet {name} is not ours: delete it, or rename the HSMDevice"))
    } else if selector(existing) != selector(desired) {
        Action::Delete { uid: existing.uid() }
    } else if write::is_current(existing, desired) || existing.metadata.deletion_timestamp.is_some() {
        Action::Keep
    } else {
        Action::Put
    }
}

/// Why no discovery pod exists, and what to do.
pub fn no_pods(daemon_set: &DaemonSet, expected: usize) -> String {
    let (name, namespace) = (daemon_set.name_any(), daemon_set.namespace().unwrap_or_default());
    match expected {
        0 => format!(
            "no node is eligible for the DaemonSet {name}: check spec.nodeSelector and spec.tolerations"
        ),
        _ => format!(
            "the DaemonSet {name} has no pods: see its Events, and label the namespace {namespace} \
             pod-security.kubernetes.io/enforce=privileged"
        ),
    }
}
