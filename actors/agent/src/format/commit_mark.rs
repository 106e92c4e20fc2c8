//! The commit mark: which pages make up the store.

use std::collections::BTreeSet;

use hsm_proto::{StoreId, VersionVector, wire::record::v1::OriginClock};
use prost::encoding::{decode_varint, encode_varint};

use super::{
    Malformed,
    label::{MAX_PAGE_NUMBER, PageNumber},
};

/// Far above any budget; it bounds what a few bytes of runs can expand to.
const MAX_LIVE_PAGES: u64 = 1 << 16;

/// What is true of the store as a whole. Each commit carries it forward.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Lineage {
    pub store_id: StoreId,
    /// The token holds every write that this covers, or a later one of the same path.
    pub seen: VersionVector,
    pub purge_horizon: VersionVector,
}

impl Lineage {
    pub fn new(store_id: StoreId) -> Self {
        Self { store_id, seen: VersionVector::default(), purge_horizon: VersionVector::default() }
    }
}

/// Its sequence number is the number of the page that carries it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CommitMark {
    /// The first page that this commit created.
    pub first: PageNumber,
    pub live: BTreeSet<PageNumber>,
    /// A page of the previous commit that is destroyed before this one is acknowledged. While it
    /// is there, a missing new page is an unfinished write; once it is gone, that is damage.
    pub witness: Option<PageNumber>,
    pub lineage: Lineage,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct WireCommitMark {
    #[prost(uint64, tag = "1")]
    first: u64,
    #[prost(bytes = "vec", tag = "2")]
    live: Vec<u8>,
    #[prost(uint64, optional, tag = "3")]
    witness: Option<u64>,
    #[prost(bytes = "vec", tag = "4")]
    store_id: Vec<u8>,
    #[prost(message, repeated, tag = "5")]
    seen: Vec<OriginClock>,
    #[prost(message, repeated, tag = "6")]
    purge_horizon: Vec<OriginClock>,
}

impl CommitMark {
    pub(super) fn to_wire(&self) -> WireCommitMark {
        WireCommitMark {
            first: self.first,
            live: encode_runs(&self.live),
            witness: self.witness,
            store_id: self.lineage.store_id.to_vec(),
            seen: self.lineage.seen.to_wire(),
            purge_horizon: self.lineage.purge_horizon.to_wire(),
        }
    }

    pub(super) fn from_wire(wire: &WireCommitMark) -> Result<Self, Malformed> {
        let lineage = Lineage {
            store_id: wire.store_id.as_slice().try_into().map_err(|_| Malformed)?,
            seen: VersionVector::from_wire(&wire.seen),
            purge_horizon: VersionVector::from_wire(&wire.purge_horizon),
        };
        Ok(Self { first: wire.first, live: decode_runs(&wire.live)?, witness: wire.witness, lineage })
    }

    /// What it adds to a page.
    pub fn stored_len(&self) -> usize {
        prost::encoding::message::encoded_len(3, &self.to_wire())
    }
}

/// About a byte a page when scattered, and a few bytes for any number in a row.
fn encode_runs(numbers: &BTreeSet<PageNumber>) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut next = 0;
    let mut numbers = numbers.iter().copied().peekable();
    while let Some(start) = numbers.next() {
        let mut more = 0;
        while numbers.next_if_eq(&(start + more + 1)).is_some() {
            more += 1;
        }
        encode_varint((start - next) << 1 | u64::from(more > 0), &mut bytes);
        if more > 0 {
            encode_varint(more, &mut bytes);
        }
        next = start + more + 1;
    }
    bytes
}

fn decode_runs(mut bytes: &[u8]) -> Result<BTreeSet<PageNumber>, Malformed> {
    let mut numbers = Vec::new();
    let mut next = 0;
    while !bytes.is_empty() {
        let head = decode_varint(&mut bytes).map_err(|_| Malformed)?;
        let more = if head & 1 == 1 { decode_varint(&mut bytes).map_err(|_| Malformed)? } else { 0 };
        let start: PageNumber = next + (head >> 1);
        if more.saturating_add(numbers.len() as u64) >= MAX_LIVE_PAGES || start + more > MAX_PAGE_NUMBER {
            return Err(Malformed);
        }
        numbers.extend(start..=start + more);
        next = start + more + 1;
    }
    Ok(numbers.into_iter().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn page_sets_have_the_documented_encoding() {
        let cases: [(&[PageNumber], &[u8]); 4] =
            [(&[], &[]), (&[0], &[0]), (&[3, 5, 6, 7], &[6, 3, 2]), (&[100, 101], &[0xc9, 1, 1])];
        for (numbers, bytes) in cases {
            let numbers = numbers.iter().copied().collect();
            assert_eq!(encode_runs(&numbers), bytes);
            assert_eq!(decode_runs(bytes), Ok(numbers));
        }
    }

    #[test]
    fn endless_runs_and_huge_numbers_are_refused() {
        let largest = [0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x01];
        for bytes in [[&[1][..], &largest].concat(), [&largest[..], &[1]].concat(), vec![1], vec![0x80]] {
            assert_eq!(decode_runs(&bytes), Err(Malformed));
        }
    }
}
