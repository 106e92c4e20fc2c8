//! The whole running manager, as the root and the servers see it.

mod introspection;

use std::{collections::BTreeMap, ops::Deref, sync::Arc};

use hsm_supervisor::{Inspector, Published};
pub use introspection::RestartError;
use kube::Client;

use super::pool::{Pool, platform::Platform};
use crate::shared::{Cluster, Settings, driver::Turns};

/// Cloning is cheap.
#[derive(Clone)]
pub struct Manager {
    pub cluster: Cluster,
    pub inspector: Inspector,
    /// The pools that are running, by the name of their HSMDevice.
    pub pools: Arc<Published<BTreeMap<Arc<str>, Pool>>>,
    /// Whether this process acts, and has listed all that it watches.
    pub active: Arc<Published<bool>>,
    pub(crate) turns: Arc<Turns>,
    pub(crate) platform: Arc<dyn Platform>,
}

impl Deref for Manager {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl Manager {
    pub fn new(settings: Settings, client: Client, platform: impl Platform) -> Self {
        let (inspector, pools, active, turns) = Default::default();
        Self {
            cluster: Cluster::new(settings, client),
            inspector,
            pools,
            active,
            turns,
            platform: Arc::new(platform),
        }
    }

    pub fn stands_by(&self) -> bool {
        !self.platform.may_act()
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
