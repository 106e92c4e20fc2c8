//! The routes that list earlier versions, go back to one, and destroy them.

use std::{cmp::Reverse, sync::Arc};

use axum::{
    Extension,
    body::Body,
    extract::State,
    http::{HeaderMap, StatusCode, Uri},
};
use hsm_proto::{KeyName, Record, Version, changed_keys};
use hsm_rest::{
    ChangesQuery, History, RollbackRequest, RolledBack, Success, VersionQuery, WriteResult, Written,
};
use hsm_secrets::{
    edit::{Edit, Rollback, held_pushes},
    history::Timeline,
};
use hsm_store::{PathState, StoreError};

use super::{
    AllowedPath, InUrl,
    earlier::{failed, parse_version, version_in},
    list::Visible,
    preconditions::check_preconditions,
    read::tagged,
    write::refusal,
};
use crate::{
    shared::{
        access::Verb,
        secret_store::{Author, Precondition},
    },
    tree::api::{
        Api, DeviceQuery,
        auth::Caller,
        error::{ApiError, Result, ok},
        load::Visit,
        request::{self, Shape},
    },
};

const DEFAULT_CHANGES: usize = 50;
const MOST_CHANGES: usize = 1000;
/// Their timelines are in memory together.
const PATHS_AT_ONCE: usize = 50;

impl AllowedPath {
    async fn current(&self) -> Result<Record> {
        self.pool
            .store
            .read(&self.path)
            .await
            .map_err(failed)?
            .ok_or_else(|| self.missing("secret_not_found"))
    }

    /// Deletes the copies that conflicts left of these versions, and their history.
    async fn destroy_losers(&self, api: &Api, headers: &HeaderMap, only: Option<Version>) -> Result<()> {
        // Only the operator's namespace may write there, but they are this path's values.
        let author = Author { namespace: api.namespace(), ..self.author(headers) };
        let (losers, edit) = (self.pool.store.losers_of(&self.path), &Edit::DeleteAndDestroy);
        for (_, place) in losers.iter().filter(|(version, _)| only.is_none_or(|only| only == *version)) {
            self.pool
                .secrets
                .edit(&author, place, edit, None, false)
                .await
                .map_err(|error| refusal(error, edit))?;
        }
        Ok(())
    }
}

/// A secret's versions, without their values
#[utoipa::path(get, path = "/api/v1/hsm/history/{path}", params(InUrl, DeviceQuery), responses((status = 200, body = Success<History>)))]
pub async fn versions(allowed: AllowedPath) -> Result {
    ok("History read", History { versions: allowed.timeline().await?.into_revisions(), warnings: Vec::new() })
}

/// The latest changes to the secrets that the caller may read
#[utoipa::path(get, path = "/api/v1/hsm/history", params(ChangesQuery, DeviceQuery), responses((status = 200, body = Success<History>)))]
pub async fn changes(
    State(api): State<Arc<Api>>,
    Extension(caller): Extension<Arc<Caller>>,
    Extension(visit): Extension<Arc<Visit>>,
    uri: Uri,
) -> Result {
    let ChangesQuery { prefix, limit } = request::query(&uri)?;
    let limit = limit.unwrap_or(DEFAULT_CHANGES);
    if !(1..=MOST_CHANGES).contains(&limit) {
        return Err(ApiError::bad_request(
            "invalid_request",
            format!("limit must be from 1 to {MOST_CHANGES}"),
        ));
    }
    let is_known = |state: PathState| state.version().is_some();
    let Visible { pool, mut found, warnings } =
        Visible::to(&api, (&caller, &visit), &uri, "get", &prefix.unwrap_or_default(), is_known).await?;
    // The latest changes are all to the paths that changed last.
    found.sort_by_key(|listed| Reverse(listed.state.version()));
    let (paths, mut versions) =
        (Vec::from_iter(found.into_iter().take(limit).map(|listed| listed.path)), Vec::new());
    for paths in paths.chunks(PATHS_AT_ONCE) {
        versions.extend(
            pool.store.timelines(paths).await.map_err(failed)?.into_iter().flat_map(Timeline::into_revisions),
        );
        versions.sort_by_key(|revision| Reverse(revision.version));
        versions.truncate(limit);
    }
    ok("History read", History { versions, warnings })
}

/// Write an earlier version's values as a new version; this also undoes a delete
///
/// It takes the rights to get and to update the secret. `If-Match` takes the current version's ETag.
#[utoipa::path(post, path = "/api/v1/hsm/history/{path}/rollback", params(InUrl, DeviceQuery), request_body = RollbackRequest,
    responses((status = 200, body = Success<RolledBack>)))]
pub async fn rollback(
    State(api): State<Arc<Api>>,
    allowed: AllowedPath,
    headers: HeaderMap,
    body: Body,
) -> Result {
    api.guard.reviewer.require(&allowed.caller, allowed.reading()).await?;
    allowed.pool.secrets.may(&allowed.device, &allowed.namespace, Verb::Read, &allowed.path)?;
    let RollbackRequest { to, key } = Shape::small(r#"{"to": "VERSION", "key": "KEY"}"#).read(body).await?;
    let (named, key): (_, Option<KeyName>) = (parse_version(to)?, key.map(|key| key.parse()).transpose()?);
    let (timeline, current) = (allowed.timeline().await?, allowed.current().await?);
    if timeline.current() != Some(current.version()) {
        return Err(ApiError::of_store(StoreError::Changed, "rollback_failed"));
    }
    let mut to = current.version();
    let rollback = loop {
        to = named.map_or_else(|| timeline.before(to), Ok)?;
        let rollback = Rollback { earlier: allowed.earlier(&timeline, to).await?, key: key.clone() };
        if named.is_some() || rollback.changes(current.content()) {
            break rollback;
        }
    };
    let edit = Edit::Rollback(rollback);
    let planned = edit.plan(Some(&current).into(), false).map_err(|error| refusal(error.into(), &edit))?.body;
    let next = planned.as_ref().map_or(current.content(), |body| body.content());
    let check: Precondition = &|now| match now == Some(current.version()).filter(|_| !current.is_tombstone())
    {
        true => check_preconditions(&headers, now),
        false => Err("the secret has just changed; look at its history again"),
    };
    let edited =
        allowed.pool.secrets.edit(&allowed.author(&headers), &allowed.path, &edit, Some(check), true).await;
    let (version, mut written) = allowed.written(&edited.map_err(|error| refusal(error, &edit))?)?;
    written.warnings.extend(next.into_iter().flat_map(held_pushes));
    let changed = changed_keys(current.content(), next).iter().map(KeyName::to_string).collect();
    tagged(version, ok("Rolled back", RolledBack { to: to.into(), changed, written }))
}

/// Remove a secret's earlier versions, or one of them, from every token for good
///
/// The secret stays as it is, under a new version, which takes the order to tokens that are away.
#[utoipa::path(delete, path = "/api/v1/hsm/history/{path}", params(InUrl, VersionQuery, DeviceQuery),
    responses((status = 200, body = Success<Written>)))]
pub async fn destroy(
    State(api): State<Arc<Api>>,
    allowed: AllowedPath,
    uri: Uri,
    headers: HeaderMap,
) -> Result {
    let (only, timeline) = (version_in(&uri)?, allowed.timeline().await?);
    only.map(|version| timeline.find(version)).transpose()?;
    let current = allowed.current().await?;
    check_preconditions(&headers, Some(current.version()).filter(|_| !current.is_tombstone()))
        .map_err(|why| ApiError::new(StatusCode::PRECONDITION_FAILED, "precondition_failed", why))?;
    // First, so that a retry after a failure still finds the version.
    allowed.destroy_losers(&api, &headers, only).await?;
    let (version, written) = allowed.written(&allowed.edit(&api, &headers, Edit::Destroy(only)).await?)?;
    tagged(version, ok("History destroyed", Written { result: WriteResult::Updated, ..written }))
}
