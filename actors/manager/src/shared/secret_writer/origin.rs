//! Where a Secret's data came from, which keeps it from ever going back.

use std::collections::BTreeMap;

use hsm_crds::HSMSecretStatus;
use hsm_crds::names::annotations;
use hsm_proto::{SecretPath, StoreId, Version};
use serde::{Deserialize, Serialize};

use super::Strings;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Origin {
    pub device: String,
    /// Release 1.0.0 recorded none for a secret in the Go operator's layout.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub store: Option<StoreId>,
    pub path: SecretPath,
    pub version: Version,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub sources: BTreeMap<SecretPath, Version>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "the reachable tokens hold an older version of {0} than the Secret had; have an administrator bring back the token that holds the \
     newer one, write the live value of every key back to that path, or go back to the older \
     ones by writing them again, as `kubectl hsm restore --force` does"
)]
pub struct Regression(pub SecretPath);

impl Origin {
    pub fn versions(&self) -> impl Iterator<Item = (&SecretPath, &Version)> {
        [(&self.path, &self.version)].into_iter().chain(&self.sources)
    }

    /// The Go operator's versions do not tell writes apart.
    pub fn has_go_version(&self) -> bool {
        self.versions().any(|(_, version)| version.is_legacy())
    }

    /// Whether versions of the two can be compared.
    pub fn shares_history_with(&self, other: &Self) -> bool {
        match (self.store, other.store) {
            (Some(own), Some(other)) => own == other,
            _ => self.device == other.device,
        }
    }

    /// Whether this comes from another store than `earlier`, and is no copy of the same writes. A spec that
    /// `names_device` has left the earlier one's on purpose.
    pub fn leaves_store_of(&self, earlier: &Self, names_device: bool) -> bool {
        let is_copy = self.versions().eq(earlier.versions()) && !self.has_go_version();
        let was_moved = names_device && self.device != earlier.device;
        !(self.shares_history_with(earlier) || is_copy || was_moved)
    }

    /// Fails if this holds an older version of any path than `earlier` did.
    pub fn follows(&self, earlier: &Self) -> Result<(), Regression> {
        let is_older = |(path, version): &(&SecretPath, &Version)| {
            earlier.versions().any(|(same, reached)| same == *path && reached > *version)
        };
        match self.versions().find(is_older).filter(|_| self.shares_history_with(earlier)) {
            Some((path, _)) => Err(Regression(path.clone())),
            None => Ok(()),
        }
    }

    pub(super) fn annotate(&self, onto: &mut Strings) {
        let sources: Vec<_> =
            self.sources.iter().map(|(path, version)| format!("{path}@{version}")).collect();
        let fields = [
            (annotations::DEVICE, self.device.clone()),
            (annotations::STORE_ID, self.store.map(|store| store.to_string()).unwrap_or_default()),
            (annotations::PATH, self.path.to_string()),
            (annotations::VERSION, self.version.to_string()),
            (annotations::SOURCES, sources.join(",")),
        ];
        onto.extend(
            fields.into_iter().filter(|(_, text)| !text.is_empty()).map(|(key, text)| (key.to_owned(), text)),
        );
    }

    pub(super) fn from_annotations(from: &Strings) -> Option<Self> {
        let source = |entry: &str| {
            let (path, version) = entry.split_once('@')?;
            Some((path.parse().ok()?, version.parse().ok()?))
        };
        let sources = from.get(annotations::SOURCES).into_iter().flat_map(|list| list.split(','));
        Some(Self {
            device: from.get(annotations::DEVICE).cloned().unwrap_or_default(),
            store: from.get(annotations::STORE_ID).and_then(|store| store.parse().ok()),
            path: from.get(annotations::PATH)?.parse().ok()?,
            version: from.get(annotations::VERSION)?.parse().ok()?,
            sources: sources.filter_map(source).collect(),
        })
    }
}

/// What status says the Secret last held. It outlasts the Secret, and can only hold a sync back.
pub fn last_origin(status: &HSMSecretStatus) -> Option<Origin> {
    let source = |(path, version): (&String, &String)| Some((path.parse().ok()?, version.parse().ok()?));
    Some(Origin {
        device: status.device.clone()?,
        store: status.store_id.as_ref().and_then(|id| id.parse().ok()),
        path: status.path.as_ref()?.parse().ok()?,
        version: status.version.as_ref()?.parse().ok()?,
        sources: status.source_versions.iter().filter_map(source).collect(),
    })
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub fn origin(clock: u64) -> Origin {
        Origin {
            device: "lab".into(),
            store: Some(StoreId([1; 16])),
            path: "db".parse().unwrap(),
            version: Version { clock, write_id: 7 },
            sources: BTreeMap::new(),
        }
    }

    fn with_source(clock: u64, source_clock: u64) -> Origin {
        Origin { sources: [("ca".parse().unwrap(), origin(source_clock).version)].into(), ..origin(clock) }
    }

    #[test]
    fn versions_are_compared_by_path_and_only_within_one_history() {
        for (case, next, follows) in [
            ("the same", with_source(5, 5), true),
            ("newer", with_source(6, 5), true),
            ("older", with_source(4, 5), false),
            ("an older source", with_source(6, 4), false),
            ("another path", Origin { path: "other".parse().unwrap(), ..origin(1) }, true),
            ("another store", Origin { store: Some(StoreId([2; 16])), ..origin(1) }, true),
            ("the store under another name", Origin { device: "new".into(), ..origin(1) }, false),
            ("an unmigrated mirror", Origin { store: None, ..origin(0) }, false),
            ("an unmigrated other device", Origin { store: None, device: "old".into(), ..origin(0) }, true),
        ] {
            assert_eq!(next.follows(&with_source(5, 5)).is_ok(), follows, "{case}");
        }
    }

    #[test]
    fn annotations_carry_it_whole() {
        for origin in [with_source(5, 6), Origin { store: None, ..origin(0) }] {
            let mut annotations = Strings::new();
            origin.annotate(&mut annotations);
            assert_eq!(Origin::from_annotations(&annotations), Some(origin));
        }
    }
}
