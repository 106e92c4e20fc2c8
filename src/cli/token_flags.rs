//! The flags that name a token and say how to use it, for `agent` and `token` alike.

use std::path::PathBuf;

use clap::{builder::PossibleValuesParser, value_parser};
use hsm_agent::{
    Encryption, Overrides, Selector, TokenConfig,
    pkcs11::{MIN_PAGE_SIZE, Profile, softhsm, yubihsm},
};
use hsm_supervisor::Failure;

const MAX_PAGE_SIZE: i64 = 1 << 20;
/// A key pair, two headers, a page and the reserve.
const MIN_OBJECTS: u64 = 10;

#[derive(clap::Args)]
#[group(id = "token-flags")]
#[command(next_help_heading = "Token")]
pub struct Flags {
    /// The PKCS#11 module, such as /usr/lib/softhsm/libsofthsm2.so (required)
    #[arg(long, global = true, value_name = "LIB", env = "HSM_PKCS11_LIBRARY")]
    pkcs11_library: Option<PathBuf>,
    /// The token's label [default: the only token]
    #[arg(long, global = true, value_name = "LABEL")]
    token_label: Option<String>,
    /// The token's slot; -1 is none
    #[arg(long, global = true, value_name = "N", allow_negative_numbers = true, value_parser = value_parser!(i64).range(-1..))]
    slot_id: Option<i64>,
    /// The token's serial, or its reader's USB serial
    #[arg(long, global = true)]
    serial: Option<String>,
    /// Use this as SoftHSM's directories.tokendir
    #[arg(long, global = true, value_name = "DIR")]
    softhsm_token_dir: Option<PathBuf>,
    /// The family of the token, which sets its budgets and how writes are verified
    #[arg(long, global = true, value_parser = profile_names(), ignore_case = true, default_value = "auto")]
    profile: String,
    /// With none, a new store's pages are not encrypted
    #[arg(long, global = true, value_parser = ["required", "none"], ignore_case = true, default_value = "required")]
    encryption: String,
    /// The most objects to allow on the token [default: by profile]
    #[arg(long, global = true, value_name = "N", value_parser = value_parser!(u64).range(MIN_OBJECTS..))]
    max_objects: Option<u64>,
    /// The most bytes to allow on the token [default: by profile]
    #[arg(long, global = true, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    max_bytes: Option<u64>,
    /// The largest object to write, in bytes [default: by profile]
    #[arg(long, global = true, value_name = "N", value_parser = value_parser!(u32).range(MIN_PAGE_SIZE as i64..=MAX_PAGE_SIZE))]
    page_size: Option<u32>,
}

fn profile_names() -> PossibleValuesParser {
    PossibleValuesParser::new(["auto"].into_iter().chain(Profile::ALL.map(Profile::name)))
}

impl Flags {
    /// It may change the environment, so call it before any thread is started.
    pub fn apply(self) -> Result<TokenConfig, Failure> {
        let library = self.pkcs11_library.ok_or(
            "give the PKCS#11 module with --pkcs11-library, such as /usr/lib/softhsm/libsofthsm2.so",
        )?;
        if let Some(directory) = &self.softhsm_token_dir {
            softhsm::use_token_directory(directory)
                .map_err(|error| format!("--softhsm-token-dir: {error}"))?;
        }
        let given = |text: Option<String>| text.filter(|text| !text.is_empty());
        let serial = given(self.serial);
        yubihsm::connect_over_usb(&library, serial.as_deref())?;
        let is_plain = self.encryption.eq_ignore_ascii_case("none");
        Ok(TokenConfig {
            library,
            selector: Selector {
                label: given(self.token_label),
                slot: self.slot_id.and_then(|slot| slot.try_into().ok()),
                serial,
            },
            profile: Profile::ALL
                .into_iter()
                .find(|profile| profile.name().eq_ignore_ascii_case(&self.profile)),
            encryption: if is_plain { Encryption::None } else { Encryption::Required },
            overrides: Overrides {
                objects: self.max_objects,
                bytes: self.max_bytes,
                page_size: self.page_size.map(|size| size as usize),
            },
        })
    }
}
