//! What only an administrator asks of the store.

use std::time::Duration;

use hsm_proto::{
    SecretPath,
    wire::agent_v1::{MigrateReport, MigrateRequest},
};

use super::{
    Body, Expected, Serial, Store, StoreError, StoreSummary, Write,
    mirror_plan::{self, Step, conflict_path},
    store::State,
};
use crate::agent;

/// What became of a path on which Go-written tokens differed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Settled {
    pub path: SecretPath,
    /// The token whose value was taken.
    pub winner: Serial,
    /// Where the other values are.
    pub kept: Vec<SecretPath>,
}

impl Store {
    /// Lets failing mirrors try again now, and waits up to `limit` for all to be done or failing.
    pub async fn mirror_now(&self, limit: Duration) -> StoreSummary {
        self.0.state.write().links.values_mut().for_each(|link| link.mirror_error = None);
        self.announce();
        let done = |state: &State| {
            let idle = |serial| mirror_plan::plan(&state.view, serial).step == Step::Idle;
            let at_rest =
                state.links.iter().all(|(serial, link)| link.mirror_error.is_some() || idle(serial));
            (state.view.settled && at_rest).then_some(())
        };
        self.wait_for(limit, done).await;
        self.summary()
    }

    /// Gives up what only this member held.
    pub fn forget(&self, serial: &Serial) {
        self.change_everything(|state| {
            state.links.remove(serial);
            state.view.replicas.remove(serial);
            state.view.marks.members.remove(serial);
            (state.view.compared, state.view.disputed) = Default::default();
        });
    }

    /// Another token has taken this serial. What the old one held is still owed.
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
            let serials: Vec<_> = self.0.state.read().links.keys().cloned().collect();
            for serial in serials {
                self.purge_token(&serial, &horizon).await?;
            }
        }
        Ok(tombstones)
    }

    /// Settles the paths on which Go-written tokens differ, then moves this token's entries into pages.
    pub async fn migrate(
        &self,
        serial: &Serial,
        dry_run: bool,
        adopt: bool,
    ) -> Result<(Vec<Settled>, MigrateReport), StoreError> {
        let mut client = self.agent(serial)?.client();
        let mut settled = Vec::new();
        for listed in self.list().await? {
            if self.lookup_when_started(&listed.path).await
                == super::PathState::Unknown(super::Unknown::Disputed)
            {
                settled.extend(self.settle_dispute(listed.path, dry_run).await?);
            }
        }
        let request = MigrateRequest { dry_run, adopt, store_id: self.id().to_vec() };
        // Each few secrets are a commit of their own, on a token that may take seconds for one.
        let report = agent::within(agent::SLOW * 15, client.migrate(request))
            .await
            .map_err(|error| StoreError::at(serial, error))?;
        self.see(serial, Ok(report.revision)).await?;
        Ok((settled, report))
    }

    /// The Go operator's own rule picks the winner: the highest version, then the lowest serial.
    async fn settle_dispute(&self, path: SecretPath, dry_run: bool) -> Result<Option<Settled>, StoreError> {
        let mut copies = self.copies_of(&path).await?;
        copies.sort_by_key(|(_, record)| std::cmp::Reverse(record.version()));
        let Some(((winner, value), others)) = copies.split_first() else { return Ok(None) };
        let losers = others.iter().filter(|(_, record)| !record.is_tombstone() && !record.has_data_of(value));
        let kept: Vec<_> = losers
            .map(|(serial, record)| record.moved_to(conflict_path(serial, &path, record.version())))
            .collect();
        if !dry_run {
            for loser in &kept {
                match self.write(Write::restore(loser.clone())).await {
                    // An interrupted run has kept it already.
                    Ok(_) | Err(StoreError::Changed) => {}
                    Err(error) => return Err(error),
                }
            }
            let body = value.content().cloned().map_or(Body::Tombstone, Body::Content);
            self.write(Write { path: path.clone(), expected: Expected::Anything, body }).await?;
        }
        Ok(Some(Settled {
            path,
            winner: winner.clone(),
            kept: kept.iter().map(|loser| loser.path().clone()).collect(),
        }))
    }
}
