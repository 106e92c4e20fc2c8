//! Restarts workloads whose Secrets have changed.

mod actor;
mod plan;
mod progress;
mod state;
mod tenant;
mod turns;
mod workload;
mod workloads;

pub use actor::child;
