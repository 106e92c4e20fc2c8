//! Which version of a path the cluster's Secrets hold.
//!
//! After a loss or a restore they can be ahead of the tokens, and then they have the only copy of the live value.

use std::collections::BTreeMap;

use hsm_crds::CreationPolicy;
use hsm_proto::{KeyName, SecretPath, StoreId, Version};

use crate::shared::secret_store::SecretStore;
use crate::{
    kube::Key,
    shared::{
        access::Verb,
        secret_writer::{Origin, last_origin, writers_of},
    },
};

/// A Secret that was filled from a path.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Consumer {
    pub secret: Key,
    /// The resource that fills it.
    pub writer: Key,
    pub version: Version,
    /// Versions of two stores cannot be ordered.
    pub same_store: bool,
}

impl Consumer {
    /// Whether the Secret may hold a value that the store lacks. `held` is the store's version; `None` if it has none.
    pub fn is_ahead_of(&self, held: Option<Version>) -> bool {
        held.is_none_or(|held| if self.same_store { self.version > held } else { self.version != held })
    }
}

impl SecretStore {
    pub fn consumers_of(&self, path: &SecretPath) -> Vec<Consumer> {
        self.find_consumers(self.store.id(), path.as_str()).remove(path).unwrap_or_default()
    }

    /// The latest version of each path that a Secret has from that store.
    pub fn versions_in_use(&self, store: StoreId) -> BTreeMap<SecretPath, Version> {
        let latest = |(path, consumers): (SecretPath, Vec<Consumer>)| {
            let own = consumers.into_iter().filter(|consumer| consumer.same_store);
            Some((path, own.map(|consumer| consumer.version).max()?))
        };
        self.find_consumers(store, "").into_iter().filter_map(latest).collect()
    }

    /// Whether the consumer's Secret is the path's keys as they are stored, so that it can be written back whole.
    pub fn is_plain_copy(&self, consumer: &Consumer, path: &SecretPath, keys: &[KeyName]) -> bool {
        let caches = &self.cluster.caches;
        let resource =
            caches.hsm_secrets.get(&consumer.writer).filter(|_| caches.secrets.contains(&consumer.secret));
        resource.is_some_and(|resource| {
            let (spec, status) = (&resource.spec, resource.status.as_ref());
            let keeps_keys = spec.template.as_ref().is_none_or(|template| {
                let replaces = |key: &KeyName| template.data.contains_key(key.as_str());
                template.data.is_empty()
                    || (template.include_all_secrets == Some(true) && !keys.iter().any(replaces))
            });
            status.and_then(|status| status.path.as_deref()) == Some(path.as_str())
                && spec.creation_policy != Some(CreationPolicy::Merge)
                && spec.keys.is_empty()
                && spec.sources.is_empty()
                && spec.sealed.is_empty()
                && keeps_keys
        })
    }

    /// Whether a Secret holds a later version of the path, so that only a new one can reach it.
    pub fn is_outdated(&self, path: &SecretPath, version: Version) -> bool {
        self.consumers_of(path).iter().any(|consumer| consumer.same_store && consumer.version > version)
    }

    /// Parsing is slow, so only the objects that mention `hint` are looked at.
    fn find_consumers(&self, store: StoreId, hint: &str) -> BTreeMap<SecretPath, Vec<Consumer>> {
        let (caches, mut found) = (&self.cluster.caches, BTreeMap::<_, Vec<_>>::new());
        let Some(device) = self.device() else { return found };
        let mut note = |secret: &Key, writer: Key, origin: Origin| {
            let same_store = origin.store.map_or(origin.device == *self.name, |id| id == store);
            let is_elsewhere = origin.device != *self.name && self.cluster.device(&origin.device).is_some();
            for (path, version) in origin.versions().filter(|_| same_store || !is_elsewhere) {
                // Anyone can write such annotations, so only a namespace that may read the path has a say.
                if self.may(&device, &secret.namespace, Verb::Read, path).is_ok() {
                    let (secret, writer) = (secret.clone(), writer.clone());
                    let consumer = Consumer { secret, writer, version: *version, same_store };
                    found.entry(path.clone()).or_default().push(consumer);
                }
            }
        };
        let secrets = caches.secrets.mentioning(hint).filter(|(_, secret)| {
            secret.metadata.annotations.iter().flatten().any(|(_, text)| text.contains(hint))
        });
        for (key, secret) in secrets {
            for (holder, origin) in writers_of(&secret.metadata) {
                if let Some(origin) = origin {
                    note(&key, Key::new(&key.namespace, &holder.name), origin);
                }
            }
        }
        // Pods keep the values of a Secret that was deleted, and its HSMSecret remembers their version.
        let resources = caches.hsm_secrets.matching(|resource| {
            let mut paths =
                resource.status.iter().flat_map(|it| it.path.iter().chain(it.source_versions.keys()));
            paths.any(|path| path.contains(hint))
        });
        for (key, resource) in resources {
            let secret = Key::new(&key.namespace, resource.target_name());
            let wrote = resource.status.as_ref().filter(|status| status.secret_ref.is_some());
            if let Some(origin) = wrote.and_then(last_origin).filter(|_| !caches.secrets.contains(&secret)) {
                note(&secret, key, origin);
            }
        }
        found
    }
}
