//! Carries out a mirror plan: copies to one token what the others hold.

use hsm_proto::{Record, TokenId, VersionVector};
use hsm_secrets::edit::{Body, Provenance, Stored};
use jiff::Timestamp;

use super::{
    Expected, Serial, Store, StoreError, Write,
    commit::Change,
    history::Wanted,
    in_flight::next_batch,
    mirror_plan::{self, Copy, Plan, Step},
    resolve::Resolver,
};

impl Store {
    pub fn mirror_plan(&self, serial: &Serial) -> Plan {
        mirror_plan::plan(&self.0.state.read().view, serial)
    }

    /// No failure is on record for the token: there was none, or [`mirror_now`](Self::mirror_now) has cleared it.
    pub fn may_mirror_at_once(&self, serial: &Serial) -> bool {
        self.0.state.read().is_mirroring(serial)
    }

    /// Takes the plan's one step. [`StoreError::Changed`] only means that a write has landed since the plan was made.
    pub async fn mirror(&self, serial: &Serial, plan: &Plan) -> Result<(), StoreError> {
        let outcome = match &plan.step {
            Step::Idle => {
                self.note_idle(serial, plan.is_in_sync());
                Ok(())
            }
            Step::Copy { copies, caught_up } => self.copy(serial, copies, caught_up.as_ref()).await,
            Step::Count(claim) => self.count(serial, claim).await,
            Step::DropDamage => self.drop_damage(serial).await,
            Step::Purge(horizon) => self.purge_token(serial, horizon).await,
        };
        if let Err(error) = &outcome
            && *error != StoreError::Changed
        {
            self.note_mirror_error(serial, error.to_string());
        }
        outcome
    }

    async fn copy(
        &self,
        serial: &Serial,
        copies: &[Copy],
        caught_up: Option<&VersionVector>,
    ) -> Result<(), StoreError> {
        let token_id = self.set_up(serial).await?;
        let (mut rest, mut failure) = (copies, None);
        loop {
            let changes = self.changes(serial, next_batch(&mut { rest }, |copy| copy.size as usize)).await?;
            rest = &rest[changes.len()..];
            let claim = caught_up.filter(|_| rest.is_empty() && failure.is_none());
            let (seen, store_id) = (claim.cloned().unwrap_or_default(), claim.map(|_| self.id()));
            match self.commit(serial, token_id, &changes.concat(), &seen, store_id).await {
                // A smaller token still gets what fits, and above all the deletions.
                Err(full @ StoreError::Full { .. }) => {
                    failure = Some(full);
                    self.copy_what_fits(serial, token_id, changes).await?;
                }
                other => _ = other?,
            }
            if rest.is_empty() {
                break;
            }
        }
        if let Some(source) = copies.first().and_then(|copy| copy.sources.first())
            && let Some(connection) = self.0.state.write().connections.get_mut(serial)
        {
            connection.last_copy = Some((source.clone(), Timestamp::now()));
        }
        failure.map_or(Ok(()), Err)
    }

    async fn count(&self, serial: &Serial, claim: &VersionVector) -> Result<(), StoreError> {
        self.commit(serial, self.set_up(serial).await?, &[], claim, None).await.map(drop)
    }

    /// A refusal costs the token nothing, so halves are tried until single copies are left.
    async fn copy_what_fits(
        &self,
        serial: &Serial,
        token_id: TokenId,
        mut copies: Vec<Vec<Change>>,
    ) -> Result<(), StoreError> {
        // Deletions make room. A conflict's loser comes before other values, as it has no other place.
        copies.sort_by_key(|changes| {
            let records = || changes.iter().map(|change| &change.record);
            let is_loser = records().any(|record| record.path().is_conflict());
            (
                !records().all(Record::is_tombstone),
                !is_loser,
                records().map(|it| it.encoded().len()).sum::<usize>(),
            )
        });
        // The last is tried next.
        let mut runs = Vec::from_iter(halves(&copies));
        while let Some(run) = runs.pop() {
            match self.commit(serial, token_id, &run.concat(), &VersionVector::default(), None).await {
                Err(StoreError::Full { .. }) => runs.extend(halves(run)),
                other => _ = other?,
            }
        }
        Ok(())
    }

    /// For each of the first copies, the changes that must land together.
    async fn changes(&self, serial: &Serial, copies: &[Copy]) -> Result<Vec<Vec<Change>>, StoreError> {
        let missed = |copy: &Copy| Wanted { after: copy.replaces, ..Wanted::all(&copy.path, copy.version) };
        let histories = self.entries(&Vec::from_iter(copies.iter().map(missed)), true).await?;
        let copies = &copies[..histories.len()];
        let wanted: Vec<_> = copies.iter().map(|copy| (copy.path.clone(), copy.version)).collect();
        let mut all = Vec::new();
        for ((copy, winner), history) in copies.iter().zip(self.fetch(&wanted).await?).zip(histories) {
            // Whether the loser must be kept was decided for the planned winner, not for a later one.
            if winner.version() != copy.version {
                return Err(StoreError::Changed);
            }
            let held = self.0.state.read().view.entry(serial, &copy.path).map(|held| held.seen.clone());
            let mut changes = Vec::new();
            if copy.keep_at.is_some() || held.is_some_and(|seen| !winner.seen().covers(&seen)) {
                let loser = self.read_from(serial, &copy.path).await?;
                let loser = loser
                    .filter(|loser| Some(loser.version()) == copy.replaces)
                    .ok_or(StoreError::Changed)?;
                self.pass_on_destroy(&loser, &winner).await?;
                let place = copy.keep_at.clone().filter(|_| !loser.has_data_of(&winner));
                changes.extend(place.map(|place| Change {
                    record: loser.moved_to(place),
                    held: None,
                    history: Vec::new(),
                }));
            }
            changes.push(Change { record: winner, held: copy.replaces, history });
            all.push(changes);
        }
        Ok(all)
    }

    /// A destroy that loses to a concurrent write must still reach every token, so the winner is written again with
    /// it. The plan is then out of date.
    async fn pass_on_destroy(&self, loser: &Record, winner: &Record) -> Result<(), StoreError> {
        if winner.destroyed().includes(&loser.destroyed()) {
            return Ok(());
        }
        let body = winner.decode_content().map_or(Body::Tombstone, Body::Content);
        let mut provenance = Provenance::new("mirror", Stored::Record(winner), &body);
        provenance.destroyed.join(&loser.destroyed());
        let expected = Expected::Version(winner.version());
        self.enqueue(Write { path: winner.path().clone(), expected, body, provenance }).await?;
        Err(StoreError::Changed)
    }

    fn note_idle(&self, serial: &Serial, in_sync: bool) {
        let mut state = self.0.state.write();
        let (marks, coverage) = (state.view.marks.clone(), Resolver::new(&state.view).coverage);
        state.view.note_counted(serial);
        if in_sync {
            state.view.note_agreement(serial);
        }
        if state.view.marks != marks {
            state.view.reindex();
        }
        let mut recovered = false;
        if let Some(connection) = state.connections.get_mut(serial) {
            connection.slow = false;
            recovered = connection.mirror_error.take().is_some();
        }
        let changed = recovered || state.view.marks != marks;
        let answers_otherwise = Resolver::new(&state.view).coverage != coverage;
        drop(state);
        if answers_otherwise {
            self.0.paths.notify_everyone();
        }
        if changed {
            self.announce();
        }
    }

    fn note_mirror_error(&self, serial: &Serial, error: String) {
        let mut state = self.0.state.write();
        let Some(connection) = state
            .connections
            .get_mut(serial)
            .filter(|connection| connection.mirror_error.as_ref() != Some(&error))
        else {
            return;
        };
        connection.slow = true;
        connection.mirror_error = Some(error);
        drop(state);
        self.announce();
    }
}

/// The second half and then the first; nothing of a single item.
fn halves<T>(run: &[T]) -> impl Iterator<Item = &[T]> {
    let (first, second) = run.split_at(run.len() / 2);
    [second, first].into_iter().filter(move |_| run.len() > 1)
}
