//! Which of our resources an object belongs to.

use hsm_crds::SecretService;
use k8s_openapi::api::core::v1::Service;
use kube::{Resource, core::ObjectMeta};

use crate::kube::trim;

/// The name of the SecretService that controls this object.
pub fn controller(meta: &ObjectMeta) -> Option<&str> {
    let owner = meta.owner_references.iter().flatten().find(|owner| owner.controller == Some(true))?;
    (owner.kind == SecretService::kind(&()) && owner.api_version == SecretService::api_version(&()))
        .then_some(&owner.name)
}

/// Of someone else's Service it matters only that the name is taken.
pub fn project_service(service: Service) -> Option<Box<Service>> {
    controller(&service.metadata).is_some().then(|| Box::new(trim::object(service)))
}
