//! Which token to use, and how.

use std::path::PathBuf;

pub use hsm_proto::Encryption;
use hsm_proto::Profile;

/// Each part that is given must match.
#[derive(Debug, Clone, Default)]
pub struct Selector {
    pub label: Option<String>,
    pub slot: Option<u64>,
    /// The serial that discovery found. It rules out a token whose reader shows another.
    pub serial: Option<String>,
}

/// Each replaces the profile's own figure.
#[derive(Debug, Clone, Copy, Default)]
pub struct Overrides {
    pub objects: Option<u64>,
    pub bytes: Option<u64>,
    pub page_size: Option<usize>,
}

#[derive(Debug, Clone, Default)]
pub struct TokenConfig {
    pub library: PathBuf,
    pub selector: Selector,
    /// Detected if there is none.
    pub profile: Option<Profile>,
    pub encryption: Encryption,
    pub overrides: Overrides,
}
