//! SecretReplica: a copy of a Secret of another cluster or namespace.

use k8s_openapi::api::core::v1::ObjectReference;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::conditions::Condition;
use crate::time::Time;
use crate::{CreationPolicy, DeletionPolicy, NAME_PATTERN, NAMESPACE_PATTERN, ParentRef, non_empty};

/// The Secret to copy, and the copy.
#[serde_with::skip_serializing_none]
#[derive(CustomResource, Serialize, Deserialize, JsonSchema, Clone, Debug, Default, PartialEq)]
#[kube(
    group = "hsm.j5t.io",
    version = "v1alpha1",
    kind = "SecretReplica",
    plural = "secretreplicas",
    shortname = "secrep",
    category = "hsm",
    namespaced,
    status = "SecretReplicaStatus",
    derive = "PartialEq",
    doc = "Keeps a copy of a Secret of a hub cluster, or of another namespace. It needs no token.",
    printcolumn(name = "Source Namespace", type_ = "string", json_path = ".spec.source.namespace"),
    printcolumn(name = "Source", type_ = "string", json_path = ".spec.source.name"),
    printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[0].status"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.conditions[0].reason"),
    printcolumn(name = "Last Sync", type_ = "date", json_path = ".status.lastSyncTime"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
pub struct SecretReplicaSpec {
    /// The Secret to copy. Its data and type are copied, and never its labels or annotations.
    pub source: ReplicaSource,
    /// The copy, in this namespace.
    pub target: Option<ReplicaTarget>,
    /// Owner (the default), Orphan, Adopt, AdoptOrphan or Merge, as on an HSMSecret.
    pub creation_policy: Option<CreationPolicy>,
    /// What the deletion of the source does to the copy: Delete (the default) or Retain. An unreachable hub
    /// deletes nothing.
    pub deletion_policy: Option<DeletionPolicy>,
    /// The operator instance that serves this resource. Default: the default instance.
    pub parent_ref: Option<ParentRef>,
}

/// The Secret to copy.
#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema, Clone, Debug, Default, PartialEq, Eq)]
#[serde(rename_all = "camelCase")]
pub struct ReplicaSource {
    /// Its namespace.
    #[schemars(length(max = 63), regex(pattern = NAMESPACE_PATTERN))]
    pub namespace: String,
    /// Its name.
    #[schemars(length(max = 253), regex(pattern = NAME_PATTERN))]
    pub name: String,
    /// The hub's kubeconfig. Without it the source is in this cluster, and must name this namespace in its
    /// hsm.j5t.io/replicate-to annotation.
    pub kubeconfig_secret_ref: Option<KubeconfigRef>,
}

/// A kubeconfig in a Secret.
#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema, Clone, Debug, Default, PartialEq, Eq)]
pub struct KubeconfigRef {
    /// The Secret's name.
    #[schemars(length(max = 253), regex(pattern = NAME_PATTERN))]
    pub name: String,
    /// The key that holds the kubeconfig. Default: kubeconfig.
    pub key: Option<String>,
    /// If given, it must be this resource's own namespace.
    pub namespace: Option<String>,
}

impl KubeconfigRef {
    pub fn data_key(&self) -> &str {
        non_empty(&self.key).unwrap_or("kubeconfig")
    }
}

/// The copy.
#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema, Clone, Debug, Default, PartialEq, Eq)]
pub struct ReplicaTarget {
    /// Its name. Default: the source's.
    #[schemars(length(max = 253), regex(pattern = NAME_PATTERN))]
    pub name: Option<String>,
}

impl SecretReplica {
    pub fn target_name(&self) -> &str {
        self.spec.target.as_ref().and_then(|target| non_empty(&target.name)).unwrap_or(&self.spec.source.name)
    }
}

/// What the operator last observed. It is written only when it changes.
#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema, Clone, Debug, Default, PartialEq)]
#[serde(rename_all = "camelCase")]
pub struct SecretReplicaStatus {
    /// The generation of the spec that this status is about.
    pub observed_generation: Option<i64>,
    /// Ready is true while the copy follows its source. Otherwise it says why, and what to do.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The copy.
    pub secret_ref: Option<ObjectReference>,
    /// When the copy was last written.
    pub last_sync_time: Option<Time>,
}
