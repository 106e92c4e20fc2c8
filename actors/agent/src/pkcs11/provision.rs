//! Gives a blank token its PINs, in the way that is safe for its family.

use std::{ops::RangeInclusive, sync::Arc};

use cryptoki::{error::Error, session::UserType, types::AuthPin};
use hsm_proto::Pin;

use super::{
    Library, Profile, Token, blank,
    opensc::{
        Sharing,
        tools::{self, Answer},
    },
    select::Purpose,
    softhsm::{self, journal},
    token::{Connection, as_text},
};
use crate::{config::TokenConfig, error::TokenError, hardware::Initiative};

const DEFAULT_LABEL: &str = "hsm-operator";
const MAX_LABEL_BYTES: usize = 32;
/// The SO PIN of openCryptoki's tokens until it is changed. It cannot be set in any other way.
const OPENCRYPTOKI_SO_PIN: &str = "87654321";

/// Refuses a token that is not proven blank. `announce` gets the SO PIN before the token is touched. Says
/// whether the token took the configured label.
pub fn provision(
    library: &Arc<Library>,
    config: &TokenConfig,
    (pin, so_pin): (&Pin, &Pin),
    initiative: Initiative,
    announce: impl FnOnce(&Pin) -> std::io::Result<()>,
) -> Result<bool, TokenError> {
    let refuse = |why: &str| Err(TokenError::NotProvisioned(why.into()));
    let mut token = Token::find_for(Purpose::Initialise, Sharing::Alone, library, config)?;
    if token.look()?.has_pin {
        return Err(TokenError::has_pin_already());
    }
    let announce = |so_pin: &Pin| {
        announce(so_pin)
            .map_err(|error| TokenError::NotProvisioned(format!("cannot show its SO PIN: {error}")))
    };
    match token.description.family {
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
            announce(so_pin)?;
            initialize_card(&mut token, pin, so_pin).map(|()| false)
        }
        _ if initiative == Initiative::Automatic => refuse(
            "autoProvision serves only the SmartCard-HSM family; run `kubectl hsm devices init` or `hsm-operator token init`",
        ),
        _ if initiative == Initiative::PersonWithoutSoPin && token.description.is_initialized => {
            refuse("it has an SO PIN already; give it in HSM_SO_PIN")
        }
        _ => {
            let label = config.selector.label.as_deref().unwrap_or(DEFAULT_LABEL);
            if label.len() > MAX_LABEL_BYTES {
                return refuse("a token label has at most 32 bytes");
            }
            initialize(&mut token, label, (pin, so_pin), initiative, announce).map(|()| true)
        }
    }
}

fn initialize_card(token: &mut Token, pin: &Pin, so_pin: &Pin) -> Result<(), TokenError> {
    token.release_module();
    // Once more, with nothing between the proof and the wipe: a Pico does not ask for its old SO PIN.
    blank::prove(&token.description, &[])?;
    let complaint = tools::initialize(&token.description, pin, so_pin).map_err(TokenError::NotProvisioned)?;
    if token.has_pin_now()? || tools::ask(&token.description) == Answer::HasPin {
        Ok(())
    } else {
        Err(TokenError::NotProvisioned(format!("sc-hsm-tool set no PIN: {complaint}")))
    }
}

fn initialize(
    token: &mut Token,
    label: &str,
    (pin, so_pin): (&Pin, &Pin),
    initiative: Initiative,
    announce: impl FnOnce(&Pin) -> Result<(), TokenError>,
) -> Result<(), TokenError> {
    let description = token.description.clone();
    let info = token
        .connection()?
        .module
        .call("C_GetTokenInfo", |pkcs11| pkcs11.get_token_info(description.slot))?;
    let lengths = pin_lengths(info.min_pin_length(), info.max_pin_length());
    let so_pin = match so_pin.expose().get(..*lengths.end()) {
        Some(start) if initiative == Initiative::PersonWithoutSoPin => &Pin::new(start),
        _ => so_pin,
    };
    for (name, pin, advice) in
        [("PIN", pin, ""), ("SO PIN", so_pin, "; `hsm-operator token init` makes one that has")]
    {
        if !lengths.contains(&pin.len()) {
            return Err(TokenError::NotProvisioned(format!(
                "its {name} must have {}{advice}",
                spell(&lengths)
            )));
        }
    }
    if description.is_initialized && (info.so_pin_final_try() || info.so_pin_locked()) {
        return Err(TokenError::NotProvisioned(
            "its SO PIN has at most one try left; use the vendor's tool".into(),
        ));
    }
    let pin = as_text(pin)?;
    let (announced, so_pin) = (so_pin, as_text(so_pin)?);
    // One that is initialised may hold the SO's objects, so it only gets its user PIN, from its SO.
    if description.is_initialized {
        token.connection_mut()?.open_session(&description)?;
        return token.with_journal(|connection| {
            log_in_as_so(connection, &so_pin).and_then(|()| set_user_pin(connection, &pin))
        })?;
    }
    announce(announced)?;
    let is_preset = info.so_pin_to_be_changed() && description.identity.manufacturer.starts_with("IBM");
    let preset = is_preset.then(|| AuthPin::from(OPENCRYPTOKI_SO_PIN));
    let connection = token.connection_mut()?;
    let mut create = || {
        let first = preset.as_ref().unwrap_or(&so_pin);
        connection.module.call("C_InitToken", |pkcs11| pkcs11.init_token(description.slot, first, label))?;
        connection.open_session(&description)?;
        log_in_as_so(connection, first)?;
        if preset.is_some() && announced.expose() != OPENCRYPTOKI_SO_PIN.as_bytes() {
            connection.call("C_SetPIN", |session| session.set_pin(first, &so_pin))?;
        }
        set_user_pin(connection, &pin)
    };
    match softhsm::token_store().filter(|_| description.family == Profile::SoftHsm) {
        Some(store) => journal::guard_creation(&store, create)?,
        None => create(),
    }
}

/// A module that sets no upper limit gives 0.
fn pin_lengths(shortest: usize, longest: usize) -> RangeInclusive<usize> {
    shortest..=if longest == 0 { usize::MAX } else { longest }
}

fn spell(lengths: &RangeInclusive<usize>) -> String {
    match (lengths.start(), *lengths.end()) {
        (shortest, usize::MAX) => format!("at least {shortest} characters"),
        (shortest, longest) => format!("{shortest} to {longest} characters"),
    }
}

fn log_in_as_so(connection: &Connection, so_pin: &AuthPin) -> Result<(), TokenError> {
    connection
        .call("C_Login", |session| -> Result<(), Error> { session.login(UserType::So, Some(so_pin)) })
        .map_err(|error| {
            TokenError::NotProvisioned(format!(
                "it has an SO PIN, and answered {} to this one; give the right one in HSM_SO_PIN",
                error.code_name()
            ))
        })
}

fn set_user_pin(connection: &Connection, pin: &AuthPin) -> Result<(), TokenError> {
    Ok(connection.call("C_InitPIN", |session| session.init_pin(pin))?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_upper_limit_is_not_spelt_as_zero() {
        let spelt = [(8, 0), (4, 8)].map(|(shortest, longest)| spell(&pin_lengths(shortest, longest)));
        assert_eq!(spelt, ["at least 8 characters", "4 to 8 characters"]);
    }
}
