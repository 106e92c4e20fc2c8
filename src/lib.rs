//! The command lines: flags and wiring, and no policy.

#[cfg(feature = "operator")]
pub mod cli;
mod kubeconfig;
pub mod plugin;
