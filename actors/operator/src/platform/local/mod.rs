//! `standalone`'s platform: discovery in this process, and agents as its children.

mod agent;
mod discovery;

use std::{convert::Infallible, path::PathBuf, sync::Arc};

use hsm_proto::discovery::{Report, Selectors};
use hsm_supervisor::Child;

use super::{Platform, Seat};
use crate::pool::Pool;

/// Looks at this machine once. It may block.
pub type Scan = Box<dyn FnMut() -> Report + Send>;

#[derive(Clone)]
pub struct Local {
    /// What to call this machine.
    pub node: String,
    pub scanner: fn(Selectors, &str) -> Scan,
    /// The binary that has the `agent` mode, and flags for every agent.
    pub program: PathBuf,
    pub flags: Vec<String>,
}

impl Platform for Local {
    fn discovery(&self, pool: &Pool) -> Child<Infallible> {
        discovery::discovery(self, pool)
    }

    fn agent(&self, pool: &Pool, seat: &Arc<Seat>) -> Child<Infallible> {
        agent::agent(self, pool, seat)
    }
}
