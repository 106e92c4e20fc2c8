//! The objects of one kind, as last seen.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Instant,
};

use hsm_supervisor::{Feed, Signal, Subscription, Waker};
use kube::{Resource, core::ObjectMeta};
use parking_lot::RwLock;

use super::{
    key::Key,
    ledger::{Charge, Charged, Ledger},
    packed::Held,
};

/// An object's key, and its place in the cache and in a list.
const ENTRY_BYTES: usize = 256;

/// The API server's resourceVersions of one kind are rising numbers.
pub fn revision(metadata: &ObjectMeta) -> u64 {
    metadata.resource_version.as_deref().and_then(|text| text.parse().ok()).unwrap_or(0)
}

struct Entry<V> {
    revision: u64,
    object: Held<V>,
    charge: Option<Charge>,
}

struct Objects<V> {
    by_key: BTreeMap<Key, Entry<V>>,
    /// How far each stream has come, by its namespace; the empty one is the whole cluster's.
    reached: BTreeMap<Arc<str>, u64>,
    /// The streams that have listed.
    listed: BTreeSet<Arc<str>>,
    /// Those that fail, and why.
    failing: BTreeMap<Arc<str>, String>,
    /// The namespaces that were suspended, and are not back yet. While one is listed again, it has the keys that the
    /// watch has told of meanwhile.
    dropped: BTreeMap<Arc<str>, Option<BTreeSet<Key>>>,
}

/// The ledger, and the bytes that an object costs.
type Charging<V> = (Arc<Ledger>, fn(&V) -> usize);

struct Inner<K, V> {
    objects: RwLock<Objects<V>>,
    project: fn(K) -> V,
    hold: fn(V) -> Held<V>,
    charging: Option<Charging<V>>,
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

impl<K: Resource + 'static, V: Send + Sync + 'static> Cache<K, V> {
    /// For a kind that tenants can create. Each object costs its namespace what `weigh` says.
    pub fn charged(ledger: &Arc<Ledger>, project: fn(K) -> V, weigh: fn(&V) -> usize) -> Self {
        Self::new(project, Held::parsed, Some((ledger.clone(), weigh))).registered()
    }

    /// The same for a kind of which there are very many. It parses an object anew at each look.
    pub fn packed(ledger: &Arc<Ledger>, project: fn(K) -> V, weigh: fn(&V) -> usize) -> Self
    where
        V: serde::Serialize + serde::de::DeserializeOwned,
    {
        Self::new(project, Held::packed, Some((ledger.clone(), weigh))).registered()
    }

    fn registered(self) -> Self {
        self.ledger().inspect(|ledger| ledger.register(&self.0));
        self
    }
}

impl<K: Resource, V> Cache<K, V> {
    pub fn projecting(project: fn(K) -> V) -> Self {
        Self::new(project, Held::parsed, None)
    }

    fn new(project: fn(K) -> V, hold: fn(V) -> Held<V>, charging: Option<Charging<V>>) -> Self {
        let (by_key, reached, listed, failing, dropped) = Default::default();
        let objects = RwLock::new(Objects { by_key, reached, listed, failing, dropped });
        let listed = tokio::sync::watch::Sender::new(false);
        Self(Arc::new(Inner { objects, project, hold, charging, signal: Signal::default(), listed }))
    }

    pub fn get(&self, key: &Key) -> Option<Arc<V>> {
        self.entry(key)?.0.object()
    }

    pub fn contains(&self, key: &Key) -> bool {
        self.0.objects.read().by_key.contains_key(key)
    }

    /// The object, its revision, and the bytes that it is charged at.
    pub fn entry(&self, key: &Key) -> Option<(Held<V>, u64, usize)> {
        let objects = self.0.objects.read();
        let Entry { revision, object, charge } = objects.by_key.get(key)?;
        Some((object.clone(), *revision, charge.as_ref().map_or(0, Charge::bytes)))
    }

    /// Tells this cache from the others.
    pub fn id(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    pub fn list(&self) -> Vec<(Key, Arc<V>)> {
        self.matching(|_| true)
    }

    /// Like [`list`](Self::list), but copies only what is wanted.
    pub fn matching(&self, wanted: impl Fn(&V) -> bool) -> Vec<(Key, Arc<V>)> {
        let objects = self.0.objects.read();
        let all =
            objects.by_key.iter().filter_map(|(key, entry)| Some((key, entry.object.clone().object()?)));
        all.filter(|(_, object)| wanted(object)).map(|(key, object)| (key.clone(), object)).collect()
    }

    /// The objects that may have this path somewhere in them. A packed one is parsed only when its turn comes.
    pub fn mentioning(&self, path: &str) -> impl Iterator<Item = (Key, Arc<V>)> + use<K, V> {
        let objects = self.0.objects.read();
        let found = objects.by_key.iter().filter(|(_, entry)| entry.object.may_mention(path));
        let found = Vec::from_iter(found.map(|(key, entry)| (key.clone(), entry.object.clone())));
        found.into_iter().filter_map(|(key, held)| Some((key, held.object()?)))
    }

    pub fn list_in(&self, namespace: &str) -> Vec<(Key, Arc<V>)> {
        let objects = self.0.objects.read();
        let from_there = objects.by_key.range(Key::new(namespace, "")..);
        (from_there.take_while(|(key, _)| &*key.namespace == namespace))
            .filter_map(|(key, entry)| Some((key.clone(), entry.object.clone().object()?)))
            .collect()
    }

    /// Whether each stream has listed, or has failed in a namespace that may fail alone.
    pub fn is_listed(&self) -> bool {
        *self.0.listed.borrow()
    }

    /// Until then, an object that is missing from that namespace may well exist. Every subscriber is woken when the
    /// answer changes.
    pub fn is_listed_in(&self, namespace: &str) -> bool {
        let Objects { listed, dropped, .. } = &*self.0.objects.read();
        (listed.contains("") || listed.contains(namespace)) && !dropped.contains_key(namespace)
    }

    pub async fn listed(&self) {
        // The sender is ours, so the channel cannot close.
        let _ = self.0.listed.subscribe().wait_for(|listed| *listed).await;
    }

    /// Whether what it holds of that namespace may be from before an outage, and so from before an etcd restore.
    pub fn is_stale_in(&self, namespace: &str) -> bool {
        let failing = &self.0.objects.read().failing;
        failing.contains_key(namespace) || failing.contains_key("")
    }

    /// Why the first of its failing streams fails.
    pub(super) fn failure(&self) -> Option<String> {
        self.0.objects.read().failing.values().next().cloned()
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

    pub(super) fn ledger(&self) -> Option<&Ledger> {
        self.0.charging.as_ref().map(|(ledger, _)| &**ledger)
    }

    fn entry_for(&self, key: &Key, object: K) -> Entry<V> {
        let (revision, object) = (revision(object.meta()), (self.0.project)(object));
        let charging = self.0.charging.as_ref();
        let charge =
            charging.map(|(ledger, weigh)| ledger.charge(&key.namespace, ENTRY_BYTES + weigh(&object)));
        Entry { revision, object: (self.0.hold)(object), charge }
    }

    /// Stores the object if `is_news` says so, given the revision that is held. Says whether it did.
    fn put(&self, key: &Key, object: K, is_news: impl FnOnce(&mut Objects<V>, Option<u64>) -> bool) -> bool {
        let mut objects = self.0.objects.write();
        let held = objects.by_key.get(key).map(|entry| entry.revision);
        let is_news = is_news(&mut objects, held);
        if is_news {
            objects.by_key.insert(key.clone(), self.entry_for(key, object));
        }
        is_news
    }

    /// Wakes the object's subscribers, after news from a stream.
    fn announce(&self, key: &Key) {
        self.ledger().inspect(|ledger| ledger.settle(Instant::now()));
        self.0.signal.notify(key);
    }

    /// Takes in the API server's reply to a write, so that the writer's next look is not stale.
    pub fn record(&self, written: K) {
        let (key, revision) = (Key::of(&written), Some(revision(written.meta())));
        let is_news = |objects: &mut Objects<V>, held| {
            // If the watch is past this write it knows better: the object may be gone again.
            let reached = objects.reached.get(&key.namespace).or(objects.reached.get("")).copied();
            reached < revision && held < revision && !objects.dropped.contains_key(&key.namespace)
        };
        if self.put(&key, written, is_news) {
            self.0.signal.notify(&key);
        }
    }

    /// An event of the stream `scope`: the object as it now is, or none if it is gone.
    pub(super) fn apply(&self, scope: &Arc<str>, key: Key, revision: u64, object: Option<K>) {
        let is_news = match object {
            Some(object) => self.put(&key, object, |objects, held| {
                objects.hear(scope, &key, revision) && held < Some(revision)
            }),
            None => {
                let mut objects = self.0.objects.write();
                let is_later = objects.by_key.get(&key).is_some_and(|held| held.revision <= revision);
                objects.hear(scope, &key, revision) && is_later && objects.by_key.remove(&key).is_some()
            }
        };
        if is_news {
            self.announce(&key);
        }
    }

    #[cfg(test)]
    pub fn remove(&self, key: &Key) {
        self.apply(&"".into(), key.clone(), u64::MAX, None);
    }

    /// An item of a list. It wins over what is held: revisions go back when etcd is restored.
    pub(super) fn relist(&self, key: &Key, object: K) {
        let revision = Some(revision(object.meta()));
        if self.put(key, object, |objects, held| {
            held != revision && !objects.dropped.contains_key(&key.namespace)
        }) {
            self.announce(key);
        }
    }

    /// The end of a list: what it did not name was deleted while nobody watched.
    pub(super) fn keep_only(&self, scope: &Arc<str>, listed: &BTreeSet<Key>) {
        let mut objects = self.0.objects.write();
        objects.reached.remove(scope);
        let unlisted = |key: &Key| (scope.is_empty() || key.namespace == *scope) && !listed.contains(key);
        let gone: Vec<_> =
            objects.by_key.extract_if(.., |key, _| unlisted(key)).map(|(key, _)| key).collect();
        let is_first = objects.listed.insert(scope.clone());
        drop(objects);
        gone.iter().for_each(|key| self.0.signal.notify(key));
        if is_first {
            self.0.signal.notify_everyone();
        }
    }

    pub(super) fn set_listed(&self) {
        if !self.0.listed.send_replace(true) {
            self.0.signal.notify_everyone();
        }
    }

    pub(super) fn set_failing(&self, scope: &Arc<str>, why: Option<String>) {
        if let Some(why) = why {
            self.0.objects.write().failing.insert(scope.clone(), why);
        } else if self.0.objects.write().failing.remove(scope).is_some() {
            self.0.signal.notify_everyone();
        } else {
            return;
        }
        self.ledger().inspect(|ledger| ledger.announce());
    }

    pub(super) fn dropped(&self) -> Vec<Arc<str>> {
        self.0.objects.read().dropped.keys().cloned().collect()
    }

    /// From now on the watch's events of a dropped namespace count again. A list of it must follow.
    pub(super) fn begin_readmission(&self, namespace: &Arc<str>) {
        self.0.drop_namespace(namespace);
        self.0.objects.write().dropped.insert(namespace.clone(), Some(BTreeSet::new()));
    }

    /// An item of that list. False if the namespace has been dropped again.
    pub(super) fn readmit(&self, object: K) -> bool {
        let key = Key::of(&object);
        self.put(&key, object, |objects, _| {
            objects
                .dropped
                .get(&key.namespace)
                .and_then(Option::as_ref)
                .is_some_and(|heard| !heard.contains(&key))
        });
        self.ledger().inspect(|ledger| ledger.settle(Instant::now()));
        self.0.objects.read().dropped.get(&key.namespace).is_some_and(Option::is_some)
    }

    pub(super) fn end_readmission(&self, namespace: &Arc<str>) {
        let mut objects = self.0.objects.write();
        if objects.dropped.get(namespace).is_some_and(Option::is_some) {
            objects.dropped.remove(namespace);
            drop(objects);
            self.list_in(namespace).iter().for_each(|(key, _)| self.0.signal.notify(key));
            self.0.signal.notify_everyone();
        }
    }
}

impl<V> Objects<V> {
    /// Notes an event of a watch, and says whether its namespace is taken in.
    fn hear(&mut self, scope: &Arc<str>, key: &Key, revision: u64) -> bool {
        self.reached.insert(scope.clone(), revision);
        let readmitted = self.dropped.get_mut(&key.namespace).map(Option::as_mut);
        readmitted.is_none_or(|heard| heard.map(|heard| heard.insert(key.clone())).is_some())
    }
}

impl<K, V> Inner<K, V> {
    fn drop_namespace(&self, namespace: &Arc<str>) {
        let mut objects = self.objects.write();
        let is_news = objects.dropped.insert(namespace.clone(), None).is_none();
        let from_there =
            objects.by_key.extract_if(Key::new(namespace, "").., |key, _| key.namespace == *namespace);
        let gone: Vec<_> = from_there.map(|(key, _)| key).collect();
        drop(objects);
        gone.iter().for_each(|key| self.signal.notify(key));
        if is_news {
            self.signal.notify_everyone();
        }
    }
}

impl<K, V: Send + Sync> Charged for Inner<K, V> {
    fn drop_namespace(&self, namespace: &Arc<str>) {
        Inner::drop_namespace(self, namespace);
    }

    fn failures(&self) -> BTreeMap<Arc<str>, String> {
        self.objects.read().failing.clone()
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

    #[test]
    fn a_namespace_is_dropped_whole_and_comes_back_as_the_watch_last_saw_it() {
        let (ledger, all) = (Ledger::new(3000, "home"), "".into());
        let cache = Cache::charged(&ledger, |object: ConfigMap| object, |_| 1000);
        let named = |name: &str, revision| {
            let mut object = object("a", revision);
            object.metadata.name = Some(name.into());
            object
        };
        cache.keep_only(&all, &BTreeSet::new());
        for object in [object("b", 1), named("x", 2), named("y", 3), named("z", 4)] {
            cache.apply(&all, Key::of(&object), revision(&object.metadata), Some(object));
        }
        cache.record(named("x", 9));
        assert_eq!((cache.is_listed_in("a"), cache.list_in("a").len()), (false, 0));
        assert_eq!((cache.is_listed_in("b"), held(&cache, "b")), (true, Some(1)));

        cache.begin_readmission(&"a".into());
        cache.apply(&all, Key::new("a", "y"), 10, None);
        assert!(cache.readmit(named("x", 9)) && cache.readmit(named("y", 3)) && !cache.is_listed_in("a"));
        cache.end_readmission(&"a".into());
        assert_eq!(
            (cache.is_listed_in("a"), cache.list_in("a").len(), held(&cache, "a")),
            (true, 1, Some(9))
        );
    }
}
