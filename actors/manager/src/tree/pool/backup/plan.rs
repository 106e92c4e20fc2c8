//! When a backup is due, and which older ones may go. Pure.

use std::time::Duration;

use hsm_archive::{Holdings, Name};
use tokio::time::Instant;

/// Changes come in bursts, such as an import.
const GATHER_FOR: Duration = Duration::from_secs(2);
/// Between two backups. It leaves most of a minute for making one.
const SPACING: Duration = Duration::from_secs(20);

/// For a change that was first seen at `changed`. Later ones do not put it off.
pub fn due(changed: Instant, last_written: Option<Instant>) -> Instant {
    last_written.iter().map(|last| *last + SPACING).fold(changed + GATHER_FOR, Instant::max)
}

/// `listed` is oldest first. Only what the store has gone on from counts toward `keep`, or is ever deleted.
pub fn outdated<'a>(listed: &'a [Name], current: &Name, store: &Holdings, keep: usize) -> Vec<&'a Name> {
    let superseded = listed.iter().rev().filter(|name| *name != current && store.supersede(name));
    superseded.skip(keep.saturating_sub(1)).collect()
}

#[cfg(test)]
mod tests {
    use hsm_proto::{Origin, StoreId, Summary, Version};
    use jiff::Timestamp;

    use super::*;

    fn holdings(store: u8, clock: u64) -> Holdings {
        let (version, seen) = (Version { clock, write_id: 0 }, vec![(Origin(1), clock)].into());
        let mut holdings = Holdings::new(StoreId([store; 16]), Default::default());
        holdings.add(&Summary { version, seen, deleted: false, size: 1, old_layout: false });
        holdings
    }

    #[test]
    fn only_the_oldest_that_the_store_went_on_from_are_deleted() {
        let listed = [(2, 1), (1, 1), (1, 2), (1, 3), (1, 4), (1, 9)];
        let listed = listed.map(|(store, clock)| holdings(store, clock).name(Timestamp::UNIX_EPOCH, 0, 0));
        for (keep, expected) in [(1, &[3, 2, 1][..]), (3, &[1]), (4, &[])] {
            let gone = outdated(&listed, &listed[4], &holdings(1, 4), keep);
            assert_eq!(Vec::from_iter(gone.iter().map(|name| name.latest.0)), expected);
        }
    }

    #[test]
    fn backups_are_spaced_and_none_waits_half_a_minute() {
        let now = Instant::now();
        assert_eq!([None, Some(now)].map(|last| due(now, last) - now), [GATHER_FOR, SPACING]);
    }
}
