//! Earlier versions of secrets.

pub use hsm_secrets::history::{Revision, VersionState};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::Written;

/// Sent with a ServiceAccount's token: the user who is acting through that account.
pub const USER_HEADER: &str = "x-hsm-user";

#[derive(Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct VersionQuery {
    /// One of the versions in the path's history.
    pub version: Option<String>,
}

#[derive(Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ChangesQuery {
    /// Only paths that start with this text.
    pub prefix: Option<String>,
    /// The most changes in the reply: 50 by default, and at most 1,000.
    pub limit: Option<usize>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct History {
    /// Newest first.
    pub versions: Vec<Revision>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RollbackRequest {
    /// The version to go back to. By default, the last one that differs.
    pub to: Option<String>,
    /// Only this key.
    pub key: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct RolledBack {
    /// The version whose values it took.
    pub to: String,
    /// The keys that this changed.
    pub changed: Vec<String>,
    #[serde(flatten)]
    pub written: Written,
}
