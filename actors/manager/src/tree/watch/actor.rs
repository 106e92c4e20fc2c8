//! The actor that keeps a cache up to date.

use std::{
    convert::Infallible,
    sync::{Arc, atomic::AtomicUsize},
};

use hsm_supervisor::{Child, Context, Outcome, Worker};

use crate::kube::{Cache, Scope, Source, Watchable, stream};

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
    Child::new(format!("watch/{name}"), move || Watch {
        cache: cache.clone(),
        sources: scope.sources.clone(),
    })
}

struct Watch<K, V> {
    cache: Cache<K, V>,
    sources: Vec<Source>,
}

impl<K: Watchable, V: Send + Sync + 'static> Worker for Watch<K, V> {
    type Message = Infallible;

    async fn start(&mut self, cx: &mut Context) -> Outcome {
        cx.report().healthy("Listing");
        let unlisted = Arc::new(AtomicUsize::new(self.sources.len()));
        for source in self.sources.drain(..) {
            stream::start(self.cache.clone(), source, unlisted.clone(), cx);
        }
        Ok(())
    }
}
