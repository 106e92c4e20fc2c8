//! Picks the pods that name a Secret out of a list or a watch, one at a time.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Pod;
use kube::core::ObjectMeta;

use super::plan::{User, Users};
use crate::kube::{ApiError, Sink};
use crate::shared::pod_uses::{Kind, uses};

pub struct Census<'a> {
    secret: &'a str,
    pub users: Users,
    /// The nodes that were left without a user at some moment.
    pub vacated: BTreeSet<String>,
}

impl<'a> Census<'a> {
    pub fn new(secret: &'a str, users: Users) -> Self {
        Self { secret, users, vacated: BTreeSet::new() }
    }

    fn user(&self, pod: &Pod) -> Option<User> {
        let (spec, phase) =
            (pod.spec.as_ref()?, pod.status.as_ref().and_then(|status| status.phase.as_deref()));
        // A kubelet lets go of a pod some time after it has ended, and before its deletion completes.
        let has_ended =
            matches!(phase, Some("Succeeded" | "Failed")) && pod.metadata.deletion_timestamp.is_none();
        let optional: Vec<_> = uses(spec)
            .into_iter()
            .filter(|(used, _)| used.kind == Kind::Secret && used.name == self.secret)
            .map(|(_, optional)| optional)
            .collect();
        let for_drivers =
            spec.volumes.iter().flatten().filter_map(|it| it.csi.as_ref()?.node_publish_secret_ref.as_ref());
        let mut for_kubelet = spec.image_pull_secrets.iter().flatten().chain(for_drivers);
        let names_it = !optional.is_empty() || for_kubelet.any(|reference| reference.name == self.secret);
        let node = spec.node_name.clone().filter(|_| names_it && !has_ended)?;
        Some(User { node, has_read_it: phase == Some("Running") && optional.contains(&false) })
    }
}

impl Sink for Census<'_> {
    fn listed(&mut self, object: &str) -> Result<(), ApiError> {
        self.applied(object).map(drop)
    }

    fn watching(&mut self) {}

    fn applied(&mut self, object: &str) -> Result<Option<String>, ApiError> {
        let pod: Pod = serde_json::from_str(object).map_err(|_| ApiError::Unparsable)?;
        match self.user(&pod) {
            Some(user) => drop(self.users.insert(pod.metadata.uid.clone().unwrap_or_default(), user)),
            None => self.deleted(&pod.metadata),
        }
        Ok(pod.metadata.resource_version)
    }

    fn deleted(&mut self, object: &ObjectMeta) {
        if let Some(gone) = object.uid.as_ref().and_then(|uid| self.users.remove(uid))
            && self.users.values().all(|user| user.node != gone.node)
        {
            self.vacated.insert(gone.node);
        }
    }
}
