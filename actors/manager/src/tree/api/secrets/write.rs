//! The routes that change one secret.

use std::sync::Arc;

use axum::{
    body::Body,
    extract::State,
    http::{HeaderMap, Method, StatusCode, Uri},
};
use hsm_proto::{ContentError, KeyName, MAX_KEYS, Version};
use hsm_rest::{Deleted, DeviceResult, SecretWrite, Success, WriteResult, Written};
use hsm_secrets::{
    ciphertext,
    edit::{Edit, EditError, KeyEdit},
};
use hsm_store::StoreError;
use serde::de::IgnoredAny;

use super::{AllowedPath, InUrl, preconditions::Condition, read::tagged};
use crate::kube::Footprint;
use crate::shared::secret_store::{Author, Edited, PREDECESSOR_NOT_KEPT, Precondition, WriteError};
use crate::tree::api::{
    Api, DeviceQuery,
    error::{ApiError, Result, reply},
    request::{MAX_BODY_BYTES, Shape},
};

/// Those of a body that are no keys.
const OTHER_FIELDS: usize = 32;

/// `merge` is for PATCH.
fn to_edit(body: SecretWrite, merge: bool) -> Result<Edit> {
    let malformed = |message| Err(ApiError::bad_request("parse_error", message));
    let SecretWrite {
        data: text,
        data_base64: binary,
        metadata,
        merge_metadata,
        if_absent,
        rename,
        labels,
        allow_ciphertext,
        ..
    } = body;
    if text.is_none()
        && binary.is_none()
        && !(merge && (metadata.is_some() || rename.is_some() || !labels.is_empty()))
    {
        return malformed("the body has neither data nor dataBase64");
    }
    let mut edit = KeyEdit { replace: !merge, labels, ..KeyEdit::default() };
    for (key, value) in binary.into_iter().flatten() {
        edit.set.insert(key.parse()?, value.0);
    }
    for (key, value) in text.into_iter().flatten() {
        let key = key.parse()?;
        match value {
            _ if edit.set.contains_key(&key) => return malformed("a key is in both data and dataBase64"),
            Some(value) => _ = edit.set.insert(key, value.0),
            None => _ = edit.remove.insert(key),
        }
    }
    if !merge && (rename.is_some() || !edit.remove.is_empty()) {
        return malformed("null values and rename are for PATCH; POST and PUT take strings");
    }
    for (old, new) in rename.into_iter().flatten() {
        edit.rename.push((old.parse()?, new.parse()?));
    }
    for key in if_absent {
        edit.if_absent.insert(key.parse()?);
    }
    ciphertext::check(edit.set.iter().filter(|_| !allow_ciphertext)).map_err(|found| {
        ApiError::bad_request("ciphertext", format!("{found}, or store it as it is with allowCiphertext"))
    })?;
    edit.replace_metadata = metadata.is_some() && !merge && !merge_metadata;
    edit.metadata = metadata.unwrap_or_default();
    Ok(Edit::Keys(edit))
}

pub(super) fn refusal(error: WriteError, edit: &Edit) -> ApiError {
    let code = match edit {
        Edit::Delete => "delete_failed",
        Edit::DeleteKey(_) => "delete_key_failed",
        Edit::Keys(_) => "write_failed",
        Edit::Rollback(_) => "rollback_failed",
        Edit::Destroy(_) | Edit::DeleteAndDestroy => "destroy_failed",
    };
    match error {
        WriteError::Denied(denied) => denied.into(),
        WriteError::Limit(limit) => limit.into(),
        WriteError::Store(error) => ApiError::of_store(error, code),
        WriteError::Precondition(_) => {
            ApiError::new(StatusCode::PRECONDITION_FAILED, "precondition_failed", error)
        }
        WriteError::Edit(error) => match error {
            EditError::Content(error) => error.into(),
            EditError::NoKey(_) if matches!(edit, Edit::DeleteKey(_)) => ApiError::not_found(code, error),
            EditError::NoKey(_) => ApiError::not_found("key_not_found", error),
            EditError::KeyExists(_) => ApiError::new(StatusCode::CONFLICT, "key_exists", error),
            EditError::DestroysCurrent | EditError::TooManyDestroyed => {
                ApiError::new(StatusCode::CONFLICT, code, error)
            }
            EditError::Unreadable => ApiError::unavailable("no_agents", error),
        },
    }
}

pub(super) fn warnings(edited: &Edited) -> Vec<String> {
    let missing = edited.copies.iter().flat_map(|copies| &copies.missing);
    let absent = edited.copies.iter().flat_map(|copies| &copies.absent);
    (missing.map(|(serial, cause)| (serial, cause.as_str())))
        .chain(absent.map(|serial| (serial, "it is out of reach, and gets it when it returns")))
        .map(|(serial, cause)| format!("token {serial} does not have this yet: {cause}"))
        .chain(edited.copies.iter().filter(|it| it.lost_predecessor).map(|_| PREDECESSOR_NOT_KEPT.to_owned()))
        .collect()
}

impl AllowedPath {
    pub(super) fn author(&self, headers: &HeaderMap) -> Author<'_> {
        Author { name: self.caller.author_name(headers), namespace: &self.namespace, device: &self.device }
    }

    pub(super) fn written(&self, edited: &Edited) -> Result<(Version, Written)> {
        let copies = edited
            .copies
            .as_ref()
            .ok_or_else(|| ApiError::of_store(StoreError::Interrupted, "write_failed"))?;
        let written = Written {
            path: self.path.to_string(),
            keys: edited.keys,
            result: WriteResult::of(edited.existed, edited.wrote),
            version: copies.version.into(),
            copies: copies.holders.len(),
            readers: self.readers(),
            warnings: warnings(edited),
        };
        Ok((copies.version, written))
    }

    /// Also gives the warnings that do not concern the copies.
    pub(super) async fn write(
        &self,
        api: &Api,
        method: &Method,
        headers: &HeaderMap,
        condition: Option<Condition<'_>>,
        body: SecretWrite,
    ) -> Result<(Edited, Vec<String>)> {
        let spares = body.spare_pushed_keys;
        let edit = to_edit(body, method == Method::PATCH)?;
        self.refuse_damage(api, method, headers, &edit).await?;
        let undone = self.undone_by_a_push(api, &edit).await?;
        if let Some(cause) = undone.as_ref().filter(|_| spares) {
            return Err(ApiError::new(StatusCode::CONFLICT, "pushed_key", cause));
        }
        let edited = self.edit_if(api, headers, condition, edit).await?;
        Ok((edited, undone.into_iter().chain(self.unserved_namespace()).collect()))
    }

    pub(super) async fn edit(&self, api: &Api, headers: &HeaderMap, edit: Edit) -> Result<Edited> {
        self.edit_if(api, headers, Condition::of(headers), edit).await
    }

    async fn edit_if(
        &self,
        api: &Api,
        headers: &HeaderMap,
        condition: Option<Condition<'_>>,
        edit: Edit,
    ) -> Result<Edited> {
        let mut may_compare = false;
        if let Edit::Keys(keys) = &edit {
            may_compare = self.caller_may_read(api).await?;
            if !may_compare {
                self.refuse_pushed_keys(keys)?;
            }
        }
        let check: Precondition = &|current| condition.map_or(Ok(()), |it| it.check(current));
        let author = self.author(headers);
        let edited =
            self.pool.secrets.edit(&author, &self.path, &edit, condition.map(|_| check), may_compare);
        edited.await.map_err(|error| refusal(error, &edit))
    }
}

/// Write a secret: POST and PUT replace its keys, PATCH merges into them
///
/// Each creates a secret that does not exist. `If-Match` takes an ETag or `*`, and `If-None-Match: *` only creates.
#[utoipa::path(method(post, put, patch), path = "/api/v1/hsm/secrets/{path}", params(InUrl, DeviceQuery), request_body = SecretWrite,
    responses((status = 201, description = "To POST and PUT", body = Success<Written>), (status = 200, description = "To PATCH", body = Success<Written>)))]
pub async fn write(
    State(api): State<Arc<Api>>,
    allowed: AllowedPath,
    method: Method,
    headers: HeaderMap,
    body: Body,
) -> Result {
    let example =
        r#"{"data": {"KEY": "text"}, "dataBase64": {"KEY": "base64"}, "metadata": {"description": "text"}}"#;
    let shape = Shape { code: "parse_error", example, limit: MAX_BODY_BYTES };
    allowed.reserve(shape.most_bytes(&body)?).await?;
    let json = shape.receive(body).await?;
    // Each key may be named again in `ifAbsent` or `rename`.
    if Footprint::of_json(json.expose()).items > 2 * MAX_KEYS + OTHER_FIELDS {
        shape.parse::<IgnoredAny>(json)?;
        return Err(ContentError::TooManyKeys.into());
    }
    let (edited, remarks) =
        allowed.write(&api, &method, &headers, Condition::of(&headers), shape.parse(json)?).await?;
    let (version, mut written) = allowed.written(&edited)?;
    written.warnings.extend(remarks);
    let merge = method == Method::PATCH;
    tagged(
        version,
        reply(if merge { StatusCode::OK } else { StatusCode::CREATED }, "Secret written", written),
    )
}

/// Delete a secret
#[utoipa::path(delete, path = "/api/v1/hsm/secrets/{path}", params(InUrl, DeviceQuery),
    responses((status = 200, body = Success<Deleted>), (status = 206, description = "A reachable token lags", body = Success<Deleted>)))]
pub async fn delete(State(api): State<Arc<Api>>, allowed: AllowedPath, headers: HeaderMap) -> Result {
    allowed.reserve(0).await?;
    let undone = allowed.undone_by_a_push(&api, &Edit::Delete).await?;
    deleted(&allowed, None, &allowed.edit(&api, &headers, Edit::Delete).await?, undone)
}

/// Delete one key; with the last one, the secret
#[utoipa::path(delete, path = "/api/v1/hsm/secrets/{path}/{key}", params(InUrl, ("key" = String, Path, pattern = "^[A-Za-z0-9._-]+$", max_length = 253), DeviceQuery),
    responses((status = 200, body = Success<Deleted>), (status = 206, description = "A reachable token lags", body = Success<Deleted>)))]
pub async fn delete_key(
    State(api): State<Arc<Api>>,
    allowed: AllowedPath,
    uri: Uri,
    headers: HeaderMap,
) -> Result {
    let segment = uri.path().rsplit('/').next().unwrap_or_default();
    let key: KeyName = percent_encoding::percent_decode_str(segment).decode_utf8_lossy().parse()?;
    allowed.reserve(0).await?;
    let edit = Edit::DeleteKey(key.clone());
    let undone = allowed.undone_by_a_push(&api, &edit).await?;
    deleted(&allowed, Some(key), &allowed.edit(&api, &headers, edit).await?, undone)
}

fn deleted(allowed: &AllowedPath, key: Option<KeyName>, edited: &Edited, undone: Option<String>) -> Result {
    let (holders, missing) =
        edited.copies.as_ref().map(|copies| (&copies.holders[..], &copies.missing[..])).unwrap_or_default();
    let done = holders
        .iter()
        .map(|serial| (serial.to_string(), DeviceResult { success: true, error: String::new() }));
    let lagging = missing
        .iter()
        .map(|(serial, cause)| (serial.to_string(), DeviceResult { success: false, error: cause.clone() }));
    let mut warnings = warnings(edited);
    warnings.extend(undone);
    warnings.extend(
        (key.is_some() && edited.keys == 0)
            .then(|| "that was its last key, so the secret is deleted".to_owned()),
    );
    let deleted = Deleted {
        path: allowed.path.to_string(),
        key: key.map(|key| key.to_string()),
        existed: edited.existed,
        devices: holders.len(),
        device_results: done.chain(lagging).collect(),
        warnings,
    };
    reply(if missing.is_empty() { StatusCode::OK } else { StatusCode::PARTIAL_CONTENT }, "Deleted", deleted)
}

#[cfg(test)]
mod tests {
    use hsm_proto::{Content, Record, Value, VersionVector};
    use serde_json::json;

    use super::*;

    #[test]
    fn each_write_has_its_result() {
        let mut stored = Content::new(
            [("a", "1"), ("b", "2")].map(|(key, value)| (key.parse().unwrap(), Value::new(value))),
        );
        (stored.metadata.description, stored.metadata.source) = ("d".into(), "s".into());
        let stored =
            Record::new("p".parse().unwrap(), Version::legacy(1), VersionVector::default(), Some(stored));
        let apply = |edit: Edit| {
            let plan =
                edit.plan(Some(&stored).into(), false).map_err(|error| refusal(error.into(), &edit))?;
            Ok(plan.body.unwrap().content().cloned())
        };
        for (merge, body, expected) in [
            (false, json!({"data": {"c": "3"}}), Ok("c=3 d/s")),
            (false, json!({"dataBase64": {"c": "Mw=="}, "metadata": {"source": "t"}}), Ok("c=3 /t")),
            (
                true,
                json!({"data": {"a": null, "c": "dGVzdA=="}, "metadata": {"source": "t"}}),
                Ok("b=2 c=dGVzdA== d/t"),
            ),
            (true, json!({"rename": {"a": "b", "b": "a"}}), Ok("a=2 b=1 d/s")),
            (true, json!({"rename": {"a": "b"}}), Err("key_exists")),
            (true, json!({"rename": {"a": "b"}, "data": {"b": null}}), Ok("b=1 d/s")),
            (true, json!({"rename": {"x": "y"}}), Err("key_not_found")),
            (true, json!({"data": {"a": null, "b": null}}), Err("invalid_secret")),
            (false, json!({"data": {}}), Err("invalid_secret")),
            (false, json!({"data": {"_metadata": "x"}}), Err("invalid_secret")),
            (false, json!({"data": {"a/b": "x"}}), Err("invalid_secret")),
            (false, json!({"data": {"a": null}}), Err("parse_error")),
            (true, json!({"data": {"a": "$ANSIBLE_VAULT;1"}}), Err("ciphertext")),
            (false, json!({"data": {"a": "EJ[1:"}, "allowCiphertext": true}), Ok("a=EJ[1: d/s")),
            (false, json!({"metadata": {}}), Err("parse_error")),
            (true, json!({"data": {"a": "1"}, "dataBase64": {"a": ""}}), Err("parse_error")),
        ] {
            let edit = to_edit(serde_json::from_value(body.clone()).unwrap(), merge);
            let shown = edit.and_then(apply).map(Option::unwrap).map(|content| {
                let pairs = content
                    .data
                    .iter()
                    .map(|(key, value)| format!("{key}={} ", value.expose().escape_ascii()));
                format!(
                    "{}{}/{}",
                    pairs.collect::<String>(),
                    content.metadata.description,
                    content.metadata.source
                )
            });
            assert_eq!(shown.as_deref().map_err(|error| error.code), expected, "{body}");
        }
    }
}
