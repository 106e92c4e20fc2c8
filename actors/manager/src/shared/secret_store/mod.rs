//! A pool's secrets as a namespace may use them, for every kind and route.

mod consumers;
mod write;

use std::{
    collections::HashMap,
    ops::Deref,
    sync::{Arc, Weak},
};

pub use consumers::Consumer;
use hsm_crds::HSMDevice;
use hsm_proto::SecretPath;
use hsm_store::Store;
use parking_lot::Mutex;
pub use write::{Author, Edited, Precondition, WriteError};

use super::access::{self, Denied, Subject, Verb, WriteLimiter};
use super::{Cluster, driver::Inputs};
use crate::kube::Key;

pub struct Parts {
    /// The HSMDevice's.
    pub name: Arc<str>,
    pub cluster: Cluster,
    pub store: Store,
    limiter: WriteLimiter,
    /// Of the paths that are being edited.
    locks: Mutex<HashMap<SecretPath, Weak<tokio::sync::Mutex<()>>>>,
}

/// It reaches no PIN and no token. Cloning is cheap.
#[derive(Clone)]
pub struct SecretStore(Arc<Parts>);

impl Deref for SecretStore {
    type Target = Parts;

    fn deref(&self) -> &Parts {
        &self.0
    }
}

impl SecretStore {
    pub fn new(name: Arc<str>, cluster: Cluster, store: Store) -> Self {
        Self(Arc::new(Parts {
            name,
            cluster,
            store,
            limiter: WriteLimiter::default(),
            locks: Mutex::default(),
        }))
    }

    /// None once it has been deleted.
    pub fn device(&self) -> Option<Arc<HSMDevice>> {
        self.cluster.device(&self.name)
    }

    /// Wakes the actor when what `namespace` may do can have changed.
    pub(crate) fn observe_access(&self, namespace: &str, inputs: &mut Inputs) {
        inputs.watch(&self.cluster.caches.namespaces, &Key::new("", namespace));
        inputs.watch(&self.cluster.caches.devices, &self.cluster.home_key(&self.name));
    }

    /// Runs access checks on behalf of `namespace`.
    pub(crate) fn as_namespace<T>(&self, namespace: &str, act: impl FnOnce(Subject) -> T) -> T {
        let object = self.cluster.caches.namespaces.get(&Key::new("", namespace));
        act(Subject { namespace, labels: object.as_ref().and_then(|object| object.metadata.labels.as_ref()) })
    }

    pub fn may(
        &self,
        device: &HSMDevice,
        namespace: &str,
        verb: Verb,
        path: &SecretPath,
    ) -> Result<(), Denied> {
        self.as_namespace(namespace, |subject| access::check(device, subject, verb, path))
    }
}
