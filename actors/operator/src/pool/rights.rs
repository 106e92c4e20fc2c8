//! What a namespace may do with a pool, for every kind and route.

use std::time::Instant;

use hsm_crds::HSMDevice;
use hsm_proto::{Content, SecretPath};
use hsm_supervisor::Context;

use super::Pool;
use crate::{
    access::{self, Denied, Growth, LimitExceeded, Reservation, Subject, Verb},
    signal::Subscription,
    watch::Key,
};

impl Pool {
    /// Wakes the actor when what `namespace` may do can have changed.
    pub(crate) fn subscribe_access(&self, namespace: &str, cx: &Context) -> Vec<Subscription> {
        let labels = self.manager.caches.namespaces.subscribe(Key::new("", namespace), cx.waker());
        vec![labels, self.subscribe_device(cx.waker())]
    }

    /// Runs access checks on behalf of `namespace`.
    pub(crate) fn as_namespace<T>(&self, namespace: &str, act: impl FnOnce(Subject) -> T) -> T {
        let object = self.manager.caches.namespaces.get(&Key::new("", namespace));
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

    /// Counts a write, or without `content` a deletion, against the namespace's quota and rate.
    pub fn admit(
        &self,
        device: &HSMDevice,
        namespace: &str,
        path: &SecretPath,
        content: Option<&Content>,
    ) -> Result<Reservation, LimitExceeded> {
        let size = content.map_or(0, |content| (content.stored_bytes() + path.as_str().len()) as u64);
        let added = size.saturating_sub(self.store.bytes_at(path));
        let growth = if added > 0 && path.namespace() == Some(namespace) {
            let used = self.store.bytes_under(&format!("ns/{namespace}"));
            Growth { used, added, capacity: self.store.capacity() }
        } else {
            Growth::default()
        };
        self.limiter.admit(device, namespace, growth, Instant::now())
    }
}
