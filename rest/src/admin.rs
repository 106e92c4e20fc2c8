//! Administration: the PIN, mirroring, backups and single tokens.

use std::collections::BTreeMap;

use hsm_proto::{StoreId, VersionVector};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{Base64, Text, Token};

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct PinRequest {
    pub old_pin: Text,
    pub new_pin: Text,
    /// Only check the old PIN.
    #[serde(alias = "dryRun")]
    pub dry_run: bool,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct PinChanged {
    pub success_count: usize,
    pub total_count: usize,
    pub message: String,
    /// Why each of the others still has its old PIN.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub errors: Vec<String>,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct MirrorRequest {
    /// Read every token again first, which finds damage that the agents have not noticed.
    pub force: bool,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Mirrored {
    pub triggered: bool,
    pub reason: String,
    pub force: bool,
    pub message: String,
    pub tokens: Vec<Token>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Purged {
    pub tombstones: usize,
}

#[derive(Debug, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct DumpQuery {
    /// Leave out what cannot be read, instead of failing.
    pub allow_incomplete: Option<bool>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Dump {
    #[schema(value_type = String)]
    pub store_id: StoreId,
    #[schema(value_type = Vec<Vec<u64>>)]
    pub seen: VersionVector,
    #[schema(value_type = Vec<Vec<u64>>)]
    pub purge_horizon: VersionVector,
    /// As they are stored, tombstones too.
    pub records: Vec<Base64>,
    /// The entries of their history.
    #[serde(default)]
    pub history: Vec<Base64>,
    pub warnings: Vec<String>,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct BackupRequest {
    /// age public keys, any of which opens it.
    pub recipients: Vec<String>,
    pub armor: bool,
    /// Leave out what cannot be read, instead of failing.
    pub allow_incomplete: bool,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct EncryptedBackup {
    /// Joined, they are the age file.
    pub parts: Vec<Base64>,
    pub secrets: usize,
    /// The sealing keys in it that wait for a second copy. Publish them once it is saved.
    pub pending_keys: Vec<String>,
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RestoreRequest {
    /// Of the store that the backup was taken from.
    #[schema(value_type = Option<String>)]
    pub store_id: Option<StoreId>,
    pub records: Vec<Base64>,
    /// The entries of their history.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<Base64>,
    /// Also replace newer versions, and bring back what was deleted since.
    #[serde(default)]
    pub force: bool,
    #[serde(default)]
    pub dry_run: bool,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Restored {
    pub paths: Vec<RestoredPath>,
    /// The store serves nothing until these members return or are forgotten.
    #[serde(default, rename = "awaitedTokens")]
    pub awaited_tokens: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct RestoredPath {
    pub path: String,
    /// In a dry run, whether it would be.
    pub written: bool,
    /// Null for a tombstone that deletes nothing.
    pub summary: Option<String>,
    pub error: Option<String>,
    /// It was skipped, as the store holds another value and neither is known to be newer.
    #[serde(default)]
    pub undecided: bool,
    /// A Secret holds a later version, which it keeps.
    #[serde(default)]
    pub outdated: bool,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ApproveRequest {
    /// Merge in the secrets of another store, should the token hold any.
    pub merge: bool,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Approved {
    pub device: String,
    pub token: Token,
    /// It holds this many entries of another store, and waits for an approval with `merge`.
    pub foreign_entries: Option<usize>,
    /// What the HSMDevice's `spec.serials` should be, to record this in Git.
    pub serials: Vec<String>,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct CheckRequest {
    /// Give up on damaged pages.
    pub accept_loss: bool,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Checked {
    pub secrets: u32,
    pub tombstones: u32,
    pub old_layout: u32,
    pub pages: u32,
    pub used_bytes: u64,
    pub free_bytes: Option<u64>,
    /// Each with what to do; empty for a sound token.
    pub problems: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct FitRequest {
    /// The bytes of each record, by path: its path, keys, values and metadata, and about 50 more.
    pub sizes: BTreeMap<String, u32>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Fit {
    pub fits: bool,
    /// Each token and quota that has too little room, with what to do.
    pub obstacles: Vec<String>,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct MigrateRequest {
    pub dry_run: bool,
    /// Also convert, and remove, objects that the Go operator did not write.
    pub adopt: bool,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Migrated {
    pub migrated: Vec<String>,
    /// Why, by path.
    pub skipped: BTreeMap<String, String>,
    pub settled: Vec<Settled>,
}

/// A path on which the tokens differed.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Settled {
    pub path: String,
    /// The token whose value was taken.
    pub winner: String,
    /// Where the other values are.
    pub kept: Vec<String>,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct UnlockRequest {
    /// Default: the pool's.
    pub pin: Option<Text>,
    /// Allow the try that locks the token if the PIN is wrong.
    pub final_try: bool,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Done {
    pub message: String,
}
