//! The rare changes that a person asks for: purging, and accepting a loss.

use hsm_proto::{Summary, TokenId, VersionVector};

use super::{
    Medium, Store,
    plan::{Edit, Ending},
};
use crate::error::StoreError;

impl Store {
    /// Drops the tombstones that `horizon` covers.
    pub fn purge(
        &mut self,
        medium: &mut dyn Medium,
        token_id: TokenId,
        horizon: &VersionVector,
    ) -> Result<(), StoreError> {
        self.check_token(token_id)?;
        // A lost page that came back could hold what a tombstone deleted.
        if self.is_damaged() {
            return Err(StoreError::Damaged);
        }
        self.guarded(medium, Self::prepare)?;
        let is_covered = |summary: Summary| summary.deleted && horizon.covers(&summary.seen);
        let covered = self.catalog.iter().filter(|(_, entry)| is_covered(entry.summary()));
        let tombstones: Vec<_> = covered.filter_map(|(_, entry)| entry.held.record().ok()).collect();
        let mut edits = Vec::new();
        for tombstone in tombstones {
            let path = tombstone.path();
            let old_labels = self.edit(&tombstone, false).old_labels;
            self.guarded(medium, |store, medium| store.remove_old(medium, path, &old_labels))?;
            // A tombstone that still hides old objects stays, or they would come back.
            if self.old.entries.contains_key(path) {
                continue;
            }
            match self.catalog.get(path.as_str()).is_some_and(|entry| entry.old_layout) {
                true => self.catalog.set(path, None),
                false => edits.push(Edit::dropping(path.clone())),
            }
        }
        let mut lineage = self.layout.lineage.clone();
        lineage.purge_horizon.join(horizon);
        self.apply(medium, &edits, Ending { lineage, accept_loss: false, retention: None })
    }

    /// Stops listing the lost pages, and drops what remains of records that had pieces on them.
    pub fn accept_damage(&mut self, medium: &mut dyn Medium, token_id: TokenId) -> Result<(), StoreError> {
        self.check_token(token_id)?;
        let remains: Vec<_> = self.broken.iter().cloned().map(Edit::dropping).collect();
        if remains.is_empty() && !self.is_damaged() {
            return self.recover(medium);
        }
        self.apply(
            medium,
            &remains,
            Ending { lineage: self.layout.lineage.clone(), accept_loss: true, retention: None },
        )?;
        // Old entries that the damage put in doubt are served again.
        self.reload(medium)?;
        self.recover(medium)
    }
}
