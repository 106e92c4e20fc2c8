//! HSMSecret: keeps a Secret in step with a path on the token.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::api::core::v1::ObjectReference;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::conditions::Condition;
use crate::non_empty;
use crate::time::Time;

const DEFAULT_SECRET_TYPE: &str = "Opaque";
const DEFAULT_SYNC_SECONDS: u64 = 30;

/// A path's characters. Segments of `.` or `..` are left for the operator to refuse.
pub(crate) const PATH_PATTERN: &str = r"^[A-Za-z0-9._-]+(/[A-Za-z0-9._-]+)*$";

pub(crate) const NAME_PATTERN: &str = r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$";
pub(crate) const NAMESPACE_PATTERN: &str = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$";
pub(crate) const KEY_PATTERN: &str = r"^[A-Za-z0-9._-]+$";

/// Where the data comes from, and the Secret that it goes to.
#[serde_with::skip_serializing_none]
#[derive(CustomResource, Serialize, Deserialize, JsonSchema, Clone, Debug, Default, PartialEq)]
#[kube(
    group = "hsm.j5t.io",
    version = "v1alpha1",
    kind = "HSMSecret",
    plural = "hsmsecrets",
    shortname = "hsmsec",
    category = "hsm",
    namespaced,
    status = "HSMSecretStatus",
    derive = "PartialEq",
    doc = "Keeps a Secret in step with a secret on the token.",
    printcolumn(name = "Secret Name", type_ = "string", json_path = ".status.secretRef.name"),
    printcolumn(name = "Sync Status", type_ = "string", json_path = ".status.syncStatus"),
    printcolumn(name = "Last Sync", type_ = "date", json_path = ".status.lastSyncTime"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.conditions[0].reason"),
    printcolumn(name = "Path", type_ = "string", json_path = ".status.path"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!(has(self.creationPolicy) && self.creationPolicy == 'Merge' && has(self.immutable) && self.immutable)",
    "message": "creationPolicy Merge cannot make a Secret immutable, since others write to it too",
}]))]
pub struct HSMSecretSpec {
    /// The secret's path on the token. Default: none if there are sealed values; else ns/<namespace>/<name> if the
    /// store has or had it, else <name>.
    #[schemars(length(max = 512), regex(pattern = PATH_PATTERN))]
    pub path: Option<String>,
    /// The HSMDevice to read from. Default: the only one, else the one annotated hsm.j5t.io/default: "true".
    pub device_ref: Option<String>,
    /// The operator instance that serves this resource. Default: the default instance.
    pub parent_ref: Option<ParentRef>,
    /// The Secret to write, in this namespace. Default: this resource's name.
    pub secret_name: Option<String>,
    /// The Secret's type. The data must suit it. Service-account and bootstrap token types are refused.
    #[schemars(extend("default" = DEFAULT_SECRET_TYPE))]
    pub secret_type: Option<String>,
    /// Follow changes on the token. If false, sync once for each change of the spec or of the
    /// hsm.j5t.io/force-sync annotation.
    #[schemars(extend("default" = true))]
    pub auto_sync: Option<bool>,
    /// Seconds between checks for a missed change. Changes arrive at once anyway, and a check costs no request.
    #[schemars(extend("default" = DEFAULT_SYNC_SECONDS))]
    pub sync_interval: Option<i32>,
    /// Take only these keys of path, or without one of sealed, and rename them. Default: all keys.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 10_000))]
    pub keys: Vec<KeySelector>,
    /// Further paths to merge in. A later key replaces an earlier one of its name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub sources: Vec<Source>,
    /// Values that `kubectl hsm seal` has encrypted for this namespace, name and key. They are the last source.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 10_000))]
    pub sealed: BTreeMap<String, String>,
    /// Builds the Secret's data, labels and annotations.
    pub template: Option<SecretTemplate>,
    /// Owner (the default) creates the Secret, which goes when this resource does. Orphan creates it, and it
    /// stays. Adopt is Owner, and takes over an existing Secret. AdoptOrphan takes one over, adds no label, and it
    /// stays. Merge writes only its own keys into an existing one.
    pub creation_policy: Option<CreationPolicy>,
    /// What a deletion on the token does to the Secret: Retain (the default) or Delete. An absent token deletes
    /// nothing.
    pub deletion_policy: Option<DeletionPolicy>,
    /// Make the Secret immutable. A later change is then reported, unless replaceImmutable is set.
    pub immutable: Option<bool>,
    /// Delete and recreate an immutable Secret to change it.
    pub replace_immutable: Option<bool>,
    /// Deprecated: use path, which wins.
    pub hsm_path: Option<String>,
}

impl HSMSecretSpec {
    /// The path that the user gave, if any.
    pub fn explicit_path(&self) -> Option<&str> {
        non_empty(&self.path).or(non_empty(&self.hsm_path))
    }

    /// Whether it reads a path besides its sources: the one given, or a default.
    pub fn has_main_path(&self) -> bool {
        self.explicit_path().is_some() || self.sealed.is_empty()
    }

    pub fn device(&self) -> Option<&str> {
        non_empty(&self.device_ref)
    }

    pub fn target_type(&self) -> &str {
        non_empty(&self.secret_type).unwrap_or(DEFAULT_SECRET_TYPE)
    }

    pub fn follows_changes(&self) -> bool {
        self.auto_sync.unwrap_or(true)
    }

    pub fn check_interval(&self) -> Duration {
        let seconds = self.sync_interval.and_then(|seconds| u64::try_from(seconds).ok());
        Duration::from_secs(seconds.filter(|seconds| *seconds > 0).unwrap_or(DEFAULT_SYNC_SECONDS))
    }
}

impl HSMSecret {
    /// The name of the Secret that it writes.
    pub fn target_name(&self) -> &str {
        non_empty(&self.spec.secret_name).or(self.metadata.name.as_deref()).unwrap_or_default()
    }
}

/// Selects one key.
#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema, Clone, Debug, Default, PartialEq, Eq)]
pub struct KeySelector {
    /// The key on the token. It must exist.
    #[schemars(length(max = 253), regex(pattern = KEY_PATTERN))]
    pub key: String,
    /// Its new name. Default: the same.
    #[serde(rename = "as")]
    #[schemars(length(max = 253), regex(pattern = KEY_PATTERN))]
    pub rename: Option<String>,
}

/// A further path.
#[derive(Serialize, Deserialize, JsonSchema, Clone, Debug, Default, PartialEq, Eq)]
pub struct Source {
    /// The path, on the same HSMDevice. This namespace must be allowed to read it.
    #[schemars(length(max = 512), regex(pattern = PATH_PATTERN))]
    pub path: String,
    /// Take only these keys, and rename them. Default: all keys.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 10_000))]
    pub keys: Vec<KeySelector>,
}

/// Templates, in Jinja syntax.
#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema, Clone, Debug, Default, PartialEq, Eq)]
#[serde(rename_all = "camelCase")]
pub struct SecretTemplate {
    /// The Secret's keys. A template sees each stored key as a variable, and as keys["tls.crt"].
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 10_000))]
    pub data: BTreeMap<String, String>,
    /// Keep the stored keys beside those of data.
    pub include_all_secrets: Option<bool>,
    /// The Secret's labels. A template sees name, namespace and path, and no value.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 10_000))]
    pub labels: BTreeMap<String, String>,
    /// The Secret's annotations. A template sees name, namespace and path, and no value.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 10_000))]
    pub annotations: BTreeMap<String, String>,
}

#[derive(Serialize, Deserialize, JsonSchema, Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CreationPolicy {
    #[default]
    Owner,
    Orphan,
    Adopt,
    AdoptOrphan,
    Merge,
}

impl CreationPolicy {
    /// Whether it takes over a Secret that someone else made.
    pub fn adopts(self) -> bool {
        matches!(self, Self::Adopt | Self::AdoptOrphan)
    }

    /// Whether a Secret that it writes whole outlasts the resource.
    pub fn orphans(self) -> bool {
        matches!(self, Self::Orphan | Self::AdoptOrphan)
    }
}

#[derive(Serialize, Deserialize, JsonSchema, Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeletionPolicy {
    Retain,
    Delete,
}

/// Names an operator instance.
#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema, Clone, Debug, Default, PartialEq, Eq)]
#[serde(rename_all = "camelCase")]
pub struct ParentRef {
    /// The instance's name: that of its manager Deployment.
    pub name: String,
    /// The instance's namespace. Default: any.
    pub namespace: Option<String>,
    /// Accepted for compatibility and ignored.
    pub group: Option<String>,
    /// Accepted for compatibility and ignored.
    pub kind: Option<String>,
}

impl ParentRef {
    /// Whether it names the instance `name` that runs in `namespace`.
    pub fn names(&self, name: &str, namespace: &str) -> bool {
        self.name == name && non_empty(&self.namespace).is_none_or(|wanted| wanted == namespace)
    }
}

/// What the operator last observed. It is written only when it changes.
#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema, Clone, Debug, Default, PartialEq)]
#[serde(rename_all = "camelCase")]
pub struct HSMSecretStatus {
    /// The generation of the spec that this status is about.
    pub observed_generation: Option<i64>,
    /// InSync, OutOfSync (the Secret stands, but cannot be brought up to date), Pending or Error.
    pub sync_status: Option<SyncStatus>,
    /// When the Secret was last brought up to date.
    pub last_sync_time: Option<Time>,
    /// The version on the token. Opaque: it says nothing about the data.
    pub hsm_checksum: Option<String>,
    /// The version in the Secret. Opaque: it says nothing about the data.
    pub secret_checksum: Option<String>,
    /// The Secret that was written.
    pub secret_ref: Option<ObjectReference>,
    /// Ready is true while the Secret is as the spec asks. Otherwise it says why, and what to do.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// What is wrong, if anything.
    pub last_error: Option<String>,
    /// The serial of a token that holds the synced version.
    pub primary_device: Option<String>,
    /// Whether the tokens disagree about this path in a way that needs a person.
    pub sync_conflict: Option<bool>,
    /// What each token holds at this path.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub device_sync_status: Vec<DeviceSyncStatus>,
    /// The HSMDevice in use.
    pub device: Option<String>,
    /// The store that the Secret's data came from.
    pub store_id: Option<String>,
    /// The path in use.
    pub path: Option<String>,
    /// The version that the Secret's data came from. An older one never replaces it.
    pub version: Option<String>,
    /// The version of each further source, by path.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub source_versions: BTreeMap<String, String>,
    /// The sealing keys that opened its sealed values.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sealing_keys: Vec<String>,
    /// The generation of the spec that was last synced.
    pub synced_generation: Option<i64>,
    /// The hsm.j5t.io/force-sync annotation that was last answered.
    pub force_sync: Option<String>,
    /// Digests of the values that the hsm.j5t.io/force-sync annotation has had. Only a new one chooses another store.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub seen_force_syncs: Vec<String>,
    /// The nodes whose kubelets may still give pods an immutable Secret that has been replaced. * stands for any.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stale_nodes: Vec<String>,
}

#[derive(Serialize, Deserialize, JsonSchema, Clone, Copy, Debug, PartialEq, Eq)]
pub enum SyncStatus {
    InSync,
    OutOfSync,
    Error,
    Pending,
}

/// What one token holds at a path.
#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema, Clone, Debug, Default, PartialEq)]
#[serde(rename_all = "camelCase")]
pub struct DeviceSyncStatus {
    /// The token's serial.
    pub device_name: String,
    /// When it was first seen to hold this version.
    pub last_sync_time: Option<Time>,
    /// The version that it holds. Opaque: it says nothing about the data.
    pub checksum: Option<String>,
    /// InSync if that is the newest version, else OutOfSync.
    pub status: Option<SyncStatus>,
    /// Why it is not in sync.
    pub last_error: Option<String>,
    /// Whether it answers.
    pub online: bool,
    /// The clock of the version that it holds.
    pub version: Option<i64>,
}
