//! Reads the user's PIN Secret, and again whenever it changes.

mod actor;

pub use actor::{SecretPin, reader};
