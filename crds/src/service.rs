//! SecretService: Services for the addresses that a Secret holds.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::ParentRef;
use crate::conditions::Condition;

/// The Secret that holds the addresses.
#[serde_with::skip_serializing_none]
#[derive(CustomResource, Serialize, Deserialize, JsonSchema, Clone, Debug, Default, PartialEq)]
#[kube(
    group = "apps.j5t.io",
    version = "v1",
    kind = "SecretService",
    plural = "secretservices",
    category = "hsm",
    namespaced,
    status = "SecretServiceStatus",
    derive = "PartialEq",
    doc = "Makes a Service of each key of a Secret whose value is ip:port. Readers of EndpointSlices see the address.",
    printcolumn(name = "Secret", type_ = "string", json_path = ".spec.secretName"),
    printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[0].status"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.conditions[0].reason"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
pub struct SecretServiceSpec {
    /// A Secret in this namespace. Each value is ip:port, [ip]:port, or a comma-separated list of them.
    #[schemars(length(max = 253), regex(pattern = crate::NAME_PATTERN))]
    pub secret_name: String,
    /// The operator instance that serves this resource. Default: the default instance.
    pub parent_ref: Option<ParentRef>,
}

/// What the operator last observed. It is written only when it changes.
#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema, Clone, Debug, Default, PartialEq)]
#[serde(rename_all = "camelCase")]
pub struct SecretServiceStatus {
    /// The generation of the spec that this status is about.
    pub observed_generation: Option<i64>,
    /// Ready is true while every key that is not skipped has its Service.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The keys that have a Service.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub services: Vec<String>,
    /// The first 100 keys that were passed over.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub skipped: Vec<SkippedKey>,
}

/// A key that was passed over.
#[derive(Serialize, Deserialize, JsonSchema, Clone, Debug, Default, PartialEq, Eq)]
pub struct SkippedKey {
    /// The key.
    pub key: String,
    /// The reason, as in a condition.
    pub reason: String,
    /// What is wrong, and what to do. It never holds the value.
    pub message: String,
}
