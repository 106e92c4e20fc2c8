//! One child actor for each object of a kind.

use hsm_supervisor::{Child, Context};
use kube::Resource;

use crate::kube::{Cache, Key};
use hsm_supervisor::Feed;

pub struct Follower<K, V = K> {
    cache: Cache<K, V>,
    feed: Feed<Key>,
    prefix: &'static str,
    everything: bool,
}

impl<K: Resource, V> Follower<K, V> {
    /// The children are named `<prefix>/<key>`, and changes to the cache wake `cx`.
    pub fn new(prefix: &'static str, cache: &Cache<K, V>, cx: &Context) -> Self {
        Self { cache: cache.clone(), feed: cache.feed(cx.waker()), prefix, everything: true }
    }

    /// Call this when `wanted` may answer otherwise for an object that has not changed.
    pub fn reconsider_all(&mut self) {
        self.everything = true;
    }

    /// Starts and stops children for the objects that changed. `make` gets the child's name. A
    /// child finds its object in the cache, where it may be gone, or replaced by a namesake.
    pub async fn follow<M: Send + 'static>(
        &mut self,
        cx: &mut Context,
        wanted: impl Fn(&V) -> bool,
        make: impl Fn(&str, Key) -> Child<M>,
    ) {
        let mut keys = self.feed.take();
        if std::mem::take(&mut self.everything) {
            keys.extend(self.cache.list().into_iter().map(|(key, _)| key));
        }
        for key in keys {
            let name = format!("{}/{key}", self.prefix);
            if !self.cache.get(&key).is_some_and(|object| wanted(&object)) {
                cx.remove(&name);
            } else if !cx.has_child(&name) {
                cx.spawn(make(&name, key).one_of_many()).await;
            }
        }
    }
}
