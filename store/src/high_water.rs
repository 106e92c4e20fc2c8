//! A version that some member lacks is acknowledged, or served, only once the high-water mark is saved.
//!
//! Otherwise a crash could leave that member alone with the pool, and nothing would show that it is stale.

use std::{collections::BTreeSet, time::Duration};

use hsm_proto::{SecretPath, Version, VersionVector};

use super::{HighWaterMarks, Serial, Store, StoreError, store::State};

/// How long to wait for the mirrors first: once every member has the version, no save is needed.
const COPY_PATIENCE: Duration = Duration::from_millis(250);
const SAVE_DEADLINE: Duration = Duration::from_secs(20);

impl State {
    /// The admitted tokens, and those that were never forgotten.
    fn members(&self) -> BTreeSet<&Serial> {
        self.view.marks.members.keys().chain(&self.admitted).collect()
    }

    /// The members out of reach, which get each write when they return.
    pub(super) fn absent_members(&self) -> Vec<Serial> {
        let absent = |serial: &&Serial| self.view.mirrors && !self.view.catalogs.contains_key(*serial);
        self.members().into_iter().filter(absent).cloned().collect()
    }

    fn members_without(&self, path: &SecretPath, version: Version) -> impl Iterator<Item = &Serial> {
        self.members().into_iter().filter(move |serial| !self.view.holds(serial, path, version))
    }
}

impl Store {
    pub fn set_admitted(&self, serials: BTreeSet<Serial>) {
        self.0.state.write().admitted = serials;
    }

    /// The members out of reach. They get each write when they return.
    pub fn absent_members(&self) -> Vec<Serial> {
        self.0.state.read().absent_members()
    }

    /// Whether a read or a write is waiting for the marks to be saved.
    pub fn awaits_save(&self) -> bool {
        self.0.state.read().awaits_save
    }

    /// The marks to save. A later waiter sets `awaits_save` again.
    pub fn marks_to_save(&self) -> HighWaterMarks {
        let mut state = self.0.state.write();
        state.awaits_save = false;
        state.view.marks.clone()
    }

    pub fn note_saved(&self, marks: &HighWaterMarks) {
        self.0.state.write().saved_high_water = marks.high_water();
        self.0.tick.tick();
    }

    /// Returns once every member holds this version, or the saved mark shows which ones do not.
    pub(super) async fn secure(&self, path: &SecretPath, version: Version) -> Result<(), StoreError> {
        let needed: VersionVector = self.0.state.read().view.marks.high_water();
        let is_secure = |state: &State| {
            // Forgetting a member lowers the mark, so `needed` may never be saved.
            state.saved_high_water.covers(&needed)
                || state.saved_high_water.covers(&state.view.marks.high_water())
                || state.members_without(path, version).next().is_none()
        };
        let copies_are_decided = |state: &State| {
            let is_copying = |serial: &Serial| state.view.mirrors && !state.is_slow(serial);
            let secure = is_secure(state);
            (secure || !state.members_without(path, version).all(is_copying)).then_some(secure)
        };
        if self.wait_for(COPY_PATIENCE, copies_are_decided).await == Some(true) {
            return Ok(());
        }
        self.0.state.write().awaits_save = true;
        self.announce();
        self.wait_for(SAVE_DEADLINE, |state| is_secure(state).then_some(())).await.ok_or(StoreError::NotSaved)
    }
}
