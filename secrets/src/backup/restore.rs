//! Decides what a restore does with each record. Pure.

use std::collections::BTreeMap;

use hsm_proto::{Content, Record, SecretPath, StoreId, Version, VersionVector, is_far_ahead};

use super::{Backup, BackupError};
use crate::edit::{Body, Provenance, Stored};

/// The store to restore into.
#[derive(Debug, Clone, Default)]
pub struct Destination {
    /// `None` for one that is not set up. It then takes the backup's.
    pub store_id: Option<StoreId>,
    pub purge_horizon: VersionVector,
    /// Make the backup's values the current ones, whatever is held. It never deletes.
    pub force: bool,
    /// In Unix milliseconds.
    pub now: u64,
    /// The latest version of each path that a Secret holds, where that is known.
    pub in_use: BTreeMap<SecretPath, Version>,
}

impl Destination {
    /// Whether a Secret would refuse this version as older than its own.
    pub fn is_outdated(&self, record: &Record) -> bool {
        self.in_use.get(record.path()).is_some_and(|in_use| *in_use > record.version())
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    /// Store the record as it is, version and all.
    Copy,
    /// Store its content as a new write.
    Rewrite,
    Unchanged,
    KeepNewer,
    /// Neither is known to have replaced the other.
    KeepDifferent,
    /// It was deleted after the backup, and its tombstone purged.
    KeepPurged,
}

impl Action {
    pub fn writes(self) -> bool {
        matches!(self, Self::Copy | Self::Rewrite)
    }

    /// What to write for `record`, if anything.
    pub fn body(self, record: &Record) -> Option<Body> {
        match self {
            Self::Copy => Some(Body::Restored(record.clone())),
            Self::Rewrite => record.content().cloned().map(Body::Content),
            _ => None,
        }
    }

    /// Whether it skips a value that may be the right one, which only the user can say.
    pub fn needs_decision(self, record: &Record) -> bool {
        self == Self::KeepDifferent && !record.is_tombstone()
    }

    /// A line for the user; `None` where only a tombstone is involved and nothing is deleted.
    pub fn describe(self, record: &Record, stored: Stored, dry_run: bool) -> Option<String> {
        let is_live = stored.content().is_some();
        let would = if dry_run { "would be " } else { "" };
        let what = match self {
            _ if record.is_tombstone() => {
                return (self.writes() && is_live).then(|| format!("{} {would}deleted", record.path()));
            }
            Self::Copy | Self::Rewrite => format!("{would}restored"),
            Self::Unchanged => "unchanged".into(),
            Self::KeepNewer if is_live => "skipped: a newer version is held; --force replaces it".into(),
            Self::KeepNewer | Self::KeepPurged => {
                "skipped: it was deleted after the backup; --force brings it back".into()
            }
            Self::KeepDifferent => {
                "skipped: what is held differs and is not known to be older; --force replaces it".into()
            }
        };
        Some(format!("{} {what}", record.path()))
    }
}

/// What a restore ends with if it has skipped such values.
pub fn undecided(count: usize) -> String {
    format!(
        "the store and the backup differ at {count} of the paths, and neither is known to be newer; compare them, and \
         run the command again with --force if the backup's values are to count"
    )
}

fn clock_of(record: &Record) -> u64 {
    record.version().clock.max(record.seen().highest_clock())
}

impl Backup {
    /// Whether it claims writes from the far future. Its history is then not one to continue.
    pub fn is_far_ahead(&self, now: u64) -> bool {
        let clocks = [&self.seen, &self.purge_horizon].map(VersionVector::highest_clock);
        self.records.iter().map(clock_of).chain(clocks).any(|clock| is_far_ahead(clock, now))
    }

    /// With `force` such a backup is restored all the same, under new versions.
    pub fn check_clocks(&self, now: u64, force: bool) -> Result<(), BackupError> {
        if self.is_far_ahead(now) && !force { Err(BackupError::ClockAhead) } else { Ok(()) }
    }

    /// Whether a store holds exactly this backup. Only then may it claim the backup's `seen` and purge horizon: with a
    /// record more or fewer, the claim could hide a write from a mirror.
    pub fn is_all_of<'a>(&self, store_id: StoreId, records: impl Iterator<Item = &'a Record>) -> bool {
        let stored: BTreeMap<_, _> = records.map(|record| (record.path(), record)).collect();
        self.store_id == Some(store_id)
            && stored.len() == self.records.len()
            && self.records.iter().all(|record| stored.get(record.path()) == Some(&record))
    }

    /// For the write of the `body` that restores `path`.
    pub fn provenance(&self, author: &str, path: &SecretPath, stored: Stored, body: &Body) -> Provenance {
        // Under a new version, it would mix with the history of another store.
        let restored = if matches!(body, Body::Restored(_)) { self.history_of(path) } else { &[] };
        Provenance { restored: restored.to_vec(), ..Provenance::new(author, stored, body) }
    }

    /// A path that a damaged page may have held counts as [`Stored::Nothing`]: healing that is what a backup is for.
    pub fn plan<'a>(
        &self,
        destination: &Destination,
        stored: impl Fn(&SecretPath) -> Stored<'a>,
    ) -> Vec<(&Record, Action)> {
        // Versions compare only within one store.
        let is_same_store = destination.store_id.zip(self.store_id).is_none_or(|(own, other)| own == other);
        let act = |record: &Record| {
            let stored = stored(record.path());
            let may_rewrite = destination.force && !record.is_tombstone();
            let action = unforced(record, stored, is_same_store, &destination.purge_horizon);
            let is_enough = match (action, stored) {
                (Action::Copy, _) if is_far_ahead(clock_of(record), destination.now) => {
                    return if may_rewrite { Action::Rewrite } else { Action::KeepDifferent };
                }
                (Action::Copy, _) => !destination.is_outdated(record),
                (Action::Unchanged, Stored::Record(stored)) => !destination.is_outdated(stored),
                _ => false,
            };
            if may_rewrite && !is_enough { Action::Rewrite } else { action }
        };
        self.records.iter().map(|record| (record, act(record))).collect()
    }
}

fn unforced(record: &Record, stored: Stored, is_same_store: bool, purge_horizon: &VersionVector) -> Action {
    let stored = match stored {
        Stored::Nothing if record.is_tombstone() && !is_same_store => return Action::Unchanged,
        Stored::Nothing
            if is_same_store && !purge_horizon.is_empty() && purge_horizon.covers(record.seen()) =>
        {
            return Action::KeepPurged;
        }
        Stored::Nothing => return Action::Copy,
        Stored::Unreadable => return Action::KeepDifferent,
        Stored::Record(stored) => stored,
    };
    // The Go operator's versions restart after a delete, so their order proves nothing.
    let is_ordered = is_same_store && !(record.version().is_legacy() && stored.version().is_legacy());
    if is_ordered && record.version() > stored.version() && record.seen().covers(stored.seen()) {
        Action::Copy
    } else if stored.has_data_of(record)
        && (metadata(stored) == metadata(record) || record.path().is_sealing_key())
    {
        Action::Unchanged
    } else if is_ordered && stored.version() > record.version() && supersedes(stored, record) {
        Action::KeepNewer
    } else {
        Action::KeepDifferent
    }
}

fn metadata(record: &Record) -> Option<&hsm_proto::Metadata> {
    record.content().map(|content| &content.metadata)
}

/// Whether the later record leaves nothing to decide. One that was written while the earlier was lost does.
fn supersedes(later: &Record, earlier: &Record) -> bool {
    let is_pushed_again = |(later, earlier): (&Content, &Content)| {
        earlier.data.iter().all(|(key, value)| {
            let source = |content: &Content| content.owners.get(key)?.source;
            let is_renewed = source(later).zip(source(earlier)).is_some_and(|(now, then)| {
                now.secret == then.secret && now.resource_version > then.resource_version
            });
            is_renewed || later.data.get(key) == Some(value)
        })
    };
    // Nothing records who saw what the Go operator wrote.
    let has_seen = !earlier.version().is_legacy() && later.seen().covers(earlier.seen());
    has_seen || later.content().zip(earlier.content()).is_some_and(is_pushed_again)
}

#[cfg(test)]
mod tests {
    use hsm_proto::{Content, Origin, Value, Version};

    use super::{Action::*, *};

    /// An empty value makes a tombstone, and clock 0 an old-layout entry.
    fn record(origin: u32, clock: u64, value: &str) -> Record {
        let content = (!value.is_empty()).then(|| Content::new([("k".parse().unwrap(), Value::new(value))]));
        let seen = VersionVector::from(Vec::from_iter((clock > 0).then_some((Origin(origin), clock))));
        Record::new("p".parse().unwrap(), Version { clock, write_id: origin.into() }, seen, content)
    }

    #[test]
    fn only_force_replaces_what_is_not_known_to_be_older_and_it_never_deletes() {
        let (same, other) = (1, 2);
        let cases = [
            (record(1, 5, "a"), None, same, Copy, Copy),
            (record(1, 5, "a"), None, other, Copy, Copy),
            (record(1, 5, "a"), Some(record(1, 4, "b")), same, Copy, Copy),
            (record(1, 5, "a"), Some(record(1, 0, "b")), same, Copy, Copy),
            (record(1, 5, "a"), Some(record(1, 5, "a")), same, Unchanged, Unchanged),
            (record(1, 5, "a"), Some(record(1, 6, "b")), same, KeepNewer, Rewrite),
            (record(1, 5, "a"), Some(record(1, 6, "")), same, KeepNewer, Rewrite),
            (record(1, 5, "a"), Some(record(2, 4, "b")), same, KeepDifferent, Rewrite),
            (record(1, 5, "a"), Some(record(2, 6, "b")), same, KeepDifferent, Rewrite),
            (record(1, 5, "a"), Some(record(1, 4, "b")), other, KeepDifferent, Rewrite),
            (record(9, 0, "a"), Some(record(2, 6, "b")), same, KeepDifferent, Rewrite),
            (record(9, 0, "a"), Some(record(1, 0, "b")), same, KeepDifferent, Rewrite),
            (record(1, 2, "a"), None, same, KeepPurged, Rewrite),
            (record(1, 5, ""), Some(record(1, 4, "b")), same, Copy, Copy),
            (record(1, 5, ""), Some(record(1, 6, "b")), same, KeepNewer, KeepNewer),
            (record(1, 5, ""), Some(record(1, 4, "b")), other, KeepDifferent, KeepDifferent),
            (record(1, 5, ""), None, other, Unchanged, Unchanged),
        ];
        for (number, (saved, stored, store, plain, forced)) in cases.into_iter().enumerate() {
            let destination = Destination {
                store_id: Some(StoreId([store; 16])),
                purge_horizon: vec![(Origin(1), 3)].into(),
                ..Destination::default()
            };
            assert_eq!(actions(saved, stored, destination), [plain, forced], "case {number}");
        }
    }

    /// Without and with force.
    fn actions(saved: Record, stored: Option<Record>, destination: Destination) -> [Action; 2] {
        let backup = Backup {
            created_at: jiff::Timestamp::UNIX_EPOCH,
            store_id: Some(StoreId([1; 16])),
            seen: VersionVector::default(),
            purge_horizon: VersionVector::default(),
            records: vec![saved],
            ..Backup::default()
        };
        [false, true].map(|force| {
            let destination = Destination { force, ..destination.clone() };
            backup.plan(&destination, |_| stored.as_ref().map_or(Stored::Nothing, Stored::Record))[0].1
        })
    }

    #[test]
    fn force_makes_a_new_version_where_the_old_one_would_not_do() {
        let in_use = [("p".parse().unwrap(), Version { clock: 6, write_id: 0 })].into();
        let destination = Destination { in_use, ..Destination::default() };
        for (case, saved, stored, expected) in [
            ("a Secret is ahead", record(1, 5, "a"), None, [Copy, Rewrite]),
            ("and it was restored", record(1, 5, "a"), Some(record(1, 5, "a")), [Unchanged, Rewrite]),
            ("and it was forced", record(1, 5, "a"), Some(record(1, 7, "a")), [Unchanged, Unchanged]),
            ("an absurd clock", record(1, u64::MAX, "a"), None, [KeepDifferent, Rewrite]),
            ("on a tombstone", record(1, u64::MAX, ""), None, [KeepDifferent, KeepDifferent]),
        ] {
            assert_eq!(actions(saved, stored, destination.clone()), expected, "{case}");
        }
    }

    #[test]
    fn a_source_that_was_pushed_again_is_newer() {
        let pushed = |origin, clock, value, secret| {
            let plain = record(origin, clock, value);
            let mut content = plain.content().unwrap().clone();
            let source = Some(hsm_proto::SourceVersion { secret, resource_version: clock });
            content.owners.insert("k".parse().unwrap(), hsm_proto::Owner { source, ..Default::default() });
            Record::new(plain.path().clone(), plain.version(), plain.seen().clone(), Some(content))
        };
        for (secret, expected) in [(1, KeepNewer), (2, KeepDifferent)] {
            let stored = Some(pushed(2, 6, "b", secret));
            assert_eq!(actions(pushed(1, 5, "a", 1), stored, Destination::default())[0], expected);
        }
    }
}
