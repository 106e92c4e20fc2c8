//! The one answer to "what does this path hold?", for syncs, the API and the mirror alike.

use hsm_proto::{SecretPath, Summary, Version, VersionVector};

use super::view::{Catalog, Serial, View};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PathState {
    Present(Version),
    Deleted(Version),
    Absent,
    Unknown(Unknown),
}

impl PathState {
    /// Of its record, a tombstone's too.
    pub fn version(self) -> Option<Version> {
        if let Self::Present(version) | Self::Deleted(version) = self { Some(version) } else { None }
    }
}

/// Why nobody can say what a path holds. None of these is ever a deletion.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Unknown {
    /// Transient, and over within moments: write no status for it.
    #[error("the tokens are still being opened")]
    Starting,
    #[error("no token is available; an administrator's `kubectl hsm doctor` says why")]
    NoToken,
    #[error(
        "the tokens that are present have missed writes; an administrator can return an up-to-date token, or accept the loss with \
         `kubectl hsm devices forget SERIAL`"
    )]
    Stale,
    #[error(
        "it may have been on a damaged page; an administrator can attach another copy, or accept the loss with \
         `kubectl hsm devices check SERIAL --accept-loss`"
    )]
    Damaged,
    #[error(
        "its objects in the Go operator's layout cannot be read for certain; an administrator can see why with `kubectl hsm devices check SERIAL`"
    )]
    Doubtful,
    #[error(
        "the tokens hold different values that the Go operator wrote; an administrator can settle it with `kubectl hsm devices migrate SERIAL`"
    )]
    Disputed,
    #[error(
        "only a token that missed a purge holds it, so it was probably deleted; delete it again, or write it anew"
    )]
    Purged,
}

/// Whether the catalogs together hold every write that the pool knows of.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Coverage {
    Whole,
    /// They did, but for what damaged pages held.
    Damaged,
    Stale,
    NoToken,
}

pub struct Resolver<'a> {
    pub view: &'a View,
    pub coverage: Coverage,
    /// What the undamaged catalogs hold between them.
    pub sound: VersionVector,
    /// The join of the catalogs' purge horizons.
    pub horizon: VersionVector,
}

impl<'a> Resolver<'a> {
    pub fn new(view: &'a View) -> Self {
        let catalogs = || view.catalogs.values();
        let sound = catalogs().filter(|catalog| !catalog.damaged).map(|catalog| &catalog.seen).collect();
        let horizon = catalogs().map(|catalog| &catalog.horizon).collect();
        let mut resolver = Self { view, coverage: Coverage::Whole, sound, horizon };
        resolver.coverage = resolver.measure();
        resolver
    }

    fn measure(&self) -> Coverage {
        let View { catalogs, marks, .. } = self.view;
        let seen: VersionVector = catalogs.values().map(|catalog| &catalog.seen).collect();
        let holds_old = |(serial, catalog): (&Serial, &Catalog)| {
            marks.has_agreed(serial)
                && (catalog.damaged || !catalog.entries.is_empty() || !catalog.seen.is_empty())
        };
        let met = marks.members.values().all(|mark| {
            seen.covers(&mark.seen)
                && self.horizon.covers(&mark.horizon)
                && (!mark.holds_old || catalogs.iter().any(holds_old))
        });
        // Even a new pool, which has no marks, knows of these that they missed writes.
        let is_outdone = |catalog: &Catalog| !self.sound.is_empty() && self.sound.covers(&catalog.seen);
        if catalogs.is_empty() {
            Coverage::NoToken
        } else if !met || catalogs.values().any(|catalog| catalog.rolled_back && !is_outdone(catalog)) {
            Coverage::Stale
        } else if catalogs.keys().any(|serial| self.lacks_a_copy(serial)) {
            Coverage::Damaged
        } else {
            Coverage::Whole
        }
    }

    /// The token is damaged, and the sound ones may not hold all that it lost.
    pub fn lacks_a_copy(&self, serial: &str) -> bool {
        let View { catalogs, marks, .. } = self.view;
        let Some(damaged) = catalogs.get(serial).filter(|catalog| catalog.damaged) else { return false };
        let had_old = marks.members.get(serial).is_none_or(|mark| mark.holds_old || !mark.agreed);
        // What a token holds from before a purge that it missed is not copied, so it heals nothing.
        let mut sound = catalogs.iter().filter(|(other, catalog)| {
            !catalog.damaged && self.has_deletions_of(other, catalog, &damaged.horizon)
        });
        let held: VersionVector = sound.clone().map(|(_, catalog)| &catalog.seen).collect();
        !(held.covers(&self.view.at_risk(serial, damaged))
            && sound
                .any(|(other, catalog)| !catalog.entries.is_empty() && (!had_old || marks.has_agreed(other))))
    }

    /// The token took part in that purge, or is a member that it did not reach, and so still has the tombstones.
    /// The version vector alone does not tell: a forgotten token that returns catches up, and keeps what was deleted.
    fn has_deletions_of(&self, serial: &str, catalog: &Catalog, horizon: &VersionVector) -> bool {
        catalog.horizon.covers(horizon)
            || (self.view.marks.has_agreed(serial) && catalog.seen.covers(horizon))
    }

    /// A damaged page of this token may have held a later version of the path than `best`.
    pub fn may_have_lost(&self, serial: &str, path: &SecretPath, best: Version) -> bool {
        self.view.catalogs.get(serial).is_some_and(|catalog| {
            let reaches = |seen: &VersionVector| best.clock <= seen.highest_clock();
            catalog.damaged
                && !catalog.entries.contains_key(path)
                && (reaches(&catalog.seen) || reaches(&self.view.claim_for_copies(serial, catalog)))
                && self.lacks_a_copy(serial)
        })
    }

    /// The token missed a purge that covered this entry, so the tombstone that outranked it may be gone.
    pub fn predates_purge(&self, serial: &str, catalog: &Catalog, entry: &Summary) -> bool {
        let outranks = |purged: &Catalog| {
            purged.would_hold(entry) || !self.has_deletions_of(serial, catalog, &purged.horizon)
        };
        !self.is_agreed_go_entry(serial, entry) && self.purged_without(catalog, entry).any(outranks)
    }

    /// Some token has a value here that predates a purge, and the purged tokens may lack it only through damage.
    pub fn is_purged_or_lost(&self, path: &SecretPath) -> bool {
        self.view.catalogs.iter().any(|(serial, catalog)| {
            catalog.entries.get(path).is_some_and(|entry| {
                !entry.deleted
                    && self.predates_purge(serial, catalog, entry)
                    && !self
                        .purged_without(catalog, entry)
                        .any(|purged| purged.would_hold(entry) || purged.entries.contains_key(path))
            })
        })
    }

    /// The catalogs with a purge that covered this entry, and that its own catalog missed.
    fn purged_without(&self, catalog: &Catalog, entry: &Summary) -> impl Iterator<Item = &'a Catalog> {
        let missed = |Catalog { horizon, .. }: &&Catalog| {
            !catalog.horizon.covers(horizon) && horizon.covers(&entry.seen)
        };
        self.view.catalogs.values().filter(missed)
    }

    /// The entries that count, by token.
    pub fn votes(&self, path: &SecretPath) -> impl Iterator<Item = (&'a Serial, &'a Summary)> {
        self.view.catalogs.iter().filter_map(move |(serial, catalog)| {
            let entry = catalog.entries.get(path)?;
            (!self.predates_purge(serial, catalog, entry)).then_some((serial, entry))
        })
    }

    /// The highest version that counts, even where it cannot be trusted to be the last.
    pub fn best(&self, path: &SecretPath) -> Option<&'a Summary> {
        self.votes(path).map(|(_, entry)| entry).max_by_key(|entry| entry.version)
    }

    /// The tokens that hold exactly this version.
    pub fn tokens_holding(&self, path: &SecretPath, version: Version) -> impl Iterator<Item = &'a Serial> {
        let holds =
            move |catalog: &Catalog| catalog.entries.get(path).is_some_and(|entry| entry.version == version);
        self.view.catalogs.iter().filter(move |(_, catalog)| holds(catalog)).map(|(serial, _)| serial)
    }

    /// Why no path at all can be answered for.
    pub fn outage(&self) -> Option<Unknown> {
        match self.coverage {
            _ if !self.view.started => Some(Unknown::Starting),
            Coverage::NoToken => Some(Unknown::NoToken),
            // Without mirroring no token ever holds everything, and what one does hold is served.
            Coverage::Stale if self.view.mirrors => Some(Unknown::Stale),
            _ => None,
        }
    }

    pub fn resolve(&self, path: &SecretPath) -> PathState {
        if let Some(unknown) = self.outage() {
            return PathState::Unknown(unknown);
        }
        let Some(best) = self.best(path) else {
            return self.doubt_about_absence(path).map_or(PathState::Absent, PathState::Unknown);
        };
        if self.view.catalogs.keys().any(|serial| self.may_have_lost(serial, path, best.version)) {
            PathState::Unknown(Unknown::Damaged)
        } else if let Some(doubt) = self.doubt_about_go_copies(path, best) {
            PathState::Unknown(doubt)
        } else if best.deleted {
            PathState::Deleted(best.version)
        } else {
            PathState::Present(best.version)
        }
    }

    fn doubt_about_absence(&self, path: &SecretPath) -> Option<Unknown> {
        let mut catalogs = self.view.catalogs.values();
        match self.coverage {
            Coverage::Damaged => Some(Unknown::Damaged),
            Coverage::Stale => Some(Unknown::Stale),
            _ if catalogs.clone().any(|catalog| catalog.doubtful.contains(path.as_str())) => {
                Some(Unknown::Doubtful)
            }
            _ if catalogs.any(|catalog| catalog.entries.get(path).is_some_and(|entry| !entry.deleted)) => {
                Some(Unknown::Purged)
            }
            _ => None,
        }
    }
}
