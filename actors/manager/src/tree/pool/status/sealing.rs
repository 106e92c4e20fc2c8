//! What the statuses say of sealing keys. Pure.

use hsm_crds::HSMPoolStatus;

use crate::shared::keyring::KeyringState;

/// A token that is away takes nothing back that was published.
pub fn recipient(keyring: &KeyringState, old: &HSMPoolStatus) -> Option<String> {
    let KeyringState::Open(open) = keyring else { return old.sealing_recipient.clone() };
    let current = open.keys.current().map(|key| key.recipient.clone());
    current.or(old.sealing_recipient.clone().filter(|_| !open.is_whole))
}

pub fn note(keyring: &KeyringState) -> Option<String> {
    let KeyringState::Open(open) = keyring else { return None };
    let note = "a sealing key is published once it has a second copy; attach a mirror, or take a backup";
    open.keys.keys().iter().any(|key| !key.is_published).then(|| note.into())
}
