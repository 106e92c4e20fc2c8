//! What runs discovery and the agents: a DaemonSet for each HSMDevice, and a Deployment for each token.
//!
//! [`Manifests`] says what should run, and a pool's `discovery` and `agent` actors make it so. This actor watches it
//! all, and removes the agents that no token accounts for. Under `standalone` they are child processes instead.

mod actor;
mod daemon_set;
mod deployment;
mod flags;
pub(crate) mod go_agents;
mod manifests;
pub(crate) mod observed;
mod platform;
mod pod;
#[cfg(test)]
pub(crate) mod tests;
pub(crate) mod write;

pub(crate) use actor::workloads;
pub(crate) use daemon_set::{DISCOVERY, daemon_set_name};
pub(crate) use deployment::{AGENT, GATE, Placement, agent_names};
pub(crate) use flags::{agent_flags, selectors};
pub(crate) use manifests::label_value;
pub use manifests::{Manifests, PodOptions};
pub(crate) use platform::Offers;
pub use platform::{Local, Platform, Scan, Workloads};
