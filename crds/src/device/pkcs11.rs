//! How an HSMDevice's tokens are opened.

pub use hsm_proto::{Encryption, Profile};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{HSMDeviceSpec, non_empty};

/// How to open a token.
#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema, Clone, Debug, Default, PartialEq, Eq)]
#[serde(rename_all = "camelCase")]
pub struct Pkcs11 {
    /// The PKCS#11 module, as the agent sees it. The default follows from deviceType.
    pub library_path: Option<String>,
    /// Use the token in this slot. 0 means unset. Slots move on replug, so prefer tokenLabel.
    pub slot_id: Option<i64>,
    /// Use the token with this label.
    pub token_label: Option<String>,
    /// The Secret that holds the user PIN. A trailing newline is dropped.
    pub pin_secret: Option<PinSecretRef>,
    /// Give its PINs to an admitted token that is proven blank, under a serial that never had a PIN. The SO PIN is saved in a Secret first. Default: true for a TPM, else false.
    pub auto_provision: Option<bool>,
    /// Required (the default) encrypts secrets under a key that the token derives. None is for tokens that
    /// cannot derive one. It is fixed when a token is first written.
    pub encryption: Option<Encryption>,
    /// The token's limits and quirks: OpenSC, Pico, YubiHSM, SoftHSM or Generic. Default: detected.
    pub profile: Option<Profile>,
    /// Overrides the profile's limit on the number of objects. Under OpenSC it is at most 120.
    #[schemars(range(min = 10))]
    pub max_objects: Option<i32>,
    /// Overrides the profile's limit on the bytes of all objects together.
    #[schemars(range(min = 4096))]
    pub max_bytes: Option<i64>,
    /// Overrides the profile's limit on the bytes of one object.
    #[schemars(range(min = 1024, max = 1_048_576))]
    pub page_bytes: Option<i32>,
}

/// A key of a Secret.
#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema, Clone, Debug, Default, PartialEq, Eq)]
#[serde(rename_all = "camelCase")]
pub struct PinSecretRef {
    /// The Secret's name.
    pub name: String,
    /// The key that holds the PIN.
    pub key: String,
    /// The Secret's namespace. Default: the HSMDevice's.
    pub namespace: Option<String>,
}

impl PinSecretRef {
    pub fn namespace_or<'a>(&'a self, device_namespace: &'a str) -> &'a str {
        non_empty(&self.namespace).unwrap_or(device_namespace)
    }
}

/// An HSMDevice's PKCS#11 settings, with older shapes and defaults folded in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pkcs11Settings {
    pub library_path: String,
    pub slot_id: Option<u64>,
    pub token_label: Option<String>,
    pub pin_secret: Option<PinSecretRef>,
    pub encryption: Encryption,
    pub profile: Option<Profile>,
    pub max_objects: Option<u32>,
    pub max_bytes: Option<u64>,
    pub page_bytes: Option<u32>,
}

/// The module's place in our image, on every architecture.
pub fn default_library_path(family: Profile) -> &'static str {
    match family {
        Profile::Pico | Profile::OpenSc | Profile::Generic => "/usr/lib/opensc-pkcs11.so",
        Profile::YubiHsm => "/usr/lib/pkcs11/yubihsm_pkcs11.so",
        Profile::SoftHsm => "/usr/lib/softhsm/libsofthsm2.so",
    }
}

impl HSMDeviceSpec {
    pub fn pkcs11_settings(&self) -> Pkcs11Settings {
        let written = self.pkcs11.clone().unwrap_or_default();
        let library_path = non_empty(&written.library_path).or(non_empty(&self.pkcs11_library_path));
        Pkcs11Settings {
            library_path: library_path.unwrap_or(default_library_path(self.family())).to_owned(),
            slot_id: written.slot_id.and_then(|slot| u64::try_from(slot).ok()).filter(|slot| *slot > 0),
            token_label: non_empty(&written.token_label).map(str::to_owned),
            pin_secret: written.pin_secret,
            encryption: written.encryption.unwrap_or_default(),
            profile: written.profile,
            max_objects: written.max_objects.and_then(|count| count.try_into().ok()),
            max_bytes: written.max_bytes.and_then(|bytes| bytes.try_into().ok()),
            page_bytes: written.page_bytes.and_then(|bytes| bytes.try_into().ok()),
        }
    }
}
