//! What a caller may do, so that a client offers nothing else.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Rights {
    /// Whether it may get `/hsm/devices`.
    pub tokens: bool,
    /// Whether that has the store's counts of secrets.
    pub counts: bool,
    pub actors: bool,
    pub restart: bool,
    /// Where it may create secrets: `ns/N/` for each namespace, and the empty prefix for paths outside `ns/`.
    pub writable: Vec<String>,
    /// The HSMDevices, the default one first. Empty for a caller who may list and write nowhere.
    pub devices: Vec<String>,
}

/// By RBAC and the HSMDevice together. It does not tell whether the path exists.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct PathRights {
    pub get: bool,
    pub update: bool,
    pub delete: bool,
}
