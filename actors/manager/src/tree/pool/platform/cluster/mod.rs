//! `manager`'s platform: discovery as a DaemonSet, and each agent as a Deployment.
//!
//! [`workloads`] says what should run. [`discovery`] and [`agent`] make it so and dial the pods, and
//! [`sweeper`] watches it all and removes what nothing accounts for.

mod agent;
mod discovery;
mod observed;
mod reports;
mod sweeper;
mod workloads;
mod write;

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    sync::Arc,
    time::Duration,
};

use hsm_supervisor::{Child, Waker};
use k8s_openapi::api::{
    apps::v1::{DaemonSet, Deployment},
    core::v1::Pod,
};
use kube::{Api, Client};

use self::observed::PodView;
pub use self::workloads::{PodOptions, Workloads};
use super::{Platform, Seat};
use crate::{
    kube::Cache,
    tree::{
        Manager,
        certificates::Certificates,
        lease::{Candidate, Leadership, lease},
        pool::Pool,
    },
};
use hsm_supervisor::Published;

pub struct ClusterSettings {
    pub workloads: Workloads,
    pub certificates: Arc<Certificates>,
    pub leadership: Leadership,
    /// None holds no election. The Lease has a client of its own, so that nothing else can delay it.
    pub election: Option<(Client, Candidate)>,
    /// When to remove an agent that no token accounts for; none means twice the grace period.
    pub absence_timeout: Option<Duration>,
}

/// The serials that each node can give to a pod, for the nodes whose discovery is up to date and reporting.
type Offers = BTreeMap<String, BTreeSet<String>>;

struct Shared {
    settings: ClusterSettings,
    daemon_sets: Cache<DaemonSet>,
    deployments: Cache<Deployment>,
    pods: Cache<Pod, PodView>,
    /// By HSMDevice.
    offers: Published<BTreeMap<Arc<str>, Offers>>,
}

impl Shared {
    fn is_listed(&self) -> bool {
        self.daemon_sets.is_listed() && self.deployments.is_listed() && self.pods.is_listed()
    }

    fn pods_of(&self, device: &str) -> Vec<Arc<PodView>> {
        let label = workloads::label_value(device);
        self.pods.list().into_iter().map(|(_, pod)| pod).filter(|pod| pod.device == label).collect()
    }
}

pub struct Cluster(Arc<Shared>);

impl Cluster {
    pub fn new(settings: ClusterSettings) -> Self {
        Self(Arc::new(Shared {
            settings,
            daemon_sets: Cache::default(),
            deployments: Cache::default(),
            pods: Cache::projecting(PodView::of),
            offers: Published::default(),
        }))
    }
}

impl Platform for Cluster {
    fn services(&self, manager: &Manager, root: Waker) -> Vec<Child<Infallible>> {
        let ClusterSettings { certificates, leadership, election, .. } = &self.0.settings;
        let namespace = &manager.settings.namespace;
        let election = election.clone().map(|(client, candidate)| {
            lease(Api::namespaced(client, namespace), candidate, leadership.clone())
        });
        let certificates = certificates.clone().child(&manager.client, namespace, leadership.clone());
        election.into_iter().chain([certificates, sweeper::sweeper(&self.0, manager, root)]).collect()
    }

    fn may_act(&self) -> bool {
        self.0.settings.leadership.is_leader() && self.0.is_listed()
    }

    fn discovery(&self, pool: &Pool) -> Child<Infallible> {
        discovery::discovery(&self.0, pool)
    }

    fn agent(&self, pool: &Pool, seat: &Arc<Seat>) -> Child<Infallible> {
        agent::agent(&self.0, pool, seat)
    }
}
