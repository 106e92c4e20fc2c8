//! A running pool, as the servers see it. Its own children get only the parts that they use.

use std::{collections::BTreeMap, ops::Deref, sync::Arc};

use hsm_crds::{HSMDevice, HSMPool};
use hsm_store::{Serial, Store};
use hsm_supervisor::{Address, Published};
use parking_lot::Mutex;

use super::{
    device::{Handles, Request, TokenReport},
    discovery::Survey,
    state::StateSecret,
};
use crate::shared::{Cluster, PoolObjects, secret_store::SecretStore};

/// The pools that are running, by the name of their HSMDevice.
pub type Pools = Arc<Published<BTreeMap<Arc<str>, Pool>>>;

pub struct Parts {
    /// The HSMDevice's.
    pub name: Arc<str>,
    pub manager: Cluster,
    pub store: Store,
    pub secrets: SecretStore,
    pub survey: Arc<Published<Survey>>,
    /// What each device actor says of its token.
    pub tokens: Arc<Published<BTreeMap<Serial, TokenReport>>>,
    pub(super) state: Arc<StateSecret>,
    pub(super) devices: Mutex<BTreeMap<Serial, Address<Request>>>,
    /// One rotation at a time.
    pub(super) rotating: tokio::sync::Mutex<()>,
    objects: PoolObjects,
}

/// It serves until the pool's actor restarts, so look it up for each use. Cloning is cheap.
#[derive(Clone)]
pub struct Pool(pub(super) Arc<Parts>);

impl Deref for Pool {
    type Target = Parts;

    fn deref(&self) -> &Parts {
        &self.0
    }
}

impl Pool {
    pub(super) fn new(Handles { objects, store, state, survey, tokens, .. }: Handles) -> Self {
        let PoolObjects { name, cluster } = objects.clone();
        let secrets = SecretStore::new(name.clone(), cluster.clone(), store.clone());
        let (devices, rotating) = Default::default();
        Self(Arc::new(Parts {
            name,
            manager: cluster,
            store,
            secrets,
            survey,
            tokens,
            state,
            devices,
            rotating,
            objects,
        }))
    }

    pub fn device(&self) -> Option<Arc<HSMDevice>> {
        self.objects.device()
    }

    pub fn resource(&self) -> Option<Arc<HSMPool>> {
        self.objects.resource()
    }

    /// Whether discovery is complete, and the pool has no such token.
    pub(crate) fn surely_lacks(&self, serial: &str) -> bool {
        !self.tokens.read(|tokens| tokens.contains_key(serial)) && self.survey.read(|survey| survey.complete)
    }
}
