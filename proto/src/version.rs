//! The order of writes, and which of them saw which.

use std::{
    fmt,
    str::FromStr,
    time::{SystemTime, UNIX_EPOCH},
};

use crate::{Origin, RandomError, random_bytes, wire::record::v1 as wire};

pub fn now_millis() -> u64 {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .map_or(0, |age| age.as_millis().try_into().unwrap_or(u64::MAX))
}

const YEAR_MILLIS: u64 = 366 * 24 * 3600 * 1000;
/// 2026-12-01. No clock that is right shows much later than both this and a store's last write.
const RELEASED_AT: u64 = 1_796_083_200_000;
const LONGEST_IDLE_YEARS: u64 = 10;

/// Whether no write that was made by `now_millis` can have this clock. Every later version would have to be above it,
/// and so be dated as wrongly.
pub fn is_far_ahead(clock: u64, now_millis: u64) -> bool {
    clock > now_millis.saturating_add(YEAR_MILLIS)
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum MintError {
    #[error(
        "this machine's clock is more than {LONGEST_IDLE_YEARS} years past both the last write and this release, and \
         every later write would be dated from it, so nothing was written; set the clock, or upgrade if it is right"
    )]
    ClockAhead,
    #[error(
        "the store holds a version with the highest clock that there is, so none can follow it; take a backup, and \
         restore it with --force onto blank tokens under a new HSMDevice"
    )]
    Exhausted,
    #[error(transparent)]
    Random(#[from] RandomError),
}

/// A hybrid logical clock and a random tie-break. It says nothing about the value.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Version {
    pub clock: u64,
    pub write_id: u64,
}

impl Version {
    /// A version above the clock `highest`, and no lower than the time.
    pub fn mint(highest: u64, now_millis: u64) -> Result<Self, MintError> {
        if now_millis > highest.max(RELEASED_AT).saturating_add(LONGEST_IDLE_YEARS * YEAR_MILLIS) {
            return Err(MintError::ClockAhead);
        }
        Ok(Self {
            clock: now_millis.max(highest.checked_add(1).ok_or(MintError::Exhausted)?),
            write_id: u64::from_be_bytes(random_bytes()?),
        })
    }

    /// What the Go operator wrote with this `sync.version`. It ranks below every minted version,
    /// and two equal ones may hold different values.
    pub const fn legacy(sync_version: u64) -> Self {
        Self { clock: 0, write_id: sync_version }
    }

    pub const fn is_legacy(self) -> bool {
        self.clock == 0
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("a version is two hexadecimal numbers joined by '-'")]
pub struct VersionError;

impl Version {
    /// `None` for what the Go operator wrote.
    pub fn written_at(self) -> Option<std::time::SystemTime> {
        std::time::UNIX_EPOCH
            .checked_add(std::time::Duration::from_millis(self.clock))
            .filter(|_| !self.is_legacy())
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:012x}-{:016x}", self.clock, self.write_id)
    }
}

impl FromStr for Version {
    type Err = VersionError;

    fn from_str(text: &str) -> Result<Self, VersionError> {
        let (clock, write_id) = text.split_once('-').ok_or(VersionError)?;
        let number = |digits| u64::from_str_radix(digits, 16).map_err(|_| VersionError);
        Ok(Self { clock: number(clock)?, write_id: number(write_id)? })
    }
}

impl TryFrom<String> for Version {
    type Error = VersionError;

    fn try_from(text: String) -> Result<Self, VersionError> {
        text.parse()
    }
}

impl From<Version> for String {
    fn from(version: Version) -> Self {
        version.to_string()
    }
}

impl From<wire::Version> for Version {
    fn from(wire::Version { clock, write_id }: wire::Version) -> Self {
        Self { clock, write_id }
    }
}

impl From<Version> for wire::Version {
    fn from(Version { clock, write_id }: Version) -> Self {
        Self { clock, write_id }
    }
}

/// The highest clock seen among the writes that began on each token.
#[derive(Debug, Clone, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(from = "Vec<(Origin, u64)>")]
pub struct VersionVector(Vec<(Origin, u64)>);

impl VersionVector {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (Origin, u64)> + '_ {
        self.0.iter().copied()
    }

    pub fn highest_clock(&self) -> u64 {
        self.iter().map(|(_, clock)| clock).max().unwrap_or(0)
    }

    pub fn note(&mut self, origin: Origin, clock: u64) {
        match self.0.binary_search_by_key(&origin, |(origin, _)| *origin) {
            Ok(index) => self.0[index].1 = self.0[index].1.max(clock),
            Err(index) => {
                // Each record has a vector, and most have one origin.
                self.0.reserve_exact(1);
                self.0.insert(index, (origin, clock));
            }
        }
    }

    pub fn join(&mut self, other: &Self) {
        other.iter().for_each(|(origin, clock)| self.note(origin, clock));
    }

    /// Whether this has seen all that `other` has.
    pub fn covers(&self, other: &Self) -> bool {
        other
            .iter()
            .all(|(origin, clock)| self.iter().any(|(own, reached)| own == origin && reached >= clock))
    }

    pub fn from_wire(clocks: &[wire::OriginClock]) -> Self {
        clocks.iter().map(|entry| (Origin(entry.origin), entry.clock)).collect::<Vec<_>>().into()
    }

    pub fn to_wire(&self) -> Vec<wire::OriginClock> {
        self.iter().map(|(Origin(origin), clock)| wire::OriginClock { origin, clock }).collect()
    }
}

impl From<Vec<(Origin, u64)>> for VersionVector {
    fn from(mut clocks: Vec<(Origin, u64)>) -> Self {
        clocks.sort_unstable_by_key(|&(origin, clock)| (origin, std::cmp::Reverse(clock)));
        clocks.dedup_by_key(|(origin, _)| *origin);
        Self(clocks)
    }
}

impl<'a> FromIterator<&'a VersionVector> for VersionVector {
    fn from_iter<I: IntoIterator<Item = &'a VersionVector>>(parts: I) -> Self {
        let mut joined = Self::default();
        parts.into_iter().for_each(|part| joined.join(part));
        joined
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clock_set_back_still_mints_a_higher_version() {
        assert_eq!(Version::mint(500, 100).unwrap().clock, 501);
        assert_eq!(Version::mint(500, 900).unwrap().clock, 900);
        assert!(Version::mint(0, 0).unwrap() > Version::legacy(u64::MAX));
    }

    #[test]
    fn an_absurd_clock_mints_nothing() {
        let years = |count| RELEASED_AT + count * YEAR_MILLIS;
        assert_eq!(Version::mint(0, years(50)), Err(MintError::ClockAhead));
        assert_eq!(Version::mint(years(1), years(50)), Err(MintError::ClockAhead));
        assert_eq!(Version::mint(u64::MAX, years(0)), Err(MintError::Exhausted));
        assert!(Version::mint(0, years(9)).is_ok() && Version::mint(years(45), years(50)).is_ok());
    }

    #[test]
    fn a_version_survives_its_text() {
        let version = Version { clock: 1_760_000_000_000, write_id: u64::MAX };
        assert_eq!(version.to_string().parse(), Ok(version));
        assert_eq!("sha256:00".parse::<Version>(), Err(VersionError));
    }

    #[test]
    fn concurrent_vectors_are_covered_only_by_their_join() {
        let a = VersionVector::from(vec![(Origin(2), 1), (Origin(1), 5), (Origin(1), 3)]);
        let b = VersionVector::from(vec![(Origin(1), 4), (Origin(2), 7)]);
        assert!(!a.covers(&b) && !b.covers(&a));
        let both: VersionVector = [&a, &b].into_iter().collect();
        assert_eq!(both, VersionVector::from(vec![(Origin(1), 5), (Origin(2), 7)]));
        assert!(both.covers(&a) && both.covers(&b) && a.covers(&VersionVector::default()));
    }
}
