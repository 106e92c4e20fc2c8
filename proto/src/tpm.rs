//! How a TPM is reached, in the notation of tpm2-tools.

use std::{fmt, path::PathBuf, str::FromStr};

use crate::wire::agent_v1::TokenStatus;

/// A TPM's profile, as a status spells it.
pub const TPM_PROFILE: &str = "TPM";
/// The reason of a token that has no PIN because it has lost its store, and not because it is new.
pub const STORE_LOST: &str = "StoreLost";

impl TokenStatus {
    pub fn is_of_tpm(&self) -> bool {
        self.description.as_ref().is_some_and(|description| description.profile == TPM_PROFILE)
    }
}

const DEFAULT_DEVICE: &str = "/dev/tpmrm0";
const DEFAULT_PORT: u16 = 2321;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Tcti {
    Device(PathBuf),
    Swtpm { host: String, port: u16 },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("give device:{DEFAULT_DEVICE}, or swtpm:host=127.0.0.1,port={DEFAULT_PORT}")]
pub struct TctiError;

impl Default for Tcti {
    fn default() -> Self {
        Self::Device(DEFAULT_DEVICE.into())
    }
}

impl FromStr for Tcti {
    type Err = TctiError;

    fn from_str(text: &str) -> Result<Self, TctiError> {
        match text.split_once(':').unwrap_or((text, "")) {
            ("device", "") => Ok(Self::default()),
            ("device", path) if path.starts_with('/') => Ok(Self::Device(path.into())),
            ("swtpm", options) => {
                let (mut host, mut port) = ("127.0.0.1", DEFAULT_PORT);
                for option in options.split(',').filter(|option| !option.is_empty()) {
                    match option.split_once('=') {
                        Some(("host", given)) if !given.is_empty() => host = given,
                        Some(("port", given)) => port = given.parse().map_err(|_| TctiError)?,
                        _ => return Err(TctiError),
                    }
                }
                Ok(Self::Swtpm { host: host.into(), port })
            }
            _ => Err(TctiError),
        }
    }
}

impl fmt::Display for Tcti {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Device(path) => write!(f, "device:{}", path.display()),
            Self::Swtpm { host, port } => write!(f, "swtpm:host={host},port={port}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn defaults_are_filled_in_and_all_else_is_refused() {
        let read = |text: &str| text.parse::<Tcti>().ok().map(|tcti| tcti.to_string());
        assert_eq!(read("device").unwrap(), "device:/dev/tpmrm0");
        assert_eq!(read("swtpm:port=9").unwrap(), "swtpm:host=127.0.0.1,port=9");
        assert_eq!(read("swtpm:port=9,host=::1").unwrap(), "swtpm:host=::1,port=9");
        for text in
            ["", "/dev/tpmrm0", "device:tpm", "mssim", "swtpm:port=x", "swtpm:port=70000", "swtpm:host="]
        {
            assert_eq!(read(text), None, "{text}");
        }
    }
}
