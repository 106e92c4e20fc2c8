//! Writing a resource's status.

use kube::api::Patch;
use kube::{Client, ResourceExt, core::object::HasStatus};
use serde::Serialize;
use serde_json::json;

use super::{ApiError, Cache, Watchable, collection, patch_parameters, request};

/// Replaces the status whole if it differs, and then gives the new resourceVersion. It fails rather than write to a
/// namesake that has replaced the object.
pub async fn write_status<K>(
    client: &Client,
    cache: &Cache<K>,
    object: &K,
    status: &K::Status,
) -> Result<Option<String>, ApiError>
where
    K: Watchable + HasStatus<Status: Serialize + PartialEq>,
{
    if object.status() == Some(status) {
        return Ok(None);
    }
    let operations = json!([
        {"op": "test", "path": "/metadata/uid", "value": object.meta().uid},
        {"op": "add", "path": "/status", "value": status},
    ]);
    let patch = Patch::<()>::Json(serde_json::from_value(operations).map_err(|_| ApiError::Unparsable)?);
    let http =
        collection(object).patch_subresource("status", &object.name_any(), &patch_parameters(), &patch);
    match request(client.request::<K>(http.map_err(kube::Error::BuildRequest)?)).await {
        Ok(written) => {
            let revision = written.resource_version();
            cache.record(written);
            Ok(revision)
        }
        // The watch is about to say what became of it.
        Err(error) if error.is_not_found() => Ok(None),
        Err(error) => Err(error),
    }
}
