//! What an actor depends on. Reading something through [`Inputs`] subscribes to it, and notes whether it has changed.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use hsm_supervisor::{Subscription, Waker};
use kube::Resource;

use crate::kube::{Cache, Key};

/// No value goes into one.
pub fn fingerprint(facts: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    facts.hash(&mut hasher);
    hasher.finish()
}

struct Input {
    id: u64,
    /// Of the object as it was last read; 0 if there was none.
    revision: u64,
    is_read: bool,
    subscription: Subscription,
}

pub struct Inputs {
    waker: Waker,
    /// In order of their ids.
    all: Vec<Input>,
    facts: u64,
    earlier_facts: u64,
    has_changed: bool,
    /// The bytes of the largest object of this look.
    pub(super) largest: usize,
}

impl Inputs {
    pub(super) fn new(waker: Waker) -> Self {
        Self { waker, all: Vec::new(), facts: 0, earlier_facts: 0, has_changed: false, largest: 0 }
    }

    /// An object, any change of which calls for a pass.
    pub fn get<K: Resource, V>(&mut self, cache: &Cache<K, V>, key: &Key) -> Option<Arc<V>> {
        let index = self.follow(cache, key);
        let (object, revision, bytes) = cache
            .entry(key)
            .map_or((None, 0, 0), |(object, revision, bytes)| (object.object(), revision, bytes));
        self.largest = self.largest.max(bytes);
        self.has_changed |= std::mem::replace(&mut self.all[index].revision, revision) != revision;
        object
    }

    /// Wakes the actor for an object that matters only through what [`note`](Self::note) is told.
    pub fn watch<K: Resource, V>(&mut self, cache: &Cache<K, V>, key: &Key) {
        self.follow(cache, key);
    }

    fn follow<K: Resource, V>(&mut self, cache: &Cache<K, V>, key: &Key) -> usize {
        let index = self.index((cache.id(), key), |waker| cache.subscribe(key.clone(), waker));
        // An object that came and went between two looks shows in neither, but the pass between them may have met it.
        self.has_changed |= self.all[index].subscription.take_news() && !cache.contains(key);
        index
    }

    /// Whether the cache has the whole namespace. If not, the actor is woken when it may have.
    pub fn is_listed_in<K: Resource, V>(&mut self, cache: &Cache<K, V>, namespace: &str) -> bool {
        cache.is_listed_in(namespace) || {
            // No object has this key, so only news for everyone wakes the actor.
            self.watch(cache, &Key::new("", ""));
            cache.is_listed_in(namespace)
        }
    }

    /// Like [`watch`](Self::watch), for every object of a kind, and for the end of its first listing.
    pub fn watch_all<K: Resource, V>(&mut self, cache: &Cache<K, V>) {
        self.subscribe(cache.id(), |waker| cache.subscribe_all(waker));
    }

    /// The same for anything else. `id` tells it from the other inputs.
    pub fn subscribe(&mut self, id: impl Hash, subscribe: impl FnOnce(Waker) -> Subscription) {
        self.index(id, subscribe);
    }

    /// Something derived, a change of which calls for a pass.
    pub fn note(&mut self, fact: impl Hash) {
        self.facts = fingerprint((self.facts, fact));
    }

    /// The actor has written this revision of an input itself, so it is no news. Anyone else's after it is.
    pub fn accept<K: Resource, V>(&mut self, cache: &Cache<K, V>, key: &Key, resource_version: Option<&str>) {
        let revision = resource_version.and_then(|text| text.parse().ok());
        let index = self.all.binary_search_by_key(&fingerprint((cache.id(), key)), |input| input.id);
        if let (Ok(index), Some(revision)) = (index, revision) {
            self.all[index].revision = revision;
        }
    }

    fn index(&mut self, id: impl Hash, subscribe: impl FnOnce(Waker) -> Subscription) -> usize {
        let id = fingerprint(id);
        let index = self.all.binary_search_by_key(&id, |input| input.id).unwrap_or_else(|index| {
            let subscription = subscribe(self.waker.clone());
            self.all.insert(index, Input { id, revision: 0, is_read: true, subscription });
            index
        });
        self.all[index].is_read = true;
        index
    }

    /// Ends one look: drops what it did not read, and says whether anything has changed since the one before.
    pub(super) fn end_look(&mut self) -> bool {
        self.all.retain_mut(|input| std::mem::take(&mut input.is_read));
        self.all.shrink_to_fit();
        let facts = std::mem::take(&mut self.facts);
        let has_other_facts = std::mem::replace(&mut self.earlier_facts, facts) != facts;
        std::mem::take(&mut self.has_changed) || has_other_facts
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::ConfigMap;
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_new_fact_or_someone_elses_write_is_a_change() {
        let (cache, key) = (Cache::<ConfigMap>::default(), Key::new("a", "x"));
        let write = |revision: &str| {
            let metadata = json!({"namespace": "a", "name": "x", "resourceVersion": revision});
            cache.record(serde_json::from_value(json!({"metadata": metadata})).unwrap());
        };
        let look = |inputs: &mut Inputs, fact: u8| {
            inputs.get(&cache, &key);
            inputs.note(fact);
            inputs.end_look()
        };
        let inputs = &mut Inputs::new(Waker::default());
        assert_eq!([look(inputs, 1), look(inputs, 1), look(inputs, 2)], [true, false, true]);
        write("5");
        inputs.accept(&cache, &key, Some("5"));
        assert!(!look(inputs, 2));
        write("7");
        inputs.accept(&cache, &key, Some("6"));
        assert_eq!([look(inputs, 2), look(inputs, 2)], [true, false]);
    }

    #[test]
    fn an_object_that_came_and_went_between_two_looks_is_a_change() {
        let key = Key::new("a", "x");
        let reads: [fn(&mut Inputs, &Cache<ConfigMap>, &Key); 2] =
            [|inputs, cache, key| drop(inputs.get(cache, key)), Inputs::watch];
        for read in reads {
            let (cache, mut inputs) = (Cache::<ConfigMap>::default(), Inputs::new(Waker::default()));
            let mut look = || {
                read(&mut inputs, &cache, &key);
                inputs.end_look()
            };
            assert!(!look());
            let metadata = json!({"namespace": "a", "name": "x", "resourceVersion": "5"});
            cache.record(serde_json::from_value(json!({"metadata": metadata})).unwrap());
            cache.remove(&key);
            assert_eq!([look(), look()], [true, false]);
        }
    }
}
