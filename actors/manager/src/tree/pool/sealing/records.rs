//! Sealing keys as records of the store. No access check lets anything else near these paths.

use hsm_proto::{Record, SEALING_KEYS, SecretPath};
use hsm_secrets::{
    edit::{Body, Provenance, Stored},
    sealed::{Keyring, SealingKey},
};
use hsm_store::{Expected, PathState, Store, StoreError, Write};

pub fn path_of(recipient: &str) -> Result<SecretPath, StoreError> {
    SealingKey::path_of(recipient).map_err(|_| no_such_key())
}

/// It does not quote the key: a private one may have been pasted in its place.
pub fn no_such_key() -> StoreError {
    StoreError::Refused(
        "the store has no such sealing key; `kubectl hsm sealing-key list` shows their recipients".into(),
    )
}

pub async fn read(store: &Store) -> Result<Keyring, StoreError> {
    store.wait_until_started().await;
    let mut keys = Vec::new();
    for (path, _) in store.present_under(SEALING_KEYS)? {
        keys.extend(store.read(&path).await?.as_ref().and_then(SealingKey::from_record));
    }
    Ok(keys.into_iter().collect())
}

/// The tokens within reach that hold the key.
pub fn copies(store: &Store, recipient: &str) -> usize {
    let Ok(path) = path_of(recipient) else { return 0 };
    let PathState::Present(version) = store.lookup(&path) else { return 0 };
    store.member_versions(&path).iter().filter(|member| member.version == Some(version)).count()
}

/// Replaces `stored`, and fails if that has changed. Without `key` it retires one.
pub async fn write(
    store: &Store,
    author: &str,
    path: &SecretPath,
    stored: Option<&Record>,
    key: Option<&SealingKey>,
) -> Result<(), StoreError> {
    let body = key.map(SealingKey::to_content).transpose()?.map_or(Body::Tombstone, Body::Content);
    let expected = stored.map_or(Expected::Absent, |record| Expected::Version(record.version()));
    let provenance = Provenance::new(author, Stored::from(stored), &body);
    let written = store.write(Write { path: path.clone(), expected, body, provenance }).await?;
    let state = key.map_or("retired", |key| if key.is_published { "published" } else { "pending" });
    tracing::info!(target: "audit", who = %author, %path, version = %written.version, state, "sealing key");
    Ok(())
}

/// The record says so, so that the key stays published while its mirror is away, and in a new cluster.
pub async fn publish(store: &Store, author: &str, recipient: &str) -> Result<(), StoreError> {
    let path = path_of(recipient)?;
    let mut written = Ok(());
    // The pool's actor and an administrator may both be at it.
    for _ in 0..2 {
        let stored = store.read(&path).await?;
        let mut key = stored.as_ref().and_then(SealingKey::from_record).ok_or_else(no_such_key)?;
        if std::mem::replace(&mut key.is_published, true) {
            return Ok(());
        }
        written = write(store, author, &path, stored.as_ref(), Some(&key)).await;
        if written != Err(StoreError::Changed) {
            break;
        }
    }
    written
}
