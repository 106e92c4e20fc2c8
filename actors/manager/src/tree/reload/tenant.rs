//! One namespace's opted-in workloads, and which of them are due a restart.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use hsm_crds::{HSMSecret, SecretReplica};
use kube::Resource;
use kube::core::ObjectMeta;
use tokio::time::Instant;

use super::ledger::{Ledger, LedgerError};
use super::plan::{self, Digests, Restart, Source};
use super::workload::Workload;
use crate::kube::Key;
use crate::shared::Cluster;
use crate::shared::secret_writer::{Holder, writers_of};

/// A Secret that never stops changing puts a restart off by at most this many quiet periods.
const LONGEST_WAIT: u32 = 10;

pub struct Tenant {
    pub ledger: Ledger,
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
    /// How often the API server has refused the stamp.
    pub refusals: usize,
}

impl Tenant {
    pub fn new(ledger: Ledger) -> Self {
        Self { ledger, workloads: Vec::new(), pending: BTreeMap::new(), digests: BTreeMap::new() }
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
    ) -> Result<(), LedgerError> {
        self.workloads = workloads;
        self.read_secrets(cluster, namespace).await?;
        let (key, now) = (self.ledger.key(), Instant::now());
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
                &self.ledger.entries.get(&uid).cloned().unwrap_or_default(),
                source,
            );
            if let Some(restart) = assessment.restart {
                let (since, due) = match self.pending.get(&uid) {
                    Some(earlier) if earlier.restart == restart => (earlier.since, earlier.due),
                    Some(earlier) => (earlier.since, (now + quiet).min(earlier.since + quiet * LONGEST_WAIT)),
                    None => (now, now + quiet),
                };
                let refusals = self.pending.get(&uid).map_or(0, |earlier| earlier.refusals);
                pending.insert(uid.clone(), Pending { restart, since, due, refusals });
            }
            entries.insert(uid, assessment.entry);
        }
        (self.ledger.entries, self.pending) = (entries, pending);
        Ok(self.ledger.save(cluster).await?)
    }

    async fn read_secrets(&mut self, cluster: &Cluster, namespace: &str) -> Result<(), LedgerError> {
        let used: BTreeSet<_> = self
            .workloads
            .iter()
            .flat_map(|workload| workload.uses.keys())
            .map(|used| &*used.secret)
            .collect();
        self.digests.retain(|name, _| used.contains(&**name));
        for name in used {
            let key = Key::new(namespace, name);
            let cached =
                cluster.caches.secrets.get(&key).filter(|secret| is_managed(cluster, &key, &secret.metadata));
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
            .filter_map(|workload| Some(self.ledger.entries.get(workload.uid())?.counts_until))
            .filter(move |until| now < *until)
    }
}

/// Whether a resource that this instance serves writes the Secret. Two instances must not both restart for it.
fn is_managed(cluster: &Cluster, secret: &Key, meta: &ObjectMeta) -> bool {
    let is_served = |holder: &Holder| {
        let (key, caches) = (Key::new(&secret.namespace, &holder.name), &cluster.caches);
        if holder.kind == HSMSecret::kind(&()) {
            caches
                .hsm_secrets
                .get(&key)
                .is_some_and(|it| cluster.settings.serves(it.spec.parent_ref.as_ref()))
        } else {
            let replica = caches.replicas.get(&key).filter(|_| holder.kind == SecretReplica::kind(&()));
            replica.is_some_and(|it| cluster.settings.serves(it.spec.parent_ref.as_ref()))
        }
    };
    writers_of(meta).any(|(holder, _)| is_served(&holder))
}
