//! What the caches leave out of an object.

use hsm_crds::names::{self, annotations, labels};
use k8s_openapi::api::core::v1::{Namespace, Secret};
use kube::{Resource, core::PartialObjectMeta};

/// On a Secret, it holds the values.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

pub fn object<K: Resource + Clone>(mut object: K) -> K {
    let metadata = object.meta_mut();
    metadata.managed_fields = None;
    if let Some(annotations) = &mut metadata.annotations {
        annotations.remove(LAST_APPLIED);
    }
    // Parsing leaves spare room in every list, and a clone has none.
    object.clone()
}

/// Only its labels matter.
pub fn namespace(mut namespace: PartialObjectMeta<Namespace>) -> PartialObjectMeta<Namespace> {
    let metadata = &mut namespace.metadata;
    (metadata.annotations, metadata.finalizers, metadata.owner_references) = (None, None, None);
    object(namespace)
}

/// Of a Secret that we do not manage, only the annotations addressed to us are kept.
pub fn secret(secret: PartialObjectMeta<Secret>) -> PartialObjectMeta<Secret> {
    let mut secret = object(secret);
    let manager = secret.metadata.labels.as_ref().and_then(|all| all.get(labels::MANAGED_BY));
    let has_owner =
        secret.metadata.annotations.as_ref().is_some_and(|all| all.contains_key(annotations::OWNER));
    if !has_owner && manager.is_none_or(|manager| manager != names::OPERATOR) {
        let ours =
            |name: &str| name.split_once('/').is_some_and(|(domain, _)| domain.ends_with(names::GROUP));
        secret
            .metadata
            .annotations
            .iter_mut()
            .for_each(|annotations| annotations.retain(|name, _| ours(name)));
        secret.metadata.annotations.take_if(|annotations| annotations.is_empty());
    }
    secret
}
