//! YubiHSM's module finds its device through a configuration file, and fails to start without one.

use std::{env, io, path::Path};

const CONFIGURATION: &str = "YUBIHSM_PKCS11_CONF";
/// Where the module looks when the variable is not set.
const DEFAULT_FILE: &str = "yubihsm_pkcs11.conf";

/// If `library` is that module and the user has not configured it, points it at the USB device with this
/// serial. Call it before any thread is started.
pub fn connect_over_usb(library: &Path, serial: Option<&str>) -> io::Result<()> {
    let is_yubihsm =
        library.file_name().is_some_and(|name| name.to_string_lossy().contains("yubihsm_pkcs11"));
    if !is_yubihsm || env::var_os(CONFIGURATION).is_some() || Path::new(DEFAULT_FILE).exists() {
        return Ok(());
    }
    super::configuration::provide(CONFIGURATION, setting(serial)?).map(drop)
}

/// What the authentication key needs for a function that a YubiHSM has rejected.
pub(super) fn capability_for(function: &str) -> Option<&'static str> {
    Some(match function {
        "C_GetAttributeValue" => "get-opaque",
        "C_CreateObject" => "put-opaque",
        "C_DestroyObject" => "delete-opaque",
        "C_GenerateKeyPair" => "generate-asymmetric-key, and derive-ecdh as a delegated one",
        "C_DeriveKey" => "derive-ecdh, which the key \"hsmop:key\" must have too",
        "C_GenerateRandom" => "get-pseudo-random",
        _ => return None,
    })
}

fn setting(serial: Option<&str>) -> io::Result<String> {
    match serial.map(str::parse::<u32>) {
        None => Ok("connector = yhusb://\n".into()),
        // Without leading zeros, which C could read as octal.
        Some(Ok(number)) => Ok(format!("connector = yhusb://serial={number}\n")),
        Some(Err(_)) => Err(io::Error::other(format!(
            "a YubiHSM's serial is a number; to reach one through a connector, set {CONFIGURATION}"
        ))),
    }
}

#[cfg(test)]
mod tests {
    use super::setting;

    #[test]
    fn only_a_number_reaches_the_configuration() {
        assert_eq!(setting(Some("0012345678")).unwrap(), "connector = yhusb://serial=12345678\n");
        assert_eq!(setting(None).unwrap(), "connector = yhusb://\n");
        assert!(setting(Some("1\ndebug")).is_err());
    }
}
