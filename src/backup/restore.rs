//! Decides what a restore does with each record. Pure.

use hsm_proto::{Record, SecretPath, Seen, StoreId};

use super::Backup;

/// What the store holds at a path.
#[derive(Debug, Clone, Copy)]
pub enum Held<'a> {
    /// Also where a damaged page may have held it: healing that is what a backup is for.
    Nothing,
    /// An old-layout entry that cannot be read.
    Unreadable,
    Record(&'a Record),
}

/// The store to restore into.
#[derive(Debug, Clone, Default)]
pub struct Target {
    /// `None` for one that is not set up. It then takes the backup's.
    pub store_id: Option<StoreId>,
    pub purge_horizon: Seen,
    /// Make the backup's values the current ones, whatever is held. It never deletes.
    pub force: bool,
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

impl Backup {
    pub fn plan<'a>(
        &self,
        target: &Target,
        held: impl Fn(&SecretPath) -> Held<'a>,
    ) -> Vec<(&Record, Action)> {
        // Versions compare only within one store.
        let is_same_store = target.store_id.zip(self.store_id).is_none_or(|(own, other)| own == other);
        let act = |record: &Record| match unforced(
            record,
            held(record.path()),
            is_same_store,
            &target.purge_horizon,
        ) {
            Action::KeepNewer | Action::KeepDifferent | Action::KeepPurged
                if target.force && !record.is_tombstone() =>
            {
                Action::Rewrite
            }
            action => action,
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
    } else if record.content() == held.content() {
        Action::Unchanged
    } else if is_ordered && held.version() > record.version() {
        Action::KeepNewer
    } else {
        Action::KeepDifferent
    }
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
            (record(1, 5, "a"), Some(record(1, 4, "b")), other, KeepDifferent, Rewrite),
            (record(9, 0, "a"), Some(record(1, 0, "b")), same, KeepDifferent, Rewrite),
            (record(1, 2, "a"), None, same, KeepPurged, Rewrite),
            (record(1, 5, ""), Some(record(1, 4, "b")), same, Copy, Copy),
            (record(1, 5, ""), Some(record(1, 6, "b")), same, KeepNewer, KeepNewer),
            (record(1, 5, ""), Some(record(1, 4, "b")), other, KeepDifferent, KeepDifferent),
            (record(1, 5, ""), None, other, Unchanged, Unchanged),
        ];
        for (number, (saved, held, store, plain, forced)) in cases.into_iter().enumerate() {
            let (created_at, store_id) = (jiff::Timestamp::UNIX_EPOCH, Some(StoreId([same; 16])));
            let backup = Backup {
                created_at,
                store_id,
                seen: Seen::default(),
                purge_horizon: Seen::default(),
                records: vec![saved],
            };
            let actions = [false, true].map(|force| {
                let target = Target {
                    store_id: Some(StoreId([store; 16])),
                    purge_horizon: vec![(Origin(1), 3)].into(),
                    force,
                };
                backup.plan(&target, |_| held.as_ref().map_or(Held::Nothing, Held::Record))[0].1
            });
            assert_eq!(actions, [plain, forced], "case {number}");
        }
    }
}
