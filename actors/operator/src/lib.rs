//! The manager's tree: pools, devices and the resources they serve.
//!
//! Watches fill caches and wake actors; actors do the work. Each HSMDevice has a [`pool`], whose
//! [`device`] actors bring its tokens into one [`catalog`], which the actors of its resources read
//! and write. A [`platform`] finds the tokens and runs their agents, in a cluster or on this machine.

pub mod access;
mod agent;
pub mod capabilities;
pub mod catalog;
pub mod certificates;
pub mod device;
mod fan_out;
mod generator;
mod introspection;
pub mod kubernetes;
pub mod lease;
mod manager;
pub mod metrics;
pub mod platform;
pub mod pool;
mod push;
mod reconcile;
mod reload;
mod replica;
mod root;
mod secret;
mod service;
pub mod signal;
mod target;
mod template;
mod unbound;
pub mod watch;

pub use introspection::RestartError;
pub use manager::{Caches, Manager, Settings, Unbound};
pub use root::root;
pub use template::{SANDBOX_COMMAND, serve_sandbox};
