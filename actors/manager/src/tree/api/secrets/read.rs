//! Reading one secret.

use axum::{
    http::{HeaderMap, StatusCode, Uri, header},
    response::IntoResponse,
};
use hsm_crds::DeletionPolicy;
use hsm_proto::{Record, Version};
use hsm_secrets::certificate;
use hsm_store::PathState;

use super::{
    AllowedPath, InUrl, Users,
    earlier::version_in,
    preconditions::{etag, header_matches},
};
use crate::kube::Key;
use crate::tree::api::{
    DeviceQuery,
    error::{ApiError, Result, ok},
};
use hsm_rest::{Base64, Checksum, Metadata, Secret, SecretDescription, Success, VersionQuery};

impl AllowedPath {
    async fn record(&self, code: &'static str) -> Result<Record> {
        self.reserve(0).await?;
        let record = self
            .pool
            .store
            .read_and_keep(&self.path)
            .await
            .map_err(|error| ApiError::of_store(error, "read_failed"))?;
        record.ok_or_else(|| self.missing(code))
    }
}

pub(super) fn tagged(version: Version, reply: Result) -> Result {
    Ok(([(header::ETAG, etag(version))], reply?).into_response())
}

/// A secret's values, now or in an earlier version
#[utoipa::path(get, path = "/api/v1/hsm/secrets/{path}", params(InUrl, VersionQuery, DeviceQuery),
    responses((status = 200, body = Success<Secret>), (status = 304, description = "If-None-Match names this version")))]
pub async fn values(allowed: AllowedPath, uri: Uri, headers: HeaderMap) -> Result {
    let (version, content) = match version_in(&uri)? {
        Some(version) => (version, allowed.earlier(&allowed.timeline().await?, version).await?),
        None => {
            let record = allowed.record("secret_not_found").await?;
            (record.version(), record.decode_content().ok_or_else(|| allowed.missing("secret_not_found"))?)
        }
    };
    if header_matches(&headers, header::IF_NONE_MATCH, Some(version)) == Some(true) {
        return tagged(version, Ok(StatusCode::NOT_MODIFIED.into_response()));
    }
    let secret = Secret {
        path: allowed.path.to_string(),
        data: content.data.into_iter().map(|(key, value)| (key.to_string(), Base64(value))).collect(),
        checksum: version.into(),
        device_count: allowed.copies(version),
        metadata: (&content.metadata).into(),
    };
    tagged(version, ok("Secret read", secret))
}

/// All about a secret but its values; for a deleted one, that it was deleted
#[utoipa::path(get, path = "/api/v1/hsm/secrets/{path}/metadata", params(InUrl, DeviceQuery),
    responses((status = 200, body = Success<SecretDescription>)))]
pub async fn metadata(allowed: AllowedPath) -> Result {
    let record = allowed.record("metadata_not_found").await?;
    let version = record.version();
    let content = record.content();
    let mut item = Users::of(&allowed.pool).item(&allowed.path, Some(version), allowed.copies(version));
    let certificates = content.into_iter().flat_map(certificate::in_secret);
    item.expires = certificates.map(|(key, validity)| (key.to_string(), validity.until)).collect();
    let owners = content
        .iter()
        .flat_map(|content| content.owners.iter().filter(|(key, _)| content.data.contains_key(*key)));
    let owners = owners.map(|(key, owner)| (key.to_string(), owner.name.clone())).collect();
    let deletes = |user: &&String| {
        let key = user.split_once('/').map(|(namespace, name)| Key::new(namespace, name));
        let user = key.and_then(|key| allowed.pool.cluster.caches.hsm_secrets.get(&key));
        user.is_some_and(|user| user.spec.deletion_policy == Some(DeletionPolicy::Delete))
    };
    let deletion_reaches = item.used_by.iter().filter(deletes).cloned().collect();
    let mut metadata = content.map(|content| Metadata::from(&content.metadata)).unwrap_or_default();
    let labels = metadata.labels.get_or_insert_default();
    labels.insert(
        "sync.version".into(),
        if version.is_legacy() { version.write_id } else { version.clock }.to_string(),
    );
    labels.extend(item.modified.map(|at| ("sync.timestamp".into(), format!("{at:.0}"))));
    labels.extend(content.is_none().then(|| ("sync.deleted".into(), "true".into())));
    let keys = content.iter().flat_map(|content| content.data.keys()).map(ToString::to_string).collect();
    tagged(
        version,
        ok(
            "Metadata read",
            SecretDescription { item, metadata, keys, owners, deletion_reaches, readers: allowed.readers() },
        ),
    )
}

/// A secret's version, which changes whenever the secret does
#[utoipa::path(get, path = "/api/v1/hsm/secrets/{path}/checksum", params(InUrl, DeviceQuery),
    responses((status = 200, body = Success<Checksum>)))]
pub async fn checksum(allowed: AllowedPath) -> Result {
    match allowed.pool.store.lookup_when_started(&allowed.path).await {
        PathState::Present(version) => tagged(
            version,
            ok("Checksum read", Checksum { path: allowed.path.to_string(), checksum: version.into() }),
        ),
        PathState::Unknown(why) => Err(ApiError::of_store(why.into(), "read_failed")),
        PathState::Absent | PathState::Deleted(_) => Err(allowed.missing("checksum_not_found")),
    }
}
