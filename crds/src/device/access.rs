//! Who may reach an HSMDevice's secrets.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::HSMDeviceSpec;

/// Leaves room for a bulk import, while a loop cannot wear out a token's flash unnoticed.
const DEFAULT_WRITES_PER_MINUTE: u32 = 600;
/// By default one namespace may fill this fraction of the store.
const DEFAULT_SHARE_OF_CAPACITY: u64 = 4;
/// The default quota on a token with no known limit, or a very large one.
const MAX_DEFAULT_QUOTA_BYTES: u64 = 16 << 20;

/// Lets some namespaces use some paths.
#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema, Clone, Debug, Default, PartialEq)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "(has(self.namespaces) && size(self.namespaces) > 0) || has(self.namespaceSelector)",
    "message": "a rule needs namespaces or a namespaceSelector; namespaces: [\"*\"] means all",
}]))]
pub struct AccessRule {
    /// The namespaces, by name. "*" means all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(inner(regex(pattern = r"^(\*|[a-z0-9]([-a-z0-9]*[a-z0-9])?)$")))]
    pub namespaces: Vec<String>,
    /// Further namespaces, by label. Whoever can label a namespace can then grant it access.
    pub namespace_selector: Option<LabelSelector>,
    /// Path patterns. * matches within a segment, and ** matches one or more whole segments.
    #[schemars(
        length(min = 1),
        inner(length(max = 512), regex(pattern = r"^[A-Za-z0-9._*-]+(/[A-Za-z0-9._*-]+)*$"))
    )]
    pub paths: Vec<String>,
    /// read, write or both. Default: read.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub verbs: Vec<Verb>,
}

impl AccessRule {
    pub fn grants(&self, verb: Verb) -> bool {
        if self.verbs.is_empty() { verb == Verb::Read } else { self.verbs.contains(&verb) }
    }
}

#[derive(Serialize, Deserialize, JsonSchema, Clone, Copy, Debug, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
pub enum Verb {
    Read,
    Write,
}

impl std::fmt::Display for Verb {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Read => "read",
            Self::Write => "write",
        })
    }
}

#[derive(Serialize, Deserialize, JsonSchema, Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum NamespaceAccess {
    #[default]
    ReadWrite,
    Read,
    None,
}

impl NamespaceAccess {
    pub fn grants(self, verb: Verb) -> bool {
        self == Self::ReadWrite || (self == Self::Read && verb == Verb::Read)
    }
}

/// Limits on what each namespace writes.
#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema, Clone, Debug, Default, PartialEq, Eq)]
#[serde(rename_all = "camelCase")]
pub struct NamespaceQuota {
    /// The most bytes that one namespace may keep under ns/<namespace>/. 0 means no limit. Default: a quarter
    /// of the smallest token, and at most 16 MiB.
    #[schemars(range(min = 0))]
    pub bytes: Option<i64>,
    /// The most writes that one namespace may make in a minute. 0 means no limit. Default: 600.
    #[schemars(range(min = 0))]
    pub writes_per_minute: Option<i32>,
}

impl HSMDeviceSpec {
    /// The byte quota of each namespace, if any, given the capacity of the pool's smallest token.
    pub fn quota_bytes(&self, capacity: Option<u64>) -> Option<u64> {
        match self.namespace_quota.as_ref().and_then(|quota| quota.bytes) {
            Some(bytes) => u64::try_from(bytes).ok().filter(|bytes| *bytes > 0),
            None => {
                Some((capacity.unwrap_or(u64::MAX) / DEFAULT_SHARE_OF_CAPACITY).min(MAX_DEFAULT_QUOTA_BYTES))
            }
        }
    }

    /// The write rate of each namespace, if it is limited.
    pub fn writes_per_minute(&self) -> Option<u32> {
        match self.namespace_quota.as_ref().and_then(|quota| quota.writes_per_minute) {
            Some(rate) => u32::try_from(rate).ok().filter(|rate| *rate > 0),
            None => Some(DEFAULT_WRITES_PER_MINUTE),
        }
    }
}
