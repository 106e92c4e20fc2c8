//! One child actor for each resource of a kind.

use std::sync::Arc;

use hsm_supervisor::{Context, Feed};

use super::{Kind, actor::drive, permits::Permits};
use crate::kube::Key;
use crate::shared::Cluster;

pub struct Follower<K> {
    cluster: Cluster,
    prefix: &'static str,
    changed: Feed<Key>,
    reconsiders_all: bool,
    permits: Arc<Permits>,
    kind: std::marker::PhantomData<fn() -> K>,
}

impl<K: Kind> Follower<K> {
    /// The children are named `<prefix>/<key>`, and changes to the resources wake `cx`.
    pub fn new(prefix: &'static str, cluster: &Cluster, cx: &Context) -> Self {
        let (changed, kind) = (K::cache(cluster).feed(cx.waker()), Default::default());
        let heavy = if K::WRITES_TO_TOKENS { &cluster.heavy_pushes } else { &cluster.heavy_passes };
        let permits = Arc::new(Permits::new(heavy.clone()));
        Self { cluster: cluster.clone(), prefix, changed, reconsiders_all: true, permits, kind }
    }

    /// Call this when `wanted` may answer otherwise for a resource that has not changed.
    pub fn reconsider_all(&mut self) {
        self.reconsiders_all = true;
    }

    /// Starts and stops children for the resources that changed. Each life of one begins with `make(handle)`.
    pub async fn follow<H: Clone + Send + Sync + 'static>(
        &mut self,
        cx: &mut Context,
        wanted: impl Fn(&K::Resource) -> bool,
        handle: &H,
        make: fn(&H) -> K,
    ) {
        let (cache, mut keys) = (K::cache(&self.cluster), self.changed.take());
        if std::mem::take(&mut self.reconsiders_all) {
            keys.extend(cache.list().into_iter().map(|(key, _)| key));
        }
        for key in keys {
            let name = format!("{}/{key}", self.prefix);
            if !cache.get(&key).is_some_and(|resource| wanted(&resource)) {
                cx.remove(&name);
            } else if !cx.has_child(&name) {
                let handle = handle.clone();
                cx.spawn(
                    drive(&name, key, &self.cluster, &self.permits, move || make(&handle)).one_of_many(),
                )
                .await;
            }
        }
    }
}
