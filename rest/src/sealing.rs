//! Sealing keys, and the values that are sealed to them. No private key is among these.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct SealingRecipient {
    /// The age public key to seal to.
    pub recipient: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum SealingKeyState {
    /// It waits for a second copy.
    Pending,
    /// Values are sealed to it.
    Current,
    /// It still opens values.
    Old,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct SealingKeyItem {
    pub recipient: String,
    pub state: SealingKeyState,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    /// The tokens within reach that hold it.
    pub copies: usize,
    /// The resources with a value that no other key opens.
    pub used_by: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct SealingKeyList {
    /// Newest first.
    pub keys: Vec<SealingKeyItem>,
    pub warnings: Vec<String>,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct NewSealingKey {
    /// Make a key although there is one.
    pub rotate: bool,
    /// Publish it without a second copy.
    pub accept_single_copy: bool,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct MadeSealingKey {
    pub recipient: String,
    pub published: bool,
    /// False if the key was there already.
    pub created: bool,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RetireRequest {
    /// Retire it although it is current, or may be in use.
    pub force: bool,
    /// Bring it back instead, from the history.
    pub undo: bool,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ResealRequest {
    /// The HSMSecret's. Without it, `name` is a ClusterHSMSecret's.
    pub namespace: Option<String>,
    pub name: String,
    pub sealed: BTreeMap<String, String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Resealed {
    pub recipient: String,
    /// Only those that were sealed to an older key.
    pub sealed: BTreeMap<String, String>,
}
