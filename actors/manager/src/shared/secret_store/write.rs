//! Every write of a secret: authorise, edit, charge, compare-and-set, audit.

use std::{
    sync::{Arc, Weak},
    time::Instant,
};

use hsm_crds::{HSMDevice, reasons};
use hsm_proto::{Content, Record, SecretPath, Version};
use hsm_secrets::edit::{Body, Edit, EditError, Plan, Provenance, Stored};
use hsm_store::{Expected, Receipt, Serial, StoreError, Write};

use super::SecretStore;
use crate::shared::{
    access::{Denied, Growth, LimitExceeded, Reservation, Verb},
    problem::{Failure, Problem},
};

/// How often an edit is tried while the secret keeps changing. Edits wait for each other, so only a push causes that.
const ATTEMPTS: usize = 8;

pub const PREDECESSOR_NOT_KEPT: &str =
    "the token had no room to keep the version that this replaced, so it cannot be rolled back";

/// On whose behalf a secret is written.
pub struct Author<'a> {
    /// For the audit log and the history.
    pub name: String,
    /// Whose access, quota and rate apply.
    pub namespace: &'a str,
    /// The HSMDevice whose spec sets that access, quota and rate.
    pub device: &'a HSMDevice,
}

#[derive(Debug, thiserror::Error)]
pub enum WriteError {
    #[error(transparent)]
    Denied(#[from] Denied),
    #[error(transparent)]
    Edit(#[from] EditError),
    #[error("{0}")]
    Precondition(&'static str),
    #[error(transparent)]
    Limit(#[from] LimitExceeded),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl WriteError {
    /// Whether a token has the write all the same, so that a retry finds nothing to do.
    pub fn has_landed(&self) -> bool {
        matches!(self, Self::Store(StoreError::NotSaved | StoreError::TooFewCopies { .. }))
    }
}

impl From<WriteError> for Failure {
    fn from(error: WriteError) -> Self {
        match error {
            WriteError::Denied(denied) => Problem::from(denied).into(),
            WriteError::Limit(limit) => Self::transient(limit.into()),
            WriteError::Store(error) => error.into(),
            WriteError::Edit(_) | WriteError::Precondition(_) => {
                Problem::new(reasons::INVALID_SECRET_DATA, error).into()
            }
        }
    }
}

/// Says why an edit may not follow this version, or with `None` an absent secret.
pub type Precondition<'a> = &'a (dyn Fn(Option<Version>) -> Result<(), &'static str> + Sync);

pub struct Edited {
    pub existed: bool,
    /// Whether a token was written to.
    pub wrote: bool,
    /// How many the secret has now.
    pub keys: usize,
    /// The version, and the tokens that have it. `None` if there was and is no secret.
    pub copies: Option<Receipt>,
}

impl SecretStore {
    /// Edits what is stored, and starts again if that changes meanwhile.
    ///
    /// Without `may_compare` an equal value is written too. Skipping it would confirm a guess to an author who may not
    /// read: by the result, the version, the rate limit and the time taken.
    pub async fn edit(
        &self,
        author: &Author<'_>,
        path: &SecretPath,
        edit: &Edit,
        precondition: Option<Precondition<'_>>,
        may_compare: bool,
    ) -> Result<Edited, WriteError> {
        self.may(author.device, author.namespace, Verb::Write, path)?;
        let lock = self.lock_of(path);
        let _guard = lock.lock().await;
        for _ in 0..ATTEMPTS {
            let read = self.store.read(path).await;
            let stored = match &read {
                Ok(record) => Stored::from(record.as_ref()),
                Err(StoreError::Unknown(_)) if edit.replaces_everything() && precondition.is_none() => {
                    Stored::Unreadable
                }
                Err(error) => return Err(error.clone().into()),
            };
            let version = stored.record().filter(|record| !record.is_tombstone()).map(Record::version);
            precondition.map_or(Ok(()), |check| check(version)).map_err(WriteError::Precondition)?;
            let mut plan = edit.plan(stored, version.is_some() && !may_compare)?;
            let mut settled = None;
            // Asked only of a write that changes nothing, since it goes through every Secret.
            if let Some(version) = version.filter(|_| plan.body.is_none()) {
                settled = self.settled(author.device, path, version).filter(|_| may_compare);
                if settled.is_none() {
                    plan = edit.plan(stored, true)?;
                }
            }
            let Plan { existed, body } = plan;
            let content = body.as_ref().map_or(stored.content(), Body::content);
            let keys = content.map_or(0, |content| content.data.len());
            let Some(body) = body else { return Ok(Edited { existed, wrote: false, keys, copies: settled }) };
            let expected = match stored {
                Stored::Unreadable => Expected::Anything,
                Stored::Nothing => Expected::Absent,
                Stored::Record(record) => Expected::Version(record.version()),
            };
            let mut provenance = edit.provenance(&author.name, stored, &body);
            if matches!(stored, Stored::Unreadable) {
                // A token that is away may not have had its order to destroy yet.
                self.store.read_best(path).await?.inspect(|best| provenance.destroyed = best.destroyed());
            }
            match self.commit(author, Write { path: path.clone(), expected, body, provenance }).await {
                Err(WriteError::Store(StoreError::Changed)) => {}
                written => return Ok(Edited { existed, wrote: true, keys, copies: Some(written?) }),
            }
        }
        Err(StoreError::Changed.into())
    }

    /// Writes what a push has planned, without retrying. A lost race is [`StoreError::Changed`].
    pub async fn write(&self, author: &Author<'_>, write: Write) -> Result<Receipt, WriteError> {
        self.may(author.device, author.namespace, Verb::Write, &write.path)?;
        self.restore(author, write).await
    }

    /// Like [`write`](Self::write), with no access check: a restore reaches every path, those of sealing keys too.
    pub async fn restore(&self, author: &Author<'_>, write: Write) -> Result<Receipt, WriteError> {
        write.body.check().map_err(EditError::Content)?;
        self.commit(author, write).await
    }

    async fn commit(&self, author: &Author<'_>, write: Write) -> Result<Receipt, WriteError> {
        let path = write.path.clone();
        let _reservation = self.charge(author, &path, write.body.content())?;
        let Provenance { note, .. } = &write.provenance;
        let changed = note.describe_changes();
        let written = self.store.write(write).await?;
        let predecessor = written.lost_predecessor.then_some("not kept");
        tracing::info!(target: "audit", who = %author.name, %path, version = %written.version, %changed, predecessor, "write");
        Ok(written)
    }

    /// Counts a write, or without `content` a deletion, against the namespace's quota and rate.
    fn charge(
        &self,
        &Author { namespace, device, .. }: &Author,
        path: &SecretPath,
        content: Option<&Content>,
    ) -> Result<Reservation, LimitExceeded> {
        let size = content.map_or(0, |content| (content.stored_bytes() + path.as_str().len()) as u64);
        let added = size.saturating_sub(self.store.bytes_at(path));
        let growth = if added > 0 && path.namespace() == Some(namespace) {
            let used = self.store.bytes_of_namespace(namespace);
            Growth { used, added, capacity: self.store.capacity() }
        } else {
            Growth::default()
        };
        self.limiter.admit(device, namespace, growth, Instant::now())
    }

    /// The tokens that hold this version of the path.
    pub fn holders(&self, path: &SecretPath, version: Version) -> Vec<Serial> {
        let members = self.store.member_versions(path).into_iter();
        members.filter(|member| member.version == Some(version)).map(|member| member.serial).collect()
    }

    /// The copies of a version, or `None` if even an unchanged secret must be written again: it is in the old layout,
    /// has too few copies, or is older than the version that a Secret holds.
    fn settled(&self, device: &HSMDevice, path: &SecretPath, version: Version) -> Option<Receipt> {
        let holders = self.holders(path, version);
        if version.is_legacy() || holders.len() < device.spec.min_copies() || self.is_outdated(path, version)
        {
            return None;
        }
        Some(Receipt {
            version,
            holders,
            missing: Vec::new(),
            absent: self.store.absent_members(),
            lost_predecessor: false,
        })
    }

    /// Compare-and-set is what makes a merge safe. This lock keeps many merges from starving each other with retries.
    fn lock_of(&self, path: &SecretPath) -> Arc<tokio::sync::Mutex<()>> {
        let mut locks = self.locks.lock();
        locks.retain(|_, lock| lock.strong_count() > 0);
        let lock = locks.get(path).and_then(Weak::upgrade).unwrap_or_default();
        locks.insert(path.clone(), Arc::downgrade(&lock));
        lock
    }
}
