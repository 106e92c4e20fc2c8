//! Asking the API server, and not a cache, whether an owner is still there.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use kube::{Api, Client};

use super::{ApiError, request};

/// False once the owner's deletion has begun.
///
/// An orphaning deletion takes the owner's reference off each child, and the child's watch can say so before the
/// owner's does. Putting it back would have the child collected. So ask this after reading a child, and before
/// giving it that reference or deleting it.
pub async fn owner_stands(
    client: &Client,
    namespace: &str,
    owner: &OwnerReference,
) -> Result<bool, ApiError> {
    let (group, version) = owner.api_version.split_once('/').unwrap_or(("", &owner.api_version));
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, &owner.kind));
    let api = Api::<DynamicObject>::namespaced_with(client.clone(), namespace, &resource);
    // As current as a get, and the right to list comes with every watch.
    let by_name = ListParams::default().fields(&format!("metadata.name={}", owner.name));
    let found = Box::pin(request(api.list_metadata(&by_name))).await?;
    Ok(found
        .iter()
        .any(|it| it.metadata.uid.as_ref() == Some(&owner.uid) && it.metadata.deletion_timestamp.is_none()))
}
