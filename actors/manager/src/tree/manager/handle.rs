//! The handle that the binary makes, and gives to the root and the servers.

use std::{ops::Deref, sync::Arc};

use hsm_supervisor::{Inspector, Published};
use kube::Client;

use crate::{
    shared::{Cluster, Settings},
    tree::{
        certificates::Expiries,
        lease::{Candidate, Leadership},
        pool::{Pool, Pools},
        workloads::Platform,
    },
};

/// Cloning is cheap.
#[derive(Clone)]
pub struct Manager {
    pub cluster: Cluster,
    pub inspector: Inspector,
    pub pools: Pools,
    /// Whether this process acts, and has listed all that it watches.
    pub active: Arc<Published<bool>>,
    pub expiries: Expiries,
    pub(crate) platform: Platform,
    pub(crate) leadership: Leadership,
    /// None holds no election.
    pub(crate) candidate: Option<Candidate>,
}

impl Deref for Manager {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl Manager {
    pub fn new(
        settings: Settings,
        client: Client,
        platform: Platform,
        leadership: Leadership,
        candidate: Option<Candidate>,
    ) -> Self {
        let (inspector, pools, active, expiries) = Default::default();
        Self {
            cluster: Cluster::new(settings, client),
            inspector,
            pools,
            active,
            expiries,
            platform,
            leadership,
            candidate,
        }
    }

    /// Once false it stays so: a manager that loses the Lease ends.
    pub fn stands_by(&self) -> bool {
        !self.leadership.is_leader()
            || matches!(&self.platform, Platform::Pods(workloads) if !workloads.is_listed())
    }

    /// It acts, or stands by to.
    pub fn is_ready(&self) -> bool {
        self.active.get() || self.stands_by()
    }

    /// The running pool of that HSMDevice.
    pub fn pool(&self, device: &str) -> Option<Pool> {
        self.pools.read(|pools| pools.get(device).cloned())
    }
}
