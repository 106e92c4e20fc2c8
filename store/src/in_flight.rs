//! Bounds the bytes of records that are under way between a pool and its agents, for all callers together.

use tokio::sync::{Semaphore, SemaphorePermit};

use crate::{StoreError, agent};

/// A batch takes records until it has this much. It is in memory about four times while it is copied.
pub const BATCH_BYTES: usize = 1 << 20;
/// What a record takes in memory beside its bytes.
const RECORD_OVERHEAD: usize = 512;
const SMALL_BYTES: usize = 16 << 10;

pub fn weight(record_bytes: usize) -> usize {
    record_bytes + RECORD_OVERHEAD
}

/// Cuts off the first items, as many as one request should carry.
pub fn next_batch<'a, T>(items: &mut &'a [T], size: impl Fn(&T) -> usize) -> &'a [T] {
    let (mut count, mut bytes) = (0, 0);
    while let Some(item) = items.get(count)
        && bytes < BATCH_BYTES
    {
        bytes += weight(size(item));
        count += 1;
    }
    let (batch, rest) = items.split_at(count);
    *items = rest;
    batch
}

/// Small requests have a part of their own, so that large ones never hold them up.
pub struct Room {
    small: (Semaphore, usize),
    large: (Semaphore, usize),
}

impl Room {
    pub fn for_reads() -> Self {
        Self::new(2 << 20, 4 << 20)
    }

    /// Enough for an import's 16 writes of the largest size.
    pub fn for_writes() -> Self {
        Self::new(8 << 20, 20 << 20)
    }

    fn new(small: usize, large: usize) -> Self {
        Self { small: (Semaphore::new(small), small), large: (Semaphore::new(large), large) }
    }

    /// What is larger than its whole part goes alone.
    fn part_for(&self, bytes: usize) -> (&Semaphore, u32) {
        let (part, size) = if bytes <= SMALL_BYTES { &self.small } else { &self.large };
        (part, bytes.min(*size) as u32)
    }

    /// For bytes that are not in memory yet.
    pub async fn wait_for(&self, bytes: usize) -> Result<SemaphorePermit<'_>, StoreError> {
        let (part, bytes) = self.part_for(bytes);
        let taken = tokio::time::timeout(agent::QUICK, part.acquire_many(bytes)).await;
        taken.ok().and_then(Result::ok).ok_or(StoreError::Interrupted)
    }

    /// For bytes that are. Waiting would only pile them up.
    pub fn take(&self, bytes: usize) -> Result<SemaphorePermit<'_>, StoreError> {
        let (part, bytes) = self.part_for(bytes);
        part.try_acquire_many(bytes).map_err(|_| StoreError::Interrupted)
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use hsm_proto::{Content, StoreId, Value};

    use super::*;
    use crate::{Expected, HighWaterMarks, Store, Write};

    #[tokio::test]
    async fn large_reads_wait_for_each_other_and_small_ones_pass() {
        let room = Room::for_reads();
        let first = room.wait_for(100 << 20).await.unwrap();
        let mut second = room.wait_for(1 << 20).boxed();
        assert!((&mut second).now_or_never().is_none());
        assert!(matches!(room.wait_for(SMALL_BYTES).now_or_never(), Some(Ok(_))));
        drop(first);
        assert!(second.await.is_ok());
    }

    #[tokio::test]
    async fn writes_that_cannot_go_on_do_not_pile_up() {
        let store = Store::new(HighWaterMarks::new(StoreId([1; 16])));
        let write = |bytes| {
            let content = Content::new([("k".parse().unwrap(), Value::new(vec![0; bytes]))]);
            store.write(Write::new("a".parse().unwrap(), Expected::Anything, Some(content))).boxed()
        };
        let mut waiting: Vec<_> = (0..20).map(|_| write(1_000_000)).collect();
        assert!(waiting.iter_mut().all(|write| write.now_or_never().is_none()));
        assert_eq!(write(1_000_000).now_or_never(), Some(Err(StoreError::Interrupted)));
        assert_eq!(write(100).now_or_never(), None);
        waiting.pop();
        assert_eq!(write(1_000_000).now_or_never(), None);
    }

    #[test]
    fn a_batch_is_bounded_for_the_largest_records_and_for_the_smallest() {
        for (size, count) in [(1 << 20, 1), (0, 2048)] {
            assert_eq!(next_batch(&mut &[size; 10_000][..], |size| *size).len(), count);
        }
    }
}
