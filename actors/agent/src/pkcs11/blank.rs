//! Proves that a token is blank. That it shows no PIN is no proof: so does one that its module failed to read.

use super::{
    Profile, TokenDescription,
    opensc::tools::{self, Answer},
    softhsm,
};
use crate::error::TokenError;

const REPLUG: &str = "Replug it, and see that no other program uses it";
const USE_VENDORS_TOOL: &str = "Replug it, or look at it with its vendor's tool";

/// `token` shows no user PIN, and `all` is what the module showed with it. The module must be finalised.
pub(super) fn prove(token: &TokenDescription, all: &[TokenDescription]) -> Result<(), TokenError> {
    let doubt = |why: String| Err(TokenError::Unreadable(why));
    match token.family {
        // After one failed exchange, OpenSC shows a used card exactly as it shows a blank one.
        Profile::OpenSc | Profile::Pico => match tools::ask(token) {
            Answer::Blank => Ok(()),
            Answer::HasPin => doubt(format!(
                "the card itself says that it has a PIN, so OpenSC failed to read it. {REPLUG}"
            )),
            Answer::Unclear(why) => doubt(format!("{why}. {REPLUG}")),
        },
        Profile::SoftHsm => prove_for_softhsm(all).or_else(doubt),
        Profile::YubiHsm => doubt(format!("a YubiHSM always has an authentication key. {USE_VENDORS_TOOL}")),
        Profile::Generic if token.is_removable => {
            doubt(format!("a card's module may say so of a card that it failed to read. {USE_VENDORS_TOOL}"))
        }
        // Without a card reader there is no exchange that can fail, so the flags can be trusted.
        Profile::Generic => Ok(()),
    }
}

fn prove_for_softhsm(all: &[TokenDescription]) -> Result<(), String> {
    let store = softhsm::token_store().ok_or(
        "SoftHSM's directory is not known. Load libsofthsm2.so itself, and pass --softhsm-token-dir",
    )?;
    let serials: Vec<_> = all.iter().map(|token| token.identity.serial.as_str()).collect();
    match softhsm::unaccounted(&store, &serials) {
        Ok(None) => Ok(()),
        Ok(Some(place)) => Err(format!(
            "SoftHSM shows no token for {}. Check its owner, and that it is a directory with a whole token.object; \
             put that file back from a copy, or move it all out of {}",
            place.display(),
            store.display()
        )),
        Err(error) => Err(format!("{}: {error}. Check that directory and its owner", store.display())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hardware::{Identity, Tries};

    #[test]
    fn of_other_tokens_only_one_without_a_reader_is_taken_at_its_word() {
        for (family, is_removable, is_blank) in [
            (Profile::Generic, false, true),
            (Profile::Generic, true, false),
            (Profile::YubiHsm, false, false),
        ] {
            let token = TokenDescription {
                slot: 0_u64.try_into().unwrap(),
                reader: String::new(),
                is_initialized: false,
                is_write_protected: false,
                is_removable,
                family,
                identity: Identity::default(),
                firmware: (0, 0),
                table_size: None,
                profile: Profile::Generic,
                tries: Tries::default(),
            };
            assert_eq!(prove(&token, &[]).is_ok(), is_blank, "{family:?} {is_removable}");
        }
    }
}
