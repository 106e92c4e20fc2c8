//! Reading and writing secrets.

use std::collections::BTreeMap;

pub use hsm_secrets::edit::MetadataFields as Metadata;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{Base64, Text, object};

#[derive(Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ListQuery {
    /// Only paths that start with this text.
    pub prefix: Option<String>,
    /// The most paths in the reply; 0 or absent means all.
    #[serde(alias = "limit")]
    pub page_size: Option<usize>,
    /// Which page, from 1. Unlike `continue`, it shifts when secrets come and go.
    pub page: Option<usize>,
    /// The `continue` of the previous page.
    #[serde(rename = "continue")]
    #[param(rename = "continue")]
    pub after: Option<String>,
    /// Adds `items`.
    pub details: Option<bool>,
    /// The deleted secrets instead of the others.
    pub deleted: Option<bool>,
    /// Only secrets with these labels: `NAME` or `NAME=VALUE`, separated by commas. It takes `get` on them.
    pub label: Option<String>,
    /// Only secrets with a certificate that expires within this time, such as `30d`. It takes `get` on them.
    pub expiring: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct SecretList {
    /// Sorted.
    pub secrets: Vec<String>,
    /// The paths on this page.
    pub count: usize,
    /// The paths on all pages.
    pub total: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prefix: Option<String>,
    /// Present if there is another page.
    #[serde(rename = "continue", skip_serializing_if = "Option::is_none")]
    pub after: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub items: Vec<SecretItem>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct SecretItem {
    pub path: String,
    pub version: String,
    /// Absent for what the Go operator wrote.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub modified: Option<Timestamp>,
    /// The reachable tokens that hold this version.
    pub copies: usize,
    /// The HSMSecrets that read it, as `namespace/name`.
    pub used_by: Vec<String>,
    /// When the certificate under each key expires. In a list, only with `expiring`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schema(value_type = BTreeMap<String, String>)]
    pub expires: BTreeMap<String, Timestamp>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Secret {
    pub path: String,
    pub data: BTreeMap<String, Base64>,
    /// The version, which is also the ETag. It says nothing about the values.
    pub checksum: String,
    /// The reachable tokens that hold this version.
    pub device_count: usize,
    pub metadata: Metadata,
}

/// All but the values.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct SecretDescription {
    #[serde(flatten)]
    pub item: SecretItem,
    pub metadata: Metadata,
    /// Empty for a deleted secret.
    pub keys: Vec<String>,
    /// The HSMPushSecret, as `namespace/name`, of each key that one has written.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub owners: BTreeMap<String, String>,
    /// Those of `usedBy` whose Secret loses its keys if this secret is deleted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub deletion_reaches: Vec<String>,
    /// The namespaces whose HSMSecrets may read it; `*` means all.
    pub readers: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Checksum {
    pub path: String,
    /// The version. It says nothing about the values.
    pub checksum: String,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct SecretWrite {
    /// Strings, stored as they are. In a PATCH, `null` removes the key.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<BTreeMap<String, serde_json::Value>>)]
    pub data: Option<BTreeMap<String, Option<Text>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data_base64: Option<BTreeMap<String, Base64>>,
    /// If absent, the stored metadata stays. POST and PUT replace all of it, PATCH the fields that are given.
    #[serde(default, deserialize_with = "object::optional", skip_serializing_if = "Option::is_none")]
    pub metadata: Option<Metadata>,
    /// POST and PUT too replace only the fields of `metadata` that are given.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub merge_metadata: bool,
    /// Keys of `data` or `dataBase64` that keep their stored value, if they have one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub if_absent: Vec<String>,
    /// Single labels to set, or with `null` to remove. The others stay.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schema(value_type = BTreeMap<String, serde_json::Value>)]
    pub labels: BTreeMap<String, Option<String>>,
    /// Store values that SOPS, age, PGP or Vault has encrypted as they are.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub allow_ciphertext: bool,
    /// Refuse to change a key that an HSMPushSecret would change back, instead of warning.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub spare_pushed_keys: bool,
    /// PATCH only: old key names to new ones.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rename: Option<BTreeMap<String, String>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum WriteResult {
    Created,
    Updated,
    /// It held this already, so nothing was written.
    Unchanged,
}

impl WriteResult {
    pub fn of(existed: bool, wrote: bool) -> Self {
        match (existed, wrote) {
            (false, _) => Self::Created,
            (true, true) => Self::Updated,
            (true, false) => Self::Unchanged,
        }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Created => "created",
            Self::Updated => "updated",
            Self::Unchanged => "unchanged",
        }
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Written {
    pub path: String,
    /// How many keys it has now.
    pub keys: usize,
    pub result: WriteResult,
    pub version: String,
    /// The tokens that hold this version.
    pub copies: usize,
    /// The namespaces whose HSMSecrets may read it; `*` means all.
    pub readers: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Deleted {
    pub path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    pub existed: bool,
    /// The tokens that recorded the deletion.
    pub devices: usize,
    /// By serial.
    pub device_results: BTreeMap<String, DeviceResult>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct DeviceResult {
    pub success: bool,
    pub error: String,
}
