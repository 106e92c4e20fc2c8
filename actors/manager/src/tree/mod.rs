//! The supervision tree. This folder is its root, `manager`, and each folder below is an actor.

mod actor;
pub mod api;
mod capabilities;
pub mod certificates;
mod fan_out;
mod generators;
pub mod lease;
pub mod manager;
pub mod metrics;
mod namespaces;
pub mod pool;
pub mod probes;
mod reload;
mod replica;
mod service;
mod unbound;
mod watch;
pub mod workloads;

pub use actor::root;
pub use manager::{Manager, RestartError};
