//! What each family of tokens takes, and how far it can be trusted. docs/tokens.md has the reasons.

use hsm_proto::Profile;

use crate::{
    config::Overrides,
    store::{Budget, Space},
};

/// A page must hold the longest path, a mark and some data.
pub const MIN_PAGE_SIZE: usize = 1024;
/// A Pico's reply buffer is 2,048 bytes, and an older YubiHSM takes about 1,975.
const HARDWARE_PAGE_SIZE: usize = 1900;

/// Of OpenSC's table of 128, so many are ours to plan with.
const OPENSC_OBJECTS: (u64, u64) = (120, 5);

/// `token` is all that the token and its reader say about themselves. Behind a proxy, only that tells of OpenSC.
pub(super) fn detect(library_maker: &str, token: &str) -> Profile {
    let token = token.to_lowercase();
    if is_opensc(library_maker) || token.contains("pkcs#15") {
        if token.contains("espicohsm") || token.contains("pol henarejos") {
            Profile::Pico
        } else {
            Profile::OpenSc
        }
    } else if token.contains("yubihsm") {
        Profile::YubiHsm
    } else if token.contains("softhsm") {
        Profile::SoftHsm
    } else {
        Profile::Generic
    }
}

fn is_opensc(library_maker: &str) -> bool {
    library_maker.to_lowercase().contains("opensc")
}

pub(super) fn is_smartcard_hsm(token_maker: &str) -> bool {
    ["www.CardContact.de", "Pol Henarejos"].contains(&token_maker)
}

/// OpenSC 0.23 shows 126 objects, and 0.26 shows 128. A proxy does not tell which it has.
pub(super) fn table_size(library_maker: &str, version: (u8, u8)) -> u64 {
    if is_opensc(library_maker) && version >= (0, 26) { 127 } else { 125 }
}

pub(crate) fn budget(profile: Profile, firmware: (u8, u8), overrides: Overrides) -> Budget {
    let unlimited = Budget::UNLIMITED_BYTES;
    let ((objects, spare_objects), (bytes, spare_bytes)) = match profile {
        // A firmware of 0.0 is one that OpenSC could not read.
        Profile::Pico if ((1, 0)..=(5, 0)).contains(&firmware) => ((56, 2), (unlimited, 0)),
        Profile::Pico => (OPENSC_OBJECTS, (unlimited, 0)),
        Profile::OpenSc => (OPENSC_OBJECTS, (64 << 10, 8 << 10)),
        Profile::YubiHsm => ((250, 5), (120_000, 4000)),
        Profile::SoftHsm => ((4096, 0), (unlimited, 0)),
        Profile::Generic => ((250, 0), (unlimited, 0)),
    };
    // We know of no room beyond a limit that the user sets.
    let chosen = |wanted: Option<u64>, limit, spare| wanted.map_or((limit, spare), |limit| (limit, 0));
    let (objects, spare_objects) = match chosen(overrides.objects, objects, spare_objects) {
        (wanted, _) if profile.is_opensc() && wanted > OPENSC_OBJECTS.0 => OPENSC_OBJECTS,
        chosen => chosen,
    };
    let (bytes, spare_bytes) = chosen(overrides.bytes, bytes, spare_bytes);
    let page_size = if profile == Profile::SoftHsm { 16 << 10 } else { HARDWARE_PAGE_SIZE };
    let page_size = overrides.page_size.unwrap_or(page_size).max(MIN_PAGE_SIZE);
    // The list of live pages must always fit one page.
    let objects = objects.min(page_size as u64 / 4);
    Budget {
        limit: Space { objects, bytes },
        spare: Space { objects: spare_objects, bytes: spare_bytes },
        page_size,
        table_size: None,
        // A disk is full only by accident, and SoftHSM then cannot even log in.
        has_ballast: profile != Profile::SoftHsm,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_module_and_the_token_tell_the_profile() {
        for (maker, token, profile) in [
            ("OpenSC Project", "www.CardContact.de PKCS#15 emulated ESPICOHSMTR Virtual PCD", Profile::Pico),
            ("OpenSC Project", "Pol Henarejos Pico Key", Profile::Pico),
            ("OpenSC Project", "www.CardContact.de DENK0123456 Nitrokey HSM", Profile::OpenSc),
            ("Yubico (www.yubico.com)", "YubiHSM 01234567", Profile::YubiHsm),
            ("SoftHSM", "SoftHSM project SoftHSM v2", Profile::SoftHsm),
            ("PKCS#11 Kit", "Pol Henarejos PKCS#15 emulated ESPICOHSMTR", Profile::Pico),
            ("PKCS#11 Kit", "(unknown) PKCS#15 Nitrokey HSM", Profile::OpenSc),
            ("SafeNet", "LunaSA", Profile::Generic),
        ] {
            assert_eq!(detect(maker, token), profile, "{token}");
        }
    }

    #[test]
    fn old_pico_firmware_and_overrides_set_the_budget() {
        let objects = |firmware, objects| {
            budget(Profile::Pico, firmware, Overrides { objects, ..Overrides::default() }).ceiling().objects
        };
        assert_eq!([(6, 6), (0, 0), (5, 0)].map(|firmware| objects(firmware, None)), [125, 125, 58]);
        assert_eq!([40, 2000].map(|wanted| objects((6, 6), Some(wanted))), [40, 125]);
    }
}
