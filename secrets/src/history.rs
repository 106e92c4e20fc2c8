//! A path's versions as people see them, and which of them a rollback goes back to.

use std::{cmp::Reverse, collections::BTreeMap};

use hsm_proto::{HistoryEntry, Note, SecretPath, Version};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum HistoryError {
    #[error("{0} has no version {1}; `history {0}` lists those that it has")]
    NoSuchVersion(SecretPath, Version),
    #[error("version {1} of {0} is a deletion, and has no values; `history {0}` lists the others")]
    Deletion(SecretPath, Version),
    #[error(
        "version {1} of {0} is no longer kept: it has expired, found no room or was destroyed. `history {0}` lists \
         those that are, and `rollback --to` takes one; a backup may have this one"
    )]
    NotKept(SecretPath, Version),
    #[error("{0} has no earlier version that differs; `history {0}` lists what is kept")]
    NothingEarlier(SecretPath),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum VersionState {
    Current,
    /// Its values can be read, and rolled back to.
    Kept,
    /// Only the note on it is left.
    NotKept,
    /// It deleted the secret.
    Deleted,
    /// It lost to a write that had not seen it. Its values can be read, and rolled back to.
    Conflict,
}

/// One version of a secret, without its values.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Revision {
    #[schema(value_type = String)]
    pub path: SecretPath,
    #[schema(value_type = String)]
    pub version: Version,
    /// Absent for what the Go operator wrote.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub modified: Option<Timestamp>,
    /// Empty if it is not known.
    pub author: String,
    /// The first 16 keys that it added, changed or removed.
    pub changed: Vec<String>,
    /// How many more it did.
    pub more_changed: u32,
    pub state: VersionState,
    /// The version before it, if that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub replaces: Option<Version>,
}

impl Revision {
    pub const COLUMNS: [&str; 5] = ["VERSION", "TIME", "STATE", "AUTHOR", "CHANGED"];

    pub fn cells(&self) -> [String; 5] {
        let note = Note { changed: self.changed.clone(), more_changed: self.more_changed, ..Note::default() };
        let state = match self.state {
            VersionState::NotKept => "not kept".into(),
            state => format!("{state:?}").to_lowercase(),
        };
        let time = self.modified.map(|at| format!("{at:.0}")).unwrap_or_default();
        [self.version.to_string(), time, state, self.author.clone(), note.describe_changes()]
            .map(|cell| if cell.is_empty() { "-".into() } else { cell })
    }
}

pub fn time_of(version: Version) -> Option<Timestamp> {
    version.written_at()?.try_into().ok()
}

/// All that is known of one path's versions.
#[derive(Debug, Clone)]
pub struct Timeline {
    path: SecretPath,
    /// Newest first, so the current one leads.
    revisions: Vec<Revision>,
}

impl Timeline {
    /// `losers` are the versions that are kept under `_conflicts/`.
    pub fn new<'a>(
        path: &SecretPath,
        (current, is_deleted): (Version, bool),
        entries: impl IntoIterator<Item = &'a HistoryEntry>,
        losers: &[Version],
    ) -> Self {
        let mut known =
            BTreeMap::from_iter(losers.iter().chain([&current]).map(|version| (Reverse(*version), None)));
        known.extend(entries.into_iter().map(|entry| (Reverse(entry.version()), Some(entry))));
        let revision = |(Reverse(version), entry): (_, Option<&HistoryEntry>)| {
            let note = entry.map(HistoryEntry::note).unwrap_or_default();
            let state = match version == current {
                true if is_deleted => VersionState::Deleted,
                true => VersionState::Current,
                false if losers.contains(&version) => VersionState::Conflict,
                false if note.deletes => VersionState::Deleted,
                false if entry.is_some_and(HistoryEntry::is_kept) => VersionState::Kept,
                false => VersionState::NotKept,
            };
            Revision {
                path: path.clone(),
                version,
                modified: time_of(version),
                author: note.author,
                changed: note.changed,
                more_changed: note.more_changed,
                state,
                replaces: note.replaces.map(Version::from),
            }
        };
        Self {
            path: path.clone(),
            revisions: known.split_off(&Reverse(current)).into_iter().map(revision).collect(),
        }
    }

    pub fn into_revisions(self) -> Vec<Revision> {
        self.revisions
    }

    pub fn current(&self) -> Option<Version> {
        self.revisions.first().map(|revision| revision.version)
    }

    pub fn find(&self, version: Version) -> Result<&Revision, HistoryError> {
        let found = self.revisions.iter().find(|revision| revision.version == version);
        found.ok_or_else(|| HistoryError::NoSuchVersion(self.path.clone(), version))
    }

    /// Fails unless that version's values can be had.
    pub fn with_values(&self, version: Version) -> Result<&Revision, HistoryError> {
        match self.find(version)? {
            Revision { state: VersionState::Deleted, .. } => {
                Err(HistoryError::Deletion(self.path.clone(), version))
            }
            Revision { state: VersionState::NotKept, .. } => {
                Err(HistoryError::NotKept(self.path.clone(), version))
            }
            revision => Ok(revision),
        }
    }

    /// The last version with values that led to `version`. It steps over deletions and never over a gap: what lies
    /// behind one is not what the user means to go back to.
    pub fn before(&self, mut version: Version) -> Result<Version, HistoryError> {
        loop {
            let listed =
                self.revisions.iter().find(|it| it.version < version && it.state != VersionState::Conflict);
            let named = self.find(version)?.replaces.filter(|replaced| *replaced < version);
            version = (named.or(listed.map(|revision| revision.version)))
                .ok_or_else(|| HistoryError::NothingEarlier(self.path.clone()))?;
            match self.with_values(version) {
                Ok(_) => return Ok(version),
                Err(HistoryError::Deletion(..)) => {}
                Err(_) => return Err(HistoryError::NotKept(self.path.clone(), version)),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use hsm_proto::{Content, Value};

    use super::*;

    fn version(clock: u64) -> Version {
        Version { clock, write_id: 0 }
    }

    /// From version 1 on: `k` is kept, `n` a note, `d` a deletion, `c` a conflict's loser and `.` is gone. With
    /// `is_linked`, each names the last before it that is no loser.
    fn timeline(story: &str, is_linked: bool) -> Timeline {
        let (path, mut entries, mut losers, mut last) = ("p".parse().unwrap(), Vec::new(), Vec::new(), None);
        for (clock, kind) in (1..).zip(story.chars()) {
            let content = (kind == 'k').then(|| Content::new([("k".parse().unwrap(), Value::new("v"))]));
            let note = Note { deletes: kind == 'd', replaces: last.filter(|_| is_linked), ..Note::default() };
            match kind {
                'c' => losers.push(version(clock)),
                '.' => {}
                _ => entries.push(HistoryEntry::new(SecretPath::clone(&path), version(clock), content, note)),
            }
            last = if kind == 'c' { last } else { Some(version(clock).into()) };
        }
        Timeline::new(&path, (version(story.len() as u64), story.ends_with('d')), &entries, &losers)
    }

    #[test]
    fn the_predecessor_lies_behind_deletions_and_losers_and_never_behind_a_gap() {
        for (story, is_linked, expected) in [
            ("kkn", true, Ok(2)),
            ("kd", true, Ok(1)),
            ("kddn", true, Ok(1)),
            ("kcn", true, Ok(1)),
            ("kcn", false, Ok(1)),
            ("kk.", true, Ok(2)),
            ("k.n", true, Err("no longer kept")),
            ("knn", false, Err("no longer kept")),
            ("k.dn", true, Err("no longer kept")),
            ("n", true, Err("no earlier version")),
        ] {
            let found = timeline(story, is_linked).before(version(story.len() as u64));
            match expected {
                Ok(clock) => assert_eq!(found, Ok(version(clock)), "{story}"),
                Err(words) => assert!(found.unwrap_err().to_string().contains(words), "{story}"),
            }
        }
    }

    #[test]
    fn each_version_has_its_state() {
        let states =
            Vec::from_iter(timeline("kndc.", true).into_revisions().iter().map(|it| it.cells()[2].clone()));
        assert_eq!(states, ["current", "conflict", "deleted", "not kept", "kept"]);
    }
}
