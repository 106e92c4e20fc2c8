//! Where tokens are looked for and agents run: the one thing that `manager` and `standalone` do differently.
//!
//! A platform supplies two kinds of child. A pool's `discovery` publishes a [`Survey`]. A device's
//! `agent` reads what its [`Seat`] wants, makes that so, and says how the agent can be reached.

pub mod cluster;
mod flags;
pub mod local;

use std::{collections::BTreeSet, convert::Infallible, sync::Arc};

pub use flags::{agent_flags, selectors};
use hsm_proto::discovery::{FoundToken, Report};
use hsm_supervisor::{Child, Waker};
use tonic::transport::Channel;

use crate::tree::{Manager, pool::Pool};
use hsm_store::Serial;
use hsm_supervisor::Published;

pub trait Platform: Send + Sync + 'static {
    /// The root's first children, which also run on a standby. They wake `root` when `may_act` changes.
    fn services(&self, manager: &Manager, root: Waker) -> Vec<Child<Infallible>>;

    /// Once true it stays so: a platform that loses the right to act ends the process.
    fn may_act(&self) -> bool;

    /// The child `discovery`, which keeps `pool.survey` up to date.
    fn discovery(&self, pool: &Pool) -> Child<Infallible>;

    /// The child `agent` of one device actor.
    fn agent(&self, pool: &Pool, seat: &Arc<Seat>) -> Child<Infallible>;
}

/// What discovery has found for one HSMDevice.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Survey {
    /// Every node has reported or is overdue, so a token that no report names is missing.
    pub complete: bool,
    /// How many nodes should report.
    pub expected: usize,
    pub nodes: Vec<NodeSurvey>,
    /// Tokens that an agent of the Go operator served. They are admitted for that.
    pub inherited: BTreeSet<Serial>,
    /// Why discovery cannot run, and what to do.
    pub problem: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct NodeSurvey {
    pub node: String,
    pub pod: String,
    /// None while the node does not report.
    pub report: Option<Report>,
    /// Why it does not.
    pub error: Option<String>,
    /// The way to its discovery pod, for introspection.
    pub reach: Reach,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Sighting {
    pub node: String,
    pub token: FoundToken,
}

impl Survey {
    pub fn tokens(&self) -> impl Iterator<Item = (&str, &FoundToken)> {
        self.nodes.iter().flat_map(|node| {
            node.report.iter().flat_map(|report| &report.tokens).map(|token| (&*node.node, token))
        })
    }

    pub fn sightings(&self, serial: &str) -> Vec<Sighting> {
        let own = self.tokens().filter(|(_, token)| token.serial == serial);
        own.map(|(node, token)| Sighting { node: node.into(), token: token.clone() }).collect()
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub enum Wanted {
    /// Start nothing and remove nothing, and reach the agent if there is one.
    #[default]
    AsItIs,
    At(Sighting),
    Gone,
}

#[derive(Debug, Clone, Default)]
pub enum Reach {
    /// There is no agent, or it is on its way.
    #[default]
    NotYet,
    /// Why it does not start, and what to do.
    Failing(String),
    /// Publishing another `Arc` makes the device actor connect anew.
    At(Arc<Channel>),
}

impl PartialEq for Reach {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::NotYet, Self::NotYet) => true,
            (Self::Failing(own), Self::Failing(other)) => own == other,
            (Self::At(own), Self::At(other)) => Arc::ptr_eq(own, other),
            _ => false,
        }
    }
}

/// Between one device actor and its `agent` child.
pub struct Seat {
    pub serial: Serial,
    pub wanted: Published<Wanted>,
    pub reach: Published<Reach>,
}
