//! Changing one token, and waiting until the view shows it.

use hsm_proto::{
    HistoryEntry, Record, StoreId, TokenId, Version, VersionVector,
    wire::agent_v1::{self as wire, change::Precondition},
};

use super::{Serial, Store, StoreError, store::State};
use crate::agent;

#[derive(Clone)]
pub(super) struct Change {
    pub record: Record,
    /// The version that the token was seen to hold at its path.
    pub held: Option<Version>,
    pub history: Vec<HistoryEntry>,
}

impl Store {
    /// The token's id. The first write to a token sets it up.
    pub(super) async fn set_up(&self, serial: &Serial) -> Result<TokenId, StoreError> {
        let id = || self.0.state.read().view.catalogs.get(serial).and_then(|catalog| catalog.token_id);
        if id().is_none() {
            let request = wire::SetUpRequest { store_id: self.id().to_vec() };
            self.apply(serial, self.agent(serial)?.client().set_up(request)).await?;
        }
        id().ok_or_else(|| StoreError::Token {
            serial: serial.clone(),
            message: "it went away during set-up".into(),
        })
    }

    /// Without `store_id` the token keeps its own. Gives the paths whose replaced values found no room in its history.
    pub(super) async fn commit(
        &self,
        serial: &Serial,
        token_id: TokenId,
        changes: &[Change],
        seen: &VersionVector,
        store_id: Option<StoreId>,
    ) -> Result<Vec<String>, StoreError> {
        let (own_store, damaged) = {
            let state = self.0.state.read();
            let catalog = state.view.catalogs.get(serial);
            // An empty token has no store of its own to keep.
            let filled = catalog.filter(|catalog| !catalog.entries.is_empty());
            (filled.and_then(|catalog| catalog.store_id), catalog.is_some_and(|catalog| catalog.damaged))
        };
        let change = |Change { record, held, history }: &Change| wire::Change {
            history: history.iter().map(|entry| entry.encoded().to_vec()).collect(),
            record: record.encoded().expose().to_vec(),
            precondition: match held {
                Some(held) => Some(Precondition::Holds((*held).into())),
                // A damaged token cannot vouch for an absence.
                None => (!damaged).then_some(Precondition::Absent(wire::Empty {})),
            },
        };
        let request = wire::WriteRequest {
            token_id: token_id.to_vec(),
            store_id: store_id.or(own_store).unwrap_or_else(|| self.id()).to_vec(),
            changes: changes.iter().map(change).collect(),
            seen: seen.to_wire(),
            retention: Some(self.0.state.read().retention.into()),
        };
        Ok(self.apply(serial, self.agent(serial)?.client().write(request)).await?.unkept)
    }

    pub(super) async fn purge_token(
        &self,
        serial: &Serial,
        horizon: &VersionVector,
    ) -> Result<(), StoreError> {
        let request =
            wire::PurgeRequest { token_id: self.set_up(serial).await?.to_vec(), horizon: horizon.to_wire() };
        self.apply(serial, self.agent(serial)?.client().purge(request)).await.map(drop)
    }

    /// Gives up on the token's damaged pages.
    pub async fn drop_damage(&self, serial: &Serial) -> Result<(), StoreError> {
        let request = wire::AcceptDamageRequest { token_id: self.set_up(serial).await?.to_vec() };
        self.apply(serial, self.agent(serial)?.client().accept_damage(request)).await.map(drop)
    }

    async fn apply(
        &self,
        serial: &Serial,
        call: impl Future<Output = tonic::Result<tonic::Response<wire::Committed>>>,
    ) -> Result<wire::Committed, StoreError> {
        let committed =
            agent::within(agent::SLOW, call).await.map_err(|error| StoreError::at(serial, error))?;
        self.see(serial, committed.revision).await;
        Ok(committed)
    }

    /// The reply and the catalog travel apart, and the next plan must not be made without this change.
    pub(super) async fn see(&self, serial: &Serial, revision: u64) {
        let shown = |state: &State| {
            state
                .connections
                .get(serial)
                .is_none_or(|connection| connection.revision >= revision)
                .then_some(())
        };
        self.wait_for(agent::QUICK, shown).await;
    }
}
