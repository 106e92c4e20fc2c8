//! Gives a blank token its PINs, in the way that is safe for its family.

use std::{
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    process::{Command, Stdio},
    sync::Arc,
};

use cryptoki::{error::Error, session::UserType};
use hsm_proto::Pin;

use super::{Library, Profile, Token, select::Purpose, token::as_text};
use crate::{config::TokenConfig, error::TokenError};

const DEFAULT_LABEL: &str = "hsm-operator";
const MAX_LABEL_BYTES: usize = 32;
/// OpenSC gives each reader this many slots.
const SLOTS_A_READER: u64 = 4;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Initiative {
    Person,
    /// A person who gave no SO PIN, so that ours is new and cannot be the token's.
    PersonWithoutSoPin,
    /// `pkcs11.autoProvision`. It never leads to `C_InitToken`: a SoftHSM whose directory is missing looks blank.
    Automatic,
}

/// Refuses a token that has a user PIN. `announce` runs last before the token is touched. Says
/// whether the token took the configured label.
pub fn provision(
    library: &Arc<Library>,
    config: &TokenConfig,
    (pin, so_pin): (&Pin, &Pin),
    initiative: Initiative,
    announce: impl FnOnce() -> std::io::Result<()>,
) -> Result<bool, TokenError> {
    let refuse = |why: &str| Err(TokenError::NotProvisioned(why.into()));
    let mut token = Token::find_for(Purpose::Initialise, library, config)?;
    if token.look()?.has_pin {
        return Err(TokenError::has_pin_already());
    }
    let announce =
        || announce().map_err(|error| TokenError::NotProvisioned(format!("cannot show its SO PIN: {error}")));
    match token.sighting.profile {
        Profile::OpenSc | Profile::Pico if !(6..=15).contains(&pin.len()) => {
            refuse("its PIN must have 6 to 15 characters")
        }
        Profile::OpenSc | Profile::Pico
            if so_pin.len() != 16 || !so_pin.expose().iter().all(u8::is_ascii_hexdigit) =>
        {
            refuse("its SO PIN must be 16 hexadecimal digits")
        }
        Profile::OpenSc | Profile::Pico => {
            as_text(pin)?;
            announce()?;
            run_sc_hsm_tool(&mut token, pin, so_pin).map(|()| false)
        }
        _ if initiative == Initiative::Automatic => refuse(
            "autoProvision serves only the SmartCard-HSM family; run `kubectl hsm devices init` or `hsm-operator token init`",
        ),
        _ if initiative == Initiative::PersonWithoutSoPin && token.sighting.is_initialized => {
            refuse("it has an SO PIN already; give it in HSM_SO_PIN")
        }
        _ => {
            let label = config.selector.label.as_deref().unwrap_or(DEFAULT_LABEL);
            if label.len() > MAX_LABEL_BYTES {
                return refuse("a token label has at most 32 bytes");
            }
            initialize(&mut token, label, pin, so_pin, announce).map(|()| true)
        }
    }
}

/// `C_InitToken` crashes a Pico, and so does this tool if it is given a label.
fn run_sc_hsm_tool(token: &mut Token, pin: &Pin, so_pin: &Pin) -> Result<(), TokenError> {
    let reader = match token.sighting.reader_name_is_cut() {
        true => (token.sighting.slot.id() / SLOTS_A_READER).to_string(),
        false => token.sighting.reader.clone(),
    };
    token.release_module();
    let output = Command::new("sc-hsm-tool")
        .args(["--initialize", "--reader", &reader, "--so-pin", "env:HSM_SO_PIN", "--pin", "env:HSM_PIN"])
        .envs(
            [("HSM_PIN", pin), ("HSM_SO_PIN", so_pin)]
                .map(|(name, pin)| (name, OsStr::from_bytes(pin.expose()))),
        )
        .stdin(Stdio::null())
        .output()
        .map_err(|error| {
            TokenError::NotProvisioned(format!("cannot run sc-hsm-tool: {error}; install OpenSC"))
        })?;
    let complaint = String::from_utf8_lossy(&output.stderr).split_whitespace().collect::<Vec<_>>().join(" ");
    if !output.status.success() {
        return Err(TokenError::NotProvisioned(format!(
            "sc-hsm-tool ended with {}: {complaint}",
            output.status
        )));
    }
    // The tool can fail and still exit with 0.
    if token.has_pin_now()? {
        Ok(())
    } else {
        Err(TokenError::NotProvisioned(format!("sc-hsm-tool set no PIN: {complaint}")))
    }
}

fn initialize(
    token: &mut Token,
    label: &str,
    pin: &Pin,
    so_pin: &Pin,
    announce: impl FnOnce() -> Result<(), TokenError>,
) -> Result<(), TokenError> {
    let sighting = token.sighting.clone();
    let link = token.link_mut()?;
    let info = link.module.call("C_GetTokenInfo", |pkcs11| pkcs11.get_token_info(sighting.slot))?;
    let (shortest, longest) = (info.min_pin_length(), info.max_pin_length());
    if [pin, so_pin].iter().any(|pin| pin.len() < shortest || (longest > 0 && pin.len() > longest)) {
        return Err(TokenError::NotProvisioned(format!(
            "its PIN and SO PIN must have {shortest} to {longest} characters"
        )));
    }
    if sighting.is_initialized && (info.so_pin_final_try() || info.so_pin_locked()) {
        return Err(TokenError::NotProvisioned(
            "its SO PIN has at most one try left; use the vendor's tool".into(),
        ));
    }
    let (pin, so_pin) = (as_text(pin)?, as_text(so_pin)?);
    // One that is initialised may hold the SO's objects, so it only gets its user PIN, from its SO.
    if !sighting.is_initialized {
        announce()?;
        link.module.call("C_InitToken", |pkcs11| pkcs11.init_token(sighting.slot, &so_pin, label))?;
    }
    link.open_session(&sighting)?;
    link.call("C_Login", |session| -> Result<(), Error> { session.login(UserType::So, Some(&so_pin)) })
        .map_err(|error| {
            TokenError::NotProvisioned(format!(
                "it has an SO PIN, and answered {} to this one; give the right one in HSM_SO_PIN",
                error.code_name()
            ))
        })?;
    Ok(link.call("C_InitPIN", |session| session.init_pin(&pin))?)
}
