//! The page store: records in immutable, sealed pages, changed by commits that survive any crash.
//!
//! `load` reads a token, with `survey` deciding which pages count. `write` checks requests, `plan`
//! turns them into commits against a `layout`, and `commit` carries those out. The store touches the
//! token only through a [`Medium`]. After an error that needs a reset, load it again.

mod ballast;
mod budget;
mod catalog;
mod check;
mod commit;
mod crowded;
mod history;
mod layout;
mod load;
mod maintain;
mod medium;
mod old_layout;
mod pack;
mod path_filter;
mod plan;
mod rehearse;
mod setup;
mod spread;
mod survey;
#[cfg(test)]
mod tests;
mod write;

use std::collections::{BTreeMap, BTreeSet};

use hsm_proto::{Record, SecretPath, StoreId, TokenId};

pub use self::{
    budget::{Budget, Room, Shortage, Space},
    catalog::{Catalog, Entry},
    crowded::Crowded,
    history::Versions,
    medium::{KeyHolder, Listing, Medium, Pages},
    old_layout::{Migration, MigrationRequest},
    write::{Change, Precondition, Replaced, Write},
};
use self::{history::History, layout::Layout};
use crate::{
    config::Encryption,
    error::StoreError,
    format::{cipher::Cipher, commit_mark::Lineage, header::Header, label, old_layout::OldLayout},
};

#[derive(Debug, Clone, Copy)]
pub struct Settings {
    pub budget: Budget,
    pub encryption: Encryption,
}

/// A header, and the cipher that it led to.
struct Keys {
    header: Header,
    cipher: Cipher,
    /// The labels of the header's copies that are missing or damaged.
    unsound_copies: Vec<&'static str>,
}

pub struct Store {
    settings: Settings,
    keys: Option<Keys>,
    layout: Layout,
    catalog: Catalog,
    history: History,
    /// What the objects of the history take, retired ones too.
    history_space: Space,
    old: OldLayout,
    /// Paths of which only some pieces remain.
    broken: BTreeSet<SecretPath>,
    /// Every labelled object but the readable live pages.
    others: BTreeMap<String, Space>,
    /// Objects without a label of their own.
    opaque: usize,
    unidentified: usize,
    /// Labels that the token lists and cannot read: what an interrupted destroy leaves.
    unreadable: BTreeSet<String>,
    /// Labels that would not be destroyed since the store was loaded.
    stuck: BTreeSet<String>,
    /// The pages are an older copy of what they were. That counts as damage: the later ones are lost.
    is_rolled_back: bool,
}

impl Store {
    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    /// `Ok(None)` only if the path is certainly absent.
    pub fn get(&self, path: &SecretPath) -> Result<Option<Record>, StoreError> {
        let record = |entry: &Entry| entry.held.record().map_err(|_| StoreError::Unknown(path.clone()));
        self.entry(path)?.map(record).transpose()
    }

    /// Every record, tombstones too, in the order of the paths.
    pub fn records(&self) -> Result<Vec<Record>, StoreError> {
        self.catalog.iter().filter_map(|(path, _)| self.get(path).transpose()).collect()
    }

    /// The path's entry, unless that is in the old layout.
    fn in_pages(&self, path: &SecretPath) -> Option<&Entry> {
        self.catalog.get(path.as_str()).filter(|entry| !entry.old_layout)
    }

    fn entry(&self, path: &SecretPath) -> Result<Option<&Entry>, StoreError> {
        if let Some(entry) = self.catalog.get(path.as_str()) {
            return Ok(Some(entry));
        }
        match self.old.entries.get(path).map(|entry| &entry.reading) {
            Some(Err(doubt)) => Err(StoreError::Doubtful { path: path.clone(), why: doubt.to_string() }),
            _ if self.is_damaged() || self.broken.contains(path) => Err(StoreError::Unknown(path.clone())),
            _ => Ok(None),
        }
    }

    pub fn is_damaged(&self) -> bool {
        !self.layout.lost.is_empty()
    }

    pub fn is_rolled_back(&self) -> bool {
        self.is_rolled_back && self.is_damaged()
    }

    fn is_set_up(&self) -> bool {
        self.is_damaged() || !self.layout.pages.is_empty()
    }

    /// `None` until the token is set up.
    pub fn token_id(&self) -> Option<TokenId> {
        self.keys.as_ref().filter(|_| self.is_set_up()).map(|keys| keys.header.token_id)
    }

    /// `None` until the token is set up.
    pub fn lineage(&self) -> Option<&Lineage> {
        self.is_set_up().then_some(&self.layout.lineage)
    }

    pub fn store_id(&self) -> Option<StoreId> {
        self.lineage().map(|lineage| lineage.store_id)
    }

    pub fn is_encrypted(&self) -> bool {
        self.keys.as_ref().is_some_and(|keys| keys.header.key.is_some())
    }

    /// The latest clock that this token knows of. A new version must be above it.
    pub fn highest_clock(&self) -> u64 {
        let Lineage { seen, purge_horizon, .. } = &self.layout.lineage;
        let clocks = self.catalog.iter().map(|(_, entry)| entry.held.version().clock);
        clocks.fold(seen.highest_clock().max(purge_horizon.highest_clock()), u64::max)
    }

    fn recount(&mut self) {
        self.layout.other = Space::of_opaque_objects(self.opaque) + self.others.values().copied().sum();
        let bundles = self
            .others
            .iter()
            .filter(|(label, _)| label::is_of_bundle(label) && !self.stuck.contains(*label));
        self.history_space = bundles.map(|(_, space)| *space).sum();
        // Plans know nothing of the ballast and the history: both make way.
        self.layout.other = self.layout.other.less(self.ballast_space() + self.history_space);
    }
}
