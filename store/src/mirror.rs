//! One actor for each token, which copies to it what the others hold.

use std::{collections::BTreeMap, convert::Infallible, time::Duration};

use hsm_proto::{Record, Seen};
use hsm_supervisor::{Backoff, Child, Context, Outcome, Worker};
use jiff::Timestamp;
use tokio::time::Instant;

use super::{
    Serial, Store, StoreError,
    commit::Change,
    mirror_plan::{self, Copy, Step},
    read::next_batch,
    resolve::Resolver,
};
use hsm_supervisor::Subscription;

pub(super) const PREFIX: &str = "mirror/";
const RETRY: Backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(60));

pub(super) fn mirror(store: &Store, serial: Serial) -> Child<Infallible> {
    let store = store.clone();
    let name = format!("{PREFIX}{serial}");
    let make = move || Mirror {
        store: store.clone(),
        serial: serial.clone(),
        failures: 0,
        failed: None,
        _changes: None,
    };
    // The agent finishes a commit that it has begun, whether or not anyone waits for it.
    Child::new(name, make).one_of_many().stop_within(Duration::ZERO)
}

struct Mirror {
    store: Store,
    serial: Serial,
    failures: usize,
    /// The step that failed, and when it is due again. Another step is tried at once.
    failed: Option<(Step, Instant)>,
    _changes: Option<Subscription>,
}

impl Worker for Mirror {
    type Message = Infallible;

    async fn start(&mut self, cx: &mut Context) -> Outcome {
        self._changes = Some(self.store.subscribe_all(cx.waker()));
        Ok(())
    }

    async fn wake(&mut self, cx: &mut Context) -> Outcome {
        let (plan, hurried) = {
            let state = self.store.0.state.read();
            let error_cleared = state.links.get(&self.serial).is_some_and(|link| link.mirror_error.is_none());
            (mirror_plan::plan(&state.view, &self.serial), error_cleared)
        };
        if !hurried
            && self.failed.as_ref().is_some_and(|(step, due)| *step == plan.step && Instant::now() < *due)
        {
            return Ok(());
        }
        if plan.step != Step::Idle && self.failed.is_none() {
            cx.report().healthy("Copying");
        }
        let outcome = match &plan.step {
            Step::Idle => {
                self.store.note_idle(&self.serial, plan.is_in_sync());
                cx.report().healthy(if plan.is_in_sync() { "InSync" } else { "Waiting" });
                Ok(())
            }
            Step::Copy { copies, caught_up } => self.copy(copies, caught_up.as_ref()).await,
            Step::DropDamage => self.store.drop_damage(&self.serial).await,
            Step::Purge(horizon) => self.store.purge_token(&self.serial, horizon).await,
        };
        match outcome {
            Ok(()) => {
                (self.failures, self.failed) = (0, None);
                cx.cancel_timer("retry");
            }
            Err(error) => {
                let delay = RETRY.delay(self.failures);
                self.failures += 1;
                self.failed = Some((plan.step, Instant::now() + delay));
                cx.wake_after("retry", delay);
                // A write landed between the plan and the copy, and the next plan will know of it.
                if error != StoreError::Changed {
                    cx.report().troubled(error.reason(), error.to_string());
                    self.store.note_mirror_error(&self.serial, error.to_string());
                }
            }
        }
        Ok(())
    }
}

impl Mirror {
    async fn copy(&self, copies: &[Copy], caught_up: Option<&Seen>) -> Result<(), StoreError> {
        let (store, serial) = (&self.store, &self.serial);
        let token_id = store.set_up(serial).await?;
        let (mut rest, mut failure) = (copies, None);
        loop {
            let batch = next_batch(&mut rest, |copy| copy.size as usize);
            let changes = self.changes(batch).await?;
            let claim = caught_up.filter(|_| rest.is_empty() && failure.is_none());
            let (seen, store_id) = (claim.cloned().unwrap_or_default(), claim.map(|_| store.id()));
            match store.commit(serial, token_id, &changes.concat(), &seen, store_id).await {
                // A smaller token still gets what fits, and above all the deletions.
                Err(full @ StoreError::Full { .. }) => {
                    failure = Some(full);
                    self.copy_what_fits(token_id, changes).await?;
                }
                other => other?,
            }
            if rest.is_empty() {
                break;
            }
        }
        if let Some(source) = copies.first().and_then(|copy| copy.sources.first()) {
            let last_copy = Some((source.clone(), Timestamp::now()));
            store.0.state.write().links.entry(serial.clone()).and_modify(|link| link.last_copy = last_copy);
        }
        failure.map_or(Ok(()), Err)
    }

    /// A refusal costs the token nothing, so halves are tried until single copies are left.
    async fn copy_what_fits(
        &self,
        token_id: hsm_proto::TokenId,
        mut copies: Vec<Vec<Change>>,
    ) -> Result<(), StoreError> {
        // Deletions make room. A conflict's loser comes before other values, as it has no other place.
        copies.sort_by_key(|changes| {
            let records = || changes.iter().map(|(record, _)| record);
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
            match self.store.commit(&self.serial, token_id, &run.concat(), &Seen::default(), None).await {
                Err(StoreError::Full { .. }) => runs.extend(halves(run)),
                other => other?,
            }
        }
        Ok(())
    }

    /// For each copy, the changes that must land together.
    async fn changes(&self, copies: &[Copy]) -> Result<Vec<Vec<Change>>, StoreError> {
        let wanted: Vec<_> = copies.iter().map(|copy| (copy.path.clone(), copy.version)).collect();
        let winners = self.store.fetch(&wanted).await?;
        let mut losers = BTreeMap::new();
        for copy in copies.iter().filter(|copy| copy.keep_at.is_some()) {
            let read = self.store.agent(&self.serial)?.read(std::slice::from_ref(&copy.path)).await;
            losers.extend(
                read.map_err(|error| StoreError::at(&self.serial, error))?
                    .pop()
                    .map(|loser| (&copy.path, loser)),
            );
        }
        let changes = |(copy, winner): (&Copy, Record)| {
            // Whether the loser must be kept was decided for the planned winner, not for a later one.
            if winner.version() != copy.version {
                return Err(StoreError::Changed);
            }
            let mut changes = Vec::new();
            if let Some(place) = &copy.keep_at {
                let loser = losers.get(&copy.path).filter(|loser| Some(loser.version()) == copy.replaces);
                let loser = loser.ok_or(StoreError::Changed)?;
                changes.extend((!loser.has_data_of(&winner)).then(|| (loser.moved_to(place.clone()), None)));
            }
            changes.push((winner, copy.replaces));
            Ok(changes)
        };
        copies.iter().zip(winners).map(changes).collect()
    }
}

/// The second half and then the first; nothing of a single item.
fn halves<T>(run: &[T]) -> impl Iterator<Item = &[T]> {
    let (first, second) = run.split_at(run.len() / 2);
    [second, first].into_iter().filter(move |_| run.len() > 1)
}

impl Store {
    fn note_idle(&self, serial: &Serial, in_sync: bool) {
        let mut state = self.0.state.write();
        let (marks, coverage) = (state.view.marks.clone(), Resolver::new(&state.view).coverage);
        if in_sync {
            state.view.note_agreement(serial);
        }
        let recovered = state.links.get_mut(serial).is_some_and(|link| {
            link.slow = false;
            link.mirror_error.take().is_some()
        });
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
        let Some(link) =
            state.links.get_mut(serial).filter(|link| link.mirror_error.as_ref() != Some(&error))
        else {
            return;
        };
        (link.slow, link.mirror_error) = (true, Some(error));
        drop(state);
        self.announce();
    }
}
