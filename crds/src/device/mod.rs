//! HSMDevice: which tokens to use, how to open them, and who may reach their secrets.

mod access;
mod discovery;
mod pkcs11;
mod recovery;
mod tpm;

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Toleration;
use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::access::*;
pub use self::discovery::*;
pub use self::pkcs11::*;
pub use self::recovery::*;
pub use self::tpm::*;
use crate::conditions::Condition;
use crate::names::annotations;

const DEFAULT_MAX_DEVICES: i32 = 10;

/// Which tokens to use, how to open them, and who may reach their secrets.
#[serde_with::skip_serializing_none]
#[derive(CustomResource, Serialize, Deserialize, JsonSchema, Clone, Debug, Default, PartialEq)]
#[kube(
    group = "hsm.j5t.io",
    version = "v1alpha1",
    kind = "HSMDevice",
    plural = "hsmdevices",
    shortname = "hsmdev",
    category = "hsm",
    namespaced,
    status = "HSMDeviceStatus",
    derive = "PartialEq",
    doc = "A set of tokens that hold one store of secrets. Honoured only in the operator's namespace.",
    printcolumn(name = "Type", type_ = "string", json_path = ".spec.deviceType"),
    printcolumn(name = "Discovery", type_ = "string", json_path = ".spec.discovery.autoDiscovery"),
    printcolumn(name = "Max Devices", type_ = "integer", json_path = ".spec.maxDevices"),
    printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[0].status"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.conditions[0].reason"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
pub struct HSMDeviceSpec {
    /// PicoHSM, SmartCard-HSM, YubiHSM, TPM, SoftHSM or Generic. Picks the default pkcs11.libraryPath. Any other
    /// value acts as Generic.
    pub device_type: String,
    /// How to find the tokens. Without it, every CCID device is a candidate.
    pub discovery: Option<Discovery>,
    /// Look for tokens only on nodes with these labels.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub node_selector: BTreeMap<String, String>,
    /// Tolerations for the discovery and agent pods, besides that of the hsm-node taint.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tolerations: Vec<Toleration>,
    /// How to open a token.
    pub pkcs11: Option<Pkcs11>,
    /// How to use each selected node's TPM. deviceType TPM needs none of it; with another, it adds the TPMs to the pool.
    pub tpm: Option<Tpm>,
    /// The most tokens to use on one node. Zero or less means no limit.
    #[schemars(extend("default" = DEFAULT_MAX_DEVICES))]
    pub max_devices: Option<i32>,
    /// How the tokens copy one another.
    pub mirroring: Option<Mirroring>,
    /// How many earlier versions the tokens keep, as far as they have room.
    pub history: Option<HistorySettings>,
    /// Where an encrypted backup is written after each change. Without it, none is.
    pub backup: Option<BackupSettings>,
    /// The serials of the tokens that may receive the PIN and the secrets. "*" admits any token.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(inner(length(min = 1)))]
    pub serials: Vec<String>,
    /// Grants namespaces access to paths outside their own ns/<namespace>/.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1024))]
    pub access: Vec<AccessRule>,
    /// What each namespace may do under its own ns/<namespace>/. Default: ReadWrite.
    pub namespace_access: Option<NamespaceAccess>,
    /// Limits on what each namespace writes. The operator's namespace has none.
    pub namespace_quota: Option<NamespaceQuota>,
    /// Deprecated: use pkcs11.libraryPath, which wins.
    pub pkcs11_library_path: Option<String>,
    /// Deprecated: use discovery.usb, which wins.
    pub usb: Option<UsbSelectors>,
    /// Deprecated: use discovery.devicePath, which wins.
    pub device_path: Option<DevicePath>,
}

/// How the tokens copy one another.
#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema, Clone, Debug, Default, PartialEq, Eq)]
#[serde(rename_all = "camelCase")]
pub struct Mirroring {
    /// Disabled turns mirroring off. Absent or Active, every admitted token holds every secret. None and
    /// ReadOnly mirror too, as they did under the Go operator.
    pub policy: Option<String>,
    /// A write is acknowledged only once this many tokens hold it. Default: 1.
    #[schemars(range(min = 1))]
    pub min_copies: Option<i32>,
    /// Accepted for compatibility and ignored: changes are copied at once.
    pub sync_interval: Option<i32>,
    /// Accepted for compatibility and ignored: every admitted token is a mirror.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub target_nodes: Vec<String>,
    /// Accepted for compatibility and ignored: no token is primary.
    pub primary_node: Option<String>,
    /// Accepted for compatibility and ignored: reads always fail over.
    pub auto_failover: Option<bool>,
}

/// What the operator last observed.
#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema, Clone, Debug, Default, PartialEq)]
#[serde(rename_all = "camelCase")]
pub struct HSMDeviceStatus {
    /// The generation of the spec that this status is about.
    pub observed_generation: Option<i64>,
    /// Ready is true while a token serves the store.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// Tokens that wait for approval. Add one to spec.serials to admit it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pending_serials: Vec<String>,
    /// The store's last automatic backup.
    pub backup: Option<BackupStatus>,
    /// The age public key to seal values to. It is there once the key has a second copy.
    pub sealing_recipient: Option<String>,
}

impl HSMDevice {
    /// Whether it is annotated as the one that serves resources without a `deviceRef`.
    pub fn is_default(&self) -> bool {
        self.annotations().get(annotations::DEFAULT_DEVICE).is_some_and(|value| value == "true")
    }
}

impl HSMDeviceSpec {
    /// The family that `deviceType` names. It only picks defaults: the agent detects the token's own.
    fn family(&self) -> Profile {
        match self.device_type.to_ascii_lowercase().as_str() {
            "picohsm" => Profile::Pico,
            "smartcard-hsm" => Profile::OpenSc,
            "yubihsm" => Profile::YubiHsm,
            "softhsm" => Profile::SoftHsm,
            _ => Profile::Generic,
        }
    }

    /// The cap per node, if there is one.
    pub fn device_limit(&self) -> Option<usize> {
        usize::try_from(self.max_devices.unwrap_or(DEFAULT_MAX_DEVICES)).ok().filter(|limit| *limit > 0)
    }

    /// Whether the spec itself admits this serial: in `serials`, or as a USB selector's `serialNumber`.
    pub fn names_serial(&self, serial: &str) -> bool {
        self.serials.iter().any(|listed| listed == "*" || listed == serial)
            || self.selectors().usb.iter().any(|usb| usb.serial() == Some(serial))
    }

    pub fn mirrors(&self) -> bool {
        self.mirroring.as_ref().and_then(|mirroring| mirroring.policy.as_deref()) != Some("Disabled")
    }

    pub fn min_copies(&self) -> usize {
        let copies = self.mirroring.as_ref().and_then(|mirroring| mirroring.min_copies);
        copies.and_then(|copies| usize::try_from(copies).ok()).unwrap_or(1).max(1)
    }

    pub fn retention(&self) -> hsm_proto::Retention {
        self.history.as_ref().map(HistorySettings::retention).unwrap_or_default()
    }

    /// Remarks for the pool's status on settings that do not do what they seem to.
    pub fn notes(&self) -> Vec<String> {
        let mut notes = self.mirroring.as_ref().map(Mirroring::notes).unwrap_or_default();
        if matches!(self.usb_selectors(), Some(UsbSelectors::Malformed(_))) {
            notes.push("discovery.usb matches nothing: make it a list of {vendorId, productId}".to_owned());
        }
        notes
    }
}

impl Mirroring {
    pub fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if let Some(policy) =
            self.policy.as_deref().filter(|policy| !matches!(*policy, "Active" | "Disabled"))
        {
            notes.push(format!(
                "mirroring.policy {policy:?} mirrors like Active; only Disabled turns mirroring off"
            ));
        }
        let ignored = [
            ("syncInterval", self.sync_interval.is_some()),
            ("targetNodes", !self.target_nodes.is_empty()),
            ("primaryNode", self.primary_node.is_some()),
            ("autoFailover", self.auto_failover.is_some()),
        ];
        let ignored: Vec<_> = ignored.iter().filter(|(_, set)| *set).map(|(name, _)| *name).collect();
        if !ignored.is_empty() {
            notes.push(format!("these mirroring fields are ignored: {}", ignored.join(", ")));
        }
        notes
    }
}

/// Go clients write an unset string as an empty one.
pub(crate) fn non_empty(text: &Option<String>) -> Option<&str> {
    text.as_deref().filter(|text| !text.is_empty())
}
