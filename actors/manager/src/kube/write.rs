//! Creating, replacing and deleting an object of any kind.

use kube::api::{DeleteParams, Preconditions};
use kube::{Client, ResourceExt};
use serde::Serialize;

use super::{ApiError, Cache, Watchable, collection, post, request};

/// Replaces the object if it has a resourceVersion, and else creates it.
pub async fn put<K: Watchable + Serialize, V>(
    client: &Client,
    cache: &Cache<K, V>,
    object: &K,
) -> Result<(), ApiError> {
    let body = serde_json::to_vec(object).map_err(|_| ApiError::Unparsable)?;
    let http = match object.resource_version() {
        Some(_) => collection(object).replace(&object.name_any(), &post(), body),
        None => collection(object).create(&post(), body),
    };
    cache.record(request(client.request(http.map_err(kube::Error::BuildRequest)?)).await?);
    Ok(())
}

/// Deletes the object as it was read. If it has changed since, that is a conflict.
pub async fn delete<K: Watchable>(client: &Client, object: &K) -> Result<(), ApiError> {
    if object.meta().deletion_timestamp.is_some() {
        return Ok(());
    }
    let preconditions = Preconditions { uid: object.uid(), resource_version: object.resource_version() };
    let http =
        collection(object).delete(&object.name_any(), &DeleteParams::default().preconditions(preconditions));
    match request(client.request_text(http.map_err(kube::Error::BuildRequest)?)).await {
        Err(error) if !error.is_not_found() => Err(error),
        _ => Ok(()),
    }
}
