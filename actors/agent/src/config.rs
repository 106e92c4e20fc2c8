//! Which token to use, and how.

use std::path::PathBuf;

pub use hsm_proto::Encryption;
use hsm_proto::{Profile, Tcti};

/// Each part that is given must match.
#[derive(Debug, Clone, Default)]
pub struct Selector {
    pub label: Option<String>,
    pub slot: Option<u64>,
    /// The token's own, or its reader's USB serial. It is also the token's name in its pool.
    pub serial: Option<String>,
    pub serial_check: SerialCheck,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum SerialCheck {
    /// The token or its reader must show the serial.
    #[default]
    Shown,
    /// Discovery found the token under that serial, so only a token that shows another of the kind is ruled out.
    IfShown,
    /// The serial is only a name, and the token must show this one.
    Instead(String),
}

impl Selector {
    pub(crate) fn wanted_serial(&self) -> Option<&str> {
        match &self.serial_check {
            SerialCheck::Instead(serial) => Some(serial.trim()),
            _ => self.serial.as_deref().map(str::trim),
        }
    }
}

/// Each replaces the profile's own figure.
#[derive(Debug, Clone, Copy, Default)]
pub struct Overrides {
    pub objects: Option<u64>,
    pub bytes: Option<u64>,
    pub page_size: Option<usize>,
}

#[derive(Debug, Clone)]
pub enum Interface {
    /// The module's file.
    Pkcs11(PathBuf),
    /// A store needs `pages`, the directory that they are kept in.
    Tpm { tcti: Tcti, pages: Option<PathBuf> },
}

#[derive(Debug, Clone)]
pub struct TokenConfig {
    pub interface: Interface,
    pub selector: Selector,
    /// Detected if there is none.
    pub profile: Option<Profile>,
    pub encryption: Encryption,
    pub overrides: Overrides,
}
