//! The actor that keeps a cache up to date.

use std::{
    convert::Infallible,
    sync::{Arc, atomic::AtomicUsize},
};

use hsm_supervisor::Child;

use crate::kube::{Cache, Scope, Watchable, stream};

/// The child `watch/<plural>`.
pub fn watch<K: Watchable, V: Send + Sync + 'static>(
    cache: &Cache<K, V>,
    scope: Scope<K>,
) -> Child<Infallible> {
    watch_as(&K::plural(&()), cache, scope)
}

/// The child `watch/<name>`.
pub fn watch_as<K: Watchable, V: Send + Sync + 'static>(
    name: &str,
    cache: &Cache<K, V>,
    scope: Scope<K>,
) -> Child<Infallible> {
    let cache = cache.clone();
    Child::from_fn(&format!("watch/{name}"), move |cx| {
        cx.report().healthy("Listing");
        let unlisted = Arc::new(AtomicUsize::new(scope.sources.len()));
        for source in &scope.sources {
            stream::start(cache.clone(), source.clone(), unlisted.clone(), cx);
        }
        Ok(())
    })
}
