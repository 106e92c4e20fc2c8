//! A write as its caller sees it: queued, committed on its origin, then copied.

use std::time::Duration;

use hsm_proto::{SecretPath, Version};
use tokio::time::Instant;

use super::{
    Serial, Store, StoreError, Write, in_flight::weight, originate::Origination, queue::Queued, store::State,
};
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
    /// What it replaced found no room in the history of the token that it began on.
    pub lost_predecessor: bool,
}

impl Store {
    /// Returns once every reachable token holds the write or is late, and `minCopies` of them do.
    pub async fn write(&self, write: Write) -> Result<Receipt, StoreError> {
        write.body.check()?;
        let _room = self.0.writes.take(weight(write.bytes()))?;
        let path = write.path.clone();
        self.lookup_when_started(&path).await;
        let began = Instant::now();
        let Origination { version, origin, unkept } = self.enqueue(write).await?;

        let progress = |state: &State| state.progress(&path, version, &origin);
        let all_there = |state: &State| {
            progress(state).missing.iter().all(|(serial, _)| state.is_slow(serial)).then_some(())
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
            let trying = receipt.missing.iter().filter(|(serial, _)| state.is_mirroring(serial));
            let possible = receipt.holders.len() + trying.count();
            (receipt.holders.len() >= needed || possible < needed).then_some(())
        };
        self.wait_for(COPY_DEADLINE.max(began.elapsed() * 4), decided).await;
        self.secure(&path, version).await?;
        let receipt = progress(&self.0.state.read());
        match receipt.holders.len() {
            copies if copies < needed => Err(StoreError::TooFewCopies { copies, needed }),
            _ => Ok(Receipt { lost_predecessor: !unkept.is_empty(), ..receipt }),
        }
    }

    /// Returns once its origin has it.
    pub(super) async fn enqueue(&self, write: Write) -> Result<Origination, StoreError> {
        let queued = self.0.writer.call(agent::SLOW * 2, |reply| Queued::new(write, reply));
        queued.await.map_err(|_| StoreError::Interrupted)?
    }
}

impl State {
    fn progress(&self, path: &SecretPath, version: Version, origin: &Serial) -> Receipt {
        let mut receipt = Receipt {
            version,
            holders: vec![origin.clone()],
            missing: Vec::new(),
            absent: self.absent_members(),
            lost_predecessor: false,
        };
        receipt.absent.retain(|serial| serial != origin);
        for serial in self.view.catalogs.keys().filter(|serial| *serial != origin && self.view.mirrors) {
            if self.view.holds(serial, path, version) {
                receipt.holders.push(serial.clone());
            } else {
                let why = self.mirror_error(serial).unwrap_or_else(|| "it has not caught up yet".into());
                receipt.missing.push((serial.clone(), why));
            }
        }
        receipt.holders.sort();
        receipt
    }
}
