//! `standalone`'s platform: discovery in this process, and agents as its children.

mod agent;
mod discovery;

use std::{
    convert::Infallible,
    path::PathBuf,
    sync::{Arc, OnceLock},
};

use hsm_proto::discovery::{Report, Selectors};
use hsm_supervisor::{Child, Waker};
use kube::{Api, Client};

use super::{Platform, Seat};
use crate::tree::{
    Manager,
    lease::{Candidate, Leadership, lease},
    pool::Pool,
};
use hsm_supervisor::Subscription;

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
    /// None for a process that has no rivals.
    pub election: Option<Arc<Election>>,
}

pub struct Election {
    /// The Lease has a client of its own, so that nothing else can delay it.
    client: Client,
    candidate: Candidate,
    leadership: Leadership,
    wakes_root: OnceLock<Subscription>,
}

impl Election {
    pub fn new(client: Client, candidate: Candidate, leadership: Leadership) -> Arc<Self> {
        Arc::new(Self { client, candidate, leadership, wakes_root: OnceLock::new() })
    }
}

impl Platform for Local {
    fn services(&self, manager: &Manager, root: Waker) -> Vec<Child<Infallible>> {
        let Some(election) = &self.election else { return Vec::new() };
        election.wakes_root.get_or_init(|| election.leadership.subscribe(root));
        let leases = Api::namespaced(election.client.clone(), &manager.settings.namespace);
        vec![lease(leases, election.candidate.clone(), election.leadership.clone())]
    }

    fn may_act(&self) -> bool {
        self.election.as_ref().is_none_or(|election| election.leadership.is_leader())
    }

    fn discovery(&self, pool: &Pool) -> Child<Infallible> {
        discovery::discovery(self, pool)
    }

    fn agent(&self, pool: &Pool, seat: &Arc<Seat>) -> Child<Infallible> {
        agent::agent(self, pool, seat)
    }
}
