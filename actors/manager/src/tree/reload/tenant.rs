//! One namespace's opted-in workloads, and which of them are due a restart.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use hsm_supervisor::{Backoff, Retry};
use tokio::time::Instant;

use super::plan::{self, Digests, Restart, Source};
use super::state::{ReloadState, StateError};
use super::workload::Workload;
use crate::kube::Key;
use crate::shared::Cluster;

/// A Secret that never stops changing puts a restart off by at most this many quiet periods.
const LONGEST_WAIT: u32 = 10;

/// Between tries to stamp a workload.
const REFUSED: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(300));

pub struct Tenant {
    pub state: ReloadState,
    pub workloads: Vec<Workload>,
    /// By the workload's UID.
    pub pending: BTreeMap<String, Pending>,
    /// Of the Secrets in use, by name, with the resourceVersion that they are of.
    digests: BTreeMap<String, (Option<String>, Digests)>,
}

pub struct Pending {
    pub restart: Restart,
    since: Instant,
    pub due: Instant,
    pub retry: Retry,
}

impl Tenant {
    pub fn new(state: ReloadState) -> Self {
        Self { state, workloads: Vec::new(), pending: BTreeMap::new(), digests: BTreeMap::new() }
    }

    pub fn uses(&self, secret: &str) -> bool {
        self.workloads.iter().any(|workload| workload.uses.keys().any(|used| used.secret == secret))
    }

    pub async fn assess(
        &mut self,
        cluster: &Cluster,
        namespace: &str,
        workloads: Vec<Workload>,
        quiet: Duration,
    ) -> Result<(), StateError> {
        self.workloads = workloads;
        self.read_secrets(cluster, namespace).await?;
        let (key, now) = (self.state.key(), Instant::now());
        let source = |name: &str| match self.digests.get(name) {
            Some((_, digests)) => Source::Managed(digests),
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
                    Some(earlier) if earlier.restart == restart => (earlier.since, earlier.due),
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

    async fn read_secrets(&mut self, cluster: &Cluster, namespace: &str) -> Result<(), StateError> {
        let used: BTreeSet<_> = self
            .workloads
            .iter()
            .flat_map(|workload| workload.uses.keys())
            .map(|used| &*used.secret)
            .collect();
        self.digests.retain(|name, _| used.contains(&**name));
        for name in used {
            let key = Key::new(namespace, name);
            // Two instances must not both restart for one Secret.
            let cached = cluster
                .caches
                .secrets
                .get(&key)
                .filter(|secret| cluster.own_writers(&secret.metadata).next().is_some());
            let known = self.digests.get(name).map(|(revision, _)| revision);
            let secret = match cached {
                Some(cached) if known == Some(&cached.metadata.resource_version) => continue,
                Some(_) => cluster.read_secret(&key).await?,
                None => None,
            };
            match secret {
                Some(secret) => self
                    .digests
                    .insert(name.to_owned(), (secret.meta.resource_version, Digests::of(&secret.data))),
                None => self.digests.remove(name),
            };
        }
        Ok(())
    }

    /// When each rollout of ours that is in progress stops counting against the limit, in Unix seconds.
    pub fn rollouts(&self, now: i64) -> impl Iterator<Item = i64> {
        let rolling = self.workloads.iter().filter(|workload| workload.rolling);
        rolling
            .filter_map(|workload| Some(self.state.entries.get(workload.uid())?.counts_until))
            .filter(move |until| now < *until)
    }
}
