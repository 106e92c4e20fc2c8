//! Finding an earlier version of a secret.

use axum::http::Uri;
use hsm_proto::{Content, MAX_SECRET_BYTES, Version};
use hsm_rest::VersionQuery;
use hsm_secrets::history::{HistoryError, Timeline};
use hsm_store::StoreError;

use super::AllowedPath;
use crate::tree::api::{
    error::{ApiError, Result},
    request,
};

impl From<HistoryError> for ApiError {
    fn from(error: HistoryError) -> Self {
        Self::not_found("version_not_found", error)
    }
}

pub(super) fn failed(error: StoreError) -> ApiError {
    ApiError::of_store(error, "read_failed")
}

pub(super) fn parse_version(text: Option<String>) -> Result<Option<Version>> {
    text.map(|text| text.parse().map_err(|error| ApiError::bad_request("invalid_request", error))).transpose()
}

pub(super) fn version_in(uri: &Uri) -> Result<Option<Version>> {
    parse_version(request::query::<VersionQuery>(uri)?.version)
}

impl AllowedPath {
    /// It also waits for the memory to read any one version, whose size is not known before.
    pub(super) async fn timeline(&self) -> Result<Timeline> {
        self.reserve(MAX_SECRET_BYTES / 4).await?;
        let mut found = self.pool.store.timelines(std::slice::from_ref(&self.path)).await.map_err(failed)?;
        found.pop().ok_or_else(|| self.missing("secret_not_found"))
    }

    pub(super) async fn earlier(&self, timeline: &Timeline, version: Version) -> Result<Content> {
        timeline.with_values(version)?;
        let content = self.pool.store.read_version(timeline, version).await.map_err(failed)?;
        Ok(content.ok_or_else(|| HistoryError::NotKept(self.path.clone(), version))?)
    }
}
