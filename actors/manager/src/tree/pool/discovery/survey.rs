//! What discovery tells the rest of the pool.

use std::{collections::BTreeSet, sync::Arc};

use hsm_proto::discovery::{FoundToken, Report};
use hsm_store::Serial;
use tonic::transport::Channel;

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
pub struct Location {
    pub node: String,
    pub token: FoundToken,
}

impl Survey {
    /// How many nodes do report.
    pub fn reporting(&self) -> usize {
        self.nodes.iter().filter(|node| node.report.is_some()).count()
    }

    pub fn tokens(&self) -> impl Iterator<Item = (&str, &FoundToken)> {
        self.nodes.iter().flat_map(|node| {
            node.report.iter().flat_map(|report| &report.tokens).map(|token| (&*node.node, token))
        })
    }

    pub fn locations(&self, serial: &str) -> Vec<Location> {
        let own = self.tokens().filter(|(_, token)| token.serial == serial);
        own.map(|(node, token)| Location { node: node.into(), token: token.clone() }).collect()
    }
}

/// The way to an agent, or to a discovery pod.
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
