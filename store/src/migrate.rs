//! Comparing and settling what the Go operator wrote, by the rules in `old_layout`.

use hsm_proto::{
    Record, SecretPath,
    wire::agent_v1::{MigrateReport, MigrateRequest},
};
use hsm_secrets::edit::{Provenance, Stored};

use super::{
    Expected, PathState, Serial, Store, StoreError, Unknown, Write, agent, old_layout::conflict_path,
    resolve::Resolver,
};

#[derive(Debug, Clone, PartialEq)]
pub struct Migration {
    pub settled: Vec<SettledDispute>,
    pub report: MigrateReport,
}

/// What became of a path on which Go-written tokens differed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SettledDispute {
    pub path: SecretPath,
    /// The token whose value was taken.
    pub winner: Serial,
    /// Where the other values are.
    pub kept: Vec<SecretPath>,
}

impl Store {
    /// Reads the copies of each Go-written path that has several. An error names the path that it stopped at.
    pub async fn compare_go_copies(&self) -> Result<(), (SecretPath, StoreError)> {
        let (epoch, paths): (_, Vec<_>) = {
            let view = &self.0.state.read().view;
            let resolver = Resolver::new(view);
            let may_differ = view.catalogs.len() > 1 && view.comparisons.epoch > 0;
            let paths = view.index.in_question.iter().take_while(|_| may_differ);
            (view.comparisons.epoch, paths.filter(|path| resolver.needs_comparing(path)).cloned().collect())
        };
        let mut results = Vec::new();
        for path in paths {
            let copies = self.copies_of(&path).await.map_err(|error| (path.clone(), error))?;
            results.push((path, copies.windows(2).all(|pair| pair[0].1.has_data_of(&pair[1].1))));
        }
        if !results.is_empty() {
            self.change_everything(|state| {
                if state.view.comparisons.epoch == epoch {
                    results.into_iter().for_each(|(path, same)| state.view.comparisons.record(path, same));
                }
            });
        }
        Ok(())
    }

    /// Each token's own record of the path.
    async fn copies_of(&self, path: &SecretPath) -> Result<Vec<(Serial, Record)>, StoreError> {
        let holders: Vec<_> =
            Resolver::new(&self.0.state.read().view).votes(path).map(|(serial, _)| serial.clone()).collect();
        let mut copies = Vec::new();
        for serial in holders {
            let record = self.read_from(&serial, path).await?.ok_or(StoreError::Changed)?;
            copies.push((serial, record));
        }
        Ok(copies)
    }

    /// Settles the paths on which Go-written tokens differ, then moves this token's entries into pages.
    pub async fn migrate(
        &self,
        serial: &Serial,
        dry_run: bool,
        adopt: bool,
    ) -> Result<Migration, StoreError> {
        let mut client = self.agent(serial)?.client();
        let mut settled = Vec::new();
        for listed in self.list().await? {
            if self.lookup_when_started(&listed.path).await == PathState::Unknown(Unknown::Disputed) {
                settled.extend(self.settle_dispute(listed.path, dry_run).await?);
            }
        }
        let request = MigrateRequest { dry_run, adopt, store_id: self.id().to_vec() };
        // Each few secrets are a commit of their own, on a token that may take seconds for one.
        let report = agent::within(agent::SLOW * 15, client.migrate(request))
            .await
            .map_err(|error| StoreError::at(serial, error))?;
        self.see(serial, report.revision).await;
        Ok(Migration { settled, report })
    }

    /// The Go operator's own rule picks the winner: the highest version, then the lowest serial.
    async fn settle_dispute(
        &self,
        path: SecretPath,
        dry_run: bool,
    ) -> Result<Option<SettledDispute>, StoreError> {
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
            let write = Write::new(path.clone(), Expected::Anything, value.content().cloned());
            let provenance = Provenance::new("migration", Stored::Record(value), &write.body);
            self.write(Write { provenance, ..write }).await?;
        }
        Ok(Some(SettledDispute {
            path,
            winner: winner.clone(),
            kept: kept.iter().map(|loser| loser.path().clone()).collect(),
        }))
    }
}
