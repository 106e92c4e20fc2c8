//! The one answer to "what does this path hold?", for syncs, the API and the mirror alike.

use hsm_proto::{SecretPath, Seen, Summary, Version};

use super::view::{Replica, Serial, View};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PathState {
    Present(Version),
    Deleted(Version),
    Absent,
    Unknown(Unknown),
}

/// Why nobody can say what a path holds. None of these is ever a deletion.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Unknown {
    /// It passes by itself within moments; write no status for it.
    #[error("the tokens are still being opened")]
    Starting,
    #[error("no token is available; the HSMPool's status says why")]
    NoToken,
    #[error(
        "the tokens that are present have missed writes; return an up-to-date token, or accept the loss with \
         `kubectl hsm devices forget SERIAL`"
    )]
    Stale,
    #[error(
        "it may have been on a damaged page; attach another copy, or accept the loss with \
         `kubectl hsm devices check SERIAL --accept-loss`"
    )]
    Damaged,
    #[error(
        "its objects in the Go operator's layout cannot be read for certain; see `kubectl hsm devices check SERIAL`"
    )]
    Doubtful,
    #[error(
        "the tokens hold different values that the Go operator wrote; settle it with `kubectl hsm devices migrate SERIAL`"
    )]
    Disputed,
    #[error(
        "only a token that missed a purge holds it, so it was probably deleted; delete it again, or write it anew"
    )]
    Purged,
}

impl Unknown {
    /// For a condition.
    pub fn reason(self) -> &'static str {
        use hsm_crds::reasons;
        match self {
            Self::Starting | Self::NoToken => reasons::TOKEN_UNAVAILABLE,
            Self::Stale | Self::Purged => reasons::STALE_TOKEN,
            Self::Damaged | Self::Doubtful => reasons::TOKEN_DAMAGED,
            Self::Disputed => reasons::TOKENS_DISAGREE,
        }
    }
}

/// Whether the replicas together hold every write that the pool knows of.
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
    /// What the undamaged replicas hold between them.
    pub sound: Seen,
    /// The join of the replicas' purge horizons.
    pub horizon: Seen,
}

impl<'a> Resolver<'a> {
    pub fn new(view: &'a View) -> Self {
        let replicas = || view.replicas.values();
        let sound = replicas().filter(|replica| !replica.damaged).map(|replica| &replica.seen).collect();
        let horizon = replicas().map(|replica| &replica.horizon).collect();
        let mut resolver = Self { view, coverage: Coverage::Whole, sound, horizon };
        resolver.coverage = resolver.measure();
        resolver
    }

    fn measure(&self) -> Coverage {
        let View { replicas, marks, .. } = self.view;
        let seen: Seen = replicas.values().map(|replica| &replica.seen).collect();
        let holds_old = |(serial, replica): (&Serial, &Replica)| {
            marks.has_agreed(serial)
                && (replica.damaged || !replica.entries.is_empty() || !replica.seen.is_empty())
        };
        let met = marks.members.values().all(|mark| {
            seen.covers(&mark.seen)
                && self.horizon.covers(&mark.horizon)
                && (!mark.holds_old || replicas.iter().any(holds_old))
        });
        if replicas.is_empty() {
            Coverage::NoToken
        } else if !met {
            Coverage::Stale
        } else if replicas.keys().any(|serial| self.lacks_a_copy(serial)) {
            Coverage::Damaged
        } else {
            Coverage::Whole
        }
    }

    /// The token is damaged, and the sound ones may not hold all that it lost.
    pub fn lacks_a_copy(&self, serial: &str) -> bool {
        let View { replicas, marks, .. } = self.view;
        let Some(damaged) = replicas.get(serial).filter(|replica| replica.damaged) else { return false };
        let had_old = marks.members.get(serial).is_none_or(|mark| mark.holds_old || !mark.agreed);
        let mut sound = replicas.iter().filter(|(_, replica)| !replica.damaged);
        !(self.sound.covers(&damaged.seen)
            && sound
                .any(|(other, replica)| !replica.entries.is_empty() && (!had_old || marks.has_agreed(other))))
    }

    /// Whether this sound token was a mirror of every damaged one, by what the tokens themselves show. A pool that
    /// has lost its state has no mark to say that it also got their Go-written entries, which no version vector counts.
    pub fn mirrors_the_damaged(&self, serial: &str) -> bool {
        let View { replicas, marks, .. } = self.view;
        let Some(sound) = replicas.get(serial).filter(|_| self.coverage == Coverage::Damaged) else {
            return false;
        };
        let has_legacy = |replica: &Replica| replica.entries.values().any(|entry| entry.version.is_legacy());
        let was_mirrored = |(other, damaged): (&Serial, &Replica)| {
            let has_what_it_lost =
                sound.entries.iter().any(|(path, entry)| self.may_have_lost(other, path, entry.version));
            let vectors_count_it_all = !damaged.seen.is_empty() && !has_legacy(damaged) && !has_legacy(sound);
            !marks.has_agreed(other)
                && sound.store_id == damaged.store_id
                && sound.seen.covers(&damaged.seen)
                && (has_what_it_lost || vectors_count_it_all)
        };
        !sound.entries.values().any(|entry| entry.old_layout)
            && replicas.iter().filter(|(_, replica)| replica.damaged).all(was_mirrored)
    }

    /// A damaged page of this token may have held a later version of the path than `best`.
    pub fn may_have_lost(&self, serial: &str, path: &SecretPath, best: Version) -> bool {
        self.view.replicas.get(serial).is_some_and(|replica| {
            replica.damaged
                && !replica.entries.contains_key(path)
                && best.clock <= replica.seen.highest_clock()
                && self.lacks_a_copy(serial)
        })
    }

    /// The token missed a purge that covered this entry, so the tombstone that outranked it may be gone.
    pub fn predates_purge(&self, serial: &str, replica: &Replica, entry: &Summary) -> bool {
        let vouched_for = entry.version.is_legacy() && self.view.marks.has_agreed(serial);
        let missed = |horizon: &Seen| !replica.horizon.covers(horizon) && horizon.covers(&entry.seen);
        !vouched_for && self.view.replicas.values().any(|other| missed(&other.horizon))
    }

    /// The entries that count, by token.
    pub fn votes(&self, path: &SecretPath) -> impl Iterator<Item = (&'a Serial, &'a Summary)> {
        self.view.replicas.iter().filter_map(move |(serial, replica)| {
            let entry = replica.entries.get(path)?;
            (!self.predates_purge(serial, replica, entry)).then_some((serial, entry))
        })
    }

    /// The highest version that counts, even where it cannot be trusted to be the last.
    pub fn best(&self, path: &SecretPath) -> Option<&'a Summary> {
        self.votes(path).map(|(_, entry)| entry).max_by_key(|entry| entry.version)
    }

    /// The tokens that hold exactly this version.
    pub fn holders(&self, path: &SecretPath, version: Version) -> impl Iterator<Item = &'a Serial> {
        let holds =
            move |replica: &Replica| replica.entries.get(path).is_some_and(|entry| entry.version == version);
        self.view.replicas.iter().filter(move |(_, replica)| holds(replica)).map(|(serial, _)| serial)
    }

    /// The Go operator's versions do not tell values apart, so several copies have to be read.
    pub fn needs_comparing(&self, path: &SecretPath) -> bool {
        self.best(path).is_some_and(|best| best.version.is_legacy())
            && self.votes(path).nth(1).is_some()
            && !self.view.compared.contains(path)
    }

    /// Why no path at all can be answered for.
    pub fn outage(&self) -> Option<Unknown> {
        match self.coverage {
            _ if !self.view.settled => Some(Unknown::Starting),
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
        if self.view.replicas.keys().any(|serial| self.may_have_lost(serial, path, best.version)) {
            PathState::Unknown(Unknown::Damaged)
        } else if best.version.is_legacy() && self.view.disputed.contains(path) {
            PathState::Unknown(Unknown::Disputed)
        } else if self.needs_comparing(path) {
            PathState::Unknown(Unknown::Starting)
        } else if best.deleted {
            PathState::Deleted(best.version)
        } else {
            PathState::Present(best.version)
        }
    }

    fn doubt_about_absence(&self, path: &SecretPath) -> Option<Unknown> {
        let mut replicas = self.view.replicas.values();
        match self.coverage {
            Coverage::Damaged => Some(Unknown::Damaged),
            Coverage::Stale => Some(Unknown::Stale),
            _ if replicas.clone().any(|replica| replica.doubtful.contains(path.as_str())) => {
                Some(Unknown::Doubtful)
            }
            _ if replicas.any(|replica| replica.entries.get(path).is_some_and(|entry| !entry.deleted)) => {
                Some(Unknown::Purged)
            }
            _ => None,
        }
    }
}
