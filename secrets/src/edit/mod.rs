//! The one way to change a secret. The REST API, pushes, restores, the offline tool and dry runs all come here.
//!
//! [`Edit::plan`] turns what is [`Stored`] into the [`Body`] of the next record, or finds nothing to write. A dry run
//! stops there. A real one has [`mint`] give the version, and stores [`Body::to_record`]. A push or a restore
//! has compared already and brings its own [`Body`], which must pass the same [`Body::check`].

mod body;
mod keys;
mod provenance;
mod rollback;

use hsm_proto::{Content, ContentError, Destroyed, KeyName, Record, Version};

pub use self::{
    body::{Body, mint},
    keys::{KeyEdit, MetadataFields},
    provenance::Provenance,
    rollback::{Rollback, held_pushes},
};

/// Every later record of the path lists them.
const MOST_DESTROYED_SINGLY: usize = 32;

/// What a path holds before an edit.
#[derive(Debug, Clone, Copy)]
pub enum Stored<'a> {
    Nothing,
    /// There may be a secret, but it cannot be read.
    Unreadable,
    /// A secret or a tombstone.
    Record(&'a Record),
}

impl<'a> Stored<'a> {
    pub fn record(self) -> Option<&'a Record> {
        if let Self::Record(record) = self { Some(record) } else { None }
    }

    pub fn content(self) -> Option<&'a Content> {
        self.record()?.content()
    }
}

impl<'a> From<Option<&'a Record>> for Stored<'a> {
    fn from(record: Option<&'a Record>) -> Self {
        record.map_or(Self::Nothing, Self::Record)
    }
}

#[derive(Debug, Clone)]
pub enum Edit {
    Keys(KeyEdit),
    /// With its last key, the secret is deleted.
    DeleteKey(KeyName),
    Delete,
    Rollback(Rollback),
    /// Writes the secret again as it is, with the order to every token to drop this earlier version, or all.
    Destroy(Option<Version>),
    /// Both in one write, so that no crash leaves the values in the history.
    DeleteAndDestroy,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum EditError {
    #[error("the secret has no key {0}")]
    NoKey(KeyName),
    #[error("the secret has a key {0} already")]
    KeyExists(KeyName),
    #[error("the secret cannot be read, so it can only be replaced or deleted whole")]
    Unreadable,
    #[error("that is the current version; replace or delete the secret first")]
    DestroysCurrent,
    #[error(
        "{MOST_DESTROYED_SINGLY} single versions of this path have been destroyed; destroy its whole history"
    )]
    TooManyDestroyed,
    #[error(transparent)]
    Content(#[from] ContentError),
}

#[derive(Debug)]
pub struct Plan {
    /// A secret that cannot be read counts, and a tombstone does not.
    pub existed: bool,
    /// `None` if there is nothing to write.
    pub body: Option<Body>,
}

impl Edit {
    /// Such an edit is how a person settles a path that cannot be read.
    pub fn replaces_everything(&self) -> bool {
        matches!(self, Self::Delete | Self::Keys(KeyEdit { replace: true, .. }))
    }

    /// With `renew`, a record that would stay as it is gets a new version all the same.
    pub fn plan(&self, stored: Stored, renew: bool) -> Result<Plan, EditError> {
        let is_unreadable = matches!(stored, Stored::Unreadable);
        if is_unreadable && !self.replaces_everything() {
            return Err(EditError::Unreadable);
        }
        let current = || stored.content().cloned().unwrap_or_default();
        let body = match self {
            Self::Keys(keys) => Body::Content(keys.apply(current())?),
            Self::DeleteKey(key) => {
                let mut content = current();
                content.data.remove(key).ok_or_else(|| EditError::NoKey(key.clone()))?;
                Body::remainder(content)
            }
            Self::Delete | Self::DeleteAndDestroy => Body::Tombstone,
            Self::Rollback(rollback) => rollback.apply(stored.content())?,
            Self::Destroy(version) => match version.zip(stored.record()) {
                Some((version, record)) if version == record.version() => {
                    return Err(EditError::DestroysCurrent);
                }
                Some((_, record)) if record.destroyed().versions.len() >= MOST_DESTROYED_SINGLY => {
                    return Err(EditError::TooManyDestroyed);
                }
                _ => Body::remainder(current()),
            },
        };
        body.check()?;
        let writes = match stored {
            // A tombstone where nothing was would turn HSMSecrets away from their fallback path.
            Stored::Nothing => body.content().is_some(),
            Stored::Unreadable => true,
            Stored::Record(record) => {
                renew || matches!(self, Self::Destroy(_)) || record.content() != body.content()
            }
        };
        Ok(Plan { existed: is_unreadable || stored.content().is_some(), body: writes.then_some(body) })
    }

    /// For the write of the `body` that [`plan`](Self::plan) made of `stored`.
    pub fn provenance(&self, author: &str, stored: Stored, body: &Body) -> Provenance {
        let mut provenance = Provenance::new(author, stored, body);
        provenance.destroyed.join(&match (self, stored.record()) {
            (Self::Destroy(Some(version)), _) => Destroyed { before: 0, versions: vec![*version] },
            (Self::Destroy(None) | Self::DeleteAndDestroy, Some(record)) => {
                Destroyed { before: record.version().clock.saturating_add(1), versions: Vec::new() }
            }
            _ => Destroyed::default(),
        });
        provenance
    }
}
