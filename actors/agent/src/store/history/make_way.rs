//! Gives up history on a token that runs out of room before its budget does, and takes it back if that was in vain.

use hsm_proto::Value;

use crate::{
    error::StoreError,
    store::{Medium, Space, Store},
};

/// The bundles as they were before any made way.
pub struct Surrendered {
    objects: Vec<(String, Value)>,
    cap: Option<Space>,
}

impl Store {
    pub(in crate::store) fn inherit_history_cap(&mut self, earlier: &Self) {
        self.history.cap = earlier.history.cap;
    }

    /// For a token that had no room for `needed`; without that, all of it goes. Says whether that can help.
    pub(in crate::store) fn cap_history(
        &mut self,
        medium: &mut dyn Medium,
        needed: Option<Space>,
        surrendered: &mut Option<Surrendered>,
    ) -> Result<bool, StoreError> {
        let (held, cap) = (self.history.space(), self.history.cap);
        if surrendered.is_none() {
            let mut objects = Vec::new();
            for (label, _) in self.history.bundles.values().flat_map(|bundle| &bundle.parts) {
                objects.extend(
                    medium.read(label)?.into_iter().flatten().next().map(|value| (label.clone(), value)),
                );
            }
            *surrendered = Some(Surrendered { objects, cap });
        }
        self.history.cap = Some(needed.map_or(Space::default(), |needed| held.less(needed)));
        Ok(self.history.cap != cap)
    }

    /// After a write that did not fit even so.
    pub(in crate::store) fn take_history_back(
        &mut self,
        medium: &mut dyn Medium,
        Surrendered { mut objects, cap }: Surrendered,
    ) -> Result<(), StoreError> {
        self.history.cap = cap;
        objects.retain(|(label, _)| !self.others.contains_key(label));
        if objects.is_empty() {
            return Ok(());
        }
        let outcome = self.guarded(medium, |store, medium| {
            store.store_others(medium, &objects)?;
            store.reload(medium)
        });
        // The write's own error says more.
        outcome.or_else(|error| if error.needs_reset() { Err(error) } else { Ok(()) })
    }
}
