//! What a pool must remember, in a Secret of its own: its members, their PINs and their high-water marks.

mod actor;
pub mod admission;
mod record;
mod secret;
#[cfg(test)]
mod tests;

pub use actor::saver;
pub use record::*;
pub use secret::{StateError, StateSecret, so_pin_key};
