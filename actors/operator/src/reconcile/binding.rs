//! A namespace's standing with a pool.

use hsm_supervisor::Context;

use crate::access::Subject;
use crate::pool::Pool;
use crate::signal::Subscription;
use crate::watch::Key;

impl Pool {
    /// Wakes the actor when what `namespace` may do can have changed.
    pub(crate) fn subscribe_access(&self, namespace: &str, cx: &Context) -> Vec<Subscription> {
        let labels = self.manager.caches.namespaces.subscribe(Key::new("", namespace), cx.waker());
        vec![labels, self.subscribe_device(cx.waker())]
    }

    /// Runs an access check on behalf of `namespace`.
    pub fn as_namespace<T>(&self, namespace: &str, act: impl FnOnce(Subject) -> T) -> T {
        let object = self.manager.caches.namespaces.get(&Key::new("", namespace));
        act(Subject { namespace, labels: object.as_ref().and_then(|object| object.metadata.labels.as_ref()) })
    }
}
