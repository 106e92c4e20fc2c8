//! One namespace's opted-in workloads, and which of them are due a restart.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use hsm_supervisor::{Backoff, Retry};
use jiff::Timestamp;
use tokio::time::Instant;

use super::plan::{self, Restart};
use super::progress;
use super::sources::Sources;
use super::state::{ReloadState, StateError};
use super::turns::PER_TURN;
use super::workload::Workload;
use crate::shared::{Cluster, pod_uses::Kind};
use crate::tree::watch::config_maps::ConfigMaps;

/// A Secret that never stops changing puts a restart off by at most this many quiet periods.
const LONGEST_WAIT: u32 = 10;

/// Between tries to stamp a workload.
const REFUSED: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(300));

pub struct Tenant {
    pub state: ReloadState,
    pub workloads: Vec<Arc<Workload>>,
    /// By the workload's UID.
    pub pending: BTreeMap<String, Pending>,
    /// Its turn ended before all was read or announced, so it must be assessed again.
    pub has_more: bool,
    sources: Sources,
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
            sources: Sources::default(),
        }
    }

    pub fn uses(&self, secret: &str) -> bool {
        self.workloads
            .iter()
            .any(|workload| workload.uses.keys().any(|used| used.kind == Kind::Secret && used.name == secret))
    }

    pub async fn assess(
        &mut self,
        cluster: &Cluster,
        config_maps: &ConfigMaps,
        namespace: &str,
        workloads: Vec<Arc<Workload>>,
        quiet: Duration,
    ) -> Result<(), StateError> {
        let earlier = BTreeMap::from_iter(self.workloads.iter().map(|workload| (workload.uid(), workload)));
        for workload in &workloads {
            if earlier.get(workload.uid()).is_some_and(|earlier| workload.has_lost_restart_of(earlier)) {
                self.state.entries.get_mut(workload.uid()).into_iter().for_each(plan::Entry::forget_values);
            }
        }
        self.workloads = workloads;
        self.has_more = !self.sources.refresh(cluster, config_maps, namespace, &self.workloads).await?;
        if self.has_more {
            return Ok(());
        }
        self.announce(cluster).await;
        let (key, now) = (self.state.key(), Instant::now());
        let (mut entries, mut pending) = (BTreeMap::new(), BTreeMap::new());
        for workload in &self.workloads {
            let uid = workload.uid().to_owned();
            let assessment = plan::assess(
                &key,
                workload,
                &self.state.entries.get(&uid).cloned().unwrap_or_default(),
                |used| self.sources.get(cluster, namespace, workload, used),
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

    /// When each rollout of ours that is in progress stops counting against the limit, in Unix seconds.
    pub fn rollouts(&self, now: i64) -> impl Iterator<Item = i64> {
        let rolling = self.workloads.iter().filter(|workload| workload.pods.rolling);
        rolling
            .filter_map(|workload| Some(self.state.entries.get(workload.uid())?.counts_until))
            .filter(move |until| now < *until)
    }
}
