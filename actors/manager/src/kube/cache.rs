//! The objects of one kind, as last seen.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
};

use hsm_supervisor::Waker;
use kube::{Resource, core::ObjectMeta};
use parking_lot::RwLock;

use hsm_supervisor::{Feed, Signal, Subscription};

/// An object's namespace, empty if it has none, and name.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub namespace: Arc<str>,
    pub name: Arc<str>,
}

impl Key {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    pub fn of(object: &impl Resource) -> Self {
        Self::named_in(object.meta())
    }

    pub(super) fn named_in(ObjectMeta { namespace, name, .. }: &ObjectMeta) -> Self {
        Self::new(namespace.as_deref().unwrap_or_default(), name.as_deref().unwrap_or_default())
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.namespace {
            "" => f.write_str(&self.name),
            namespace => write!(f, "{namespace}/{}", self.name),
        }
    }
}

/// The API server's resourceVersions of one kind are rising numbers.
pub fn revision(metadata: &ObjectMeta) -> u64 {
    metadata.resource_version.as_deref().and_then(|text| text.parse().ok()).unwrap_or(0)
}

struct Objects<V> {
    by_key: BTreeMap<Key, (u64, Arc<V>)>,
    /// How far each stream has come, by its namespace; the empty one is the whole cluster's.
    reached: BTreeMap<Arc<str>, u64>,
    failing: BTreeSet<Arc<str>>,
}

struct Inner<K, V> {
    objects: RwLock<Objects<V>>,
    project: fn(K) -> V,
    signal: Signal<Key>,
    listed: tokio::sync::watch::Sender<bool>,
}

/// Keeps of each `K` only the `V` that its projection makes.
pub struct Cache<K, V = K>(Arc<Inner<K, V>>);

impl<K, V> Clone for Cache<K, V> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K: Resource + Clone> Default for Cache<K> {
    fn default() -> Self {
        Self::projecting(super::trim::object)
    }
}

impl<K: Resource, V> Cache<K, V> {
    pub fn projecting(project: fn(K) -> V) -> Self {
        let objects = Objects { by_key: BTreeMap::new(), reached: BTreeMap::new(), failing: BTreeSet::new() };
        let listed = tokio::sync::watch::Sender::new(false);
        Self(Arc::new(Inner { objects: RwLock::new(objects), project, signal: Signal::default(), listed }))
    }

    pub fn get(&self, key: &Key) -> Option<Arc<V>> {
        self.0.objects.read().by_key.get(key).map(|(_, object)| object.clone())
    }

    pub fn get_with_revision(&self, key: &Key) -> Option<(u64, Arc<V>)> {
        self.0.objects.read().by_key.get(key).cloned()
    }

    /// Tells this cache from the others.
    pub fn id(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    pub fn list(&self) -> Vec<(Key, Arc<V>)> {
        self.0.objects.read().by_key.iter().map(|(key, (_, object))| (key.clone(), object.clone())).collect()
    }

    /// Like [`list`](Self::list), but copies only what is wanted.
    pub fn matching(&self, wanted: impl Fn(&V) -> bool) -> Vec<(Key, Arc<V>)> {
        let objects = self.0.objects.read();
        let found = objects.by_key.iter().filter(|(_, (_, object))| wanted(object));
        found.map(|(key, (_, object))| (key.clone(), object.clone())).collect()
    }

    pub fn list_in(&self, namespace: &str) -> Vec<(Key, Arc<V>)> {
        let objects = self.0.objects.read();
        let from_there = objects.by_key.range(Key::new(namespace, "")..);
        (from_there.take_while(|(key, _)| &*key.namespace == namespace))
            .map(|(key, (_, object))| (key.clone(), object.clone()))
            .collect()
    }

    /// Until then, a missing object may well exist.
    pub fn is_listed(&self) -> bool {
        *self.0.listed.borrow()
    }

    pub async fn listed(&self) {
        // The sender is ours, so the channel cannot close.
        let _ = self.0.listed.subscribe().wait_for(|listed| *listed).await;
    }

    /// Whether what it holds of that namespace may be from before an outage, and so from before an etcd restore.
    pub fn is_stale_in(&self, namespace: &str) -> bool {
        let failing = &self.0.objects.read().failing;
        failing.contains(namespace) || failing.contains("")
    }

    pub(super) fn is_failing(&self) -> bool {
        !self.0.objects.read().failing.is_empty()
    }

    pub fn subscribe(&self, key: Key, waker: Waker) -> Subscription {
        self.0.signal.subscribe(key, waker)
    }

    pub fn subscribe_all(&self, waker: Waker) -> Subscription {
        self.0.signal.subscribe_all(waker)
    }

    pub fn feed(&self, waker: Waker) -> Feed<Key> {
        self.0.signal.feed(waker)
    }

    /// Takes in the API server's reply to a write, so that the writer's next look is not stale.
    pub fn record(&self, written: K) {
        let (key, revision) = (Key::of(&written), revision(written.meta()));
        let mut objects = self.0.objects.write();
        // If the watch is past this write it knows better: the object may be gone again.
        let reached = objects.reached.get(&key.namespace).or(objects.reached.get("")).copied();
        if reached < Some(revision) && objects.by_key.get(&key).is_none_or(|(held, _)| *held < revision) {
            objects.by_key.insert(key.clone(), (revision, Arc::new((self.0.project)(written))));
            drop(objects);
            self.0.signal.notify(&key);
        }
    }

    /// An event of the stream `scope`: the object as it now is, or none if it is gone.
    pub(super) fn apply(&self, scope: &Arc<str>, key: Key, revision: u64, object: Option<K>) {
        let mut objects = self.0.objects.write();
        objects.reached.insert(scope.clone(), revision);
        if objects
            .by_key
            .get(&key)
            .is_some_and(|(held, _)| *held > revision || (*held == revision && object.is_some()))
        {
            return;
        }
        match object {
            Some(object) => {
                objects.by_key.insert(key.clone(), (revision, Arc::new((self.0.project)(object))))
            }
            None => objects.by_key.remove(&key),
        };
        drop(objects);
        self.0.signal.notify(&key);
    }

    /// An item of a list. It wins over what is held: revisions go back when etcd is restored.
    pub(super) fn relist(&self, key: Key, object: K) {
        let revision = revision(object.meta());
        let mut objects = self.0.objects.write();
        if objects.by_key.get(&key).is_none_or(|(held, _)| *held != revision) {
            objects.by_key.insert(key.clone(), (revision, Arc::new((self.0.project)(object))));
            drop(objects);
            self.0.signal.notify(&key);
        }
    }

    /// The end of a list: what it did not name was deleted while nobody watched.
    pub(super) fn keep_only(&self, scope: &Arc<str>, listed: &BTreeSet<Key>) {
        let mut objects = self.0.objects.write();
        objects.reached.remove(scope);
        let unlisted = |key: &Key| (scope.is_empty() || key.namespace == *scope) && !listed.contains(key);
        let gone: Vec<_> =
            objects.by_key.extract_if(.., |key, _| unlisted(key)).map(|(key, _)| key).collect();
        drop(objects);
        gone.iter().for_each(|key| self.0.signal.notify(key));
    }

    pub(super) fn set_listed(&self) {
        if !self.0.listed.send_replace(true) {
            self.0.signal.notify_everyone();
        }
    }

    pub(super) fn set_failing(&self, scope: &Arc<str>, failing: bool) {
        if failing {
            self.0.objects.write().failing.insert(scope.clone());
        } else if self.0.objects.write().failing.remove(scope) {
            self.0.signal.notify_everyone();
        }
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::ConfigMap;

    use super::*;

    fn object(namespace: &str, revision: u64) -> ConfigMap {
        let (name, namespace) = (Some("x".into()), Some(namespace.into()));
        let metadata = ObjectMeta {
            name,
            namespace,
            resource_version: Some(revision.to_string()),
            ..Default::default()
        };
        ConfigMap { metadata, ..Default::default() }
    }

    fn held(cache: &Cache<ConfigMap>, namespace: &str) -> Option<u64> {
        cache.get(&Key::new(namespace, "x")).map(|object| revision(&object.metadata))
    }

    #[test]
    fn a_late_event_does_not_undo_our_own_write() {
        let (cache, all) = (Cache::default(), "".into());
        cache.record(object("a", 9));
        cache.apply(&all, Key::new("a", "x"), 7, Some(object("a", 7)));
        cache.apply(&all, Key::new("a", "x"), 8, None);
        assert_eq!(held(&cache, "a"), Some(9));
    }

    #[test]
    fn a_late_reply_does_not_revive_a_deleted_object() {
        let (cache, all) = (Cache::default(), "".into());
        cache.apply(&all, Key::new("a", "x"), 8, None);
        cache.record(object("a", 7));
        assert_eq!(held(&cache, "a"), None);
    }

    #[test]
    fn a_list_drops_what_it_lacks_in_its_own_namespace_only() {
        let cache = Cache::default();
        ["a", "b"].into_iter().for_each(|namespace| cache.record(object(namespace, 1)));
        cache.keep_only(&"a".into(), &BTreeSet::new());
        assert_eq!((held(&cache, "a"), held(&cache, "b")), (None, Some(1)));
    }
}
