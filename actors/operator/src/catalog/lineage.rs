//! Where the store's history stands, for a backup or a restore.

use hsm_proto::Seen;

use super::{
    Store,
    resolve::{Coverage, Resolver},
};

#[derive(Debug, Clone)]
pub struct Lineage {
    /// The reachable tokens hold every write that the pool knows of.
    pub is_whole: bool,
    /// What the undamaged ones hold between them.
    pub seen: Seen,
    pub purge_horizon: Seen,
}

impl Store {
    pub fn lineage(&self) -> Lineage {
        let state = self.0.state.read();
        let Resolver { coverage, sound, horizon, .. } = Resolver::new(&state.view);
        Lineage { is_whole: coverage == Coverage::Whole, seen: sound, purge_horizon: horizon }
    }
}
