//! What a store keeps so that a mistake or a loss can be undone: history and backups.

use hsm_proto::Retention;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{duration, non_empty, time::Time};

const DEFAULT_BACKUPS_KEPT: usize = 30;

/// How many earlier versions the tokens keep, as far as they have room.
#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema, Clone, Debug, Default, PartialEq, Eq)]
#[serde(rename_all = "camelCase")]
pub struct HistorySettings {
    /// Earlier versions of each path. 0 keeps no history. Default: 10.
    #[schemars(range(min = 0, max = 1000))]
    pub versions: Option<i32>,
    /// How long a version is kept after it was replaced, such as 12h or 90d. 0 means without end. Default: 30d.
    #[schemars(regex(pattern = duration::PATTERN))]
    pub max_age: Option<String>,
}

impl HistorySettings {
    pub fn retention(&self) -> Retention {
        let default = Retention::default();
        // The schema lets through only one that is too long to parse.
        let parsed = |text| {
            duration::parse(text).ok().filter(|age| !age.is_zero()).unwrap_or(std::time::Duration::MAX)
        };
        Retention {
            versions: self.versions.and_then(|versions| versions.try_into().ok()).unwrap_or(default.versions),
            max_age: non_empty(&self.max_age).map_or(default.max_age, parsed),
        }
    }
}

/// Where an encrypted backup is written after each change.
#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema, Clone, Debug, Default, PartialEq, Eq)]
#[serde(rename_all = "camelCase")]
pub struct BackupSettings {
    /// The age public keys that can open a backup.
    #[schemars(length(min = 1, max = 64))]
    pub recipients: Vec<String>,
    /// s3://BUCKET/FOLDER, or file:///DIRECTORY for a volume of the manager.
    pub url: String,
    /// For s3://, a Secret in the operator's namespace with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
    pub credentials_secret: Option<CredentialsSecret>,
    /// How many backups to keep. Default: 30.
    #[schemars(range(min = 1))]
    pub keep: Option<i32>,
}

impl BackupSettings {
    pub fn kept(&self) -> usize {
        self.keep.and_then(|keep| keep.try_into().ok()).unwrap_or(DEFAULT_BACKUPS_KEPT).max(1)
    }
}

/// A Secret in the operator's namespace.
#[derive(Serialize, Deserialize, JsonSchema, Clone, Debug, Default, PartialEq, Eq)]
pub struct CredentialsSecret {
    /// Its name.
    #[schemars(length(min = 1))]
    pub name: String,
}

/// The store's last automatic backup.
#[derive(Serialize, Deserialize, JsonSchema, Clone, Debug, PartialEq)]
#[serde(rename_all = "camelCase")]
pub struct BackupStatus {
    /// When it was taken.
    pub time: Time,
    /// Its name under spec.backup.url.
    pub name: String,
    /// Secrets that it holds.
    pub secrets: i64,
    /// Whether it holds every write to the store.
    pub up_to_date: bool,
}
