//! A running pool, as the servers see it. Its own children get only the parts that they use.

use std::{collections::BTreeMap, ops::Deref, sync::Arc};

use hsm_store::Serial;
use hsm_supervisor::{Address, Published};
use parking_lot::Mutex;

use super::device::{Handles, Request};
use crate::shared::secret_store::SecretStore;

/// The pools that are running, by the name of their HSMDevice.
pub type Pools = Arc<Published<BTreeMap<Arc<str>, Pool>>>;

/// It serves until the pool's actor restarts, so look it up for each use. Cloning is cheap.
#[derive(Clone)]
pub struct Pool {
    handles: Handles,
    pub secrets: SecretStore,
    pub(crate) expiries: Arc<super::expiries::Expiries>,
    pub(super) devices: Arc<Mutex<BTreeMap<Serial, Address<Request>>>>,
    /// One rotation at a time.
    pub(super) rotating: Arc<tokio::sync::Mutex<()>>,
    /// And one change of the sealing keys.
    pub(super) changing_keys: Arc<tokio::sync::Mutex<()>>,
}

impl Deref for Pool {
    type Target = Handles;

    fn deref(&self) -> &Handles {
        &self.handles
    }
}

impl Pool {
    pub(super) fn new(handles: Handles) -> Self {
        let secrets = SecretStore::new(
            handles.name.clone(),
            handles.cluster.clone(),
            handles.store.clone(),
            handles.keyring.clone(),
        );
        Self {
            handles,
            secrets,
            expiries: Arc::default(),
            devices: Arc::default(),
            rotating: Arc::default(),
            changing_keys: Arc::default(),
        }
    }

    /// Whether discovery is complete, and the pool has no such token.
    pub(crate) fn surely_lacks(&self, serial: &str) -> bool {
        !self.tokens.read(|tokens| tokens.contains_key(serial)) && self.survey.read(|survey| survey.complete)
    }
}
