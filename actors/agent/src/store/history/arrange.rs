//! Decides which bundles a write creates and which it retires. It writes no more objects than its own entries fill.

use std::{cmp::Reverse, collections::BTreeSet};

use hsm_proto::{HistoryEntry, SecretPath, Version};

use super::{Bundle, BundleNumber, History};
use crate::store::{Budget, Space};

/// What a bundle holds beside its entries: the retention.
const BUNDLE_FIELD_BYTES: usize = 24;
/// An entry's tag and length.
const ENTRY_FIELD_BYTES: usize = 4;

/// Above a card's page.
const SHORT_BUNDLE_BYTES: usize = 2 << 10;

pub fn stored_size(entry: &HistoryEntry) -> usize {
    entry.encoded().len() + ENTRY_FIELD_BYTES
}

/// The lowest goes first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    /// This write replaces it, or it is the note of the version that does.
    is_of_this_write: bool,
    /// All but the note of a path that has nothing to go back to.
    serves_undo: bool,
    is_of_another_namespace: bool,
    /// The last predecessor, or a note of a later version.
    is_last: bool,
    version: Version,
}

#[derive(Debug, Default)]
pub struct Arrangement {
    pub bundles: Vec<Vec<HistoryEntry>>,
    pub retired: Vec<BundleNumber>,
    /// For want of room.
    pub evicted: Vec<HistoryEntry>,
    /// Of `bundles`.
    pub space: Space,
}

pub struct Occasion<'a> {
    pub budget: Budget,
    pub written: &'a BTreeSet<&'a SecretPath>,
    /// For all bundles, afterwards.
    pub room: Space,
}

fn capacity(budget: &Budget) -> usize {
    budget.page_capacity() - BUNDLE_FIELD_BYTES
}

/// What a bundle of so many bytes of entries takes.
pub fn space_for(bytes: usize, budget: &Budget) -> Space {
    let parts = bytes.div_ceil(capacity(budget));
    Space::of_object(budget.page_size - capacity(budget)).times(parts)
        + Space { objects: 0, bytes: bytes as u64 }
}

/// Fills bundles with `entries` in their order. One that is larger than a page has a bundle to itself.
fn pack(entries: Vec<HistoryEntry>, budget: &Budget, room: Space) -> Arrangement {
    let (mut packed, mut open) = (Arrangement::default(), None::<(usize, usize)>);
    for entry in entries {
        let size = stored_size(&entry);
        let joins = open.filter(|(_, fill)| fill + size <= capacity(budget));
        let added =
            if joins.is_some() { Space { objects: 0, bytes: size as u64 } } else { space_for(size, budget) };
        if !(packed.space + added).fits(room) {
            packed.evicted.push(entry);
            continue;
        }
        packed.space = packed.space + added;
        match joins.and_then(|(index, fill)| Some((packed.bundles.get_mut(index)?, index, fill))) {
            Some((bundle, index, fill)) => {
                bundle.push(entry);
                open = Some((index, fill + size));
            }
            None => {
                if open.is_none_or(|(_, fill)| size < fill) {
                    open = Some((packed.bundles.len(), size));
                }
                packed.bundles.push(vec![entry]);
            }
        }
    }
    packed
}

impl Bundle {
    /// Where room is ample, a write does not rewrite a long bundle for its few entries. Bundles join others of about
    /// their size, so each entry is rewritten only a few times. `gathered` are the bytes of those that have joined.
    fn is_worth_rewriting(&self, gathered: usize) -> bool {
        let is_mostly_waste = self.has_waste && 2 * self.bytes as u64 <= self.space().bytes;
        self.bytes <= SHORT_BUNDLE_BYTES.max(2 * gathered) || is_mostly_waste
    }
}

impl History {
    fn rank(
        &self,
        entry: &HistoryEntry,
        written: &BTreeSet<&SecretPath>,
        namespaces: &BTreeSet<Option<&str>>,
    ) -> Rank {
        let (path, version) = (entry.path(), entry.version());
        let last =
            self.versions.of(path.as_str()).find(|entry| entry.has_content()).map(HistoryEntry::version);
        let is_last = last.is_some_and(|last| version >= last);
        Rank {
            is_of_this_write: is_last && written.contains(path),
            serves_undo: last.is_some(),
            is_of_another_namespace: !namespaces.contains(&path.namespace()),
            is_last,
            version,
        }
    }

    fn entries_of<'a>(&'a self, bundle: &'a Bundle) -> impl Iterator<Item = &'a HistoryEntry> {
        bundle.entries.keys().filter_map(|key| self.entry(key))
    }

    /// `new` are the entries that have no bundle yet.
    pub(super) fn arrange(
        &self,
        new: Vec<HistoryEntry>,
        Occasion { budget, written, room }: &Occasion,
    ) -> Arrangement {
        let namespaces = written.iter().map(|path| path.namespace()).collect();
        let rank = |entry: &HistoryEntry| self.rank(entry, written, &namespaces);
        let (condemned, mut others): (Vec<_>, Vec<_>) =
            self.bundles.iter().partition(|(_, bundle)| bundle.is_condemned);
        let mut retired = Vec::from_iter(condemned.iter().map(|(number, _)| **number));
        // What could never fit displaces nothing.
        let (mut pool, too_large): (Vec<_>, Vec<_>) = (new.into_iter())
            .chain(condemned.iter().flat_map(|(_, bundle)| self.entries_of(bundle).cloned()))
            .partition(|entry| space_for(stored_size(entry), budget).fits(*room));
        pool.sort_by_cached_key(|entry| Reverse(rank(entry)));
        let own = pack(pool.clone(), budget, *room);
        let shared = own.bundles.iter().map(|bundle| bundle.iter().map(stored_size).sum::<usize>());
        let mut slack = shared.map(|fill| capacity(budget).saturating_sub(fill)).max().unwrap_or(0);
        let by_rank = Vec::from_iter(pool.iter().scan(0, |bytes, entry| {
            *bytes += stored_size(entry);
            Some((rank(entry), *bytes))
        }));

        // Bundles that fit beside the new entries join them. That is also how lapsed entries leave the token.
        others.sort_by_key(|(_, bundle)| (!bundle.has_waste, bundle.bytes));
        let (is_roomy, first_slack) = (self.space().times(2).fits(*room), slack);
        for (number, bundle) in others.extract_if(.., |(_, bundle)| {
            (!is_roomy || bundle.is_worth_rewriting(first_slack - slack))
                && slack.checked_sub(bundle.bytes).inspect(|left| slack = *left).is_some()
        }) {
            pool.extend(self.entries_of(bundle).cloned());
            retired.push(*number);
        }

        let mut kept: Space = others.iter().map(|(_, bundle)| bundle.space()).sum();
        let joined =
            Space { objects: own.space.objects, bytes: pack(pool.clone(), budget, *room).space.bytes };
        if !(kept + joined).fits(*room) {
            // A bundle is as dear as the best of its entries that would find no place beside the new ones.
            let cost = |bundle: &Bundle| {
                let mut entries =
                    Vec::from_iter(self.entries_of(bundle).map(|entry| (rank(entry), stored_size(entry))));
                entries.sort_by_key(|entry| Reverse(*entry));
                let mut left = slack;
                entries
                    .into_iter()
                    .find(|(_, size)| left.checked_sub(*size).inspect(|rest| left = *rest).is_none())
                    .map(|(rank, _)| rank)
            };
            let mut victims =
                Vec::from_iter(others.into_iter().map(|(number, bundle)| (cost(bundle), *number, bundle)));
            victims.sort_by_key(|(cost, number, _)| (*cost, *number));
            for (cost, number, bundle) in victims {
                let better = by_rank
                    .iter()
                    .take_while(|(rank, _)| Some(*rank) > cost)
                    .last()
                    .map_or(0, |(_, bytes)| *bytes);
                let needed = if by_rank.last().is_some_and(|(_, all)| *all == better) {
                    joined
                } else {
                    space_for(better, budget)
                };
                if (kept + needed).fits(*room) {
                    break;
                }
                kept = kept.less(bundle.space());
                pool.extend(self.entries_of(bundle).cloned());
                retired.push(number);
            }
            pool.sort_by_cached_key(|entry| Reverse(rank(entry)));
        }
        let left = room.less(kept);
        let mut arrangement =
            pack(pool, budget, Space { objects: left.objects.min(own.space.objects), ..left });
        arrangement.evicted.extend(too_large);
        Arrangement { retired, ..arrangement }
    }
}
