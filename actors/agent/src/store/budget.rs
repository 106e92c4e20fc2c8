//! How much of a token we allow ourselves. Real tokens do not say when they are full.

use std::{iter::Sum, ops::Add};

use hsm_proto::MAX_PATHS;

use super::Crowded;
use crate::format::cipher::SEAL_BYTES;

/// What a token spends on an object beside its value: a descriptor, and rounding to its blocks.
const OBJECT_OVERHEAD: u64 = 128;
/// A guess at a key or certificate, whose size PKCS#11 does not tell.
const OPAQUE_OBJECT_BYTES: usize = 512;
/// A mark's fields but for its page list, with two mirrors and a purge behind it.
const MARK_FIELD_BYTES: usize = 96;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Space {
    pub objects: u64,
    pub bytes: u64,
}

impl Space {
    pub fn of_object(value_bytes: usize) -> Self {
        Self { objects: 1, bytes: value_bytes as u64 + OBJECT_OVERHEAD }
    }

    pub fn of_opaque_objects(count: usize) -> Self {
        Self::of_object(OPAQUE_OBJECT_BYTES).times(count)
    }

    pub fn times(self, count: usize) -> Self {
        Self { objects: self.objects * count as u64, bytes: self.bytes * count as u64 }
    }

    /// Never below nothing.
    pub fn less(self, other: Self) -> Self {
        Self {
            objects: self.objects.saturating_sub(other.objects),
            bytes: self.bytes.saturating_sub(other.bytes),
        }
    }

    pub fn max(self, other: Self) -> Self {
        Self { objects: self.objects.max(other.objects), bytes: self.bytes.max(other.bytes) }
    }

    pub fn min(self, other: Self) -> Self {
        Self { objects: self.objects.min(other.objects), bytes: self.bytes.min(other.bytes) }
    }

    pub fn fits(self, limit: Self) -> bool {
        self.objects <= limit.objects && self.bytes <= limit.bytes
    }
}

impl Add for Space {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            objects: self.objects.saturating_add(other.objects),
            bytes: self.bytes.saturating_add(other.bytes),
        }
    }
}

impl Sum for Space {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), Add::add)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Budget {
    /// For everything on the token, ours or not.
    pub limit: Space,
    /// What the token is known to hold beyond `limit`. Only a write that frees as much may use it.
    pub spare: Space,
    pub page_size: usize,
    /// The most objects that the module can cope with, whatever the token has room for.
    pub table_size: Option<u64>,
    pub has_ballast: bool,
}

impl Budget {
    pub const UNLIMITED_BYTES: u64 = u64::MAX;

    pub fn ceiling(&self) -> Space {
        self.limit + self.spare
    }

    /// What a deletion may use, since a budget is no reason to keep a secret.
    pub fn utmost(&self) -> Space {
        Space { objects: self.table_size.unwrap_or(u64::MAX), bytes: Self::UNLIMITED_BYTES }
    }

    /// Room for a deletion's page, for a mark that does not fit it, and for the same once more after that.
    pub fn ballast_sizes(&self) -> impl Iterator<Item = usize> + use<> {
        let sizes = [self.page_size, self.page_size / 4, self.page_size / 4];
        self.has_ballast.then_some(sizes).into_iter().flatten()
    }

    pub fn full_page(&self) -> Space {
        Space::of_object(self.page_size)
    }

    /// What a page can hold at all.
    pub fn page_capacity(&self) -> usize {
        self.page_size - SEAL_BYTES
    }

    /// Any page may come to carry the mark, so each leaves room for a usual one. An update then
    /// rewrites one page, not two.
    pub fn mark_allowance(&self) -> usize {
        (MARK_FIELD_BYTES + self.most_pages() * 5 / 4).min(self.page_size / 7)
    }

    /// Pages are at least half full, by and large.
    pub fn most_pages(&self) -> usize {
        self.limit.objects.min(self.limit.bytes / self.page_size as u64 * 2) as usize
    }

    /// What a page holds beside that allowance, and so the size of a large record's pieces.
    pub fn page_room(&self) -> usize {
        self.page_capacity() - self.mark_allowance()
    }
}

/// A write that was refused before anything was touched.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Shortage {
    #[error(
        "the token is full: {} ({} of {} objects are used). Migrate any secrets of the old layout, or delete and \
         purge some",
        room.against(*needed, *reserve), room.used.objects, room.limit.objects
    )]
    /// `reserve` is how many more bytes the reserve would take.
    Records { needed: u64, reserve: u64, room: Room },
    #[error(transparent)]
    Crowded(Crowded),
    #[error(
        "the token is too full to set up: free {} more objects and {} more bytes. Save a secret with `token get` \
         and delete its objects with pkcs11-tool, or delete the _metadata objects of deleted secrets; migrating \
         then frees many more",
        .0.objects, .0.bytes
    )]
    SetUp(Space),
    #[error(
        "the store has been written on {0} tokens and copies of tokens, and a page cannot list them all. Raise \
         the page size if the token allows it; else back up, and restore onto a blank token in a new HSMDevice"
    )]
    Origins(usize),
    #[error(
        "the store would have {0} secrets and tombstones, and holds at most {MAX_PATHS}; delete some and purge them, or \
         use another token in a new HSMDevice"
    )]
    Paths(usize),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Room {
    pub used: Space,
    pub limit: Space,
    /// What growing writes may still use, the reserve set aside.
    pub free_objects: u64,
    /// In bytes of records, counting the gaps in pages.
    pub free_bytes: u64,
}

impl Room {
    fn against(&self, needed: u64, reserve: u64) -> String {
        let free = self.free_bytes;
        let more = format!(", and {reserve} more must stay free so that its largest secret can be replaced,");
        match reserve {
            _ if needed + reserve <= free => {
                format!(
                    "the write needs {needed} bytes in one piece, and there is room for {free} only in gaps between secrets"
                )
            }
            0 => format!("the write needs {needed} bytes, and there is room for {free}"),
            _ => format!("the write needs {needed} bytes{more} and there is room for {free}"),
        }
    }
}
