//! What a token is to the rest of the agent, be it behind PKCS#11 or a TPM. Every call here blocks.

mod calls;
mod claim;
mod description;
mod origin;
mod rejections;

use hsm_proto::{Origin, Pin, TokenId, Value};

pub use self::{
    calls::Calls,
    description::{Description, Identity, Tries},
    origin::Writer,
    rejections::{LoginError, Rejections},
};
pub(crate) use self::{
    claim::Claim,
    origin::{CreationStamp, machine_id},
};
use crate::{
    error::TokenError,
    store::{Medium, Settings},
};

/// A token that was found and claimed. It is a [`Medium`] once it is logged in to.
pub trait Token: Medium {
    fn description(&self) -> Description;

    fn settings(&self) -> Settings;

    /// The PIN that we are logged in with.
    fn pin(&self) -> Option<&Pin>;

    /// Tries `pin` once, and lists the objects.
    fn log_in(&mut self, pin: &Pin, final_try: FinalTry) -> Result<(), TokenError>;

    /// After an error that needs a reset, either PIN may be the token's.
    fn change_pin(&mut self, new: &Pin) -> Result<(), TokenError>;

    /// The probe for a token that is not logged in to.
    fn check_present(&mut self) -> Result<(), TokenError>;

    fn random(&self, length: usize) -> Result<Value, TokenError>;

    /// The origin of the writes that `writer` begins here. It stays the same for as long as it can, since
    /// each origin takes room in every later commit.
    fn origin(&self, token_id: TokenId, writer: Writer) -> Origin;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FinalTry {
    Refuse,
    /// A person asked for the last try to be spent.
    Spend,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Initiative {
    Person,
    /// A person who gave no SO PIN, so that ours is new and cannot be the token's.
    PersonWithoutSoPin,
    /// `pkcs11.autoProvision`. It never leads to `C_InitToken`: a SoftHSM whose disk is not mounted looks blank.
    Automatic,
}
