//! Writing many secrets in one request.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{ErrorBody, SecretWrite, WriteResult, object};

/// The most that one request takes.
pub const IMPORT_SECRETS: usize = 250;
pub const IMPORT_BYTES: usize = 64 << 10;

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ImportRequest {
    #[serde(deserialize_with = "object::each")]
    pub secrets: Vec<ImportItem>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ImportItem {
    pub path: String,
    /// Act as PUT does, and not as PATCH.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub replace: bool,
    /// As with `If-None-Match: *`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub only_create: bool,
    #[serde(deserialize_with = "object::one")]
    pub write: SecretWrite,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Imported {
    /// One for each of `secrets`, in their order.
    pub paths: Vec<ImportedPath>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ImportedPath {
    /// That of the same write in a request of its own.
    pub status: u16,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<WriteResult>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<ErrorBody>,
}
