//! What a backup's name says, and when a store has outgrown a backup. Pure.

use std::{collections::BTreeMap, fmt, io};

use hsm_proto::{Origin, StoreId, Summary, VersionVector};
use jiff::{Timestamp, civil::DateTime, tz::TimeZone};
use ring::digest::{Context, SHA256};

use super::ArchiveError;

const TIME: &str = "%Y%m%dT%H%M%SZ";

/// Ordered by age. The store's clock leads, since unlike the machine's it never goes back.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name {
    /// The clock and the origin of the latest write that it holds.
    pub latest: (u64, u32),
    pub time: Timestamp,
    pub store: StoreId,
    pub secrets: usize,
    /// Tombstones too.
    pub records: usize,
    /// Equal for two backups of the same versions to the same recipients. No value goes into it.
    pub state: u64,
    /// Of the ciphertext.
    pub checksum: u64,
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { latest: (clock, origin), time, store, secrets, records, state, checksum } = self;
        let time = time.strftime(TIME);
        write!(
            f,
            "hsm-{time}-{store}-{secrets}-{records}-{clock:x}-{origin:x}-{state:016x}-{checksum:016x}.age"
        )
    }
}

impl Name {
    pub fn parse(text: &str) -> Option<Self> {
        let parts = Vec::from_iter(text.strip_prefix("hsm-")?.strip_suffix(".age")?.split('-'));
        let [time, store, secrets, records, clock, origin, state, checksum] = parts[..] else { return None };
        let hex = |digits| u64::from_str_radix(digits, 16).ok();
        let name = Self {
            latest: (hex(clock)?, hex(origin)?.try_into().ok()?),
            time: TimeZone::UTC.to_timestamp(DateTime::strptime(TIME, time).ok()?).ok()?,
            store: hex::decode(store).ok()?.as_slice().try_into().ok()?,
            secrets: secrets.parse().ok()?,
            records: records.parse().ok()?,
            state: hex(state)?,
            checksum: hex(checksum)?,
        };
        (name.to_string() == text).then_some(name)
    }
}

/// Of several stores it chooses none: the newer may be a blank one that was started after the loss.
pub fn newest(names: &[Name]) -> Result<&Name, ArchiveError> {
    let mut by_store = BTreeMap::<_, &Name>::new();
    for name in names {
        by_store.entry(name.store).and_modify(|newest| *newest = name.max(newest)).or_insert(name);
    }
    let describe = |name: &&Name| format!("\n  {name}, with {} secrets", name.secrets);
    match Vec::from_iter(by_store.into_values())[..] {
        [] => Err(ArchiveError::Empty),
        [only] => Ok(only),
        ref several => Err(ArchiveError::SeveralStores(several.iter().map(describe).collect())),
    }
}

/// The writes that a store or a backup holds, as its records show them.
#[derive(Debug, Clone)]
pub struct Holdings {
    store: StoreId,
    purged: VersionVector,
    seen: VersionVector,
    secrets: usize,
    records: usize,
}

impl Holdings {
    pub fn new(store: StoreId, purge_horizon: VersionVector) -> Self {
        Self { store, purged: purge_horizon, seen: VersionVector::default(), secrets: 0, records: 0 }
    }

    pub fn add(&mut self, record: &Summary) {
        self.seen.join(&record.seen);
        self.secrets += usize::from(!record.deleted);
        self.records += 1;
    }

    pub fn is_empty(&self) -> bool {
        self.records == 0
    }

    /// Whether these went on from that backup. A token that has gone back in time lacks its latest write, and a store
    /// that is half restored has fewer records, which otherwise only a purge explains.
    pub fn supersede(&self, backup: &Name) -> bool {
        let (clock, origin) = backup.latest;
        let latest = VersionVector::from(Vec::from_iter((clock > 0).then_some((Origin(origin), clock))));
        let is_purged = !self.purged.is_empty() && self.purged.covers(&latest);
        backup.store == self.store
            && (is_purged || (self.seen.covers(&latest) && self.records >= backup.records))
    }

    pub fn name(&self, time: Timestamp, state: u64, checksum: u64) -> Name {
        let writes = self.seen.iter().chain(self.purged.iter()).map(|(origin, clock)| (clock, origin.0));
        let time = Timestamp::from_second(time.as_second()).unwrap_or(time);
        let Self { store, secrets, records, .. } = *self;
        Name { latest: writes.max().unwrap_or_default(), time, store, secrets, records, state, checksum }
    }
}

/// Takes the first eight bytes of the SHA-256 of what is written through it.
pub struct Checksummed<W>(W, Context);

impl<W> Checksummed<W> {
    pub fn new(out: W) -> Self {
        Self(out, Context::new(&SHA256))
    }

    pub fn finish(self) -> (W, u64) {
        (self.0, self.1.finish().as_ref().first_chunk().copied().map_or(0, u64::from_be_bytes))
    }
}

impl<W: io::Write> io::Write for Checksummed<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write_all(bytes)?;
        self.1.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

#[cfg(test)]
mod tests {
    use hsm_proto::Version;

    use super::*;

    /// Each record as its origin and clock.
    fn holdings(store: u8, records: &[(u32, u64)], purged: &[(u32, u64)]) -> Holdings {
        let vector = |writes: &[(u32, u64)]| {
            Vec::from_iter(writes.iter().map(|(origin, clock)| (Origin(*origin), *clock))).into()
        };
        let mut holdings = Holdings::new(StoreId([store; 16]), vector(purged));
        for write in records {
            let version = Version { clock: write.1, write_id: 0 };
            holdings.add(&Summary {
                version,
                seen: vector(&[*write]),
                deleted: false,
                size: 1,
                old_layout: false,
            });
        }
        holdings
    }

    fn name(holdings: &Holdings) -> Name {
        holdings.name(Timestamp::now(), 1, u64::MAX)
    }

    #[test]
    fn only_a_store_that_went_on_from_a_backup_supersedes_it() {
        let backup = name(&holdings(1, &[(1, 10), (1, 20)], &[]));
        for (case, store, expected) in [
            ("the same", holdings(1, &[(1, 10), (1, 20)], &[]), true),
            ("written to", holdings(1, &[(2, 30), (1, 20)], &[]), true),
            ("purged", holdings(1, &[(1, 10)], &[(1, 25)]), true),
            ("blank", holdings(2, &[(1, 30), (1, 40)], &[]), false),
            ("stale, and written to", holdings(1, &[(1, 10), (2, 30), (2, 40)], &[]), false),
            ("stale, and purged", holdings(1, &[(1, 10), (2, 30)], &[(1, 10), (2, 30)]), false),
            ("half restored", holdings(1, &[(1, 20)], &[]), false),
        ] {
            assert_eq!(store.supersede(&backup), expected, "{case}");
        }
    }

    #[test]
    fn a_name_reads_back_and_the_newest_is_of_one_store() {
        let [old, new, other] =
            [(1, 10), (1, 20), (2, 30)].map(|(store, clock)| name(&holdings(store, &[(1, clock)], &[])));
        assert_eq!(Name::parse(&new.to_string()).as_ref(), Some(&new));
        assert_eq!([Name::parse(&format!("{new}.partial")), Name::parse("hsm-by-hand.age")], [None, None]);
        assert_eq!(newest(&[new.clone(), old.clone()]).unwrap(), &new);
        let refusal = newest(&[old, new.clone(), other]).unwrap_err().to_string();
        assert!(refusal.contains("several stores") && refusal.contains(&new.to_string()), "{refusal}");
    }
}
