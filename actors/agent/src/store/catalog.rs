//! Every path that can be served, tombstones included.

use std::{
    collections::BTreeSet,
    ops::Bound,
    sync::atomic::{AtomicU64, Ordering},
};

use hsm_proto::{SecretPath, Summary};

use crate::format::page::Held;

/// A clone shares its entries, and a change then copies one chunk of them.
pub(super) type SharedMap<K, V> = immutable_chunkmap::map::Map<K, V, 64>;

/// How many changes a catalog remembers. A reader that is further behind compares every entry.
const JOURNAL_LENGTH: u64 = 4096;

#[derive(Debug, Clone, PartialEq)]
pub struct Entry {
    pub held: Held,
    /// It is held in the Go operator's layout.
    pub old_layout: bool,
}

impl Entry {
    pub fn summary(&self) -> Summary {
        Summary { old_layout: self.old_layout, ..self.held.summary() }
    }
}

/// A clone is a snapshot, and shares all that has not changed since. So neither a write nor telling of it copies or
/// walks the catalog. Change only the original.
#[derive(Debug, Clone, Default)]
pub struct Catalog {
    entries: SharedMap<SecretPath, Entry>,
    /// The paths of the latest changes, by their number.
    journal: SharedMap<u64, SecretPath>,
    changes: u64,
    /// Which reading of a token this began as. Change numbers compare only within one.
    reading: u64,
}

impl Catalog {
    pub fn get(&self, path: &str) -> Option<&Entry> {
        self.entries.get(path)
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// In the order of the paths.
    pub fn iter(&self) -> impl Iterator<Item = (&SecretPath, &Entry)> {
        self.entries.into_iter()
    }

    /// `None` removes the path.
    pub(super) fn set(&mut self, path: &SecretPath, entry: Option<Entry>) {
        match entry {
            Some(entry) => self.entries.insert_cow(path.clone(), entry),
            None => self.entries.remove_cow(path),
        };
        self.changes += 1;
        self.journal.insert_cow(self.changes, path.clone());
        self.journal.remove_cow(&self.changes.saturating_sub(JOURNAL_LENGTH));
    }

    /// Whether both are snapshots of one moment, or empty.
    pub fn is_same_snapshot(&self, other: &Self) -> bool {
        (self.reading, self.changes) == (other.reading, other.changes)
            || (self.is_empty() && other.is_empty())
    }

    /// The paths whose entries were added, changed or removed since `earlier`, in order.
    pub fn changed_since(&self, earlier: &Self) -> Vec<SecretPath> {
        let differs = |path: &&SecretPath| self.get(path.as_str()) != earlier.get(path.as_str());
        self.candidates(earlier).into_iter().filter(differs).cloned().collect()
    }

    fn candidates<'a>(&'a self, earlier: &'a Self) -> BTreeSet<&'a SecretPath> {
        let behind = self.changes.checked_sub(earlier.changes).filter(|_| self.reading == earlier.reading);
        if behind.is_some_and(|behind| behind <= JOURNAL_LENGTH) {
            let later = (Bound::Excluded(earlier.changes), Bound::Unbounded);
            self.journal.range::<u64, _>(later).map(|(_, path)| path).collect()
        } else {
            self.iter().chain(earlier.iter()).map(|(path, _)| path).collect()
        }
    }
}

/// A new reading.
impl FromIterator<(SecretPath, Entry)> for Catalog {
    fn from_iter<I: IntoIterator<Item = (SecretPath, Entry)>>(entries: I) -> Self {
        static READINGS: AtomicU64 = AtomicU64::new(1);
        let reading = READINGS.fetch_add(1, Ordering::Relaxed);
        Self { entries: entries.into_iter().collect(), reading, ..Self::default() }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use hsm_proto::{Record, Version, VersionVector};

    use super::*;

    fn entry(number: usize, clock: u64) -> (SecretPath, Entry) {
        let path: SecretPath = format!("p{number}").parse().unwrap();
        let record =
            Record::new(path.clone(), Version { clock, write_id: 0 }, VersionVector::default(), None);
        (path, Entry { held: Held::Record(record), old_layout: false })
    }

    #[test]
    fn snapshots_stay_as_they_were_and_tell_what_changed_since() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut model: BTreeMap<_, _> = (0..2000).map(|number| entry(number, 1)).collect();
        let mut catalog = Catalog::from_iter(model.clone());
        let mut snapshots = vec![(Catalog::from_iter(model.clone()), model.clone())];
        for (clock, changes) in (2..).zip([3000, 1, JOURNAL_LENGTH - 2, 1, 1, 0]) {
            snapshots.push((catalog.clone(), model.clone()));
            for _ in 0..changes {
                let (path, entry) = entry(random.usize(..4000), clock);
                let entry = Some(entry).filter(|_| random.u8(..3) > 0);
                catalog.set(&path, entry.clone());
                model.remove(&path);
                model.extend(entry.map(|entry| (path, entry)));
            }
        }
        assert!(catalog.iter().eq(&model) && catalog.journal.len() as u64 == JOURNAL_LENGTH);
        for (snapshot, then) in snapshots {
            assert!(snapshot.iter().eq(&then));
            let changed = model.keys().chain(then.keys()).filter(|path| model.get(*path) != then.get(*path));
            assert!(catalog.changed_since(&snapshot).iter().eq(changed.collect::<BTreeSet<_>>()));
        }
    }

    #[test]
    fn telling_of_one_write_looks_at_one_path() {
        let mut catalog: Catalog = (0..10_000).map(|number| entry(number, 1)).collect();
        let (before, (path, entry)) = (catalog.clone(), entry(7, 2));
        catalog.set(&path, Some(entry));
        assert_eq!(catalog.candidates(&before), BTreeSet::from([&path]));
    }
}
