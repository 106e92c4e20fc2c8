//! What to claim for a PKCS#11 token.

use std::path::Path;

use super::select::TokenDescription;
use crate::{error::TokenError, hardware::Claim};

impl Claim {
    /// Under OpenSC, even listing the slots logs a card out, so this comes before the module.
    pub fn reader(name: &str) -> Result<Self, TokenError> {
        Self::name(&format!("{:?}", (std::env::var_os(crate::pcscd::OTHER_SOCKET), name)))
    }

    pub(super) fn token(token: &TokenDescription, directory: Option<&Path>) -> Result<Self, TokenError> {
        let Some(directory) = directory else {
            let identity = &token.identity;
            let place = identity.usb_serial.as_ref().unwrap_or(&token.reader);
            return Self::name(&format!(
                "{:?}",
                [&identity.manufacturer, &identity.serial, &identity.label, place]
            ));
        };
        Self::directory(directory)
    }
}
