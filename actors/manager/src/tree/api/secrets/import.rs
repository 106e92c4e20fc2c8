//! Many writes in one request, so that they share their commits. Each is checked and audited as if it came alone.

use std::sync::Arc;

use axum::{
    Extension,
    extract::{Request, State},
    http::{HeaderMap, Method, StatusCode, request::Parts},
};
use futures::future::join_all;
use hsm_rest::{
    IMPORT_BYTES, IMPORT_SECRETS, ImportItem, ImportRequest, Imported, ImportedPath, Success, WriteResult,
};

use super::{AllowedPath, BYTES_PER_STORED_BYTE, preconditions::Condition, write::warnings};
use crate::tree::api::{
    Api,
    error::{ApiError, Result, ok},
    gate::Audit,
    load::Visit,
    request::Shape,
};

/// How much of what the store holds is edited at a time. Short secrets may replace long ones.
const STORED_BYTES: usize = 256 << 10;

/// Write up to 250 secrets. Each succeeds or fails alone
#[utoipa::path(post, path = "/api/v1/hsm/import", params(crate::tree::api::DeviceQuery), request_body = ImportRequest,
    responses((status = 200, body = Success<Imported>)))]
pub async fn import(
    State(api): State<Arc<Api>>,
    Extension(audit): Extension<Arc<Audit>>,
    Extension(visit): Extension<Arc<Visit>>,
    request: Request,
) -> Result {
    let example = r#"{"secrets": [{"path": "ns/prod/db", "write": {"data": {"KEY": "text"}}}]}"#;
    let shape = Shape { code: "parse_error", example, limit: IMPORT_BYTES };
    let (request, body) = request.into_parts();
    // A caller without any right gets this far, so it reserves nothing while it could still stall its body.
    let json = shape.receive(body).await?;
    visit.reserve((json.len() + STORED_BYTES) * BYTES_PER_STORED_BYTE).await?;
    let ImportRequest { secrets } = shape.parse(json)?;
    if secrets.len() > IMPORT_SECRETS {
        let message = format!("one request takes {IMPORT_SECRETS} secrets; send the rest in another");
        return Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", message));
    }

    let (mut paths, mut run, mut stored) = (Vec::new(), Vec::new(), 0);
    for item in secrets {
        // One by one, since each may cost the API server a review.
        let allowed = check(&api, &request, &item.path).await;
        let bytes = allowed.as_ref().map_or(0, |it| it.pool.store.bytes_at(&it.path) as usize);
        if stored + bytes > STORED_BYTES {
            paths.extend(join_all(run.drain(..)).await);
            stored = 0;
        }
        stored += bytes;
        run.push(import_one(&api, &audit, &request.headers, allowed, item));
    }
    paths.extend(join_all(run).await);
    ok("Import handled", Imported { paths })
}

async fn check(api: &Api, request: &Parts, path: &str) -> Result<AllowedPath> {
    let allowed = AllowedPath::check(api, request, &Method::PUT, path.parse()?).await?;
    // The write asks this too, and then finds the answer remembered.
    allowed.caller_may_read(api).await?;
    Ok(allowed)
}

async fn import_one(
    api: &Api,
    audit: &Audit,
    headers: &HeaderMap,
    allowed: Result<AllowedPath>,
    ImportItem { path, replace, only_create, write }: ImportItem,
) -> ImportedPath {
    let (method, success) =
        if replace { (Method::PUT, StatusCode::CREATED) } else { (Method::PATCH, StatusCode::OK) };
    let condition = only_create.then_some(Condition::Absent);
    let written = async { allowed?.write(api, &method, headers, condition, write).await }.await;
    let status = written.as_ref().map_or_else(|error| error.status, |_| success);
    audit.log([Some(&path), None, None], status);
    let blank = ImportedPath { status: status.as_u16(), result: None, warnings: Vec::new(), error: None };
    match written {
        Ok((edited, remarks)) => ImportedPath {
            result: Some(WriteResult::of(edited.existed, edited.wrote)),
            warnings: [warnings(&edited), remarks].concat(),
            ..blank
        },
        Err(error) => ImportedPath { error: Some(error.into_body()), ..blank },
    }
}
