//! Adding and removing one finalizer.

use hsm_crds::names;
use kube::api::{Patch, PatchParams};
use kube::core::NamespaceResourceScope;
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::json;

use crate::kube::{ApiError, request};
use crate::kube::{Cache, Watchable};

/// Leaves the others' finalizers as they are. On success the cache has news, or is about to.
pub async fn set_finalizer<K>(
    client: &Client,
    cache: &Cache<K>,
    object: &K,
    name: &str,
    wanted: bool,
) -> Result<(), ApiError>
where
    K: Watchable + Resource<Scope = NamespaceResourceScope>,
{
    let others = object.finalizers().iter().map(String::as_str).filter(|finalizer| *finalizer != name);
    let finalizers: Vec<_> = others.chain(wanted.then_some(name)).collect();
    let patch = json!({"metadata": {"resourceVersion": object.resource_version(), "finalizers": finalizers}});
    let parameters = PatchParams { field_manager: Some(names::OPERATOR.into()), ..PatchParams::default() };
    let api = Api::<K>::namespaced(client.clone(), object.meta().namespace.as_deref().unwrap_or_default());
    match request(api.patch(&object.name_any(), &parameters, &Patch::Merge(patch))).await {
        // The reply to a last finalizer's removal shows an object that is gone.
        Ok(written) if written.meta().deletion_timestamp.is_none() => cache.record(written),
        Ok(_) => {}
        Err(error) if error.is_conflict() || error.is_not_found() => {}
        Err(error) => return Err(error),
    }
    Ok(())
}
