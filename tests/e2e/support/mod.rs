//! What the tests share: the harness, and helpers that only these tests need.

mod leaks;
mod objects;

pub use hsm_harness::{
    Caller, EVERY_VERB, Fixture, Reply, Run, VALUES, endless_template, http_client, route_of,
};

pub use self::{leaks::*, objects::*};

pub const PLUGIN: &str = env!("CARGO_BIN_EXE_kubectl-hsm");
