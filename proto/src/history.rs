//! What is kept of a secret's versions beside its current record.

use std::time::Duration;

use prost::Message;

pub use crate::wire::record::v1::Note;
use crate::{
    Content, KeyName, Record, RecordError, SecretPath, Version, VersionVector, wire::record::v1 as wire,
};

/// The most of one path's history, newest first, that goes to a mirror or into a backup. It holds a largest secret.
pub const TRAVELLING_HISTORY_BYTES: usize = 3 << 19;
/// A note is for people, and shares a token's room.
const KEYS_NAMED: usize = 16;
const AUTHOR_CHARACTERS: usize = 256;

/// How much history a store keeps, if it has the room.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Retention {
    /// Earlier versions of each path.
    pub versions: u32,
    /// Counted from when a version was replaced.
    pub max_age: Duration,
}

impl Default for Retention {
    fn default() -> Self {
        Self { versions: 10, max_age: Duration::from_secs(30 * 86_400) }
    }
}

impl From<wire::Retention> for Retention {
    fn from(wire::Retention { versions, max_age_seconds }: wire::Retention) -> Self {
        Self { versions, max_age: Duration::from_secs(max_age_seconds) }
    }
}

impl From<Retention> for wire::Retention {
    fn from(retention: Retention) -> Self {
        Self { versions: retention.versions, max_age_seconds: retention.max_age.as_secs() }
    }
}

/// The versions of a path that no token may keep. Each record inherits it from the one that it replaces, and so
/// brings it to a token that was away.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Destroyed {
    /// All with a lower clock.
    pub before: u64,
    pub versions: Vec<Version>,
}

impl Destroyed {
    pub fn covers(&self, version: Version) -> bool {
        version.clock < self.before || self.versions.contains(&version)
    }

    pub fn includes(&self, other: &Self) -> bool {
        self.before >= other.before && other.versions.iter().all(|version| self.covers(*version))
    }

    pub fn join(&mut self, other: &Self) {
        let before = self.before.max(other.before);
        let mut versions = Vec::from_iter(self.versions.iter().chain(&other.versions).copied());
        versions.retain(|version| version.clock >= before);
        versions.sort();
        versions.dedup();
        *self = Self { before, versions };
    }
}

impl Record {
    fn extras(&self) -> wire::Extras {
        wire::Extras::decode(self.encoded().expose()).unwrap_or_default()
    }

    /// For a record that has none of these fields yet.
    fn with_extras(&self, extras: &wire::Extras) -> Self {
        self.with_bytes(&extras.encode_to_vec())
    }

    pub fn destroyed(&self) -> Destroyed {
        let wire::Destroyed { before, versions } = self.extras().destroyed.unwrap_or_default();
        Destroyed { before, versions: versions.into_iter().map(Version::from).collect() }
    }

    /// For a new record.
    pub fn destroying(self, Destroyed { before, versions }: &Destroyed) -> Self {
        if *before == 0 && versions.is_empty() {
            return self;
        }
        let destroyed =
            wire::Destroyed { before: *before, versions: versions.iter().copied().map(Into::into).collect() };
        self.with_extras(&wire::Extras { destroyed: Some(destroyed), note: None })
    }
}

impl Note {
    pub fn new(author: &str, changed: &[KeyName]) -> Self {
        Self {
            author: author.chars().filter(|c| !c.is_control()).take(AUTHOR_CHARACTERS).collect(),
            changed: changed.iter().take(KEYS_NAMED).map(KeyName::to_string).collect(),
            more_changed: changed.len().saturating_sub(KEYS_NAMED).try_into().unwrap_or(u32::MAX),
            ..Self::default()
        }
    }

    /// The changed keys in one line.
    pub fn describe_changes(&self) -> String {
        let more = (self.more_changed > 0).then(|| format!("+{}", self.more_changed));
        Vec::from_iter(self.changed.iter().cloned().chain(more)).join(",")
    }
}

/// The keys that differ between two versions. `None` is a secret that does not exist.
pub fn changed_keys(old: Option<&Content>, new: Option<&Content>) -> Vec<KeyName> {
    let keys =
        std::collections::BTreeSet::from_iter(old.iter().chain(&new).flat_map(|content| content.data.keys()));
    let differs =
        |key: &&KeyName| old.and_then(|old| old.data.get(*key)) != new.and_then(|new| new.data.get(*key));
    keys.into_iter().filter(differs).cloned().collect()
}

/// One version: its note and, if it was replaced and there was room, its content.
#[derive(Debug, Clone, PartialEq)]
pub struct HistoryEntry(Record);

impl HistoryEntry {
    pub fn new(path: SecretPath, version: Version, content: Option<Content>, note: Note) -> Self {
        let record = Record::new(path, version, VersionVector::default(), content);
        Self(record.with_extras(&wire::Extras { destroyed: None, note: Some(note) }))
    }

    /// The note of a record that is being written.
    pub fn noting(record: &Record, note: Note) -> Self {
        Self::new(
            record.path().clone(),
            record.version(),
            None,
            Note { deletes: record.is_tombstone(), ..note },
        )
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, RecordError> {
        Record::decode(bytes).map(Self)
    }

    pub fn encoded(&self) -> &[u8] {
        self.0.encoded().expose()
    }

    pub fn path(&self) -> &SecretPath {
        self.0.path()
    }

    pub fn version(&self) -> Version {
        self.0.version()
    }

    pub fn note(&self) -> Note {
        self.0.extras().note.unwrap_or_default()
    }

    pub fn has_content(&self) -> bool {
        !self.0.is_tombstone()
    }

    /// Decoded anew each time, since most entries are only held.
    pub fn content(&self) -> Option<Content> {
        self.0.decode_content()
    }

    /// Whether it has content, or had before it was listed.
    pub fn is_kept(&self) -> bool {
        self.has_content() || self.note().content_is_kept
    }

    /// For a listing.
    pub fn without_content(&self) -> Self {
        Self::new(
            self.path().clone(),
            self.version(),
            None,
            Note { content_is_kept: self.is_kept(), ..self.note() },
        )
    }
}

/// As many of a path's entries as travel. They must come newest first.
pub fn travelling<'a>(
    entries: impl Iterator<Item = &'a HistoryEntry>,
) -> impl Iterator<Item = &'a HistoryEntry> {
    let mut room = TRAVELLING_HISTORY_BYTES;
    entries
        .filter(move |entry| room.checked_sub(entry.encoded().len()).inspect(|left| room = *left).is_some())
}
