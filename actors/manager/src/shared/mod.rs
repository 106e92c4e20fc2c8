//! What several actors need. None of it is an actor.

pub mod access;
mod cluster;
pub mod driver;
pub mod fair;
pub mod generator;
pub mod heavy;
pub mod keyring;
pub mod listener;
pub mod metrics;
pub mod ownership;
pub mod pace;
pub mod pod_uses;
mod pool_objects;
pub mod problem;
pub mod rate;
pub mod secret_store;
pub mod secret_writer;
mod settings;

pub use cluster::{Cluster, Unbound};
pub use pool_objects::PoolObjects;
pub use settings::{Capabilities, HubServer, IpNet, ReloadSettings, Settings};
