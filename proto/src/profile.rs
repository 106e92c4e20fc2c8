//! A token's family and its encryption, as both an HSMDevice and the agent's flags give them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

// Doc comments here would become part of the CRD's schema.
#[derive(Serialize, Deserialize, JsonSchema, Clone, Copy, Debug, PartialEq, Eq)]
pub enum Profile {
    // A SmartCard-HSM or Nitrokey HSM, or any other card under OpenSC.
    #[serde(rename = "OpenSC")]
    OpenSc,
    Pico,
    #[serde(rename = "YubiHSM")]
    YubiHsm,
    #[serde(rename = "SoftHSM")]
    SoftHsm,
    Generic,
}

#[derive(Serialize, Deserialize, JsonSchema, Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Encryption {
    #[default]
    Required,
    // A new store gets checksums in place of encryption.
    None,
}

impl Profile {
    pub const ALL: [Self; 5] = [Self::OpenSc, Self::Pico, Self::YubiHsm, Self::SoftHsm, Self::Generic];

    /// As a resource or a status spells it. The flag takes it in any case.
    pub fn name(self) -> &'static str {
        match self {
            Self::OpenSc => "OpenSC",
            Self::Pico => "Pico",
            Self::YubiHsm => "YubiHSM",
            Self::SoftHsm => "SoftHSM",
            Self::Generic => "Generic",
        }
    }

    pub fn is_opensc(self) -> bool {
        matches!(self, Self::OpenSc | Self::Pico)
    }

    /// Whether the module may answer from its memory for a write that the token dropped.
    pub fn caches(self) -> bool {
        !matches!(self, Self::YubiHsm | Self::SoftHsm)
    }

    /// A YubiHSM refuses `CKA_PRIVATE`, and shows nothing without a login anyway.
    pub fn takes_private_attribute(self) -> bool {
        self != Self::YubiHsm
    }
}
