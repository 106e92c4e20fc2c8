//! Says whether secrets of given sizes would fit, for `kubectl hsm import --dry-run`.

use std::{collections::BTreeMap, sync::Arc};

use axum::{Extension, body::Body, extract::State, http::Uri};
use hsm_proto::SecretPath;
use hsm_rest::{Fit, FitRequest, Success};

use crate::{
    shared::access::{Growth, Verb, check_quota},
    tree::api::{
        Api, DeviceQuery,
        auth::{Caller, Right},
        error::{ApiError, Result, ok},
        load::Visit,
        request::Shape,
    },
};

/// About 25,000 paths.
const BODY_BYTES: usize = 1 << 20;
/// A path is held as text, parsed, and encoded for each agent.
const BYTES_PER_BODY_BYTE: usize = 8;

/// Whether records of these sizes would fit the tokens and the quotas. It writes nothing
#[utoipa::path(post, path = "/api/v1/hsm/fit", params(DeviceQuery), request_body = FitRequest,
    responses((status = 200, body = Success<Fit>)))]
pub async fn fit(
    State(api): State<Arc<Api>>,
    Extension(caller): Extension<Arc<Caller>>,
    Extension(visit): Extension<Arc<Visit>>,
    uri: Uri,
    body: Body,
) -> Result {
    visit.reserve(BODY_BYTES * BYTES_PER_BODY_BYTE).await?;
    let shape = Shape { limit: BODY_BYTES, ..Shape::small(r#"{"sizes": {"ns/prod/db": 120}}"#) };
    let FitRequest { sizes } = shape.read(body).await?;
    if sizes.is_empty() {
        return Err(ApiError::bad_request(shape.code, "sizes names no path"));
    }
    let paths = sizes.keys().map(|path| Ok(path.parse()?)).collect::<Result<Vec<SecretPath>>>()?;
    // The answer tells of the sizes of what is stored.
    for path in &paths {
        let namespace = path.namespace().unwrap_or(api.namespace());
        api.guard.reviewer.require(&caller, Right::values("get", namespace, path.as_str())).await?;
    }
    let (pool, device) = api.pool(&uri).await?;
    pool.store.wait_until_started().await;
    let mut changes = BTreeMap::<_, i64>::new();
    for (path, size) in paths.iter().zip(sizes.values()) {
        pool.secrets.may(&device, path.namespace().unwrap_or(api.namespace()), Verb::Read, path)?;
        if let Some(namespace) = path.namespace() {
            *changes.entry(namespace).or_default() += i64::from(*size) - pool.store.bytes_at(path) as i64;
        }
    }
    let over_quota = changes.into_iter().filter_map(|(namespace, change)| {
        let (used, added) = (pool.store.bytes_of_namespace(namespace), change.max(0).unsigned_abs());
        check_quota(&device, namespace, Growth { used, added, capacity: pool.store.capacity() }).err()
    });
    let mut obstacles = Vec::from_iter(over_quota.map(|excess| excess.to_string()));
    obstacles
        .extend(pool.store.rehearse(sizes).await.map_err(|error| ApiError::of_store(error, "fit_failed"))?);
    ok("Nothing was written", Fit { fits: obstacles.is_empty(), obstacles })
}
