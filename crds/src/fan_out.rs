//! ClusterHSMSecret: one HSMSecret in each of many namespaces.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::HSMSecretSpec;
use crate::conditions::Condition;

/// The namespaces, and the HSMSecret that each gets.
#[serde_with::skip_serializing_none]
#[derive(CustomResource, Serialize, Deserialize, JsonSchema, Clone, Debug, Default, PartialEq)]
#[kube(
    group = "hsm.j5t.io",
    version = "v1alpha1",
    kind = "ClusterHSMSecret",
    plural = "clusterhsmsecrets",
    shortname = "chsmsec",
    category = "hsm",
    status = "ClusterHSMSecretStatus",
    derive = "PartialEq",
    doc = "Keeps an HSMSecret of its own name in each matching namespace. Access rules still apply.",
    printcolumn(name = "Namespaces", type_ = "integer", json_path = ".status.matchedNamespaces"),
    printcolumn(name = "In Sync", type_ = "integer", json_path = ".status.readyNamespaces"),
    printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[0].status"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.namespaces) || has(self.namespaceSelector)",
    "message": "give namespaces or a namespaceSelector; an empty selector matches all",
}]))]
pub struct ClusterHSMSecretSpec {
    /// Namespaces, by name. One that does not exist yet is waited for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(inner(regex(pattern = crate::NAMESPACE_PATTERN)))]
    pub namespaces: Vec<String>,
    /// Further namespaces, by label. An empty selector matches all.
    pub namespace_selector: Option<LabelSelector>,
    /// The spec of each HSMSecret.
    pub hsm_secret_spec: HSMSecretSpec,
}

/// What the operator last observed. It is written only when it changes.
#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema, Clone, Debug, Default, PartialEq)]
#[serde(rename_all = "camelCase")]
pub struct ClusterHSMSecretStatus {
    /// The generation of the spec that this status is about.
    pub observed_generation: Option<i64>,
    /// Ready is true while every HSMSecret is.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// Namespaces that match.
    #[serde(default)]
    pub matched_namespaces: i64,
    /// Namespaces whose HSMSecret is ready.
    #[serde(default)]
    pub ready_namespaces: i64,
    /// The first 100 namespaces in which something is wrong.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failures: Vec<NamespaceFailure>,
}

/// What is wrong in one namespace.
#[derive(Serialize, Deserialize, JsonSchema, Clone, Debug, Default, PartialEq, Eq)]
pub struct NamespaceFailure {
    /// The namespace.
    pub namespace: String,
    /// The reason, as in a condition.
    pub reason: String,
    /// What is wrong, and what to do.
    pub message: String,
}
