//! Gives each ClusterGenerator a status.

mod actor;

pub use actor::Generator;
