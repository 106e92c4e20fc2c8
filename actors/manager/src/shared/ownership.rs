//! Which resource of ours an object belongs to.
//!
//! An owner reference says so, but a cluster restore drops those, and gives every resource a new UID. So each child
//! also names its owner in an annotation.

use std::fmt;

use hsm_crds::names::{self, annotations};
use k8s_openapi::api::core::v1::Service;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use kube::{Resource, ResourceExt};
use serde::{Deserialize, Serialize};

use crate::kube::trim;

/// A resource in the object's namespace, or in none. It goes by name, so a recreated resource keeps its children.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holder {
    pub kind: String,
    pub name: String,
}

impl Holder {
    pub fn of<K: Resource<DynamicType = ()>>(resource: &K) -> Self {
        Self { kind: K::kind(&()).into(), name: resource.name_any() }
    }

    /// Short enough for an annotation's name and a field manager's, whatever the resource is called.
    pub fn tag(&self) -> String {
        hsm_proto::naming::short_hash(&self.to_string(), 16)
    }
}

impl From<&OwnerReference> for Holder {
    fn from(reference: &OwnerReference) -> Self {
        Self { kind: reference.kind.clone(), name: reference.name.clone() }
    }
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind, self.name)
    }
}

pub fn annotation<'a>(meta: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    meta.annotations.as_ref()?.get(key).map(String::as_str)
}

pub fn controller(meta: &ObjectMeta) -> Option<&OwnerReference> {
    meta.owner_references.iter().flatten().find(|reference| reference.controller == Some(true))
}

pub fn is_ours(reference: &OwnerReference) -> bool {
    reference
        .api_version
        .split_once('/')
        .is_some_and(|(group, _)| [names::GROUP, SERVICE_GROUP].contains(&group))
}

const SERVICE_GROUP: &str = "apps.j5t.io";

/// The resource of ours that the object names, by reference or else by annotation.
pub fn holder(meta: &ObjectMeta) -> Option<Holder> {
    controller(meta).filter(|reference| is_ours(reference)).map(Holder::from).or_else(|| {
        let (kind, name) = annotation(meta, annotations::OWNER)?.split_once('/')?;
        Some(Holder { kind: kind.to_owned(), name: name.to_owned() })
    })
}

/// Whether the object is this resource's child. One that has lost its reference to this very resource was let go, by
/// a person or by an orphaning deletion, and stays so.
pub fn is_child<K: Resource<DynamicType = ()>>(meta: &ObjectMeta, owner: &K) -> bool {
    let was_let_go = annotation(meta, annotations::OWNER_UID) == owner.meta().uid.as_deref();
    holder(meta) == Some(Holder::of(owner)) && controller(meta).map_or(!was_let_go, is_ours)
}

/// Whether the resource may delete the object. The annotation alone is not enough for that: an orphan that a namesake
/// does not want looks just like a restored child.
pub fn may_prune<K: Resource<DynamicType = ()>>(meta: &ObjectMeta, owner: &K) -> bool {
    controller(meta).is_some() && is_child(meta, owner)
}

/// Makes the object this resource's child.
pub fn claim<K: Resource<DynamicType = ()>>(meta: &mut ObjectMeta, owner: &K) {
    if controller(meta).map(|reference| &reference.uid) != owner.meta().uid.as_ref() {
        let references = meta.owner_references.get_or_insert_default();
        references.retain(|reference| reference.controller != Some(true));
        references.extend(owner.controller_owner_ref(&()));
    }
    meta.annotations.get_or_insert_default().extend([
        (annotations::OWNER.to_owned(), Holder::of(owner).to_string()),
        (annotations::OWNER_UID.to_owned(), owner.uid().unwrap_or_default()),
    ]);
}

/// Of someone else's Service it matters only that the name is taken.
pub fn project_service(service: Service) -> Option<Box<Service>> {
    holder(&service.metadata).is_some().then(|| Box::new(trim::object(service)))
}
