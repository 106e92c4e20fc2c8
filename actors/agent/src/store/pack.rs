//! Packs items into as few pages as first-fit-decreasing finds.

use std::cmp::Reverse;

use crate::format::page::Item;

#[derive(Debug, Clone, Default)]
pub struct Bin {
    pub items: Vec<Item>,
    pub fill: usize,
}

impl Bin {
    pub fn of(items: Vec<Item>) -> Self {
        Self { fill: items.iter().map(Item::stored_len).sum(), items }
    }
}

/// Adds `items` to `bins`, and opens more as needed.
pub fn pack(mut bins: Vec<Bin>, mut items: Vec<Item>, capacity: usize) -> Vec<Bin> {
    // The usual update. The items stay almost in the order of their paths, which a page wants.
    if bins.is_empty() && !items.is_empty() && items.iter().map(Item::stored_len).sum::<usize>() <= capacity {
        return vec![Bin::of(items)];
    }
    items.sort_by_cached_key(|item| Reverse(item.stored_len()));
    for item in items {
        let size = item.stored_len();
        match bins.iter_mut().find(|bin| bin.fill + size <= capacity) {
            Some(bin) => {
                bin.fill += size;
                bin.items.push(item);
            }
            None => bins.push(Bin { items: vec![item], fill: size }),
        }
    }
    bins.retain(|bin| !bin.items.is_empty());
    bins
}

/// `bins` with `items` added, if that opens none. They take at least `fill`.
pub fn absorb(
    bins: &[Bin],
    fill: usize,
    items: impl FnOnce() -> Vec<Item>,
    capacity: usize,
) -> Option<Vec<Bin>> {
    if fill > bins.iter().map(|bin| capacity.saturating_sub(bin.fill)).sum() {
        return None;
    }
    Some(pack(bins.to_vec(), items(), capacity)).filter(|packed| packed.len() <= bins.len())
}
