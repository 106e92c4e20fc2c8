//! A write as its caller sees it: queued, committed on its origin, then copied.

use std::time::Duration;

use futures::future::join_all;
use hsm_proto::{SecretPath, Version};
use tokio::time::Instant;

use super::{Serial, Store, StoreError, Write, queue::Queued, store::State};
use crate::agent;

/// The least that a write waits for a reachable token to copy it. Slow tokens get as long as the
/// write itself took, twice over.
const COPY_DEADLINE: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Receipt {
    pub version: Version,
    /// The tokens that have verified it.
    pub holders: Vec<Serial>,
    /// The reachable tokens that have not, and why. They get it when they can.
    pub missing: Vec<(Serial, String)>,
    /// The members out of reach.
    pub absent: Vec<Serial>,
}

impl Store {
    /// Returns once every reachable token holds the write or is late, and `minCopies` of them do.
    pub async fn write(&self, write: Write) -> Result<Receipt, StoreError> {
        write.body.check()?;
        let path = write.path.clone();
        self.lookup_when_started(&path).await;
        let began = Instant::now();
        let queued = self.0.writer.call(agent::SLOW * 2, |reply| Queued::new(write, reply));
        let (version, origin) = queued.await.map_err(|_| StoreError::Interrupted)??;

        let progress = |state: &State| state.progress(&path, version, &origin);
        let all_there = |state: &State| {
            let hopeless = |(serial, _): &(Serial, String)| {
                state.connections.get(serial).is_none_or(|connection| connection.slow)
            };
            progress(state).missing.iter().all(hopeless).then_some(())
        };
        if self.wait_for(COPY_DEADLINE.max(began.elapsed() * 2), all_there).await.is_none() {
            let mut state = self.0.state.write();
            for (serial, _) in progress(&state).missing {
                state.connections.entry(serial).and_modify(|connection| connection.slow = true);
            }
        }
        let needed = self.0.state.read().min_copies;
        let decided = |state: &State| {
            let receipt = progress(state);
            let trying = |(serial, _): &&(Serial, String)| {
                state.connections.get(serial).is_some_and(|connection| connection.mirror_error.is_none())
            };
            let possible = receipt.holders.len() + receipt.missing.iter().filter(trying).count();
            (receipt.holders.len() >= needed || possible < needed).then_some(())
        };
        self.wait_for(COPY_DEADLINE.max(began.elapsed() * 4), decided).await;
        self.secure(&path, version).await?;
        let receipt = progress(&self.0.state.read());
        match receipt.holders.len() {
            copies if copies < needed => Err(StoreError::TooFewCopies { copies, needed }),
            _ => Ok(receipt),
        }
    }

    /// Many writes in as few commits as the tokens allow. Each succeeds or fails by itself.
    pub async fn write_all(&self, writes: Vec<Write>) -> Vec<Result<Receipt, StoreError>> {
        join_all(writes.into_iter().map(|write| self.write(write))).await
    }
}

impl State {
    fn progress(&self, path: &SecretPath, version: Version, origin: &Serial) -> Receipt {
        let mut receipt = Receipt {
            version,
            holders: vec![origin.clone()],
            missing: Vec::new(),
            absent: self.absent_members(),
        };
        receipt.absent.retain(|serial| serial != origin);
        for (serial, catalog) in
            self.view.catalogs.iter().filter(|(serial, _)| *serial != origin && self.view.mirrors)
        {
            if catalog.entries.get(path).is_some_and(|held| held.version >= version) {
                receipt.holders.push(serial.clone());
            } else {
                let error =
                    self.connections.get(serial).and_then(|connection| connection.mirror_error.clone());
                receipt
                    .missing
                    .push((serial.clone(), error.unwrap_or_else(|| "it has not caught up yet".into())));
            }
        }
        receipt.holders.sort();
        receipt
    }
}
