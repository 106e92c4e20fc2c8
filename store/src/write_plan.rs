//! Whether a write may go ahead, what it replaces, and on which token it begins. Pure.

use hsm_proto::{Content, MAX_NAMESPACE_PATHS, MAX_PATHS, Record, SecretPath, Version, VersionVector};
pub use hsm_secrets::edit::{Body, Provenance};

use super::{
    StoreError,
    index::Index,
    resolve::{PathState, Resolver, Unknown},
    view::{Catalog, Serial},
};

/// What the path must hold for the write to go ahead.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Expected {
    /// The only one that goes ahead while the path is unknown.
    Anything,
    /// Nothing, or a tombstone.
    Absent,
    Version(Version),
}

#[derive(Debug, Clone)]
pub struct Write {
    pub path: SecretPath,
    pub expected: Expected,
    pub body: Body,
    pub provenance: Provenance,
}

impl Write {
    /// Without `content` it deletes.
    pub fn new(path: SecretPath, expected: Expected, content: Option<Content>) -> Self {
        Self {
            path,
            expected,
            body: content.map_or(Body::Tombstone, Body::Content),
            provenance: Provenance::default(),
        }
    }

    /// It never replaces an equal or later version.
    pub fn restore(record: Record) -> Self {
        Self {
            path: record.path().clone(),
            expected: Expected::Anything,
            body: Body::Restored(record),
            provenance: Provenance::default(),
        }
    }

    /// Roughly, for sizing a batch.
    pub(super) fn bytes(&self) -> usize {
        match &self.body {
            Body::Content(content) => content.stored_bytes(),
            Body::Tombstone => 0,
            Body::Restored(record) => record.encoded().len() + self.provenance.bytes(),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Route {
    /// The tokens that it may begin on, best first.
    pub origins: Vec<Serial>,
    /// What the records that it replaces had seen.
    pub replaces: VersionVector,
    /// Its clock must be above this.
    pub above: u64,
}

pub fn route(resolver: &Resolver, write: &Write, min_copies: usize) -> Result<Route, StoreError> {
    let (view, path) = (resolver.view, &write.path);
    match (resolver.resolve(path), write.expected) {
        (PathState::Unknown(why @ (Unknown::Starting | Unknown::NoToken)), _) => return Err(why.into()),
        (_, Expected::Anything) | (PathState::Absent | PathState::Deleted(_), Expected::Absent) => {}
        (PathState::Unknown(why), _) => return Err(why.into()),
        (PathState::Present(held) | PathState::Deleted(held), Expected::Version(wanted))
            if held == wanted => {}
        _ => return Err(StoreError::Changed),
    }
    let reachable = if view.mirrors { view.catalogs.len() } else { 1 };
    if reachable < min_copies {
        return Err(StoreError::TooFewTokens { reachable, needed: min_copies });
    }
    let held = || view.catalogs.values().filter_map(|catalog| catalog.entries.get(path));
    if matches!(&write.body, Body::Restored(record) if held().any(|held| held.version >= record.version())) {
        return Err(StoreError::Changed);
    }
    let best = resolver.best(path).map(|best| best.version);
    // With no version that counts, the entries that a purge missed are what the writer means to replace.
    let replaces: VersionVector =
        held().filter(|held| best.is_none_or(|best| held.version == best)).map(|held| &held.seen).collect();
    let high_water = view.marks.high_water();
    // A value that the write has not seen is left for the mirror, which keeps it.
    let loses_nothing =
        |catalog: &Catalog| catalog.entries.get(path).is_none_or(|held| replaces.covers(&held.seen));
    // A token put back to an earlier state lacks writes of its own, and a new one would hide that.
    let knows_its_own = |catalog: &Catalog| {
        let own = high_water.iter().filter(|(origin, _)| catalog.origin == Some(*origin));
        catalog.seen.covers(&own.collect::<Vec<_>>().into())
    };
    let mut origins: Vec<_> = view
        .catalogs
        .iter()
        .filter(|(_, catalog)| loses_nothing(catalog) && knows_its_own(catalog))
        .collect();
    origins.sort_by_key(|(_, catalog)| {
        let lags = if view.mirrors {
            !catalog.seen.covers(&high_water)
        } else {
            !catalog.entries.contains_key(path)
        };
        (catalog.damaged, lags)
    });
    let Some((first, _)) = origins.first() else { return Err(Unknown::Stale.into()) };
    // What was stored once can be restored, however much it is.
    if held().next().is_none()
        && !matches!(write.body, Body::Restored(_))
        && let Some(message) = lack_of_paths(&view.index, path)
    {
        return Err(StoreError::Full { serial: (*first).clone(), message });
    }
    Ok(Route {
        origins: origins.into_iter().map(|(serial, _)| serial.clone()).collect(),
        replaces,
        above: held().map(|held| held.version.clock).fold(view.marks.clock, u64::max),
    })
}

/// Why there is no room for one more path.
fn lack_of_paths(index: &Index, path: &SecretPath) -> Option<String> {
    let (whose, limit) =
        match path.namespace().filter(|name| index.namespace(name).paths >= MAX_NAMESPACE_PATHS) {
            Some(name) => (format!("namespace {name}"), MAX_NAMESPACE_PATHS),
            None if index.secrets + index.tombstones >= MAX_PATHS => ("the store".into(), MAX_PATHS),
            None => return None,
        };
    Some(format!(
        "{whose} has reached its limit of {limit} secrets and tombstones; delete some, and have an administrator run `kubectl hsm purge`, or \
         add an HSMDevice"
    ))
}
