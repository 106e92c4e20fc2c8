//! The kubelet's probes of the manager.

mod actor;

pub use actor::child;
