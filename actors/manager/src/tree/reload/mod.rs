//! Restarts workloads whose Secrets or ConfigMaps have changed.

mod actor;
mod plan;
mod progress;
mod sources;
mod state;
mod tenant;
mod turns;
mod workload;
mod workloads;

pub use actor::child;
