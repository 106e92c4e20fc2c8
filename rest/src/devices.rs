//! HSMDevices and their tokens. The Go operator's routes call a token a device.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct TokenInfos {
    /// By serial.
    pub device_infos: BTreeMap<String, TokenInfo>,
}

/// What a token says about itself.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
pub struct TokenInfo {
    pub label: String,
    pub manufacturer: String,
    pub model: String,
    pub serial_number: String,
    pub firmware_version: String,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Connections {
    /// Whether each token serves, by serial.
    pub devices: BTreeMap<String, bool>,
    pub total_devices: usize,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Devices {
    pub devices: Vec<Device>,
}

/// An HSMDevice: one store of secrets.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Device {
    pub name: String,
    /// Whether requests without `device` go to it.
    pub default: bool,
    pub ready: bool,
    pub reason: String,
    pub message: String,
    /// Null while that is unknown, and for a tenant.
    pub secrets: Option<i64>,
    pub single_copy_secrets: Option<i64>,
    pub tokens: Vec<Token>,
    /// Null without `spec.backup`.
    pub backup: Option<Backups>,
}

/// How the automatic backups stand.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Backups {
    /// When the last one was taken.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub time: Option<Timestamp>,
    /// Whether it holds every write to the store.
    pub up_to_date: bool,
    /// Why one that is due cannot be made. A tenant is not told the cause.
    pub failure: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Token {
    pub serial: String,
    pub node: Option<String>,
    pub state: String,
    /// Whether it serves the store.
    pub connected: bool,
    pub message: Option<String>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub grace_deadline: Option<Timestamp>,
    pub used_bytes: Option<i64>,
    /// Null where nothing limits it.
    pub free_bytes: Option<i64>,
    pub secrets: Option<i64>,
    pub in_sync: Option<bool>,
    pub info: Option<TokenInfo>,
}

impl Devices {
    pub fn tokens(&self) -> impl Iterator<Item = &Token> {
        self.devices.iter().flat_map(|device| &device.tokens)
    }

    pub fn connections(&self) -> Connections {
        let devices: BTreeMap<_, _> =
            self.tokens().map(|token| (token.serial.clone(), token.connected)).collect();
        Connections { total_devices: devices.len(), devices }
    }

    pub fn infos(&self) -> TokenInfos {
        let infos = self.tokens().filter_map(|token| Some((token.serial.clone(), token.info.clone()?)));
        TokenInfos { device_infos: infos.collect() }
    }
}
