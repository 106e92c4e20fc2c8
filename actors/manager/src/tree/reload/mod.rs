//! Restarts workloads whose Secrets have changed.

mod actor;
mod ledger;
mod plan;
mod tenant;
mod workload;
mod workloads;

pub use actor::child;
