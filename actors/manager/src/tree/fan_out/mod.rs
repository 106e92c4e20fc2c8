//! Keeps an HSMSecret in each chosen namespace, for each ClusterHSMSecret. Their own access check applies.

mod actor;
mod plan;
mod vouch;

pub use actor::FanOut;
pub use vouch::vouches_for;
