//! A token behind its PKCS#11 module, through cryptoki. Every call here blocks.

mod blank;
mod card;
mod claim;
mod configuration;
mod keys;
mod library;
mod objects;
pub mod opensc;
pub(crate) mod profile;
mod provision;
mod search;
mod select;
pub mod softhsm;
mod token;
pub mod yubihsm;

pub use hsm_proto::Profile;

pub use self::{library::Library, profile::MIN_PAGE_SIZE};
pub(crate) use self::{provision::provision, select::TokenDescription, token::Token};
