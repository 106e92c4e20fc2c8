//! A PKCS#11 module that wraps SoftHSM and misbehaves as real tokens do, and the handle with which tests steer it.
//!
//! It is for what a real module cannot give: faults and counts by PKCS#11 call, and a card that is a directory, which
//! pools can find and move. How OpenSC and Yubico's module really behave is tested with `hsm-devices`.
//!
//! The module finds its token directory as SoftHSM does, through `SOFTHSM2_CONF`, and keeps its profile, faults,
//! counts and state in `strict.*` files there. So each token has its own, they outlive processes, and they move
//! with the directory. A directory without them behaves as [`Profile::Plain`].
//!
//! SoftHSM supplies sessions, PIN checks, keys and random numbers. Under [`Profile::Card`], data objects live in
//! card files of our own, a value and a descriptor each, because that is what makes OpenSC's writes non-atomic.

mod card;
mod control;
mod counts;
mod faults;
mod files;
mod module;
mod profile;

pub use card::DataObject;
pub use control::{StrictToken, module_path};
pub use counts::{Call, Counts};
pub use faults::{Effect, Faults};
pub use profile::{Limits, Profile};
