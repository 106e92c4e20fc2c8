//! How a planned write gets its version and becomes a record.

use hsm_proto::{Content, ContentError, MintError, Record, SecretPath, Version, VersionVector};

/// What a write stores.
#[derive(Debug, Clone)]
pub enum Body {
    Content(Content),
    Tombstone,
    /// A record as it is, with the version that it has.
    Restored(Record),
}

/// The version of one commit: above `highest`, the latest clock that the store knows, and above all that it restores.
pub fn mint<'a>(
    highest: u64,
    bodies: impl IntoIterator<Item = &'a Body>,
    now_millis: u64,
) -> Result<Version, MintError> {
    let restored = bodies.into_iter().filter_map(|body| match body {
        Body::Restored(record) => Some(record.version().clock),
        _ => None,
    });
    Version::mint(restored.fold(highest, u64::max), now_millis)
}

impl Body {
    /// What is left of a secret after keys were taken from it. Without any, it is deleted.
    pub fn remainder(content: Content) -> Self {
        if content.data.is_empty() { Self::Tombstone } else { Self::Content(content) }
    }

    /// `None` if it deletes.
    pub fn content(&self) -> Option<&Content> {
        match self {
            Self::Content(content) => Some(content),
            Self::Tombstone => None,
            Self::Restored(record) => record.content(),
        }
    }

    pub fn check(&self) -> Result<(), ContentError> {
        match self.content() {
            // What was stored once can be restored whatever its size.
            Some(content) if matches!(self, Self::Restored(_)) && !content.data.is_empty() => Ok(()),
            content => content.map_or(Ok(()), Content::check),
        }
    }

    /// `replaced` is what the records that it replaces had seen, and `commit` names this commit on its token.
    pub fn to_record(
        &self,
        path: &SecretPath,
        version: Version,
        replaced: &VersionVector,
        commit: &VersionVector,
    ) -> Record {
        if let Self::Restored(record) = self {
            return record.clone();
        }
        Record::new(path.clone(), version, [replaced, commit].into_iter().collect(), self.content().cloned())
    }
}
