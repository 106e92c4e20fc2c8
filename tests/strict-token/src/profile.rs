//! The tokens that the module imitates.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Profile {
    /// SoftHSM as it is, plus faults, counts and the refusal to mutate during a search.
    #[default]
    Plain,
    /// A Pico HSM that can be reached only through OpenSC, which answers `CKR_OK` to a write that the card refused.
    Card,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    /// Keys included.
    pub objects: usize,
    pub total_bytes: usize,
    /// Wrong PINs in a row that lock the token. Applies under `Plain` too.
    pub pin_tries: Option<u32>,
    /// Whether the token has P-256 and ECDH. Applies under `Plain` too.
    pub derives: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Setup {
    pub profile: Profile,
    pub limits: Limits,
}

impl Default for Setup {
    fn default() -> Self {
        Self { profile: Profile::Plain, limits: Profile::Plain.limits() }
    }
}

impl Profile {
    pub const ALL: [Self; 2] = [Self::Plain, Self::Card];
    pub const PIN: &str = "648219";
    pub const SO_PIN: &str = "3537363231383830";

    pub fn limits(self) -> Limits {
        match self {
            Self::Plain => {
                Limits { objects: usize::MAX, total_bytes: usize::MAX, pin_tries: None, derives: true }
            }
            Self::Card => Limits { objects: 128, total_bytes: 1 << 20, pin_tries: Some(3), derives: true },
        }
    }

    pub(crate) fn is_card(self) -> bool {
        self == Self::Card
    }
}
