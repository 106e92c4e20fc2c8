//! Keeps an HSMSecret in each chosen namespace, for each ClusterHSMSecret. Their own access check applies.

mod actor;
mod plan;

pub use actor::FanOut;
