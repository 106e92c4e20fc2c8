//! Where the store's history stands, for a backup or a restore.

use hsm_proto::{Record, SecretPath, StoreId, VersionVector};

use super::{
    Store, StoreError, Unknown,
    resolve::{Coverage, Resolver},
};

#[derive(Debug, Clone)]
pub struct Lineage {
    /// The reachable tokens hold every write that the pool knows of.
    pub is_whole: bool,
    /// What the undamaged ones hold between them.
    pub seen: VersionVector,
    /// Nothing has been written to the store, so it can still become another.
    pub is_blank: bool,
    /// The reachable tokens lack writes that an absent one holds.
    pub is_stale: bool,
    pub purge_horizon: VersionVector,
}

impl Store {
    pub fn lineage(&self) -> Lineage {
        let state = self.0.state.read();
        let Resolver { coverage, sound, horizon, .. } = Resolver::new(&state.view);
        Lineage {
            is_whole: coverage == Coverage::Whole,
            seen: sound,
            is_blank: state.view.is_fresh(),
            is_stale: coverage == Coverage::Stale && state.view.mirrors,
            purge_horizon: horizon,
        }
    }

    /// Makes a blank store the one that a backup was taken from. Any other stays what it is.
    pub fn join(&self, id: StoreId) {
        self.change_everything(|state| {
            if state.view.is_fresh() {
                state.view.marks.store_id = id;
            }
        });
    }

    /// Like [`read`](Self::read), but stale tokens answer with what they have, so that a restore can bring them up to date.
    pub async fn read_even_if_stale(&self, path: &SecretPath) -> Result<Option<Record>, StoreError> {
        match self.read(path).await {
            Err(StoreError::Unknown(Unknown::Stale)) => {}
            other => return other,
        }
        self.read_best(path).await
    }

    /// The highest version within reach, even where it cannot be trusted to be the last.
    pub async fn read_best(&self, path: &SecretPath) -> Result<Option<Record>, StoreError> {
        let best =
            Resolver::new(&self.0.state.read().view).best(path).map(|best| (path.clone(), best.version));
        Ok(self.fetch(best.as_slice()).await?.pop())
    }
}
