//! Where discovery and the agents run: the one thing that `manager` and `standalone` do differently.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use hsm_proto::discovery::{Report, Selectors};
use hsm_supervisor::Published;
use k8s_openapi::api::{
    apps::v1::{DaemonSet, Deployment},
    core::v1::Pod,
};

use super::{Manifests, label_value, observed::PodView};
use crate::{kube::Cache, tree::certificates::Certificates};

#[derive(Clone)]
pub enum Platform {
    Pods(Arc<Workloads>),
    /// Discovery runs in this process, and agents as its children.
    Processes(Arc<Local>),
}

/// Looks at this machine once. It may block.
pub type Scan = Box<dyn FnMut() -> Report + Send>;

pub struct Local {
    /// What to call this machine.
    pub node: String,
    pub scanner: fn(Selectors, &str) -> Scan,
    /// The binary that has the `agent` mode, and flags for every agent.
    pub program: PathBuf,
    pub flags: Vec<String>,
}

/// The serials that each node can give to a pod, for the nodes whose discovery is up to date and reporting.
pub type Offers = BTreeMap<String, BTreeSet<String>>;

/// How to make our pods, and what exists of them.
pub struct Workloads {
    pub(crate) manifests: Manifests,
    pub(crate) certificates: Arc<Certificates>,
    /// When to remove an agent that no token accounts for; none means twice the grace period.
    pub(super) absence_timeout: Option<Duration>,
    pub(crate) daemon_sets: Cache<DaemonSet>,
    pub(crate) deployments: Cache<Deployment>,
    pub(crate) pods: Cache<Pod, PodView>,
    /// By HSMDevice.
    pub(crate) offers: Published<BTreeMap<Arc<str>, Offers>>,
}

impl Workloads {
    pub fn new(
        manifests: Manifests,
        certificates: Arc<Certificates>,
        absence_timeout: Option<Duration>,
    ) -> Self {
        Self {
            manifests,
            certificates,
            absence_timeout,
            daemon_sets: Cache::default(),
            deployments: Cache::default(),
            pods: Cache::projecting(PodView::of),
            offers: Published::default(),
        }
    }

    pub(crate) fn is_listed(&self) -> bool {
        self.daemon_sets.is_listed() && self.deployments.is_listed() && self.pods.is_listed()
    }

    pub(crate) fn pods_of(&self, device: &str) -> Vec<Arc<PodView>> {
        let label = label_value(device);
        self.pods.list().into_iter().map(|(_, pod)| pod).filter(|pod| pod.device == label).collect()
    }
}
