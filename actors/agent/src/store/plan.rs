//! Turns edits into commits that fit the token. It is pure: a refused write has touched nothing.

use std::{cmp::Reverse, collections::BTreeSet, sync::Arc};

use hsm_proto::{HistoryEntry, Record, Retention, SecretPath};

use super::{
    budget::{Shortage, Space},
    layout::{Commit, Layout, Page},
    pack::{Bin, absorb, pack},
    survey::FIRST_PAGE,
};
use crate::format::{commit_mark::Lineage, label::PageNumber, page::Item};

/// How many pages one compaction step rewrites at most.
const COMPACTION_WIDTH: usize = 8;

#[derive(Debug, Clone)]
pub struct Edit {
    pub path: SecretPath,
    /// `None` drops the path without a trace.
    pub record: Option<Record>,
    /// Whether it asks the token to hold more than before. If not, it may use the reserve.
    pub grows: bool,
    /// Old-layout labels to destroy once it is committed, and their space.
    pub old_labels: Vec<String>,
    pub frees: Space,
    /// The record's note, and earlier versions.
    pub history: Vec<HistoryEntry>,
}

impl Edit {
    pub fn dropping(path: SecretPath) -> Self {
        Self {
            path,
            record: None,
            grows: false,
            old_labels: Vec::new(),
            frees: Space::default(),
            history: Vec::new(),
        }
    }

    pub fn frees_room(&self) -> bool {
        !self.grows || self.frees.objects > 0
    }

    fn deletes(&self) -> bool {
        self.frees_room() && self.record.as_ref().is_none_or(Record::is_tombstone)
    }

    /// Whether the ballast makes way for it.
    pub fn is_modest(&self) -> bool {
        !self.grows || self.deletes()
    }
}

#[derive(Debug, Clone)]
pub struct Step {
    pub commit: Commit,
    pub edits: Vec<Edit>,
}

/// What a write changes beside its records. It takes effect with the last of them.
#[derive(Debug, Clone)]
pub struct Ending {
    pub lineage: Lineage,
    pub accept_loss: bool,
    /// Without it, the token's own stays.
    pub retention: Option<Retention>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Packing {
    /// Each page leaves room for a mark.
    Roomy,
    /// As `Roomy`, but only for the mark that this store is likely to have.
    Snug,
    /// Pages are filled; the mark may then need one of its own, which the next commit absorbs.
    Tight,
    /// As `Tight`, but neighbours stay together, so that what fitted before fits again.
    InPlace,
}

/// The commits so far, and the layout that they lead to.
#[derive(Debug, Clone)]
pub struct Plan {
    pub layout: Layout,
    pub steps: Vec<Step>,
    /// The most that is on the token at any moment.
    pub peak: Space,
    is_bound_by_budget: bool,
}

impl Plan {
    pub fn new(layout: &Layout) -> Self {
        Self { layout: layout.clone(), steps: Vec::new(), peak: layout.used(), is_bound_by_budget: true }
    }

    /// Set-up's empty page. It may use the spare, since nothing can be migrated without it.
    pub fn first_page(layout: &Layout, lineage: Lineage) -> Result<Self, Shortage> {
        let mut plan = Self::new(&Layout { next: FIRST_PAGE, lineage, ..layout.clone() });
        match plan.take(&[], None, Packing::Roomy, |_| true) {
            true => Ok(plan),
            false => Err(Shortage::SetUp(layout.budget.full_page())),
        }
    }

    /// A plan that leaves `aside` untouched all along, if there is one.
    pub fn beside(layout: &Layout, aside: Space, edits: &[Edit], ending: &Ending) -> Option<Self> {
        let mut plan = Self::new(&Layout { other: layout.other + aside, ..layout.clone() });
        plan.add(edits, Some(ending)).ok()?;
        let is_within_budget = plan.peak.fits(layout.budget.limit);
        (plan.layout.other, plan.peak) = (plan.layout.other.less(aside), plan.peak.less(aside));
        is_within_budget.then_some(plan)
    }

    /// Adds all of `edits`, whose paths are distinct, or none. They make one commit if the token
    /// can hold their old and new pages at once, and else several, the losers of conflicts first.
    pub fn add(&mut self, edits: &[Edit], ending: Option<&Ending>) -> Result<(), Shortage> {
        let layout = self.layout.clone();
        let steps = self.steps.len();
        if self.place(edits, ending) {
            return Ok(());
        }
        self.steps.truncate(steps);
        self.layout = layout;
        if let Some(Ending { lineage, .. }) = ending
            && draft(&self.layout, Vec::new(), &[], ending, Packing::Tight).is_none()
        {
            return Err(Shortage::Origins(lineage.seen.iter().count()));
        }
        let sizes = || edits.iter().flat_map(|edit| &edit.record).map(|record| record.encoded().len() as u64);
        let page_room = self.layout.budget.page_room() as u64;
        let reserve = (sizes().max().unwrap_or(0).div_ceil(page_room) + 2)
            .saturating_sub(self.layout.reserve().objects);
        Err(Shortage::Records {
            needed: sizes().sum(),
            reserve: reserve * page_room,
            room: self.layout.room(),
        })
    }

    pub(super) fn place(&mut self, edits: &[Edit], ending: Option<&Ending>) -> bool {
        if self.commit(edits, ending) {
            return true;
        }
        if edits.len() > 1 {
            return self.spread(edits, ending);
        }
        for _ in 0..self.layout.pages.len() * 2 {
            if !self.compact() {
                break;
            }
            if self.commit(edits, ending) {
                return true;
            }
        }
        // A tombstone or an update can be a little longer than what it replaces; the reserve is for that.
        let two_pages = self.layout.budget.full_page().times(2);
        let leaves_a_way_on = |after: &Layout| (after.used() + two_pages).fits(after.budget.ceiling());
        edits.iter().all(|edit| !edit.grows) && self.take(edits, ending, Packing::InPlace, leaves_a_way_on)
            || edits.iter().all(Edit::deletes) && self.take_beyond_budget(edits, ending)
    }

    fn take_beyond_budget(&mut self, edits: &[Edit], ending: Option<&Ending>) -> bool {
        self.is_bound_by_budget = false;
        let is_taken = self.take(edits, ending, Packing::InPlace, |_| true);
        self.is_bound_by_budget = true;
        is_taken
    }

    /// Adds one commit if some packing keeps the reserve, or at least uses no more than before.
    pub(super) fn commit(&mut self, edits: &[Edit], ending: Option<&Ending>) -> bool {
        let before = self.layout.used();
        let limit = self.layout.budget.limit;
        let frees_room = edits.iter().all(Edit::frees_room);
        let is_no_worse =
            |after: &Layout| frees_room && after.used().fits(before.max(limit.less(after.reserve())));
        // An update must not split a page that holds it as it is.
        let usual = &[Packing::Roomy, Packing::Snug][usize::from(edits.iter().all(|edit| !edit.grows))..];
        usual.iter().any(|packing| self.take(edits, ending, *packing, Layout::keeps_reserve))
            || self.take_with_emptiest(edits, ending)
            || [Packing::Tight, Packing::InPlace].into_iter().any(|packing| {
                self.take(edits, ending, packing, |after| after.keeps_reserve() || is_no_worse(after))
            })
    }

    fn take(
        &mut self,
        edits: &[Edit],
        ending: Option<&Ending>,
        packing: Packing,
        is_good: impl Fn(&Layout) -> bool,
    ) -> bool {
        self.rewrite(self.touched(edits), edits, ending, packing, is_good)
    }

    fn touched(&self, edits: &[Edit]) -> Vec<PageNumber> {
        self.layout.pages_with(edits.iter().map(|edit| &edit.path))
    }

    /// An overfull page hands a record to the emptiest one. That costs as much as a page for the mark, but only once.
    fn take_with_emptiest(&mut self, edits: &[Edit], ending: Option<&Ending>) -> bool {
        let [page] = self.touched(edits)[..] else { return false };
        let Some(emptiest) = self.layout.by_fill().find(|number| *number != page) else { return false };
        self.rewrite(vec![page, emptiest], edits, ending, Packing::Snug, Layout::keeps_reserve)
    }

    /// Moves the gaps of the emptiest pages into one, until that one is empty.
    pub(super) fn compact(&mut self) -> bool {
        let measure =
            |layout: &Layout| (layout.pages.len(), layout.pages.values().map(|page| page.fill).min());
        let before = measure(&self.layout);
        let emptiest: Vec<_> = self.layout.by_fill().take(COMPACTION_WIDTH).collect();
        (2..=emptiest.len()).rev().any(|width| {
            self.rewrite(emptiest[..width].to_vec(), &[], None, Packing::Tight, |after| {
                measure(after) < before
            })
        })
    }

    pub(super) fn rewrite(
        &mut self,
        retired: Vec<PageNumber>,
        edits: &[Edit],
        ending: Option<&Ending>,
        packing: Packing,
        is_good: impl Fn(&Layout) -> bool,
    ) -> bool {
        let Some(commit) = draft(&self.layout, retired, edits, ending, packing) else { return false };
        let budget = self.layout.budget;
        // The spare is a margin of safety, used only where the budget leaves no way forward.
        let most = match (self.is_bound_by_budget, self.layout.keeps_reserve()) {
            (true, true) => budget.limit,
            (true, false) => budget.ceiling(),
            (false, _) => budget.utmost(),
        };
        if !(self.layout.used() + commit.space()).fits(most) {
            return false;
        }
        let mut after = self.layout.clone();
        after.apply(&commit);
        after.other = after.other.less(edits.iter().map(|edit| edit.frees).sum());
        if !is_good(&after) {
            return false;
        }
        self.peak = self.peak.max(self.layout.used() + commit.space());
        self.layout = after;
        self.steps.push(Step { commit, edits: edits.to_vec() });
        true
    }
}

/// The commit that replaces the pages `retired` with their surviving items and `edits`; `None` if
/// its mark would not fit a page.
fn draft(
    layout: &Layout,
    mut retired: Vec<PageNumber>,
    edits: &[Edit],
    ending: Option<&Ending>,
    packing: Packing,
) -> Option<Commit> {
    let budget = &layout.budget;
    let capacity = match packing {
        Packing::Roomy => budget.page_room(),
        Packing::Snug => layout.snug_room(),
        Packing::Tight | Packing::InPlace => budget.page_capacity(),
    };
    let edited: BTreeSet<_> = edits.iter().map(|edit| &edit.path).collect();
    // An item that is carried over needs cutting only if the page size was lowered since it was written.
    let survivors = |number: &PageNumber| -> Vec<Item> {
        let items = layout.pages.get(number).map_or(&[][..], |page| &page.items);
        let mut kept = Vec::with_capacity(items.len() + edits.len().min(items.len()));
        for item in items.iter().filter(|item| !edited.contains(item.path())) {
            match item.stored_len() <= budget.page_room() {
                true => kept.push(item.clone()),
                false => kept.extend(item.clone().cut(budget.page_room())),
            }
        }
        kept
    };
    let touched = BTreeSet::from_iter(retired.iter().copied());
    let mut untouched = layout.by_fill().filter(|number| !touched.contains(number));
    // Every commit retires a page, to be its witness.
    if retired.is_empty() {
        retired.extend(untouched.next());
    }

    let records = edits.iter().filter_map(|edit| edit.record.as_ref());
    let mut loose: Vec<_> =
        records.flat_map(|record| Item::Record(record.clone()).cut(budget.page_room())).collect();
    let mut bins = Vec::new();
    for bin in retired.iter().map(survivors).map(Bin::of) {
        match packing == Packing::InPlace && bin.fill <= capacity {
            true => bins.push(bin),
            false => loose.extend(bin.items),
        }
    }
    bins = pack(bins, loose, capacity);
    for number in untouched {
        // Leave the mark its room: a page saved is no gain if the mark then takes one.
        let fill = layout.pages.get(&number).map_or(0, |page| page.fill);
        let Some(fuller) = absorb(&bins, fill, || survivors(&number), budget.page_room()) else { break };
        bins = fuller;
        retired.push(number);
    }
    bins.sort_by_key(|bin| Reverse(bin.fill));

    let mut lineage = layout.lineage.clone();
    if let Some(Ending { lineage: wanted, .. }) = ending {
        lineage.store_id = wanted.store_id;
        lineage.seen.join(&wanted.seen);
        lineage.purge_horizon.join(&wanted.purge_horizon);
    }
    let accept_loss = ending.is_some_and(|ending| ending.accept_loss);
    let commit = Commit { pages: Vec::new(), first: layout.next, retired, lineage, accept_loss };
    let mut mark = layout.mark(&commit, bins.len());
    if bins.last().is_none_or(|last| last.fill + mark.stored_len() > budget.page_capacity()) {
        mark.live.insert(layout.next + bins.len() as u64);
        bins.push(Bin::default());
    }
    let mark_bytes = mark.stored_len();
    let last = bins.len() - 1;
    let page =
        |(index, bin): (usize, Bin)| Page::new(bin.items, if index == last { mark_bytes } else { 0 }, budget);
    let pages = bins.into_iter().enumerate().map(page).map(Arc::new).collect();
    (mark_bytes <= budget.page_capacity()).then_some(Commit { pages, ..commit })
}
