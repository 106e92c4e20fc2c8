//! One actor serves all workloads, since it paces them together.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use hsm_crds::reasons;
use hsm_supervisor::{Child, Context, Outcome, Worker};
use jiff::Timestamp;
use kube::runtime::events::EventType;
use tokio::time::Instant;

use super::state::{self, ReloadState, StateError};
use super::tenant::Tenant;
use super::workloads::Workloads;
use crate::kube::Key;
use crate::shared::Cluster;
use crate::shared::ReloadSettings;
use crate::shared::metrics::record_sync;
use hsm_supervisor::Feed;
use hsm_supervisor::Retry;

pub fn child(cluster: &Cluster, settings: &ReloadSettings) -> Child<Infallible> {
    let (cluster, settings) = (cluster.clone(), settings.clone());
    Child::new("reload", move || Reload {
        cluster: cluster.clone(),
        settings: settings.clone(),
        inputs: None,
        tenants: BTreeMap::new(),
        stale: BTreeSet::new(),
        failed: BTreeMap::new(),
        retry: Retry::default(),
    })
    .budget(None)
}

struct Inputs {
    workloads: Workloads,
    secrets: Feed<Key>,
    replicas: Feed<Key>,
}

struct Reload {
    cluster: Cluster,
    settings: ReloadSettings,
    inputs: Option<Inputs>,
    tenants: BTreeMap<Arc<str>, Tenant>,
    /// Namespaces to assess again.
    stale: BTreeSet<Arc<str>>,
    /// Those that wait for the retry, and why.
    failed: BTreeMap<Arc<str>, String>,
    retry: Retry,
}

impl Worker for Reload {
    type Message = Infallible;

    async fn start(&mut self, cx: &mut Context) -> Outcome {
        let (cluster, caches) = (&self.cluster, &self.cluster.caches);
        let (secrets, replicas) = (caches.secrets.feed(cx.waker()), caches.replicas.feed(cx.waker()));
        self.inputs = Some(Inputs { workloads: Workloads::watch(cluster, cx).await, secrets, replicas });
        // The saved state may have outlived its last workload.
        let prefix = state::prefix(cluster);
        let at_home = caches.secrets.list_in(&cluster.settings.namespace);
        for namespace in at_home.iter().filter_map(|(key, _)| key.name.strip_prefix(&prefix)) {
            self.stale.insert(namespace.into());
        }
        Ok(())
    }

    async fn wake(&mut self, cx: &mut Context) -> Outcome {
        let Some(inputs) = self.inputs.take_if(|inputs| inputs.workloads.is_listed()) else {
            cx.report().healthy("Listing");
            return Ok(());
        };
        self.gather(&inputs);
        let mut failed_anew = false;
        for namespace in std::mem::take(&mut self.stale) {
            self.failed.remove(&namespace);
            if let Err(error) = self.assess(&namespace, &inputs.workloads).await {
                self.failed.insert(namespace, error.to_string());
                failed_anew = true;
            }
        }
        failed_anew |= self.restart_those_due(&inputs.workloads, cx).await;
        self.inputs = Some(inputs);

        let waiting: usize = self.tenants.values().map(|tenant| tenant.pending.len()).sum();
        match self.failed.first_key_value() {
            Some((namespace, why)) => {
                cx.report().troubled(reasons::API_ERROR, format!("in namespace {namespace}: {why}"))
            }
            None => {
                self.retry.succeeded(cx);
                cx.report().healthy(if waiting > 0 { "Restarting" } else { "Watching" });
            }
        }
        if failed_anew {
            self.retry.failed(cx);
        }
        Ok(())
    }
}

impl Reload {
    fn gather(&mut self, inputs: &Inputs) {
        let reloader = self.settings.reloader_annotation;
        let matters = |namespace: &Arc<str>| {
            self.tenants.contains_key(namespace) || !inputs.workloads.opted_in(namespace, reloader).is_empty()
        };
        let changed = inputs
            .workloads
            .take_changes()
            .into_iter()
            .chain(inputs.replicas.take().into_iter().map(|key| key.namespace));
        self.stale.extend(changed.filter(matters));
        let is_used =
            |key: &Key| self.tenants.get(&key.namespace).is_some_and(|tenant| tenant.uses(&key.name));
        self.stale.extend(inputs.secrets.take().into_iter().filter(is_used).map(|key| key.namespace));
        if self.retry.is_due() {
            self.stale.extend(self.failed.keys().cloned());
        }
    }

    async fn assess(&mut self, namespace: &Arc<str>, workloads: &Workloads) -> Result<(), StateError> {
        let mut tenant = match self.tenants.remove(namespace) {
            Some(tenant) => tenant,
            None => Tenant::new(ReloadState::load(&self.cluster, namespace).await?),
        };
        let opted_in = workloads.opted_in(namespace, self.settings.reloader_annotation);
        let assessed = tenant.assess(&self.cluster, namespace, opted_in, self.settings.debounce).await;
        if assessed.is_err() || !tenant.workloads.is_empty() {
            self.tenants.insert(namespace.clone(), tenant);
        }
        assessed
    }

    /// Oldest first, as far as the limit allows. Says whether a namespace has failed.
    async fn restart_those_due(&mut self, workloads: &Workloads, cx: &mut Context) -> bool {
        let (now, second) = (Instant::now(), Timestamp::now().as_second());
        let rollouts: Vec<_> = self.tenants.values().flat_map(|tenant| tenant.rollouts(second)).collect();
        let mut room = self.settings.max_rollouts.saturating_sub(rollouts.len());
        let sound = self.tenants.iter().filter(|(namespace, _)| !self.failed.contains_key(*namespace));
        let queue: BTreeSet<_> = sound
            .flat_map(|(namespace, tenant)| {
                tenant.pending.iter().map(|(uid, pending)| (pending.due, namespace.clone(), uid.clone()))
            })
            .collect();
        let (mut next, mut touched) = (Vec::new(), BTreeSet::new());
        for (due, namespace, uid) in queue {
            let Some(tenant) = self.tenants.get_mut(&namespace) else { continue };
            let Some(workload) = tenant.workloads.iter().find(|workload| workload.uid() == uid) else {
                continue;
            };
            // One that is rolling on our account already has its place.
            let has_place = workload.rolling
                && tenant.state.entries.get(&uid).is_some_and(|entry| second < entry.counts_until);
            let needs_place = workload.disruptable && !has_place;
            if now < due {
                next.push(due - now);
                continue;
            } else if needs_place && room == 0 {
                next.extend(rollouts.iter().map(|until| Duration::from_secs(until.abs_diff(second))).min());
                continue;
            }
            let Some(pending) = tenant.pending.get_mut(&uid) else { continue };
            let restart = &pending.restart;
            if workload.stamp.as_ref() != Some(&restart.stamp) {
                let (about, secrets) =
                    (workload.reference.clone(), Vec::from_iter(restart.secrets.iter().cloned()).join(", "));
                if let Err(error) = workloads.stamp(&self.cluster.client, workload, &restart.stamp).await {
                    // An admission policy may refuse this one workload for good.
                    let note = format!("cannot restart for the change of Secret {secrets}: {error}");
                    if !pending.retry.is_failing() {
                        self.cluster
                            .events
                            .publish(about, EventType::Warning, reasons::API_ERROR, &note)
                            .await;
                    }
                    record_sync("Reload", reasons::API_ERROR, cx.busy_for());
                    let delay = pending.retry.next_delay();
                    pending.due = now + delay;
                    next.push(delay);
                    continue;
                }
                record_sync("Reload", reasons::RELOADED, cx.busy_for());
                tracing::info!(
                    "restarted {}/{} for Secret {secrets}",
                    namespace,
                    about.name.as_deref().unwrap_or_default()
                );
                self.cluster
                    .events
                    .publish(
                        about,
                        EventType::Normal,
                        reasons::RELOADED,
                        &format!("restarted, since Secret {secrets} changed"),
                    )
                    .await;
            }
            let timeout = i64::try_from(self.settings.rollout_timeout.as_secs()).unwrap_or(i64::MAX);
            let mut entry = restart.entry.clone();
            // A place is not renewed, or a stuck rollout whose Secret keeps changing would hold it for good.
            let until = if has_place { entry.counts_until } else { second.saturating_add(timeout) };
            entry.counts_until = if workload.disruptable { until } else { 0 };
            room -= usize::from(needs_place);
            tenant.pending.remove(&uid);
            tenant.state.entries.insert(uid, entry);
            touched.insert(namespace);
        }
        match next.into_iter().min() {
            Some(delay) => cx.wake_after("restart", delay),
            None => cx.cancel_timer("restart"),
        }
        // Assessing again saves the state, and shows the new rollouts as in progress.
        let mut failed = false;
        for namespace in touched {
            if let Err(error) = self.assess(&namespace, workloads).await {
                self.failed.insert(namespace, error.to_string());
                failed = true;
            }
        }
        failed
    }
}
