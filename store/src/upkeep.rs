//! What only an administrator asks of the store.

use std::time::Duration;

use super::{Serial, Store, StoreError, StoreSummary, mirror_plan, store::State};
use crate::agent;

impl Store {
    /// Lets failing mirrors try again now, and waits up to `limit` for all to be done or failing.
    pub async fn mirror_now(&self, limit: Duration) -> StoreSummary {
        self.0.state.write().connections.values_mut().for_each(|connection| connection.mirror_error = None);
        self.announce();
        let done = |state: &State| {
            let idle = |serial| mirror_plan::plan(&state.view, serial).is_idle();
            let at_rest = state.connections.keys().all(|serial| !state.is_mirroring(serial) || idle(serial));
            (state.view.started && at_rest).then_some(())
        };
        self.wait_for(limit, done).await;
        self.summary()
    }

    /// Gives up what only this member held.
    pub fn forget(&self, serial: &Serial) {
        self.change_everything(|state| {
            state.connections.remove(serial);
            state.view.forget(serial);
        });
    }

    /// Another token has taken this serial. The old one's high-water mark must still be met.
    pub fn note_replacement(&self, serial: &Serial) {
        self.change_everything(|state| {
            state.view.marks.members.entry(serial.clone()).and_modify(|mark| mark.agreed = false);
        });
    }

    /// Drops every tombstone, and returns how many there were. All of `members` must be in sync.
    pub async fn purge(&self, members: &[Serial]) -> Result<usize, StoreError> {
        self.mirror_now(agent::SLOW).await;
        let (horizon, tombstones) = mirror_plan::purge_horizon(&self.0.state.read().view, members)?;
        if tombstones > 0 {
            for serial in self.serving() {
                self.purge_token(&serial, &horizon).await?;
            }
        }
        Ok(tombstones)
    }
}
