//! Which page holds what: the state that commits are planned against.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, BinaryHeap},
    sync::{Arc, OnceLock},
};

use hsm_proto::SecretPath;

use super::{
    budget::{Budget, Room, Space},
    path_filter::{PathFilter, Probe},
};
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
    /// Made when it is first asked for, since a plan drafts many pages that never come to be.
    filter: OnceLock<PathFilter>,
}

impl Page {
    pub fn new(mut items: Vec<Item>, mark_bytes: usize, budget: &Budget) -> Self {
        items.sort_by(|a, b| a.path().cmp(b.path()));
        let fill = items.iter().map(Item::stored_len).sum();
        let room = budget.page_room();
        let span = items.iter().map(|item| item.pages_spanned(room)).max().unwrap_or(1);
        let space = Space::of_object(fill + mark_bytes.max(budget.mark_allowance()) + SEAL_BYTES);
        Self { items, fill, space, span, filter: OnceLock::new() }
    }

    pub fn holds(&self, path: &SecretPath) -> bool {
        self.items.binary_search_by(|item| item.path().cmp(path)).is_ok()
    }

    fn holds_any(&self, paths: &BTreeMap<&SecretPath, Probe>) -> bool {
        if paths.len() >= self.items.len() {
            return self.items.iter().any(|item| paths.contains_key(item.path()));
        }
        let filter = self.filter.get_or_init(|| PathFilter::of(self.items.iter().map(Item::path)));
        paths.iter().any(|(path, probe)| filter.may_hold(*probe) && self.holds(path))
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
    /// Numbered from `first`; the last carries the mark.
    pub pages: Vec<Arc<Page>>,
    pub first: PageNumber,
    /// The mark's witness comes first.
    pub retired: Vec<PageNumber>,
    pub lineage: Lineage,
    /// The lost pages are listed no longer.
    pub accept_loss: bool,
}

impl Commit {
    pub fn numbered(&self) -> impl Iterator<Item = (PageNumber, &Arc<Page>)> {
        (self.first..).zip(&self.pages)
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

    /// The pages that hold any of these paths, or a piece of one.
    pub fn pages_with<'a>(&self, paths: impl Iterator<Item = &'a SecretPath>) -> Vec<PageNumber> {
        let paths = paths.map(|path| (path, Probe::of(path))).collect();
        self.pages.iter().filter(|(_, page)| page.holds_any(&paths)).map(|(number, _)| *number).collect()
    }

    pub fn used(&self) -> Space {
        self.other + self.pages.values().map(|page| page.space).sum()
    }

    /// Room to write the largest record beside its old self, a neighbour's page and a mark.
    pub fn reserve(&self) -> Space {
        self.budget.full_page().times(self.pages.values().map(|page| page.span).max().unwrap_or(1) + 2)
    }

    /// What a page holds beside a mark of today's lineage, once updates have scattered the pages' numbers.
    pub fn snug_room(&self) -> usize {
        let fields = CommitMark {
            first: self.next,
            live: BTreeSet::new(),
            witness: Some(self.next),
            lineage: self.lineage.clone(),
        };
        let pages = self.budget.most_pages() * 7 / 8;
        self.budget.page_capacity().saturating_sub(fields.stored_len() + pages).max(self.budget.page_room())
    }

    pub fn keeps_reserve(&self) -> bool {
        (self.used() + self.reserve()).fits(self.budget.limit)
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
    pub fn by_fill(&self) -> impl Iterator<Item = PageNumber> + use<> {
        // A heap, since most callers take one or two.
        let mut pages: BinaryHeap<_> =
            self.pages.iter().map(|(number, page)| Reverse((page.fill, *number))).collect();
        std::iter::from_fn(move || pages.pop().map(|Reverse((_, number))| number))
    }

    /// The mark of a commit that makes `pages` pages from this layout. It lists every page, so a plan, which may
    /// have hundreds of commits, keeps none.
    pub fn mark(&self, commit: &Commit, pages: usize) -> CommitMark {
        let lost = self.lost.iter().filter(|_| !commit.accept_loss);
        let mut live: BTreeSet<_> =
            self.pages.keys().chain(lost).copied().chain((commit.first..).take(pages)).collect();
        for number in &commit.retired {
            live.remove(number);
        }
        let witness = commit.retired.first().copied();
        CommitMark { first: commit.first, live, witness, lineage: commit.lineage.clone() }
    }

    pub fn apply(&mut self, commit: &Commit) {
        for number in &commit.retired {
            self.pages.remove(number);
        }
        if commit.accept_loss {
            self.lost.clear();
        }
        self.pages.extend(commit.numbered().map(|(number, page)| (number, page.clone())));
        self.next = self.next.max(commit.first + commit.pages.len() as u64);
        self.lineage = commit.lineage.clone();
    }
}
