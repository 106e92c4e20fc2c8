//! Which page holds what: the state that commits are planned against.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use hsm_proto::SecretPath;

use super::budget::{Budget, Room, Space};
use crate::format::{
    cipher::SEAL_BYTES,
    commit_mark::{CommitMark, Lineage},
    label::PageNumber,
    page::Item,
};

#[derive(Debug)]
pub struct Page {
    /// Sorted by path.
    pub items: Vec<Item>,
    /// The bytes of the items.
    pub fill: usize,
    /// Counted as if it carried a mark, so that rewriting it never costs more.
    pub space: Space,
    /// The pages that its largest record takes.
    span: usize,
}

impl Page {
    pub fn new(mut items: Vec<Item>, mark_bytes: usize, budget: &Budget) -> Self {
        items.sort_by(|a, b| a.path().cmp(b.path()));
        let fill = items.iter().map(Item::stored_len).sum();
        let room = budget.page_room();
        let span = items.iter().map(|item| item.pages_spanned(room)).max().unwrap_or(1);
        let space = Space::of_object(fill + mark_bytes.max(budget.mark_allowance()) + SEAL_BYTES);
        Self { items, fill, space, span }
    }

    pub fn holds(&self, path: &SecretPath) -> bool {
        self.items.binary_search_by(|item| item.path().cmp(path)).is_ok()
    }
}

/// Cheap to clone, which is how a write is rehearsed.
#[derive(Debug, Clone)]
pub struct Layout {
    pub budget: Budget,
    /// The live pages that can be read.
    pub pages: BTreeMap<PageNumber, Arc<Page>>,
    /// The live pages that cannot. They stay listed until their loss is accepted.
    pub lost: BTreeSet<PageNumber>,
    /// Above every number that any object or mark uses.
    pub next: PageNumber,
    pub lineage: Lineage,
    /// Everything else on the token.
    pub other: Space,
}

/// One atomic step: create `pages`, verify them, destroy `retired`.
#[derive(Debug, Clone)]
pub struct Commit {
    /// Numbered from `mark.first`; the last carries the mark.
    pub pages: Vec<Arc<Page>>,
    pub mark: CommitMark,
    /// The mark's witness comes first.
    pub retired: Vec<PageNumber>,
}

impl Commit {
    pub fn numbered(&self) -> impl Iterator<Item = (PageNumber, &Arc<Page>)> {
        (self.mark.first..).zip(&self.pages)
    }

    pub fn space(&self) -> Space {
        self.pages.iter().map(|page| page.space).sum()
    }
}

impl Layout {
    pub fn empty(budget: Budget, lineage: Lineage) -> Self {
        Self {
            budget,
            pages: BTreeMap::new(),
            lost: BTreeSet::new(),
            next: 0,
            lineage,
            other: Space::default(),
        }
    }

    pub fn used(&self) -> Space {
        self.other + self.pages.values().map(|page| page.space).sum()
    }

    /// Room to write the largest record beside its old self, a neighbour's page and a mark.
    pub fn reserve(&self) -> Space {
        self.budget.full_page().times(self.pages.values().map(|page| page.span).max().unwrap_or(1) + 2)
    }

    pub fn room(&self) -> Room {
        let used = self.used();
        let limit = self.budget.limit;
        let committed = used + self.reserve();
        let free = limit.less(committed);
        let page_room = self.budget.page_room();
        let gaps: usize = self.pages.values().map(|page| page_room.saturating_sub(page.fill)).sum();
        let in_pages = free.objects * page_room as u64 + gaps as u64;
        let free_bytes = if committed.fits(limit) { in_pages.min(free.bytes) } else { 0 };
        Room { used, limit, free_objects: free.objects, free_bytes }
    }

    /// Page numbers, the emptiest page first.
    pub fn by_fill(&self) -> Vec<PageNumber> {
        let mut pages: Vec<_> = self.pages.iter().map(|(number, page)| (page.fill, *number)).collect();
        pages.sort_unstable();
        pages.into_iter().map(|(_, number)| number).collect()
    }

    pub fn apply(&mut self, commit: &Commit) {
        self.pages.retain(|number, _| commit.mark.live.contains(number));
        self.lost.retain(|number| commit.mark.live.contains(number));
        self.pages.extend(commit.numbered().map(|(number, page)| (number, page.clone())));
        self.next = self.next.max(commit.mark.first + commit.pages.len() as u64);
        self.lineage = commit.mark.lineage.clone();
    }
}
