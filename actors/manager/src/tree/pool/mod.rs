//! One HSMDevice's tokens, the store that they hold, and the resources that use it.

mod actor;
mod admin;
pub(crate) mod admission;
mod catalog;
pub mod device;
mod pin;
pub mod platform;
pub(crate) mod push;
mod residents;
mod rotation;
pub(crate) mod secret;
pub(crate) mod state;
pub(crate) mod status;

use std::{collections::BTreeMap, ops::Deref, sync::Arc};

pub(crate) use actor::pool;
pub use admin::{Approval, Migration};
use hsm_crds::{HSMDevice, HSMPool, names::pool_name};
use hsm_supervisor::{Address, Waker};
use parking_lot::Mutex;
pub(crate) use pin::SecretPin;
pub use rotation::PinChange;

use crate::{
    shared::secret_store::SecretStore,
    tree::{
        Manager,
        pool::{
            device::{Request, TokenReport},
            platform::Survey,
        },
    },
};
use hsm_store::{Serial, Store};
use hsm_supervisor::{Published, Subscription};

pub struct Parts {
    /// The HSMDevice's.
    pub name: Arc<str>,
    pub manager: Manager,
    pub store: Store,
    pub secrets: SecretStore,
    pub survey: Published<Survey>,
    /// What each device actor says of its token.
    pub tokens: Published<BTreeMap<Serial, TokenReport>>,
    pub(crate) ledger: state::Ledger,
    pub(crate) secret_pin: Published<SecretPin>,
    pub(crate) devices: Mutex<BTreeMap<Serial, Address<Request>>>,
    /// One rotation at a time.
    rotating: tokio::sync::Mutex<()>,
}

/// A running pool. It serves until its actor restarts, so look it up for each use. Cloning is cheap.
#[derive(Clone)]
pub struct Pool(Arc<Parts>);

impl Deref for Pool {
    type Target = Parts;

    fn deref(&self) -> &Parts {
        &self.0
    }
}

impl Pool {
    /// None once it has been deleted.
    pub fn device(&self) -> Option<Arc<HSMDevice>> {
        self.manager.device(&self.name)
    }

    /// None until it has been created.
    pub fn resource(&self) -> Option<Arc<HSMPool>> {
        self.manager.caches.pools.get(&self.manager.home_key(&pool_name(&self.name)))
    }

    pub fn subscribe_device(&self, waker: Waker) -> Subscription {
        self.manager.caches.devices.subscribe(self.manager.home_key(&self.name), waker)
    }

    pub fn subscribe_resource(&self, waker: Waker) -> Subscription {
        self.manager.caches.pools.subscribe(self.manager.home_key(&pool_name(&self.name)), waker)
    }

    /// Whether this serial's admission is safe in the pool's own Secret.
    pub fn has_saved_admission(&self, serial: &str) -> bool {
        self.ledger.was_saved_with(serial)
    }
}
