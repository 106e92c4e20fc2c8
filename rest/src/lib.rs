//! What the REST API sends and receives, shared by the server and the plugin. Doc comments here become OpenAPI.

mod actors;
mod admin;
mod devices;
mod history;
mod import;
mod object;
mod resources;
mod rights;
mod sealing;
mod secrets;

pub use hsm_secrets::bytes::{Base64, Text};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::{
    actors::*, admin::*, devices::*, history::*, import::*, object::Object, resources::*, rights::*,
    sealing::*, secrets::*,
};

/// The plain HTTP port on the manager's loopback, which a port-forward reaches.
pub const PORT: u16 = 8090;

/// Every successful reply but the token exchange's.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Success<T> {
    pub success: bool,
    pub message: String,
    pub data: T,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Failure {
    pub success: bool,
    pub error: ErrorBody,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ErrorBody {
    /// Stable; branch on this or on the status.
    pub code: String,
    /// The cause and the fix, for people.
    pub message: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    pub details: Option<serde_json::Value>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct TokenExchange {
    /// A Kubernetes bearer token.
    pub k8s_token: Text,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct IssuedToken {
    pub token: Text,
    #[schema(value_type = String, format = DateTime)]
    pub expires_at: Timestamp,
    pub token_type: String,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Health {
    /// `healthy` while a token serves, else `degraded`.
    pub status: String,
    pub hsm_connected: bool,
    pub replication_enabled: bool,
    /// The tokens that serve.
    pub active_nodes: usize,
    #[schema(value_type = String, format = DateTime)]
    pub timestamp: Timestamp,
    /// The operator's namespace.
    #[serde(default)]
    pub namespace: String,
    /// How many namespaces are suspended or cannot be watched. The actor `namespaces` names them.
    #[serde(default)]
    pub failing_namespaces: usize,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Info {
    pub service: String,
    /// The version of the resource types.
    pub version: String,
    pub mode: String,
    pub description: String,
    /// The operator's own version.
    pub release: String,
    /// Whom the bearer token stands for.
    pub user: String,
}
