//! Earlier versions, in the room that live secrets leave.
//!
//! They are kept in *bundles*: sealed objects that no commit lists, so any can be destroyed at any time, and losing
//! one damages nothing else. A write creates its bundle before its pages. `arrange` decides what makes way, and
//! `keep` carries that out.

mod arrange;
mod keep;
mod make_way;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use hsm_proto::{HistoryEntry, Retention, SecretPath, Version};

pub(super) use self::{keep::Keeping, make_way::Surrendered};
use super::{Catalog, Space, catalog::SharedMap};

type BundleNumber = u64;

/// An entry, and where it is stored. `None` is one that is about to be.
#[derive(Debug, Clone)]
struct Filed {
    entry: HistoryEntry,
    bundle: Option<BundleNumber>,
}

/// Each path's entries, oldest first. A clone is a snapshot.
#[derive(Debug, Clone, Default)]
pub struct Versions(SharedMap<SecretPath, Arc<[Filed]>>);

impl Versions {
    fn filed(&self, path: &str) -> &[Filed] {
        self.0.get(path).map_or(&[], |filed| filed)
    }

    /// Newest first.
    pub fn of(&self, path: &str) -> impl Iterator<Item = &HistoryEntry> {
        self.filed(path).iter().rev().map(|filed| &filed.entry)
    }

    pub fn has_content(&self, path: &str, version: Version) -> bool {
        self.of(path).any(|entry| entry.version() == version && entry.has_content())
    }

    pub fn paths(&self) -> impl Iterator<Item = &SecretPath> {
        self.0.into_iter().map(|(path, _)| path)
    }
}

#[derive(Debug, Default)]
struct Bundle {
    /// Those that still count, with their sizes.
    entries: BTreeMap<(SecretPath, Version), usize>,
    bytes: usize,
    parts: Vec<(String, Space)>,
    /// It also holds entries that no longer count.
    has_waste: bool,
    /// One of those must not stay on the token.
    is_condemned: bool,
}

impl Bundle {
    fn space(&self) -> Space {
        self.parts.iter().map(|(_, space)| *space).sum()
    }
}

#[derive(Debug, Default)]
pub struct History {
    versions: Versions,
    bundles: BTreeMap<BundleNumber, Bundle>,
    /// Paths by when their oldest version was replaced. A path may be listed too early.
    due: BTreeSet<(u64, SecretPath)>,
    retention: Retention,
    next: BundleNumber,
    /// What a token that is smaller than its budget was found to have room for.
    cap: Option<Space>,
}

/// How an entry comes to leave.
#[derive(Clone, Copy, PartialEq)]
enum Exit {
    /// It stays in its bundle until that is rewritten.
    Lapsed,
    Condemned,
}

impl History {
    fn space(&self) -> Space {
        self.bundles.values().map(Bundle::space).sum()
    }

    fn entry(&self, (path, version): &(SecretPath, Version)) -> Option<&HistoryEntry> {
        self.versions.of(path.as_str()).find(|entry| entry.version() == *version)
    }

    /// Changes a path's entries. `change` gives those that it took out.
    fn amend(&mut self, path: &SecretPath, change: impl FnOnce(&mut Vec<Filed>) -> Vec<(Filed, Exit)>) {
        let mut filed = self.versions.filed(path.as_str()).to_vec();
        for (gone, exit) in change(&mut filed) {
            if let Some(bundle) = gone.bundle.and_then(|number| self.bundles.get_mut(&number)) {
                bundle.bytes -= bundle.entries.remove(&(path.clone(), gone.entry.version())).unwrap_or(0);
                bundle.has_waste = true;
                bundle.is_condemned |= exit == Exit::Condemned;
            }
        }
        match filed.is_empty() {
            true => self.versions.0.remove_cow(path),
            false => self.versions.0.insert_cow(path.clone(), filed.into()),
        };
    }

    /// Of two entries for one version, the one with content counts, and else the one that was there.
    fn file(&mut self, entry: HistoryEntry, bundle: Option<BundleNumber>) {
        let (path, version) = (entry.path().clone(), entry.version());
        let held = self.entry(&(path.clone(), version));
        if held.is_some_and(|held| held.has_content() || !entry.has_content()) {
            if let Some(bundle) = bundle.and_then(|number| self.bundles.get_mut(&number)) {
                bundle.has_waste = true;
            }
            return;
        }
        let size = arrange::stored_size(&entry);
        self.amend(&path, |filed| {
            let gone = Vec::from_iter(
                filed.extract_if(.., |old| old.entry.version() == version).map(|old| (old, Exit::Lapsed)),
            );
            filed.insert(filed.partition_point(|old| old.entry.version() < version), Filed { entry, bundle });
            gone
        });
        if let Some(bundle) = bundle.and_then(|number| self.bundles.get_mut(&number)) {
            bundle.entries.insert((path, version), size);
            bundle.bytes += size;
        }
    }

    fn remove(&mut self, path: &SecretPath, exit: Exit, is_unwanted: impl Fn(Version) -> bool) {
        if self.versions.of(path.as_str()).any(|entry| is_unwanted(entry.version())) {
            self.amend(path, |filed| {
                filed
                    .extract_if(.., |filed| is_unwanted(filed.entry.version()))
                    .map(|filed| (filed, exit))
                    .collect()
            });
        }
    }

    /// Applies the retention to a path whose record has the version `current`. Versions replaced before `expiry` lapse.
    fn thin(&mut self, path: &SecretPath, current: Option<Version>, expiry: u64) {
        let (mut lapsed, mut oldest) = (Vec::new(), None);
        // Each version was replaced when the next was written.
        let mut next = current;
        let earlier = self
            .versions
            .of(path.as_str())
            .map(HistoryEntry::version)
            .filter(|version| Some(*version) != current);
        for (count, version) in (0..).zip(earlier) {
            let replaced_at = next.replace(version).unwrap_or(version).clock;
            match count >= self.retention.versions || replaced_at < expiry {
                true => lapsed.push(version),
                false => oldest = Some(replaced_at),
            }
        }
        lapsed.extend(current.filter(|_| self.retention.versions == 0));
        self.remove(path, Exit::Lapsed, |version| lapsed.contains(&version));
        self.due.extend(oldest.map(|replaced_at| (replaced_at, path.clone())));
    }

    /// The same for each path that has something due.
    fn expire(&mut self, expiry: u64, current: impl Fn(&SecretPath) -> Option<Version>) {
        while self.due.first().is_some_and(|(replaced_at, _)| *replaced_at < expiry)
            && let Some((_, path)) = self.due.pop_first()
        {
            self.thin(&path, current(&path), expiry);
        }
        // A path that is written often is listed often.
        if self.due.len() > 2 * self.versions.0.len() + 64 {
            let mut listed = BTreeSet::new();
            self.due.retain(|(_, path)| self.versions.0.get(path).is_some() && listed.insert(path.clone()));
        }
    }
}

fn current_in(catalog: &Catalog, path: &SecretPath) -> Option<Version> {
    catalog.get(path.as_str()).map(|entry| entry.held.version())
}
