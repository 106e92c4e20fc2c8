//! HSMPool: the state of one HSMDevice's tokens.

use std::collections::BTreeMap;
use std::time::Duration;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::conditions::Condition;
use crate::duration::{self, DurationError};
use crate::time::Time;
use crate::{BackupStatus, Mirroring, non_empty};

pub const DEFAULT_GRACE_PERIOD: Duration = Duration::from_secs(300);

/// The pool's own settings. The operator creates the pool, and keeps your edits.
#[serde_with::skip_serializing_none]
#[derive(CustomResource, Serialize, Deserialize, JsonSchema, Clone, Debug, Default, PartialEq)]
#[kube(
    group = "hsm.j5t.io",
    version = "v1alpha1",
    kind = "HSMPool",
    plural = "hsmpools",
    shortname = "hsmpool",
    category = "hsm",
    namespaced,
    status = "HSMPoolStatus",
    derive = "PartialEq",
    doc = "The state of one HSMDevice's tokens. The operator creates it as <device>-pool.",
    printcolumn(name = "Total", type_ = "integer", json_path = ".status.totalDevices"),
    printcolumn(name = "Available", type_ = "integer", json_path = ".status.availableDevices"),
    printcolumn(name = "Reporting", type_ = "string", json_path = ".status.reportingPods[*].podName"),
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(name = "Last Aggregation", type_ = "date", json_path = ".status.lastAggregationTime"),
    printcolumn(name = "Secrets", type_ = "integer", json_path = ".status.secrets"),
    printcolumn(
        name = "Reason",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].reason"
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
pub struct HSMPoolSpec {
    /// How long a lost token keeps its agent, such as 90s or 1h30m.
    #[schemars(regex(pattern = duration::PATTERN), extend("default" = "5m"))]
    pub grace_period: Option<String>,
    /// Accepted for compatibility and ignored: set mirroring on the HSMDevice.
    pub mirroring: Option<Mirroring>,
    /// Accepted for compatibility and ignored: the owner reference names the HSMDevice.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hsm_device_refs: Vec<String>,
}

impl HSMPoolSpec {
    pub fn grace(&self) -> Result<Duration, DurationError> {
        non_empty(&self.grace_period).map_or(Ok(DEFAULT_GRACE_PERIOD), duration::parse)
    }
}

/// What the operator last observed. It is written only when it changes.
#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema, Clone, Debug, Default, PartialEq)]
#[serde(rename_all = "camelCase")]
pub struct HSMPoolStatus {
    /// The generation of the spec that this status is about.
    pub observed_generation: Option<i64>,
    /// How far discovery has come: Pending, Aggregating, Partial, Ready or Error.
    pub phase: Option<PoolPhase>,
    /// Tokens known, lost ones included.
    #[serde(default)]
    pub total_devices: i32,
    /// Tokens that are attached now.
    #[serde(default)]
    pub available_devices: i32,
    /// Discovery pods that should report.
    #[serde(default)]
    pub expected_pods: i32,
    /// When discovery last reported a change.
    pub last_aggregation_time: Option<Time>,
    /// The devices that discovery found.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub aggregated_devices: Vec<DiscoveredDevice>,
    /// The discovery pods and their reports.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reporting_pods: Vec<PodReport>,
    /// Ready is true while a token serves the store.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// How the tokens copy one another.
    pub mirroring: Option<MirroringStatus>,
    /// The id that the pool's tokens share.
    pub store_id: Option<String>,
    /// Secrets in the store.
    pub secrets: Option<i64>,
    /// Secrets that only one token holds.
    pub single_copy_secrets: Option<i64>,
    /// The store's last automatic backup.
    pub backup: Option<BackupStatus>,
    /// The age public key to seal values to. It is there once the key has a second copy.
    pub sealing_recipient: Option<String>,
    /// Paths that keep the losing side of two writes that did not see each other.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conflicts: Vec<String>,
    /// Remarks that need no action at once, such as settings that are ignored.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// Each token, by serial.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tokens: Vec<TokenStatus>,
}

#[derive(Serialize, Deserialize, JsonSchema, Clone, Copy, Debug, PartialEq, Eq)]
pub enum PoolPhase {
    Pending,
    Aggregating,
    Partial,
    Ready,
    Error,
}

/// One token of the pool.
#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema, Clone, Debug, Default, PartialEq)]
#[serde(rename_all = "camelCase")]
pub struct TokenStatus {
    /// The serial under which discovery found it.
    pub serial: String,
    /// The node on which it was last seen.
    pub node_name: Option<String>,
    /// One word for its state, such as Ready, Starting, PendingApproval, PinRejected or Lost.
    pub state: String,
    /// What is wrong and what to do, unless it is Ready.
    pub message: Option<String>,
    /// When it went missing.
    pub lost_since: Option<Time>,
    /// When its agent is removed, unless it returns.
    pub grace_deadline: Option<Time>,
    /// Bytes in use.
    pub used_bytes: Option<i64>,
    /// Bytes left for new secrets.
    pub free_bytes: Option<i64>,
    /// Objects in use.
    pub used_objects: Option<i64>,
    /// Objects left for new secrets.
    pub free_objects: Option<i64>,
    /// Secrets that it holds.
    pub secrets: Option<i64>,
    /// Secrets still in the Go operator's layout, which is not encrypted.
    pub old_layout_secrets: Option<i64>,
    /// Pages that are missing or unreadable.
    pub damaged_pages: Option<i64>,
    /// Whether it holds the newest version of every secret.
    pub in_sync: Option<bool>,
}

/// A device that discovery found.
#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema, Clone, Debug, Default, PartialEq)]
#[serde(rename_all = "camelCase")]
pub struct DiscoveredDevice {
    /// Its device node or directory.
    pub device_path: String,
    /// The node that it is attached to.
    pub node_name: String,
    /// When it was found or, if it is lost, when it went missing.
    pub last_seen: Option<Time>,
    /// Whether it is attached now.
    pub available: bool,
    /// Its serial.
    pub serial_number: Option<String>,
    /// What the node says about it, such as vendor-id and product-id.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub device_info: BTreeMap<String, String>,
    /// The extended resource that gives a pod this device.
    pub resource_name: Option<String>,
    /// Primary for a token that serves the store, else Standby.
    pub role: Option<String>,
    /// The token that it last copied from.
    pub mirrored_from: Option<String>,
    /// When it last caught up.
    pub last_sync_time: Option<Time>,
    /// Its state, as in tokens.
    pub health: Option<String>,
}

/// The report of one discovery pod.
#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema, Clone, Debug, Default, PartialEq)]
#[serde(rename_all = "camelCase")]
pub struct PodReport {
    /// The pod.
    pub pod_name: String,
    /// Its node.
    pub node_name: String,
    /// Devices that it found.
    pub devices_found: i32,
    /// When its report last changed.
    pub last_report_time: Option<Time>,
    /// completed, pending, failed or unknown.
    pub discovery_status: String,
    /// Whether the pod is reporting now.
    pub fresh: bool,
    /// Why its scan failed.
    pub error: Option<String>,
}

/// How the tokens copy one another.
#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema, Clone, Debug, Default, PartialEq)]
#[serde(rename_all = "camelCase")]
pub struct MirroringStatus {
    /// Whether the policy mirrors.
    pub enabled: bool,
    /// How often reads have moved to another token.
    #[serde(default)]
    pub failover_count: i32,
    /// The node of the token that is read first.
    pub primary_node: Option<String>,
    /// The nodes whose tokens hold every secret.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub mirrored_nodes: Vec<String>,
    /// When a token last caught up.
    pub last_sync_time: Option<Time>,
    /// Why copies are failing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sync_errors: Vec<String>,
}
