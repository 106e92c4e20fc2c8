//! The manager's tree: pools, devices and the resources they serve.

pub mod access;
pub mod target;
pub mod template;
