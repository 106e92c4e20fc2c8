//! One namespace's opted-in workloads, and which of them are due a restart.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use hsm_supervisor::{Backoff, Retry};
use jiff::Timestamp;
use tokio::time::Instant;

use super::plan::{self, Digests, Restart, Source};
use super::progress;
use super::state::{ReloadState, StateError};
use super::turns::PER_TURN;
use super::workload::Workload;
use crate::kube::{Charge, Footprint, Key};
use crate::shared::Cluster;

/// A Secret that never stops changing puts a restart off by at most this many quiet periods.
const LONGEST_WAIT: u32 = 10;

/// Of Secrets, before the other namespaces are looked at again.
const READS_PER_TURN: usize = 50;

const DIGEST_BYTES: usize = 32;

/// Between tries to stamp a workload.
const REFUSED: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(300));

pub struct Tenant {
    pub state: ReloadState,
    pub workloads: Vec<Arc<Workload>>,
    /// By the workload's UID.
    pub pending: BTreeMap<String, Pending>,
    /// Its turn ended before all was read or announced, so it must be assessed again.
    pub has_more: bool,
    /// Of the Secrets in use, by name, with the resourceVersion that they are of.
    digests: BTreeMap<String, (Option<String>, Digests, Charge)>,
}

pub struct Pending {
    pub restart: Restart,
    since: Instant,
    pub due: Instant,
    pub retry: Retry,
}

impl Tenant {
    pub fn new(state: ReloadState) -> Self {
        Self {
            state,
            workloads: Vec::new(),
            pending: BTreeMap::new(),
            has_more: false,
            digests: BTreeMap::new(),
        }
    }

    pub fn uses(&self, secret: &str) -> bool {
        self.workloads.iter().any(|workload| workload.uses.keys().any(|used| used.secret == secret))
    }

    pub async fn assess(
        &mut self,
        cluster: &Cluster,
        namespace: &str,
        workloads: Vec<Arc<Workload>>,
        quiet: Duration,
    ) -> Result<(), StateError> {
        self.workloads = workloads;
        self.has_more = !self.read_secrets(cluster, namespace).await?;
        if self.has_more {
            return Ok(());
        }
        self.announce(cluster).await;
        let (key, now) = (self.state.key(), Instant::now());
        let source = |name: &str| match self.digests.get(name) {
            Some((_, digests, _)) => Source::Managed(digests),
            None if cluster.caches.secrets.get(&Key::new(namespace, name)).is_none() => Source::Missing,
            None => Source::Other,
        };
        let (mut entries, mut pending) = (BTreeMap::new(), BTreeMap::new());
        for workload in &self.workloads {
            let uid = workload.uid().to_owned();
            let assessment = plan::assess(
                &key,
                workload,
                &self.state.entries.get(&uid).cloned().unwrap_or_default(),
                source,
            );
            if let Some(restart) = assessment.restart {
                let (since, due) = match self.pending.get(&uid) {
                    Some(earlier) if earlier.restart.stamp == restart.stamp => (earlier.since, earlier.due),
                    Some(earlier) => (earlier.since, (now + quiet).min(earlier.since + quiet * LONGEST_WAIT)),
                    None => (now, now + quiet),
                };
                let retry =
                    self.pending.get(&uid).map_or(Retry::new(REFUSED), |earlier| earlier.retry.clone());
                pending.insert(uid.clone(), Pending { restart, since, due, retry });
            }
            entries.insert(uid, assessment.entry);
        }
        (self.state.entries, self.pending) = (entries, pending);
        Ok(self.state.save(cluster).await?)
    }

    /// Posts what has become of earlier restarts.
    async fn announce(&mut self, cluster: &Cluster) {
        let (now, mut posted) = (Timestamp::now().as_second(), 0);
        for workload in &self.workloads {
            let Some(entry) = self.state.entries.get_mut(workload.uid()) else { continue };
            let Some(rollout) = entry.rollout.take() else { continue };
            let notice;
            (notice, entry.rollout) = progress::follow(workload, rollout, now);
            let Some(notice) = notice else { continue };
            cluster
                .events
                .publish(workload.reference.clone(), notice.type_, notice.reason, &notice.note)
                .await;
            posted += 1;
            if posted == PER_TURN {
                self.has_more = true;
                return;
            }
        }
    }

    /// The Unix second at which the first rollout is to be called stalled.
    pub fn overdue_at(&self) -> Option<i64> {
        self.state.entries.values().filter_map(|entry| entry.rollout.as_ref()?.overdue_at).min()
    }

    /// Says whether it got through them within its turn.
    async fn read_secrets(&mut self, cluster: &Cluster, namespace: &str) -> Result<bool, StateError> {
        let used: BTreeSet<_> = self
            .workloads
            .iter()
            .flat_map(|workload| workload.uses.keys())
            .map(|used| &*used.secret)
            .collect();
        self.digests.retain(|name, _| used.contains(&**name));
        let mut reads = 0;
        for name in used {
            let key = Key::new(namespace, name);
            // Two instances must not both restart for one Secret.
            let cached = cluster
                .caches
                .secrets
                .get(&key)
                .filter(|secret| cluster.own_writers(&secret.metadata).next().is_some());
            let known = self.digests.get(name).map(|(revision, ..)| revision);
            let secret = match cached {
                Some(cached) if known == Some(&cached.metadata.resource_version) => continue,
                Some(_) if reads == READS_PER_TURN => return Ok(false),
                Some(_) => {
                    reads += 1;
                    cluster.read_secret(&key).await?
                }
                None => None,
            };
            match secret {
                Some(secret) => {
                    let bytes =
                        Footprint::of_entries(secret.data.keys().map(|key| (key.len(), DIGEST_BYTES)));
                    let charge = cluster.ledger.charge(&key.namespace, bytes);
                    self.digests.insert(
                        name.to_owned(),
                        (secret.meta.resource_version, Digests::of(&secret.data), charge),
                    )
                }
                None => self.digests.remove(name),
            };
        }
        Ok(true)
    }

    /// When each rollout of ours that is in progress stops counting against the limit, in Unix seconds.
    pub fn rollouts(&self, now: i64) -> impl Iterator<Item = i64> {
        let rolling = self.workloads.iter().filter(|workload| workload.pods.rolling);
        rolling
            .filter_map(|workload| Some(self.state.entries.get(workload.uid())?.counts_until))
            .filter(move |until| now < *until)
    }
}
