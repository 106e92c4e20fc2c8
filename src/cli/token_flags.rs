//! The flags that name a token and say how to use it, for `agent`, `token` and `kms` alike.

use std::path::{Path, PathBuf};

use clap::{builder::PossibleValuesParser, value_parser};
use hsm_agent::{
    Encryption, Interface, Overrides, Selector, SerialCheck, TokenConfig,
    pkcs11::{Library, MIN_PAGE_SIZE, Profile, opensc, softhsm, yubihsm},
};
use hsm_proto::Tcti;
use hsm_supervisor::Failure;

const LIBRARY_VARIABLE: &str = "HSM_PKCS11_LIBRARY";
const MAX_PAGE_SIZE: i64 = 1 << 20;
/// A key pair, two headers, a page and the reserve.
const MIN_OBJECTS: u64 = 10;

#[derive(clap::Args)]
#[group(id = "token-flags")]
#[command(next_help_heading = "Token")]
pub struct Flags {
    /// The PKCS#11 module, such as /usr/lib/softhsm/libsofthsm2.so
    #[arg(long, global = true, value_name = "LIB", env = LIBRARY_VARIABLE)]
    pkcs11_library: Option<PathBuf>,
    /// Use a TPM instead: device:/dev/tpmrm0, or swtpm:host=127.0.0.1,port=N
    #[arg(long, global = true, value_name = "TCTI", conflicts_with_all = ["token_label", "slot_id", "softhsm_token_dir", "profile", "encryption"])]
    tpm: Option<Tcti>,
    /// The directory in which a TPM's pages are kept
    #[arg(long, global = true, value_name = "DIR")]
    pages_dir: Option<PathBuf>,
    /// The token's label [default: the only token]
    #[arg(long, global = true, value_name = "LABEL")]
    token_label: Option<String>,
    /// The token's slot; -1 is none
    #[arg(long, global = true, value_name = "N", allow_negative_numbers = true, value_parser = value_parser!(i64).range(-1..))]
    slot_id: Option<i64>,
    /// The token's serial, or its reader's USB serial
    #[arg(long, global = true)]
    serial: Option<String>,
    /// The token's own serial, where --serial is only its name in a pool
    #[arg(long, global = true, value_name = "SERIAL", hide = true, conflicts_with = "discovered")]
    token_serial: Option<String>,
    /// Discovery found the token, so it need not show --serial itself
    #[arg(long, global = true, hide = true)]
    discovered: bool,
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

/// A default path is the image's. On another machine, the module is where its distribution keeps it.
fn locate(library: PathBuf) -> PathBuf {
    let is_default =
        Profile::ALL.into_iter().any(|family| library == Path::new(hsm_crds::default_library_path(family)));
    let Some(name) = library.file_name().filter(|_| is_default && !library.exists()) else { return library };
    let multiarch = format!("/usr/lib/{}-linux-gnu", std::env::consts::ARCH);
    let roots = [&multiarch, "/usr/lib64", "/usr/lib", "/usr/local/lib"].map(Path::new);
    let mut places =
        roots.into_iter().flat_map(|root| ["", "pkcs11", "softhsm"].map(|below| root.join(below).join(name)));
    places.find(|place| place.exists()).unwrap_or(library)
}

impl Flags {
    pub fn names_a_token(&self) -> bool {
        self.tpm.is_some() || self.pkcs11_library.is_some()
    }

    fn interface(&self) -> Result<Interface, Failure> {
        let Some(tcti) = self.tpm.clone() else { return self.module().map(Interface::Pkcs11) };
        let inherited = std::env::var_os(LIBRARY_VARIABLE).map(PathBuf::from);
        if self.pkcs11_library != inherited {
            return Err("give either --tpm or --pkcs11-library".into());
        }
        if self.encryption.eq_ignore_ascii_case("none") {
            return Err(
                "a TPM's pages are files, so they are always encrypted; leave out --encryption".into()
            );
        }
        Ok(Interface::Tpm { tcti, pages: self.pages_dir.clone() })
    }

    fn module(&self) -> Result<PathBuf, Failure> {
        if self.pages_dir.is_some() {
            return Err("--pages-dir is for a TPM; add --tpm device:/dev/tpmrm0".into());
        }
        let library = self.pkcs11_library.clone().ok_or(
            "give the PKCS#11 module with --pkcs11-library, such as /usr/lib/softhsm/libsofthsm2.so, or a TPM with --tpm",
        )?;
        let library = locate(library);
        if Library::new(library.clone()).may_load_opensc() {
            opensc::configure().map_err(|error| format!("cannot configure OpenSC: {error}"))?;
        }
        if let Some(directory) = &self.softhsm_token_dir {
            softhsm::use_token_directory(directory)
                .map_err(|error| format!("--softhsm-token-dir: {error}"))?;
        }
        let serial = self.serial.as_deref().filter(|serial| !serial.is_empty());
        yubihsm::connect_over_usb(&library, self.token_serial.as_deref().or(serial))?;
        Ok(library)
    }

    /// It may change the environment, so call it before any thread is started.
    pub fn apply(self) -> Result<TokenConfig, Failure> {
        let interface = self.interface()?;
        let given = |text: Option<String>| text.filter(|text| !text.is_empty());
        let (serial, token_serial) = (given(self.serial), self.token_serial);
        let unless_given = if self.discovered { SerialCheck::IfShown } else { SerialCheck::Shown };
        let is_plain = self.encryption.eq_ignore_ascii_case("none");
        Ok(TokenConfig {
            interface,
            selector: Selector {
                label: given(self.token_label),
                slot: self.slot_id.and_then(|slot| slot.try_into().ok()),
                serial,
                serial_check: token_serial.map_or(unless_given, SerialCheck::Instead),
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
