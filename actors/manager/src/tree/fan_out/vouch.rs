//! Whether an HSMSecret may open what was sealed for a ClusterHSMSecret.

use hsm_crds::{ClusterHSMSecret, HSMSecret};
use kube::{Resource, ResourceExt};

use super::plan::Selection;
use crate::kube::Key;
use crate::shared::{Cluster, driver::Inputs, ownership};

/// A tenant can forge an owner and edit a child, so only the parent counts: it must choose the namespace, and have this
/// very spec. An error is the state to wait in.
pub fn vouches_for(cluster: &Cluster, child: &HSMSecret, inputs: &mut Inputs) -> Result<bool, &'static str> {
    let (caches, settings) = (&cluster.caches, &cluster.settings);
    let names_parent =
        ownership::holder(&child.metadata).is_some_and(|holder| holder.kind == ClusterHSMSecret::kind(&()));
    if !(names_parent && settings.watches_all() && settings.capabilities.fan_out) {
        return Ok(false);
    }
    let key = Key::new("", &child.name_any());
    inputs.watch(&caches.fan_outs, &key);
    let namespace = caches.namespaces.get(&Key::new("", &child.namespace().unwrap_or_default()));
    let namespace = namespace.filter(|_| inputs.is_listed_in(&caches.fan_outs, "")).ok_or("Listing")?;
    let chooses = |parent: &ClusterHSMSecret| {
        ownership::is_child(&child.metadata, parent)
            && Selection::of(&parent.spec).is_ok_and(|it| it.matches(&namespace.metadata))
    };
    match caches.fan_outs.get(&key).filter(|parent| chooses(parent)) {
        // The parent is about to write it again.
        Some(parent) if parent.spec.hsm_secret_spec != child.spec => Err("WaitingForParent"),
        parent => Ok(parent.is_some()),
    }
}
