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

/// `bins` with `items` added, if that opens none.
pub fn absorb(bins: &[Bin], items: &[Item], capacity: usize) -> Option<Vec<Bin>> {
    let gaps: usize = bins.iter().map(|bin| capacity.saturating_sub(bin.fill)).sum();
    if items.iter().map(Item::stored_len).sum::<usize>() > gaps {
        return None;
    }
    Some(pack(bins.to_vec(), items.to_vec(), capacity)).filter(|packed| packed.len() <= bins.len())
}
