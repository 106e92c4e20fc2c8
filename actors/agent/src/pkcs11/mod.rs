//! The one way to a token: its PKCS#11 module, through cryptoki. Every call here blocks.

mod blank;
mod card;
mod claim;
mod configuration;
mod keys;
mod library;
mod objects;
pub mod opensc;
mod origin;
pub(crate) mod profile;
mod provision;
mod rejections;
mod search;
mod select;
pub mod softhsm;
mod token;
pub mod yubihsm;

pub use hsm_proto::Profile;

pub use self::{
    library::{Calls, Library},
    origin::Writer,
    profile::MIN_PAGE_SIZE,
    provision::{Initiative, provision},
    rejections::{LoginError, Rejections},
    select::{Identity, TokenDescription, Tries},
    token::{FinalTry, Token},
};
