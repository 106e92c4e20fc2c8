//! The command lines, the REST API and the web console: wiring, and no policy.

#[cfg(feature = "operator")]
pub mod api;
pub mod backup;
#[cfg(feature = "operator")]
pub mod cli;
pub mod import;
pub mod plugin;
pub mod rest;
#[cfg(feature = "operator")]
mod web;
