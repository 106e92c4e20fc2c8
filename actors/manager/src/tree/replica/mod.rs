//! Copies a Secret from a hub or from another namespace, for each SecretReplica.

mod actor;
mod hub;
mod kubeconfig;
mod plan;
mod source;

pub use actor::Replica;
