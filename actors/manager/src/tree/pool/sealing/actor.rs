//! Reads the keys when they change, drops them when no token serves, and publishes one that has a second copy.

use std::{convert::Infallible, sync::Arc};

use hsm_proto::{SEALING_KEYS, SecretPath, Version};
use hsm_secrets::sealed::{Keyring, SealingKey};
use hsm_store::{Store, StoreError, Unknown};
use hsm_supervisor::{Child, Context, Outcome, Published, Retry, Worker};

use super::records;
use crate::{
    shared::{
        keyring::{KeyringState, OpenKeyring, SharedKeyring},
        problem::Reason,
    },
    tree::pool::backup::BackupReport,
};

pub fn keeper(
    store: Store,
    keyring: SharedKeyring,
    backup: Arc<Published<BackupReport>>,
) -> Child<Infallible> {
    let make = move || Keeper {
        store: store.clone(),
        keyring: keyring.clone(),
        backup: backup.clone(),
        known: None,
        retry: Retry::default(),
    };
    Child::new("sealing", make)
}

type Listing = Vec<(SecretPath, Version)>;

struct Keeper {
    store: Store,
    keyring: SharedKeyring,
    backup: Arc<Published<BackupReport>>,
    /// The keys, and the records that they were read from.
    known: Option<(Listing, Arc<Keyring>)>,
    retry: Retry,
}

impl Worker for Keeper {
    type Message = Infallible;

    async fn start(&mut self, cx: &mut Context) -> Outcome {
        cx.keep([self.store.subscribe_all(cx.waker()), self.backup.subscribe(cx.waker())]);
        Ok(())
    }

    async fn wake(&mut self, cx: &mut Context) -> Outcome {
        let keys = match self.load().await {
            Ok(keys) => keys,
            Err(error) => {
                self.known = None;
                self.keyring.set(match error {
                    _ if !self.store.has_started() => KeyringState::Starting,
                    StoreError::Unknown(Unknown::Starting) => return Ok(()),
                    ref error => KeyringState::Unavailable(error.clone().into()),
                });
                match error {
                    // The pool reports that, and its end wakes this actor.
                    StoreError::Unknown(_) => cx.report().healthy("WaitingForTokens"),
                    error => self.fail(&error, cx),
                }
                return Ok(());
            }
        };
        self.keyring.set(KeyringState::Open(OpenKeyring {
            keys: keys.clone(),
            is_whole: self.store.lineage().is_whole,
        }));
        match keys.keys().iter().find(|key| !key.is_published && self.has_second_copy(key)) {
            Some(_) if self.retry.is_waiting() => {}
            Some(key) => {
                if let Err(error) = records::publish(&self.store, "operator", &key.recipient).await {
                    self.fail(&error, cx);
                }
            }
            None => {
                self.retry.succeeded(cx);
                cx.report().healthy(if keys.keys().is_empty() { "NoKey" } else { "Open" });
            }
        }
        Ok(())
    }
}

impl Keeper {
    async fn load(&mut self) -> Result<Arc<Keyring>, StoreError> {
        let listing = self.store.present_under(SEALING_KEYS)?;
        if let Some((_, keys)) = self.known.as_ref().filter(|(known, _)| *known == listing) {
            return Ok(keys.clone());
        }
        let keys = Arc::new(records::read(&self.store).await?);
        self.known = Some((listing, keys.clone()));
        Ok(keys)
    }

    fn has_second_copy(&self, key: &SealingKey) -> bool {
        let is_saved = |path| self.backup.read(|backup| backup.sealing_keys.contains(&path));
        records::copies(&self.store, &key.recipient) > 1
            || records::path_of(&key.recipient).is_ok_and(is_saved)
    }

    fn fail(&mut self, error: &StoreError, cx: &mut Context) {
        self.retry.failed(cx);
        cx.report().troubled(error.reason(), format!("cannot read or publish the sealing keys: {error}"));
    }
}
