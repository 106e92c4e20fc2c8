//! A pool's secrets as a namespace may use them, for every kind and route.

mod consumers;
mod write;

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

pub use consumers::Consumer;
use hsm_crds::HSMDevice;
use hsm_proto::{Record, SecretPath};
use hsm_store::{Store, StoreError};
use parking_lot::Mutex;
pub use write::{Author, Edited, PREDECESSOR_NOT_KEPT, Precondition, WriteError};

use super::access::{self, Denied, Subject, Verb, WriteLimiter};
use super::{Cluster, driver::Inputs, heavy, keyring::SharedKeyring};
use crate::kube::{Footprint, Key};

/// It gives no access to a PIN or to a single token. Cloning is cheap.
#[derive(Clone)]
pub struct SecretStore {
    /// The HSMDevice's name.
    pub name: Arc<str>,
    pub cluster: Cluster,
    pub store: Store,
    pub(crate) keyring: SharedKeyring,
    limiter: WriteLimiter,
    /// One for each path that is being edited.
    locks: Arc<Mutex<HashMap<SecretPath, Weak<tokio::sync::Mutex<()>>>>>,
}

impl SecretStore {
    pub(crate) fn new(name: Arc<str>, cluster: Cluster, store: Store, keyring: SharedKeyring) -> Self {
        Self { name, cluster, store, keyring, limiter: WriteLimiter::default(), locks: Arc::default() }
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

    /// Reads a record, and has the pass start again with a heavy permit if it is large.
    pub(crate) async fn read_in_pass(&self, path: &SecretPath) -> Result<Option<Record>, StoreError> {
        heavy::declare(self.store.bytes_at(path) as usize).await;
        let record = self.store.read(path).await?;
        let entries = record.iter().filter_map(Record::content).flat_map(|content| &content.data);
        heavy::declare(Footprint::of_entries(entries.map(|(key, value)| (key.as_str().len(), value.len()))))
            .await;
        Ok(record)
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
