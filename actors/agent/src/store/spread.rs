//! Divides a batch that no single commit can hold, in one pass and with as few page writes as it can.

use std::collections::{BTreeMap, BTreeSet};

use super::plan::{Edit, Ending, Packing, Plan};
use crate::format::{label::PageNumber, page::Item};

/// New records by their stored size, and then by their place in the batch.
type Newcomers = BTreeMap<(usize, usize), Edit>;

/// The edits whose records begin on one page.
#[derive(Default)]
struct Group {
    edits: Vec<Edit>,
    pages: BTreeSet<PageNumber>,
    /// In bytes; below zero if they shrink.
    growth: i64,
}

impl Plan {
    pub(super) fn spread(&mut self, edits: &[Edit], ending: Option<&Ending>) -> bool {
        // The loser of a conflict must be safe before the write that replaces it.
        let is_loser = |edit: &Edit| edit.path.is_conflict();
        if edits.iter().any(is_loser) && !edits.iter().all(is_loser) {
            let (losers, others): (Vec<_>, Vec<_>) = edits.iter().cloned().partition(is_loser);
            return self.place(&losers, None) && self.place(&others, ending);
        }
        let (groups, newcomers) = self.sort_out(edits);
        let growth: i64 = groups.iter().map(|group| group.growth).sum();
        let wanted = growth + newcomers.keys().map(|(size, _)| *size as i64).sum::<i64>();
        let frees_more = edits.iter().any(Edit::frees_room);
        if !frees_more && wanted > self.most_bytes() as i64 {
            return false;
        }
        self.replace(groups, ending.filter(|_| newcomers.is_empty())) && self.admit(newcomers, ending)
    }

    fn stored_size(&self, edit: &Edit) -> usize {
        let items = edit
            .record
            .iter()
            .flat_map(|record| Item::Record(record.clone()).cut(self.layout.budget.page_room()));
        items.map(|item| item.stored_len()).sum()
    }

    /// The groups that free the most come first, to make room for the others.
    fn sort_out(&self, edits: &[Edit]) -> (Vec<Group>, Newcomers) {
        let mut held: BTreeMap<_, _> = edits.iter().map(|edit| (&edit.path, (BTreeSet::new(), 0))).collect();
        for (number, page) in &self.layout.pages {
            for item in &page.items {
                if let Some((pages, bytes)) = held.get_mut(item.path()) {
                    pages.insert(*number);
                    *bytes += item.stored_len() as i64;
                }
            }
        }
        let (mut groups, mut newcomers) = (BTreeMap::<PageNumber, Group>::new(), Newcomers::new());
        for (index, edit) in edits.iter().enumerate() {
            let ((pages, bytes), size) =
                (held.remove(&edit.path).unwrap_or_default(), self.stored_size(edit));
            let Some(first) = pages.first() else {
                newcomers.insert((size, index), edit.clone());
                continue;
            };
            let group = groups.entry(*first).or_default();
            group.edits.push(edit.clone());
            group.pages.extend(pages);
            group.growth += size as i64 - bytes;
        }
        let mut groups = Vec::from_iter(groups.into_values());
        groups.sort_by_key(|group| group.growth);
        (groups, newcomers)
    }

    /// How many pages can be written before any is destroyed.
    fn workspace(&self) -> usize {
        let budget = self.layout.budget;
        let free = budget.limit.less(self.layout.used());
        free.objects.min(free.bytes / budget.full_page().bytes) as usize
    }

    /// The bytes of records that new pages can take, beside the reserve.
    fn fresh_bytes(&self) -> usize {
        let pages = self.workspace().saturating_sub(self.layout.reserve().objects as usize);
        pages * self.layout.snug_room()
    }

    /// No packing holds more than this.
    fn most_bytes(&self) -> usize {
        let capacity = self.layout.budget.page_capacity();
        let gaps: usize = self.layout.pages.values().map(|page| capacity.saturating_sub(page.fill)).sum();
        gaps + self.workspace() * capacity
    }

    /// Rewrites each group's pages once, as many groups in a commit as the workspace takes.
    fn replace(&mut self, groups: Vec<Group>, ending: Option<&Ending>) -> bool {
        let room = self.layout.budget.page_room();
        let mut groups = groups.into_iter().peekable();
        while let Some(first) = groups.next() {
            // One page is left for the mark.
            let (workspace, mut pages, mut growth) = (self.workspace(), first.pages.len() + 1, first.growth);
            let mut run = vec![first.edits];
            while let Some(group) = groups.next_if(|next| {
                pages + next.pages.len() + ((growth + next.growth).max(0) as usize).div_ceil(room)
                    <= workspace
            }) {
                (pages, growth) = (pages + group.pages.len(), growth + group.growth);
                run.push(group.edits);
            }
            let ending = ending.filter(|_| groups.peek().is_none());
            let is_placed = self.commit(&run.concat(), ending)
                || (0..).zip(&run).all(|(index, edits)| {
                    let ending = ending.filter(|_| index + 1 == run.len());
                    self.commit(edits, ending) || self.one_by_one(edits, ending)
                });
            if !is_placed {
                return false;
            }
        }
        true
    }

    /// Gaps are filled first, while the free pages still widen the workspace. The rest is one commit.
    fn admit(&mut self, mut rest: Newcomers, ending: Option<&Ending>) -> bool {
        let mut bytes: usize = rest.keys().map(|(size, _)| size).sum();
        let all = |rest: &Newcomers| Vec::from_iter(rest.values().cloned());
        while !rest.is_empty() {
            let excess = bytes.saturating_sub(self.fresh_bytes());
            if excess == 0 && self.commit(&all(&rest), ending) {
                return true;
            }
            match self.fill_gaps(&mut rest, excess, ending) {
                Some(placed) => bytes -= placed,
                None if self.compact() => {}
                None => return self.commit(&all(&rest), ending) || self.one_by_one(&all(&rest), ending),
            }
        }
        true
    }

    /// One commit that puts about `wanted` bytes of `rest` into the emptiest pages. Gives the bytes that it placed.
    fn fill_gaps(&mut self, rest: &mut Newcomers, wanted: usize, ending: Option<&Ending>) -> Option<usize> {
        let budget = self.layout.budget;
        let (mut hosts, mut run, mut placed) = (Vec::new(), Newcomers::new(), 0);
        let (width, snug_room) = (self.workspace(), self.layout.snug_room());
        for number in self.layout.by_fill().take(width) {
            // The last page carries the mark.
            let is_last = hosts.len() + 1 == width || placed > wanted + budget.page_size;
            let capacity = if is_last { snug_room } else { budget.page_capacity() };
            let mut gap = capacity.saturating_sub(self.layout.pages.get(&number)?.fill);
            let before = run.len();
            while let Some(key) = rest.range(..=(gap, usize::MAX)).next_back().map(|(key, _)| *key) {
                run.extend(rest.remove_entry(&key));
                (gap, placed) = (gap - key.0, placed + key.0);
            }
            hosts.push(number);
            if is_last || run.len() == before {
                break;
            }
        }
        let edits = Vec::from_iter(run.values().cloned());
        let ending = ending.filter(|_| rest.is_empty());
        if !edits.is_empty()
            && self.rewrite(hosts, &edits, ending, Packing::InPlace, |after| after.keeps_reserve())
        {
            return Some(placed);
        }
        rest.append(&mut run);
        None
    }

    fn one_by_one(&mut self, edits: &[Edit], ending: Option<&Ending>) -> bool {
        (1..)
            .zip(edits.chunks(1))
            .all(|(count, edit)| self.place(edit, ending.filter(|_| count == edits.len())))
    }
}
