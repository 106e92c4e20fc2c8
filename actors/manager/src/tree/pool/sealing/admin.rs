//! Making, listing and retiring sealing keys.

use std::{collections::BTreeMap, time::Duration};

use hsm_rest::{MadeSealingKey, NewSealingKey, SealingKeyItem, SealingKeyList, SealingKeyState};
use hsm_secrets::sealed::{Keyring, SealingKey};
use hsm_store::StoreError;
use jiff::Timestamp;

use super::records::{self, no_such_key, path_of};
use crate::{
    shared::keyring::KeyringState,
    tree::pool::{Pool, admin::refused},
};

/// Longer than an automatic backup takes to follow a write.
const WAIT_FOR_BACKUP: Duration = Duration::from_secs(28);
const MOST_USERS_NAMED: usize = 5;

impl Pool {
    /// Gives the newest key instead if that is still pending, or if no rotation is asked for.
    pub async fn make_sealing_key(
        &self,
        author: &str,
        request: &NewSealingKey,
    ) -> Result<MadeSealingKey, StoreError> {
        let _turn = self.changing_keys.lock().await;
        let (store, ring) = (&self.store, records::read(&self.store).await?);
        let existing = match request.rotate {
            true => ring.keys().first().filter(|newest| !newest.is_published),
            false => ring.current().or(ring.keys().first()),
        };
        let key = match existing {
            Some(key) => key.clone(),
            None if ring.keys().len() >= Keyring::MAX_KEYS => {
                return Err(refused(format!(
                    "the store has {} sealing keys; retire one first",
                    Keyring::MAX_KEYS
                )));
            }
            None => {
                let key = ring.generate(Timestamp::now());
                // A damaged or stale store refuses this, since it may have a key that cannot be seen.
                records::write(store, author, &path_of(&key.recipient)?, None, Some(&key)).await?;
                key
            }
        };
        let recipient = key.recipient;
        let published =
            if key.is_published || request.accept_single_copy || records::copies(store, &recipient) > 1 {
                records::publish(store, author, &recipient).await.map(|()| true)?
            } else {
                self.await_backup_of(&recipient).await
            };
        Ok(MadeSealingKey { recipient, published, created: existing.is_none() })
    }

    async fn await_backup_of(&self, recipient: &str) -> bool {
        let is_published = |state: &KeyringState| match state {
            KeyringState::Open(open) => open.keys.get(recipient).filter(|key| key.is_published).map(drop),
            _ => None,
        };
        let is_coming = self.device().is_some_and(|device| device.spec.backup.is_some())
            && self.backup.read(|backup| backup.problem.is_none());
        is_coming && self.keyring.wait_for(WAIT_FOR_BACKUP, is_published).await.is_some()
    }

    pub async fn sealing_keys(&self) -> Result<SealingKeyList, StoreError> {
        let ring = records::read(&self.store).await?;
        let mut users = self.users_of(&ring).await?;
        let item = |key: &SealingKey| SealingKeyItem {
            recipient: key.recipient.clone(),
            state: match key.is_published {
                false => SealingKeyState::Pending,
                true if ring.current() == Some(key) => SealingKeyState::Current,
                true => SealingKeyState::Old,
            },
            created_at: key.created_at,
            copies: records::copies(&self.store, &key.recipient),
            used_by: users.remove(&key.recipient).unwrap_or_default(),
        };
        let unknown = self.cluster.unknown_namespaces();
        let warnings = [
            (!self.store.lineage().is_whole)
                .then(|| "a token is damaged or away, so keys may be missing".into()),
            unknown
                .first()
                .map(|name| format!("namespace {name} is not served now, so its resources are not counted")),
        ];
        Ok(SealingKeyList {
            keys: ring.keys().iter().map(item).collect(),
            warnings: warnings.into_iter().flatten().collect(),
        })
    }

    /// By recipient. It tries the keys on the specs, since a resource that has not synced has no status to go by.
    async fn users_of(&self, ring: &Keyring) -> Result<BTreeMap<String, Vec<String>>, StoreError> {
        let (caches, ring) = (&self.cluster.caches, ring.clone());
        let (secrets, parents) =
            (caches.hsm_secrets.matching(|it| !it.spec.sealed.is_empty()), caches.fan_outs.list());
        let count = move || {
            let secrets = secrets.iter().map(|(key, it)| (format!("HSMSecret {key}"), &it.spec));
            let parents = parents
                .iter()
                .map(|(key, it)| (format!("ClusterHSMSecret {}", key.name), &it.spec.hsm_secret_spec));
            let mut users = BTreeMap::<_, Vec<_>>::new();
            for (name, spec) in parents.chain(secrets) {
                for recipient in ring.needed_by(spec.sealed.values()) {
                    users.entry(recipient.to_owned()).or_default().push(name.clone());
                }
            }
            users
        };
        tokio::task::spawn_blocking(count).await.map_err(|_| StoreError::Interrupted)
    }

    pub async fn retire_sealing_key(
        &self,
        author: &str,
        recipient: &str,
        force: bool,
    ) -> Result<(), StoreError> {
        let _turn = self.changing_keys.lock().await;
        let SealingKeyList { keys, warnings } = self.sealing_keys().await?;
        let key = keys.iter().find(|key| key.recipient == recipient).ok_or_else(no_such_key)?;
        let obstacle = if key.state == SealingKeyState::Current {
            Some("values are still being sealed to it; run `kubectl hsm sealing-key rotate` first".into())
        } else if !key.used_by.is_empty() {
            let (count, named) =
                (key.used_by.len(), key.used_by[..key.used_by.len().min(MOST_USERS_NAMED)].join(", "));
            Some(format!(
                "it is in use by {named} ({count} in all); run `kubectl hsm seal --reseal` on their files, and apply them"
            ))
        } else {
            warnings.into_iter().next()
        };
        if let Some(obstacle) = obstacle.filter(|_| !force) {
            return Err(refused(format!("the key stays: {obstacle}. --force retires it regardless")));
        }
        let path = path_of(recipient)?;
        records::write(&self.store, author, &path, self.store.read(&path).await?.as_ref(), None).await
    }

    pub async fn reinstate_sealing_key(&self, author: &str, recipient: &str) -> Result<(), StoreError> {
        let (store, path) = (&self.store, path_of(recipient)?);
        let stored = store.read(&path).await?.ok_or_else(no_such_key)?;
        if !stored.is_tombstone() {
            return Ok(());
        }
        let gone = || {
            refused(format!(
                "the history no longer has that key; restore a backup with --force --path {path}"
            ))
        };
        let timeline = store.timelines(std::slice::from_ref(&path)).await?.pop().ok_or_else(gone)?;
        let content =
            store.read_version(&timeline, timeline.before(stored.version()).map_err(|_| gone())?).await?;
        let key = content.and_then(|content| SealingKey::from_content(&path, &content)).ok_or_else(gone)?;
        records::write(store, author, &path, Some(&stored), Some(&key)).await
    }
}
