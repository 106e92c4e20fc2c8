//! Writing a resource's status.

use hsm_crds::names::OPERATOR;
use http::header::CONTENT_TYPE;
use kube::{Client, ResourceExt, core::object::HasStatus};
use serde::Serialize;

use super::{ApiError, parse_object, request};
use crate::kube::{Cache, Watchable};

/// Of a JSON patch. kube's own type would copy the status twice on its way out.
#[derive(Serialize)]
struct Operation<T> {
    op: &'static str,
    path: &'static str,
    value: T,
}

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
    let operations = (
        Operation { op: "test", path: "/metadata/uid", value: &object.meta().uid },
        Operation { op: "add", path: "/status", value: status },
    );
    let collection = K::url_path(&(), object.meta().namespace.as_deref());
    let http =
        http::Request::patch(format!("{collection}/{}/status?fieldManager={OPERATOR}", object.name_any()))
            .header(CONTENT_TYPE, "application/json-patch+json")
            .body(serde_json::to_vec(&operations).map_err(|_| ApiError::Unparsable)?)
            .map_err(kube::Error::HttpError)?;
    match request(client.request_text(http)).await {
        Ok(written) => {
            // If it does not parse, someone else has made it so, and the watch will say that.
            parse_object(&written).into_iter().for_each(|written| cache.record(written));
            Ok(true)
        }
        // The watch is about to say what became of it.
        Err(error) if error.is_not_found() => Ok(false),
        Err(error) => Err(error),
    }
}
