//! A TPM 2.0 as a token: the chip holds the key, and the pages are files. docs/tpm.md has the reasons.
//!
//! We send the TPM's commands ourselves, since tpm2-pkcs11 makes keys that count toward the lockout and a C library
//! would be needed on every machine. All that we authorise has the `noDA` attribute.

mod chip;
mod directory;
mod key;
mod ledger;
mod link;
mod session;
mod token;

pub(crate) use self::token::{Token, provision};
pub use self::{
    chip::{Chip, ChipIdentity},
    key::{Key, check_strength},
};
