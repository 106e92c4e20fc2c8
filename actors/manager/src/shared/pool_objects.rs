//! The two objects that describe a pool.

use std::{sync::Arc, time::Duration};

use hsm_crds::{DEFAULT_GRACE_PERIOD, HSMDevice, HSMPool, names::pool_name};
use hsm_supervisor::{Subscription, Waker};

use super::Cluster;

/// Finds one pool's HSMDevice and HSMPool in the caches. Cloning is cheap.
#[derive(Clone)]
pub struct PoolObjects {
    /// The HSMDevice's.
    pub name: Arc<str>,
    pub cluster: Cluster,
}

impl PoolObjects {
    /// None once it has been deleted.
    pub fn device(&self) -> Option<Arc<HSMDevice>> {
        self.cluster.device(&self.name)
    }

    /// None as soon as its deletion has begun.
    pub fn live_device(&self) -> Option<Arc<HSMDevice>> {
        self.device().filter(|device| device.metadata.deletion_timestamp.is_none())
    }

    /// None until it has been created.
    pub fn resource(&self) -> Option<Arc<HSMPool>> {
        self.cluster.caches.pools.get(&self.cluster.home_key(&pool_name(&self.name)))
    }

    /// The default while the HSMPool is missing, or its own does not parse.
    pub fn grace(&self) -> Duration {
        self.resource().and_then(|pool| pool.spec.grace().ok()).unwrap_or(DEFAULT_GRACE_PERIOD)
    }

    pub fn subscribe_device(&self, waker: Waker) -> Subscription {
        self.cluster.caches.devices.subscribe(self.cluster.home_key(&self.name), waker)
    }

    pub fn subscribe_resource(&self, waker: Waker) -> Subscription {
        self.cluster.caches.pools.subscribe(self.cluster.home_key(&pool_name(&self.name)), waker)
    }
}
