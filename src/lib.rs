//! The command lines: flags and wiring, and no policy.

#[cfg(feature = "operator")]
pub mod cli;
pub mod plugin;
