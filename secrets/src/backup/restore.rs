//! Decides what a restore does with each record. Pure.

use std::collections::BTreeMap;

use hsm_proto::{Content, Record, SecretPath, Seen, StoreId, Version, is_far_ahead};

use super::{Backup, BackupError};

/// What the store holds at a path.
#[derive(Debug, Clone, Copy)]
pub enum Held<'a> {
    /// Also where a damaged page may have held it: healing that is what a backup is for.
    Nothing,
    /// An old-layout entry that cannot be read.
    Unreadable,
    Record(&'a Record),
}

impl<'a> Held<'a> {
    pub fn record(self) -> Option<&'a Record> {
        if let Self::Record(record) = self { Some(record) } else { None }
    }
}

/// The store to restore into.
#[derive(Debug, Clone, Default)]
pub struct Target {
    /// `None` for one that is not set up. It then takes the backup's.
    pub store_id: Option<StoreId>,
    pub purge_horizon: Seen,
    /// Make the backup's values the current ones, whatever is held. It never deletes.
    pub force: bool,
    /// In Unix milliseconds.
    pub now: u64,
    /// The latest version of each path that a Secret holds, where that is known.
    pub in_use: BTreeMap<SecretPath, Version>,
}

impl Target {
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

    /// Whether it skips a value that may be the right one, which only the user can say.
    pub fn needs_decision(self, record: &Record) -> bool {
        self == Self::KeepDifferent && !record.is_tombstone()
    }

    /// A line for the user; `None` where only a tombstone is involved and nothing is deleted.
    pub fn describe(self, record: &Record, held: Held, dry_run: bool) -> Option<String> {
        let is_live = matches!(held, Held::Record(held) if !held.is_tombstone());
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
        let clocks = [&self.seen, &self.purge_horizon].map(Seen::highest_clock);
        self.records.iter().map(clock_of).chain(clocks).any(|clock| is_far_ahead(clock, now))
    }

    /// With `force` such a backup is restored all the same, under new versions.
    pub fn check_clocks(&self, now: u64, force: bool) -> Result<(), BackupError> {
        if self.is_far_ahead(now) && !force { Err(BackupError::ClockAhead) } else { Ok(()) }
    }

    pub fn plan<'a>(
        &self,
        target: &Target,
        held: impl Fn(&SecretPath) -> Held<'a>,
    ) -> Vec<(&Record, Action)> {
        // Versions compare only within one store.
        let is_same_store = target.store_id.zip(self.store_id).is_none_or(|(own, other)| own == other);
        let act = |record: &Record| {
            let (held, may_rewrite) = (held(record.path()), target.force && !record.is_tombstone());
            let action = unforced(record, held, is_same_store, &target.purge_horizon);
            let is_enough = match (action, held) {
                (Action::Copy, _) if is_far_ahead(clock_of(record), target.now) => {
                    return if may_rewrite { Action::Rewrite } else { Action::KeepDifferent };
                }
                (Action::Copy, _) => !target.is_outdated(record),
                (Action::Unchanged, Held::Record(held)) => !target.is_outdated(held),
                _ => false,
            };
            if may_rewrite && !is_enough { Action::Rewrite } else { action }
        };
        self.records.iter().map(|record| (record, act(record))).collect()
    }
}

fn unforced(record: &Record, held: Held, is_same_store: bool, purge_horizon: &Seen) -> Action {
    let held = match held {
        Held::Nothing if record.is_tombstone() && !is_same_store => return Action::Unchanged,
        Held::Nothing
            if is_same_store && !purge_horizon.is_empty() && purge_horizon.covers(record.seen()) =>
        {
            return Action::KeepPurged;
        }
        Held::Nothing => return Action::Copy,
        Held::Unreadable => return Action::KeepDifferent,
        Held::Record(held) => held,
    };
    // The Go operator's versions restart after a delete, so their order proves nothing.
    let is_ordered = is_same_store && !(record.version().is_legacy() && held.version().is_legacy());
    if is_ordered && record.version() > held.version() && record.seen().covers(held.seen()) {
        Action::Copy
    } else if held.has_data_of(record) && metadata(held) == metadata(record) {
        Action::Unchanged
    } else if is_ordered && held.version() > record.version() && supersedes(held, record) {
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
        let seen = Seen::from(Vec::from_iter((clock > 0).then_some((Origin(origin), clock))));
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
        for (number, (saved, held, store, plain, forced)) in cases.into_iter().enumerate() {
            let target = Target {
                store_id: Some(StoreId([store; 16])),
                purge_horizon: vec![(Origin(1), 3)].into(),
                ..Target::default()
            };
            assert_eq!(actions(saved, held, target), [plain, forced], "case {number}");
        }
    }

    /// Without and with force.
    fn actions(saved: Record, held: Option<Record>, target: Target) -> [Action; 2] {
        let backup = Backup {
            created_at: jiff::Timestamp::UNIX_EPOCH,
            store_id: Some(StoreId([1; 16])),
            seen: Seen::default(),
            purge_horizon: Seen::default(),
            records: vec![saved],
        };
        [false, true].map(|force| {
            let target = Target { force, ..target.clone() };
            backup.plan(&target, |_| held.as_ref().map_or(Held::Nothing, Held::Record))[0].1
        })
    }

    #[test]
    fn force_makes_a_new_version_where_the_old_one_would_not_do() {
        let in_use = [("p".parse().unwrap(), Version { clock: 6, write_id: 0 })].into();
        let target = Target { in_use, ..Target::default() };
        for (case, saved, held, expected) in [
            ("a Secret is ahead", record(1, 5, "a"), None, [Copy, Rewrite]),
            ("and it was restored", record(1, 5, "a"), Some(record(1, 5, "a")), [Unchanged, Rewrite]),
            ("and it was forced", record(1, 5, "a"), Some(record(1, 7, "a")), [Unchanged, Unchanged]),
            ("an absurd clock", record(1, u64::MAX, "a"), None, [KeepDifferent, Rewrite]),
            ("on a tombstone", record(1, u64::MAX, ""), None, [KeepDifferent, KeepDifferent]),
        ] {
            assert_eq!(actions(saved, held, target.clone()), expected, "{case}");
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
            let held = Some(pushed(2, 6, "b", secret));
            assert_eq!(actions(pushed(1, 5, "a", 1), held, Target::default())[0], expected);
        }
    }
}
