//! Restarts workloads whose Secrets have changed.

mod actor;
mod plan;
mod state;
mod tenant;
mod workload;
mod workloads;

pub use actor::child;
