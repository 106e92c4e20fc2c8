//! The rules for entries that the Go operator wrote. Pure; `migrate` has the effects.
//!
//! Its versions are counters that each token kept for itself. Equal versions may hold different values, and no
//! version vector counts them.

use std::collections::BTreeSet;

use hsm_proto::{SecretPath, Summary, Version};

use super::{
    resolve::{Coverage, Resolver, Unknown},
    view::{Catalog, Serial, View},
};

/// Whether two entries of this version are sure to hold the same value.
pub fn identifies_value(version: Version) -> bool {
    !version.is_legacy()
}

/// Where a conflict's loser is kept: once for all tokens, or once for each if the Go operator wrote it.
pub fn conflict_path(serial: &str, path: &SecretPath, loser: Version) -> SecretPath {
    if identifies_value(loser) {
        return path.conflict(loser);
    }
    let digits = hsm_proto::naming::short_hash(&format!("{serial}\0{}", loser.write_id), 16);
    path.conflict(Version::legacy(u64::from_str_radix(&digits, 16).unwrap_or_default()))
}

/// What reading the tokens' copies of Go-written paths has shown.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Comparisons {
    compared: BTreeSet<SecretPath>,
    disputed: BTreeSet<SecretPath>,
    /// Rises with each Go-written entry that arrives, which may outdate a comparison that is under way.
    pub epoch: u64,
}

impl Comparisons {
    pub fn record(&mut self, path: SecretPath, same: bool) {
        if same {
            self.disputed.remove(&path);
        } else {
            self.disputed.insert(path.clone());
        }
        self.compared.insert(path);
    }

    pub fn note_entry(&mut self, path: &SecretPath, entry: &Summary) {
        if entry.version.is_legacy() {
            self.compared.remove(path);
            self.epoch += 1;
        }
    }

    /// A dispute stands until a new comparison ends it.
    pub fn repeat_all(&mut self) {
        self.compared.clear();
    }

    pub fn forget(&mut self) {
        self.compared.clear();
        self.disputed.clear();
    }
}

/// Why a Go-written entry is not copied to a token.
pub enum Exception {
    NotCompared,
    /// A person must decide.
    Unsettled,
    LeftAlone,
}

impl Resolver<'_> {
    pub fn needs_comparing(&self, path: &SecretPath) -> bool {
        self.best(path).is_some_and(|best| best.version.is_legacy())
            && self.votes(path).nth(1).is_some()
            && !self.view.comparisons.compared.contains(path)
    }

    pub fn doubt_about_go_copies(&self, path: &SecretPath, best: &Summary) -> Option<Unknown> {
        if best.version.is_legacy() && self.view.comparisons.disputed.contains(path) {
            return Some(Unknown::Disputed);
        }
        self.needs_comparing(path).then_some(Unknown::Starting)
    }

    /// Such an entry cannot be one that a purge left behind.
    pub fn is_agreed_go_entry(&self, serial: &str, entry: &Summary) -> bool {
        entry.version.is_legacy() && self.view.marks.has_agreed(serial)
    }

    /// For a token that holds `held`. One that the Go operator filled is not written to only because it lacks something.
    pub fn exception_to_mirroring(
        &self,
        path: &SecretPath,
        best: &Summary,
        held: Option<&Summary>,
        has_old_layout: bool,
    ) -> Option<Exception> {
        let lacks_it = held.is_none() && has_old_layout && !best.deleted;
        if !best.version.is_legacy() {
            None
        } else if self.needs_comparing(path) {
            Some(Exception::NotCompared)
        } else if self.view.comparisons.disputed.contains(path) || lacks_it {
            Some(Exception::Unsettled)
        } else {
            (held.is_some() || has_old_layout).then_some(Exception::LeftAlone)
        }
    }

    /// Whether this sound token was a mirror of every damaged one, by what the tokens themselves show. A pool that
    /// has lost its state has no mark to say that it also got their Go-written entries, which no version vector counts.
    pub fn mirrors_the_damaged(&self, serial: &str) -> bool {
        let View { catalogs, marks, index, .. } = self.view;
        let Some(sound) = catalogs.get(serial).filter(|_| self.coverage == Coverage::Damaged) else {
            return false;
        };
        // Entries keep these versions when they are copied or migrated into pages.
        let has_go_versions = |serial: &str| index.token(serial).go_versions > 0;
        let was_mirrored = |(other, damaged): (&Serial, &Catalog)| {
            let has_what_it_lost =
                sound.entries.iter().any(|(path, entry)| self.may_have_lost(other, path, entry.version));
            let vectors_count_it_all =
                !damaged.seen.is_empty() && !has_go_versions(other) && !has_go_versions(serial);
            !marks.has_agreed(other)
                && sound.store_id == damaged.store_id
                && sound.seen.covers(&self.view.at_risk(other, damaged))
                && (has_what_it_lost || vectors_count_it_all)
        };
        index.token(serial).old_layout_entries == 0
            && catalogs.iter().filter(|(_, catalog)| catalog.damaged).all(was_mirrored)
    }
}
