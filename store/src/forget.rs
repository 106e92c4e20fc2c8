//! Forgetting a member, and counting the copies that outlive it. Pure.
//!
//! A token claims its source's version vector only once it has copied everything. If that source is forgotten first,
//! the copies are served, but no vector shows that another token lacks them. So their token makes a claim of its own,
//! which the others take on, as any other, by catching up with it.

use hsm_proto::{Origin, VersionVector};

use super::view::{Catalog, View};

impl View {
    /// Gives up what only this member held.
    pub fn forget(&mut self, serial: &str) {
        self.catalogs.remove(serial);
        self.comparisons.forget();
        let Some(forgotten) = self.marks.members.remove(serial) else { return };
        self.raise_marks();
        if forgotten.count_at.is_some() || !self.marks.high_water().covers(&forgotten.seen) {
            let clock = self.marks.clock.saturating_add(1);
            self.marks.clock = clock;
            self.marks.members.values_mut().for_each(|mark| mark.count_at = Some(clock));
        }
    }

    /// What would count this token's copies. Empty unless it may have some from a forgotten member.
    pub fn claim_for_copies(&self, serial: &str, catalog: &Catalog) -> VersionVector {
        // Under its own origin, the claim would vouch for a write that is still on its way to the token.
        let origin = catalog.origin.map(|Origin(own)| Origin(!own));
        Vec::from_iter(origin.zip(self.marks.members.get(serial).and_then(|mark| mark.count_at))).into()
    }

    /// That claim, if the token has such copies and has yet to make it.
    pub fn claim_due(&self, serial: &str) -> Option<VersionVector> {
        let catalog = self.catalogs.get(serial).filter(|catalog| !catalog.damaged)?;
        let has_uncounted = || catalog.entries.values().any(|entry| !catalog.seen.covers(&entry.seen));
        Some(self.claim_for_copies(serial, catalog))
            .filter(|claim| !catalog.seen.covers(claim) && has_uncounted())
    }

    /// Only while the token's mirror is idle, so that no copy is on its way.
    pub fn note_counted(&mut self, serial: &str) {
        let Some(catalog) = self.catalogs.get(serial) else { return };
        if catalog.damaged || self.claim_due(serial).is_some() {
            return;
        }
        let has_claimed = catalog.seen.covers(&self.claim_for_copies(serial, catalog));
        if let Some(mark) = self.marks.members.get_mut(serial)
            && mark.count_at.take().is_some()
            && has_claimed
        {
            // The copies may be on its pages, and it does not count them.
            mark.checkpoint = None;
            self.raise_marks();
        }
    }
}
