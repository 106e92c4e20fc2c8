//! Changing one secret: read, edit, and write on the condition that it is still as it was read.

use std::sync::Arc;

use axum::{
    body::Body,
    extract::State,
    http::{HeaderMap, Method, StatusCode, Uri, header},
};
use hsm_proto::{Content, KeyName, Record};
use hsm_store::{self as catalog, Expected, StoreError, Write};

use super::{
    InUrl, Target,
    edit::{self, Edit},
    read::tagged,
};
use crate::tree::api::{
    Api, DeviceQuery,
    error::{ApiError, Result, reply},
    request::{MAX_BODY_BYTES, Shape},
};
use hsm_rest::{Deleted, DeviceResult, SecretWrite, Success, WriteResult, Written};

/// Only a push or a generator can get in between, and not this often.
const ATTEMPTS: usize = 8;

struct Change {
    existed: bool,
    /// Whether a token was written to.
    wrote: bool,
    keys: usize,
    /// `None` if there was and is no secret.
    held: Option<catalog::Written>,
}

impl Change {
    fn warnings(&self) -> Vec<String> {
        let missing = self.held.iter().flat_map(|held| &held.missing);
        let absent = self.held.iter().flat_map(|held| &held.absent);
        (missing.map(|(serial, cause)| (serial, cause.as_str())))
            .chain(absent.map(|serial| (serial, "it is out of reach, and gets it when it returns")))
            .map(|(serial, cause)| format!("token {serial} does not have this yet: {cause}"))
            .collect()
    }
}

impl Target {
    async fn change(
        &self,
        api: &Api,
        headers: &HeaderMap,
        edit: &Edit,
        code: &'static str,
    ) -> Result<Change> {
        let may_compare = matches!(edit, Edit::Write(_)) && self.caller_may_read(api).await?;
        if !may_compare {
            self.refuse_pushed_keys(edit)?;
        }
        let (store, lock) = (&self.pool.store, api.writing.of(self));
        let _turn = lock.lock().await;
        let conditional =
            headers.contains_key(header::IF_MATCH) || headers.contains_key(header::IF_NONE_MATCH);
        for _ in 0..ATTEMPTS {
            let (stored, expected) = match store.read(&self.path).await {
                Ok(Some(record)) if !record.is_tombstone() => {
                    (Some(record.clone()), Expected::Version(record.version()))
                }
                Ok(_) => (None, Expected::Absent),
                // Replacing is how a person settles a path that nobody can vouch for.
                Err(StoreError::Unknown(_)) if edit.ignores_what_is_stored() && !conditional => {
                    (None, Expected::Anything)
                }
                Err(error) => return Err(ApiError::of_store(error, code)),
            };
            edit::check_preconditions(headers, stored.as_ref().map(Record::version))?;
            let content = edit.apply(stored.as_ref().and_then(Record::content))?;
            let (existed, keys) =
                (expected != Expected::Absent, content.as_ref().map_or(0, |content| content.data.len()));
            // A tombstone where nothing was would turn HSMSecrets away from their fallback path.
            if !existed && content.is_none() {
                return Ok(Change { existed, wrote: false, keys, held: None });
            }
            // Skipping the write would confirm a guess: by the result, the version, the rate limit and the time taken.
            let comparable = stored.filter(|_| may_compare);
            if let Some(held) = comparable.and_then(|stored| self.held_already(&stored, content.as_ref())) {
                return Ok(Change { existed, wrote: false, keys, held: Some(held) });
            }
            let _reservation =
                self.pool.secrets.admit(&self.device, &self.namespace, &self.path, content.as_ref())?;
            match store.write(Write::new(self.path.clone(), expected, content)).await {
                Ok(held) => return Ok(Change { existed, wrote: true, keys, held: Some(held) }),
                Err(StoreError::Changed) => {}
                Err(error) => return Err(ApiError::of_store(error, code)),
            }
        }
        Err(ApiError::of_store(StoreError::Changed, code))
    }

    /// The same content again wears no flash, unless it is in the old layout, short of copies, or behind a Secret.
    fn held_already(&self, stored: &Record, content: Option<&Content>) -> Option<catalog::Written> {
        let version = stored.version();
        let holders =
            self.pool.store.holders(&self.path).into_iter().filter(|holder| holder.version == Some(version));
        let holders: Vec<_> = holders.map(|holder| holder.serial).collect();
        let enough = !version.is_legacy() && holders.len() >= self.device.spec.min_copies();
        let is_held =
            enough && stored.content() == content && !self.pool.secrets.is_outdated(&self.path, version);
        is_held.then(|| catalog::Written {
            version,
            holders,
            missing: Vec::new(),
            absent: self.pool.store.absent_members(),
        })
    }
}

/// Write a secret: POST and PUT replace its keys, PATCH merges into them
///
/// Each creates a secret that does not exist. `If-Match` takes an ETag or `*`, and `If-None-Match: *` only creates.
#[utoipa::path(method(post, put, patch), path = "/api/v1/hsm/secrets/{path}", params(InUrl, DeviceQuery), request_body = SecretWrite,
    responses((status = 201, description = "To POST and PUT", body = Success<Written>), (status = 200, description = "To PATCH", body = Success<Written>)))]
pub async fn write(
    State(api): State<Arc<Api>>,
    target: Target,
    method: Method,
    headers: HeaderMap,
    body: Body,
) -> Result {
    let example =
        r#"{"data": {"KEY": "text"}, "dataBase64": {"KEY": "base64"}, "metadata": {"description": "text"}}"#;
    let body = Shape { code: "parse_error", example, limit: MAX_BODY_BYTES }.read(body).await?;
    let merge = method == Method::PATCH;
    let change = target.change(&api, &headers, &Edit::write(body, merge)?, "write_failed").await?;
    let held =
        change.held.as_ref().ok_or_else(|| ApiError::of_store(StoreError::Interrupted, "write_failed"))?;
    let written = Written {
        path: target.path.to_string(),
        keys: change.keys,
        result: match (change.existed, change.wrote) {
            (false, _) => WriteResult::Created,
            (true, true) => WriteResult::Updated,
            (true, false) => WriteResult::Unchanged,
        },
        version: held.version.into(),
        copies: held.holders.len(),
        readers: target.readers(),
        warnings: change.warnings(),
    };
    tagged(
        held.version,
        reply(if merge { StatusCode::OK } else { StatusCode::CREATED }, "Secret written", written),
    )
}

/// Delete a secret
#[utoipa::path(delete, path = "/api/v1/hsm/secrets/{path}", params(InUrl, DeviceQuery),
    responses((status = 200, body = Success<Deleted>), (status = 206, description = "A reachable token lags", body = Success<Deleted>)))]
pub async fn delete(State(api): State<Arc<Api>>, target: Target, headers: HeaderMap) -> Result {
    deleted(&target, None, &target.change(&api, &headers, &Edit::Delete, "delete_failed").await?)
}

/// Delete one key; with the last one, the secret
#[utoipa::path(delete, path = "/api/v1/hsm/secrets/{path}/{key}", params(InUrl, ("key" = String, Path, pattern = "^[A-Za-z0-9._-]+$", max_length = 253), DeviceQuery),
    responses((status = 200, body = Success<Deleted>), (status = 206, description = "A reachable token lags", body = Success<Deleted>)))]
pub async fn delete_key(State(api): State<Arc<Api>>, target: Target, uri: Uri, headers: HeaderMap) -> Result {
    let segment = uri.path().rsplit('/').next().unwrap_or_default();
    let key: KeyName = percent_encoding::percent_decode_str(segment).decode_utf8_lossy().parse()?;
    let change = target.change(&api, &headers, &Edit::DeleteKey(key.clone()), "delete_key_failed").await?;
    deleted(&target, Some(key), &change)
}

fn deleted(target: &Target, key: Option<KeyName>, change: &Change) -> Result {
    let (holders, missing) =
        change.held.as_ref().map(|held| (&held.holders[..], &held.missing[..])).unwrap_or_default();
    let done = holders
        .iter()
        .map(|serial| (serial.to_string(), DeviceResult { success: true, error: String::new() }));
    let lagging = missing
        .iter()
        .map(|(serial, cause)| (serial.to_string(), DeviceResult { success: false, error: cause.clone() }));
    let mut warnings = change.warnings();
    warnings.extend(
        (key.is_some() && change.keys == 0)
            .then(|| "that was its last key, so the secret is deleted".to_owned()),
    );
    let deleted = Deleted {
        path: target.path.to_string(),
        key: key.map(|key| key.to_string()),
        existed: change.existed,
        devices: holders.len(),
        device_results: done.chain(lagging).collect(),
        warnings,
    };
    reply(if missing.is_empty() { StatusCode::OK } else { StatusCode::PARTIAL_CONTENT }, "Deleted", deleted)
}
