//! The tokens that the module imitates.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Profile {
    /// SoftHSM as it is, plus faults, counts and the refusal to mutate during a search.
    #[default]
    Plain,
    /// A Pico HSM under OpenSC 0.23, which reports refused writes.
    Pico023,
    /// A Pico HSM under OpenSC 0.27, which answers `CKR_OK` to them.
    Pico027,
    /// A SmartCard-HSM or Nitrokey HSM 2 under OpenSC 0.27.
    SmartCardHsm,
    YubiHsm,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    /// Objects that the module lists, keys included.
    pub visible_objects: usize,
    /// Data objects that the device has room for.
    pub stored_objects: usize,
    pub total_bytes: usize,
    pub value_bytes: usize,
    pub label_bytes: usize,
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

/// What a module and its token say about themselves.
pub(crate) struct Identity {
    pub library_maker: &'static str,
    pub library: &'static str,
    pub library_version: (u8, u8),
    pub reader: &'static str,
    pub reader_maker: &'static str,
    pub maker: &'static str,
    pub model: &'static str,
    pub firmware: (u8, u8),
}

impl Profile {
    pub const ALL: [Self; 5] = [Self::Plain, Self::Pico023, Self::Pico027, Self::SmartCardHsm, Self::YubiHsm];
    pub const SO_PIN: &str = "3537363231383830";

    /// A user PIN of the form that this token accepts.
    pub fn pin(self) -> &'static str {
        if self == Self::YubiHsm { "0001password" } else { "648219" }
    }

    pub fn limits(self) -> Limits {
        let pico = Limits {
            visible_objects: 128,
            stored_objects: 128,
            total_bytes: 1 << 20,
            value_bytes: 2000,
            label_bytes: 254,
            pin_tries: Some(3),
            derives: true,
        };
        match self {
            Self::Plain => Limits {
                visible_objects: usize::MAX,
                stored_objects: usize::MAX,
                total_bytes: usize::MAX,
                value_bytes: usize::MAX,
                label_bytes: usize::MAX,
                pin_tries: None,
                derives: true,
            },
            Self::Pico023 => Limits { visible_objects: 126, ..pico },
            Self::Pico027 => pico,
            Self::SmartCardHsm => Limits { stored_objects: 255, total_bytes: 76_000, ..pico },
            Self::YubiHsm => Limits {
                visible_objects: 256,
                stored_objects: 256,
                total_bytes: 126_000,
                value_bytes: 1975,
                label_bytes: 40,
                pin_tries: None,
                derives: true,
            },
        }
    }

    pub(crate) fn is_pico(self) -> bool {
        matches!(self, Self::Pico023 | Self::Pico027)
    }

    pub(crate) fn is_opensc(self) -> bool {
        self.is_pico() || self == Self::SmartCardHsm
    }

    /// OpenSC 0.24 and later drop the card's answer to a write.
    pub(crate) fn hides_write_errors(self) -> bool {
        matches!(self, Self::Pico027 | Self::SmartCardHsm)
    }

    pub(crate) fn pin_lengths(self) -> std::ops::RangeInclusive<usize> {
        match self {
            Self::Plain => 0..=usize::MAX,
            Self::YubiHsm => 12..=68,
            _ => 6..=15,
        }
    }

    pub(crate) fn identity(self) -> Option<Identity> {
        let pico = Identity {
            library_maker: "OpenSC Project",
            library: "OpenSC smartcard framework",
            library_version: (0, if self == Self::Pico023 { 23 } else { 27 }),
            reader: "Pol Henarejos Pico Key",
            reader_maker: "Pol Henarejos",
            maker: "Pol Henarejos",
            model: "PKCS#15 emulated",
            firmware: (6, 6),
        };
        match self {
            Self::Plain => None,
            Self::Pico023 | Self::Pico027 => Some(pico),
            Self::SmartCardHsm => Some(Identity {
                reader: "Nitrokey Nitrokey HSM",
                reader_maker: "Nitrokey",
                maker: "www.CardContact.de",
                firmware: (3, 5),
                ..pico
            }),
            Self::YubiHsm => Some(Identity {
                library_maker: "Yubico (www.yubico.com)",
                library: "YubiHSM PKCS#11 Library",
                library_version: (2, 80),
                reader: "YubiHSM Connector localhost",
                reader_maker: "Yubico",
                maker: "Yubico (www.yubico.com)",
                model: "YubiHSM",
                firmware: (2, 3),
            }),
        }
    }
}
