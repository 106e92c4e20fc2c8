//! What a catalog says of a record: everything but its content.

use crate::{RecordError, SecretPath, Version, VersionVector, wire::agent_v1::CatalogEntry};

/// The most secrets and tombstones that writes may make in a store. Each costs the manager and the agent memory, however
/// small it is. A store that has more is still opened, mirrored and restored.
pub const MAX_PATHS: usize = 120_000;
/// The most of them below `ns/N`, so that no namespace takes them all.
pub const MAX_NAMESPACE_PATHS: usize = 20_000;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Summary {
    pub version: Version,
    pub seen: VersionVector,
    pub deleted: bool,
    /// The length of the encoded record.
    pub size: u32,
    /// It is held in the Go operator's layout.
    pub old_layout: bool,
}

impl Summary {
    pub fn to_wire(&self, path: &SecretPath) -> CatalogEntry {
        CatalogEntry {
            path: path.to_string(),
            version: Some(self.version.into()),
            seen: self.seen.to_wire(),
            deleted: self.deleted,
            size: self.size,
            old_layout: self.old_layout,
        }
    }

    pub fn from_wire(entry: &CatalogEntry) -> Result<(SecretPath, Self), RecordError> {
        let summary = Self {
            version: entry.version.ok_or(RecordError::NoVersion)?.into(),
            seen: VersionVector::from_wire(&entry.seen),
            deleted: entry.deleted,
            size: entry.size,
            old_layout: entry.old_layout,
        };
        Ok((entry.path.parse()?, summary))
    }
}
