//! Where a secret lives on a token.

use std::{borrow::Borrow, fmt, str::FromStr, sync::Arc};

use crate::Version;

const MAX_PATH_BYTES: usize = 512;
const CONFLICTS: &str = "_conflicts";
/// Where a store keeps its sealing keys, each under its public key.
pub const SEALING_KEYS: &str = "_sealing-keys";

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum PathError {
    #[error("the path is empty; give one such as ns/prod/orders-db")]
    Empty,
    #[error("the path has {0} bytes; shorten it to {MAX_PATH_BYTES}")]
    TooLong(usize),
    #[error("the path has an empty segment; remove the leading, trailing or doubled '/'")]
    EmptySegment,
    #[error("the path has a '.' or '..' segment; spell the path out")]
    DotSegment,
    #[error("the path contains {0:?}; use letters, digits, '.', '_' and '-', with '/' between segments")]
    Character(char),
}

/// `/`-separated segments of `[A-Za-z0-9._-]`. Cloning is cheap.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
#[serde(try_from = "String")]
pub struct SecretPath(Arc<str>);

pub(crate) fn is_name_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-')
}

impl SecretPath {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn segments(&self) -> impl Iterator<Item = &str> {
        self.0.split('/')
    }

    /// Whether `prefix` is this path or a run of its first segments: `db` is no prefix of `db-prod`.
    pub fn is_under(&self, prefix: &str) -> bool {
        self.0.strip_prefix(prefix).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }

    /// `N`, for a path `ns/N/...`.
    pub fn namespace(&self) -> Option<&str> {
        self.0.strip_prefix("ns/")?.split_once('/').map(|(namespace, _)| namespace)
    }

    /// Where the write `loser` of this path is kept after losing to one that had not seen it.
    pub fn conflict(&self, loser: Version) -> Self {
        // The version alone tells copies apart, so a long path may be cut. Paths are ASCII.
        let version = loser.to_string();
        let room = MAX_PATH_BYTES - CONFLICTS.len() - version.len() - 2;
        let kept = match self.0.get(..room) {
            Some(cut) if cut.len() < self.0.len() => cut.trim_end_matches(['/', '.']),
            _ => &self.0,
        };
        let kept = if kept.is_empty() { "_" } else { kept };
        Self(format!("{CONFLICTS}/{kept}/{version}").into())
    }

    /// Whether this path, which holds `version`, keeps a loser of `path`.
    pub fn keeps_loser_of(&self, path: &Self, version: Version) -> bool {
        // One that the Go operator wrote may be named by a hash.
        let name = self.0.rsplit_once('/').and_then(|(_, name)| name.parse::<Version>().ok());
        name.is_some_and(|name| (name == version || version.is_legacy()) && path.conflict(name) == *self)
    }

    /// No access rule grants these: a pattern could match the copy of a path that it does not match.
    pub fn is_conflict(&self) -> bool {
        self.is_under(CONFLICTS)
    }

    /// Such a record holds a private key that leaves the store only in an encrypted backup. So does a conflict's copy of it.
    pub fn is_sealing_key(&self) -> bool {
        self.segments().find(|segment| *segment != CONFLICTS) == Some(SEALING_KEYS)
    }
}

impl FromStr for SecretPath {
    type Err = PathError;

    fn from_str(text: &str) -> Result<Self, PathError> {
        if text.is_empty() {
            return Err(PathError::Empty);
        }
        if text.len() > MAX_PATH_BYTES {
            return Err(PathError::TooLong(text.len()));
        }
        for segment in text.split('/') {
            if let Some(c) = segment.chars().find(|c| !is_name_character(*c)) {
                return Err(PathError::Character(c));
            }
            match segment {
                "" => return Err(PathError::EmptySegment),
                "." | ".." => return Err(PathError::DotSegment),
                _ => {}
            }
        }
        Ok(Self(text.into()))
    }
}

/// The conversions that a checked string shares.
macro_rules! checked_string {
    ($name:ident, $error:ty) => {
        impl TryFrom<String> for $name {
            type Error = $error;

            fn try_from(text: String) -> Result<Self, $error> {
                text.parse()
            }
        }

        impl Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Debug::fmt(&self.0, f)
            }
        }
    };
}
pub(crate) use checked_string;

checked_string!(SecretPath, PathError);

#[cfg(test)]
mod tests {
    use super::*;

    fn path(text: &str) -> SecretPath {
        text.parse().unwrap()
    }

    #[test]
    fn bad_paths_name_their_fault() {
        for (text, error) in [
            ("", PathError::Empty),
            ("/a", PathError::EmptySegment),
            ("a//b", PathError::EmptySegment),
            ("a/", PathError::EmptySegment),
            ("ns/a/../b", PathError::DotSegment),
            ("a b", PathError::Character(' ')),
            ("é", PathError::Character('é')),
            (&"a".repeat(513), PathError::TooLong(513)),
        ] {
            assert_eq!(text.parse::<SecretPath>(), Err(error), "{text}");
        }
    }

    #[test]
    fn prefixes_match_whole_segments() {
        assert!(path("db").is_under("db") && path("db/x").is_under("db"));
        assert!(!path("db-prod").is_under("db"));
        assert_eq!(path("ns/prod/a/b").namespace(), Some("prod"));
        assert_eq!(path("ns/prod").namespace(), None);
    }

    #[test]
    fn a_sealing_key_stays_one_through_conflicts() {
        let (key, loser) = (path("_sealing-keys/age1x"), Version { clock: 1, write_id: 2 });
        assert!(key.is_sealing_key() && key.conflict(loser).conflict(loser).is_sealing_key());
        assert!(
            !path("ns/a/_sealing-keys/x").is_sealing_key() && !path("_sealing-keys-old").is_sealing_key()
        );
    }

    #[test]
    fn every_path_has_a_valid_conflict_path_outside_its_namespace() {
        let loser = Version { clock: 1, write_id: 2 };
        for text in
            ["ns/prod/db".to_owned(), "a".repeat(512), ".".repeat(512), format!("{}z", "..a/".repeat(127))]
        {
            let copy = path(&text).conflict(loser);
            assert_eq!(copy.as_str().parse(), Ok(copy.clone()));
            assert!(copy.is_conflict() && copy.namespace().is_none());
        }
        assert!(path("ns/prod/db").conflict(loser).is_under("_conflicts/ns/prod/db"));
    }
}
