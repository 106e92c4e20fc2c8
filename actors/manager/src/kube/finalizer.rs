//! Adding and removing one finalizer.

use kube::{Client, ResourceExt, api::Patch};
use serde_json::json;

use super::{ApiError, Cache, Watchable, collection, patch_parameters, request};

/// Leaves the others' finalizers as they are. On success the cache has news, or is about to.
pub async fn set_finalizer<K: Watchable>(
    client: &Client,
    cache: &Cache<K>,
    object: &K,
    name: &str,
    wanted: bool,
) -> Result<(), ApiError> {
    let others = object.finalizers().iter().map(String::as_str).filter(|finalizer| *finalizer != name);
    let finalizers: Vec<_> = others.chain(wanted.then_some(name)).collect();
    let patch = json!({"metadata": {"resourceVersion": object.resource_version(), "finalizers": finalizers}});
    let http = collection(object).patch(&object.name_any(), &patch_parameters(), &Patch::Merge(patch));
    match request(client.request::<K>(http.map_err(kube::Error::BuildRequest)?)).await {
        // The reply to a last finalizer's removal shows an object that is gone.
        Ok(written) if written.meta().deletion_timestamp.is_none() => cache.record(written),
        Ok(_) => {}
        Err(error) if error.is_conflict() || error.is_not_found() => {}
        Err(error) => return Err(error),
    }
    Ok(())
}
