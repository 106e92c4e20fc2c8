//! Finds the one token that is meant, before any PIN is sent. Slot numbers move and labels repeat.

use cryptoki::slot::{Slot, TokenInfo};

use super::{
    Profile,
    library::Module,
    opensc::{self, Readers},
    profile,
};
use crate::{
    config::{Selector, SerialCheck},
    error::TokenError,
    hardware::{Identity, Tries},
};

/// OpenSC before 0.24 appends the PIN's name to a token's label.
const PIN_SUFFIX: &str = " (UserPIN)";
/// What a card is called that `sc-hsm-tool` initialised without a label, the only safe way on a Pico.
const FACTORY_LABELS: [&str; 3] = ["", "SmartCard-HSM", "Pico-HSM"];

impl Tries {
    pub(super) fn of(info: &TokenInfo) -> Self {
        let count_low = info.user_pin_count_low();
        let final_try = info.user_pin_final_try();
        let locked = info.user_pin_locked();
        // A blank Pico claims to be initialised, and a token that counts tries is not blank.
        Self {
            has_pin: info.user_pin_initialized() || count_low || final_try || locked,
            count_low,
            final_try,
            locked,
        }
    }
}

/// What the module says of a token without a login.
#[derive(Debug, Clone)]
pub struct TokenDescription {
    pub(super) slot: Slot,
    pub(super) reader: String,
    pub(super) is_initialized: bool,
    pub(super) is_write_protected: bool,
    pub(super) is_removable: bool,
    /// The detected profile. Steps that could wipe a token go by this, since the user may have set `profile` wrongly.
    pub(super) family: Profile,
    /// Under OpenSC, the most objects that leave a place in its table for a derived key.
    pub(super) table_size: Option<u64>,
    pub identity: Identity,
    pub firmware: (u8, u8),
    pub profile: Profile,
    pub tries: Tries,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Use,
    /// The selector's label is the one that the token will get, so no token may have it yet.
    Initialise,
}

impl TokenDescription {
    fn describe(&self) -> String {
        let label = &self.identity.label;
        let name =
            if self.tries.has_pin { format!("label {label:?}") } else { "a token that shows no PIN".into() };
        format!("{name} in slot {}, serial {:?}", self.slot.id(), self.identity.best_serial())
    }

    /// `None` where it does not show this serial, and shows nothing that discovery would have taken for one.
    fn has_serial(&self, wanted: &str) -> Option<bool> {
        let own = &self.identity.serial;
        match (&self.identity.usb_serial, self.family) {
            _ if own.eq_ignore_ascii_case(wanted) => Some(true),
            (Some(usb), _) => Some(usb.eq_ignore_ascii_case(wanted)),
            (None, Profile::YubiHsm) => Some(wanted.parse::<u64>().ok()? == own.parse::<u64>().ok()?),
            // The start of a serial is shared by a whole batch of cards.
            (None, _) if opensc::is_cut(&self.reader) && self.reader.contains('(') => Some(false),
            (None, _) => None,
        }
    }

    /// Whether it speaks the SmartCard-HSM's own commands.
    pub(super) fn is_smartcard_hsm(&self) -> bool {
        profile::is_smartcard_hsm(&self.identity.manufacturer)
    }
}

/// A token that fails to answer is passed over, so that it cannot hide the others.
pub(super) fn list_tokens(
    module: &Module,
    readers: &Readers,
    profile: Option<Profile>,
) -> Result<Vec<TokenDescription>, TokenError> {
    let library = module.call("C_GetInfo", |pkcs11| pkcs11.get_library_info())?;
    let (mut slots, mut tokens, mut failure) = (Vec::new(), Vec::new(), None);
    for slot in module.call("C_GetSlotList", |pkcs11| pkcs11.get_slots_with_token())? {
        let reader = module.call("C_GetSlotInfo", |pkcs11| pkcs11.get_slot_info(slot));
        let both = reader.and_then(|reader| {
            Ok((slot, reader, module.call("C_GetTokenInfo", |pkcs11| pkcs11.get_token_info(slot))?))
        });
        slots.extend(both.map_err(|error| failure = Some(TokenError::from(error))));
    }
    let descriptions = Vec::from_iter(slots.iter().map(|(_, reader, _)| reader.slot_description()));
    for (index, &(slot, ref reader, ref info)) in slots.iter().enumerate() {
        let is_removable = reader.removable_device();
        let whole_name = readers.whole_name(&module.calls, &descriptions, index);
        let reader = whole_name.unwrap_or_else(|| reader.slot_description().into());
        let about = [info.manufacturer_id(), info.model(), info.serial_number(), &reader].join(" ");
        let detected = profile::detect(library.manufacturer_id(), &about);
        let profile = profile.unwrap_or(detected);
        let identity = Identity {
            label: info.label().strip_suffix(PIN_SUFFIX).unwrap_or(info.label()).into(),
            manufacturer: info.manufacturer_id().into(),
            model: info.model().into(),
            serial: info.serial_number().into(),
            usb_serial: opensc::usb_serial(&reader)
                .filter(|_| profile.is_opensc() || opensc::is_pcscds(&reader))
                .map(String::from),
        };
        // A module that is unknown to us may hide OpenSC behind it.
        let family = if detected == Profile::Generic && profile.is_opensc() { profile } else { detected };
        let version = (library.library_version().major(), library.library_version().minor());
        tokens.push(TokenDescription {
            slot,
            reader,
            is_initialized: info.token_initialized(),
            is_write_protected: info.write_protected(),
            is_removable,
            family,
            table_size: family.is_opensc().then(|| profile::table_size(library.manufacturer_id(), version)),
            identity,
            firmware: (info.firmware_version().major(), info.firmware_version().minor()),
            profile,
            tries: Tries::of(info),
        });
    }
    match failure {
        // SoftHSM's spare slot must not pass for the token that has just failed.
        Some(error) if tokens.iter().all(|token| !token.is_initialized) => {
            Err(TokenError::Absent(format!(" ({error})")))
        }
        _ => Ok(tokens),
    }
}

pub(super) fn choose(
    all: &[TokenDescription],
    selector: &Selector,
    purpose: Purpose,
) -> Result<TokenDescription, TokenError> {
    if all.is_empty() {
        return Err(TokenError::Absent(String::new()));
    }
    let serial_of = |token: &TokenDescription| token.has_serial(selector.wanted_serial()?);
    let is_confirmed = all.iter().any(|token| serial_of(token) == Some(true));
    let needs_serial = selector.wanted_serial().is_some() && selector.serial_check != SerialCheck::IfShown;
    let in_place = |token: &&TokenDescription| {
        selector.slot.is_none_or(|slot| slot == token.slot.id())
            && serial_of(token).unwrap_or(!is_confirmed && !needs_serial)
    };
    let placed: Vec<_> = all.iter().filter(in_place).collect();
    let label = selector.label.as_deref().map(|label| label.strip_suffix(PIN_SUFFIX).unwrap_or(label));
    let is_named = |token: &TokenDescription| {
        let own = token.identity.label.as_str();
        let cannot_be_named = is_confirmed && token.profile.is_opensc() && FACTORY_LABELS.contains(&own);
        label.is_none_or(|label| label == own || cannot_be_named)
    };
    let mut matching: Vec<_> =
        placed.iter().copied().filter(|token| token.is_initialized && is_named(token)).collect();
    // A blank token has no label to match. SoftHSM always shows one, beside its real tokens.
    if matching.is_empty()
        && (purpose == Purpose::Initialise || placed.iter().all(|token| !token.tries.has_pin))
    {
        matching = placed.into_iter().filter(|token| !token.tries.has_pin).collect();
    }
    match matching[..] {
        [token] => Ok(token.clone()),
        [] => {
            let wanted = [
                label.map(|label| format!("label {label:?}")),
                selector.slot.map(|slot| format!("slot {slot}")),
                selector
                    .wanted_serial()
                    .filter(|_| needs_serial || all.iter().any(|token| serial_of(token).is_some()))
                    .map(|serial| format!("serial {serial:?}")),
            ];
            let wanted = wanted.into_iter().flatten().collect::<Vec<_>>().join(" and ");
            Err(TokenError::NoMatch {
                wanted,
                seen: describe(all.iter().filter(|token| token.is_initialized || all.len() == 1)),
            })
        }
        _ => Err(TokenError::Ambiguous(describe(matching.into_iter()))),
    }
}

fn describe<'a>(tokens: impl Iterator<Item = &'a TokenDescription>) -> String {
    tokens.map(TokenDescription::describe).collect::<Vec<_>>().join("; ")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An empty label makes a blank token, and an empty reader one of SoftHSM's.
    fn tokens(list: &[(&str, &str)]) -> Vec<TokenDescription> {
        let token = |(slot, &(label, reader)): (u64, &(&str, &str))| TokenDescription {
            slot: slot.try_into().unwrap(),
            reader: reader.into(),
            is_initialized: !label.is_empty() || !reader.is_empty(),
            is_write_protected: false,
            is_removable: false,
            family: Profile::Generic,
            table_size: None,
            identity: Identity {
                label: label.into(),
                usb_serial: opensc::usb_serial(reader).map(String::from),
                ..Identity::default()
            },
            firmware: (0, 0),
            profile: if reader.is_empty() { Profile::SoftHsm } else { Profile::Pico },
            tries: Tries { has_pin: !label.is_empty(), ..Tries::default() },
        };
        (0..).zip(list).map(token).collect()
    }

    fn chosen(list: &[(&str, &str)], label: &str, serial: &str, purpose: Purpose) -> Result<u64, TokenError> {
        let given = |text: &str| (!text.is_empty()).then(|| text.to_owned());
        let selector = Selector {
            label: given(label),
            slot: None,
            serial: given(serial),
            serial_check: SerialCheck::IfShown,
        };
        choose(&tokens(list), &selector, purpose).map(|token| token.slot.id())
    }

    #[test]
    fn softhsms_spare_slot_is_taken_only_where_there_is_nothing_else_or_for_a_new_label() {
        let two = [("a", ""), ("b", ""), ("", "")];
        assert_eq!(chosen(&two, "b (UserPIN)", "token-b", Purpose::Use), Ok(1));
        assert_eq!(chosen(&two[1..], "", "", Purpose::Use), Ok(0));
        assert_eq!(chosen(&two[1..], "", "", Purpose::Initialise), Ok(0));
        assert_eq!(chosen(&two[2..], "a", "", Purpose::Use), Ok(0));
        assert_eq!(chosen(&two, "c", "", Purpose::Initialise), Ok(2));
        assert!(matches!(chosen(&two, "", "", Purpose::Use), Err(TokenError::Ambiguous(_))));
        let message = chosen(&two, "c", "", Purpose::Use).unwrap_err().to_string();
        assert!(
            message.contains(r#"label "a""#)
                && message.contains(r#"label "b""#)
                && !message.contains("no PIN"),
            "{message}"
        );
    }

    #[test]
    fn a_serial_that_discovery_did_not_find_must_be_the_tokens() {
        let mut all = tokens(&[("a", "")]);
        all[0].identity.serial = "0123abcd".into();
        let is_chosen = |serial: &str, serial_check| {
            choose(
                &all,
                &Selector { serial: Some(serial.into()), serial_check, ..Selector::default() },
                Purpose::Use,
            )
            .is_ok()
        };
        assert!(is_chosen("0123ABCD", SerialCheck::Shown) && !is_chosen("luna-1", SerialCheck::Shown));
        assert!(is_chosen("luna-1", SerialCheck::Instead("0123abcd".into())));
        assert!(!is_chosen("0123abcd", SerialCheck::Instead("other".into())));
    }

    #[test]
    fn look_alikes_are_told_apart_by_their_readers() {
        let cut = "Pol Henarejos Pico Key [Pico Key CCID Interface] (E6614C311B4...";
        let picos = [
            ("Pico-HSM", "Pico Key (AAAA1111) 00 00"),
            ("Pico-HSM", "Nitrokey (DENK01230000   ) 01 00"),
            ("x", cut),
        ];
        assert_eq!(chosen(&picos, "", "aaaa1111", Purpose::Use), Ok(0));
        assert_eq!(chosen(&picos, "lab", "DENK01230000", Purpose::Use), Ok(1));
        assert_eq!(chosen(&[("x", "Virtual PCD 00 00")], "", "any", Purpose::Use), Ok(0));
        for (label, serial) in [("", "AAAA11112"), ("lab", ""), ("", "E6614C311B4A5B21")] {
            assert!(
                matches!(chosen(&picos, label, serial, Purpose::Use), Err(TokenError::NoMatch { .. })),
                "{label} {serial}"
            );
        }
    }
}
