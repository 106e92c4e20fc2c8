//! Writing a resource's status.

use kube::{
    Client, Resource, ResourceExt,
    api::{Patch, PatchParams},
    core::{Request, object::HasStatus},
};
use serde::Serialize;
use serde_json::json;

use super::{ApiError, request};
use crate::watch::{Cache, Watchable};

/// Replaces the status whole if it differs, and says whether it did. It fails rather than
/// write to a namesake that has replaced the object.
pub async fn write_status<K>(
    client: &Client,
    cache: &Cache<K>,
    object: &K,
    status: &K::Status,
) -> Result<bool, ApiError>
where
    K: Watchable + HasStatus<Status: Serialize + PartialEq>,
{
    if object.status() == Some(status) {
        return Ok(false);
    }
    let operations = json!([
        {"op": "test", "path": "/metadata/uid", "value": object.uid()},
        {"op": "add", "path": "/status", "value": status},
    ]);
    let patch = Patch::<()>::Json(serde_json::from_value(operations).map_err(|_| ApiError::Unparsable)?);
    let parameters =
        PatchParams { field_manager: Some(hsm_crds::names::OPERATOR.into()), ..Default::default() };
    let http = Request::new(<K as Resource>::url_path(&(), object.meta().namespace.as_deref()))
        .patch_subresource("status", &object.name_any(), &parameters, &patch)
        .map_err(kube::Error::BuildRequest)?;
    match request(client.request::<K>(http)).await {
        Ok(written) => {
            cache.record(written);
            Ok(true)
        }
        // The watch is about to say what became of it.
        Err(error) if error.is_not_found() => Ok(false),
        Err(error) => Err(error),
    }
}
