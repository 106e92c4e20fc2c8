//! Keeps the reserve in objects, since a token may be smaller than its budget and other programs can fill it.
//! They hold nothing, and make way for a write that takes no more room than it frees.

use hsm_proto::Value;

use super::{Medium, Space, Store};
use crate::{error::StoreError, format::label};

impl Store {
    fn ballast(&self) -> impl DoubleEndedIterator<Item = (&'static str, Space)> {
        label::BALLAST.into_iter().filter_map(|label| Some((label, *self.others.get(label)?)))
    }

    pub(super) fn ballast_space(&self) -> Space {
        self.ballast().map(|(_, space)| space).sum()
    }

    /// A store that is over its budget already gains nothing by going without.
    fn ballast_bound(&self) -> Space {
        let budget = self.layout.budget;
        if self.layout.used().fits(budget.limit) { budget.ceiling() } else { budget.utmost() }
    }

    /// Creates what is missing, as far as a store of size `used` can still be updated beside it.
    pub(super) fn take_ballast(&mut self, medium: &mut dyn Medium, used: Space) -> Result<(), StoreError> {
        let budget = self.layout.budget;
        let mut committed = used.max(self.layout.used()) + self.history_space + budget.full_page().times(2);
        let mut missing = Vec::new();
        for (label, size) in label::BALLAST.into_iter().zip(budget.ballast_sizes()) {
            committed = committed + Space::of_object(size);
            let is_whole = self.others.get(label).is_some_and(|held| Space::of_object(size).fits(*held));
            if !is_whole && committed.fits(self.ballast_bound()) && self.remove(medium, label)? {
                missing.push((label.into(), Value::new(vec![0xff; size])));
            }
        }
        if missing.is_empty() { Ok(()) } else { self.store_others(medium, &missing) }
    }

    /// Destroys it, the smallest object first, until `needed` fits beside it; without that, all of it.
    pub(super) fn drop_ballast(
        &mut self,
        medium: &mut dyn Medium,
        needed: Option<Space>,
    ) -> Result<(), StoreError> {
        for (label, _) in Vec::from_iter(self.ballast().rev()) {
            let held = self.layout.used() + self.history_space + self.ballast_space();
            if needed.is_some_and(|needed| (held + needed).fits(self.ballast_bound())) {
                break;
            }
            self.remove(medium, label)?;
        }
        Ok(())
    }

    /// After a write that has succeeded, and that a token without room for ballast must not fail.
    pub(super) fn retake_ballast(&mut self, medium: &mut dyn Medium) -> Result<(), StoreError> {
        let outcome = self.guarded(medium, |store, medium| store.take_ballast(medium, Space::default()));
        outcome.or_else(|error| if error.needs_reset() { Err(error.in_write()) } else { Ok(()) })
    }
}
