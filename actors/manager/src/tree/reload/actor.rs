//! One actor serves all workloads, since it paces them together.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::future::OptionFuture;
use hsm_crds::reasons;
use hsm_supervisor::{Child, Context, Outcome, Worker};
use jiff::Timestamp;
use kube::runtime::events::EventType;
use tokio::time::Instant;

use super::progress;
use super::state::{self, ReloadState, StateError};
use super::tenant::Tenant;
use super::turns::{PER_TURN, has_room};
use super::workload::Workload;
use super::workloads::Workloads;
use crate::kube::Key;
use crate::shared::Cluster;
use crate::shared::ReloadSettings;
use crate::shared::metrics::record_sync;
use crate::tree::watch::config_maps::ConfigMaps;
use hsm_supervisor::Feed;
use hsm_supervisor::Retry;

pub fn child(cluster: &Cluster, settings: &ReloadSettings) -> Child<Infallible> {
    let (cluster, settings) = (cluster.clone(), settings.clone());
    Child::new("reload", move || Reload {
        cluster: cluster.clone(),
        settings: settings.clone(),
        inputs: None,
        config_maps: ConfigMaps::default(),
        tenants: BTreeMap::new(),
        stale: BTreeSet::new(),
        unlisted: BTreeSet::new(),
        failed: BTreeMap::new(),
        out_of_date: BTreeSet::new(),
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
    config_maps: ConfigMaps,
    tenants: BTreeMap<Arc<str>, Tenant>,
    /// Namespaces to assess again.
    stale: BTreeSet<Arc<str>>,
    /// Those that are to be assessed once the caches have them.
    unlisted: BTreeSet<Arc<str>>,
    /// Those that wait for the retry, and why.
    failed: BTreeMap<Arc<str>, String>,
    /// Those whose Secrets the cache may have from before an etcd restore. Pods that were restarted for such a change
    /// would get the snapshot's values, and keep them.
    out_of_date: BTreeSet<Arc<str>>,
    retry: Retry,
}

impl Worker for Reload {
    type Message = Infallible;

    async fn start(&mut self, cx: &mut Context) -> Outcome {
        let (cluster, caches) = (&self.cluster, &self.cluster.caches);
        let (secrets, replicas) = (caches.secrets.feed(cx.waker()), caches.replicas.feed(cx.waker()));
        let workloads = Workloads::watch(cluster, cx).await;
        let (shared, by_reloader_too) = (workloads.clone(), self.settings.reloader_annotation);
        *cluster.workload_finder.write() =
            Some(Box::new(move |secret| shared.using(secret, by_reloader_too)));
        self.inputs = Some(Inputs { workloads, secrets, replicas });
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
        self.config_maps.watch_for(|namespace| self.tenants.contains_key(namespace), &self.cluster, cx).await;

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

fn is_listed(cluster: &Cluster, workloads: &Workloads, namespace: &str) -> bool {
    cluster.knows(namespace) && workloads.is_listed_in(namespace)
}

impl Reload {
    fn gather(&mut self, inputs: &Inputs) {
        // Before the changes are taken, so that they include all that a cache has listed since.
        let is_out_of_date = |namespace: &&Arc<str>| self.cluster.caches.secrets.is_stale_in(namespace);
        self.out_of_date = self.tenants.keys().filter(is_out_of_date).cloned().collect();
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
        self.stale.extend(self.config_maps.take_changes());
        let is_back = |namespace: &Arc<str>| is_listed(&self.cluster, &inputs.workloads, namespace);
        self.stale.extend(self.unlisted.extract_if(.., is_back));
        let second = Timestamp::now().as_second();
        let unfinished = self.tenants.iter().filter(|(namespace, tenant)| {
            !self.failed.contains_key(*namespace)
                && (tenant.has_more || tenant.overdue_at().is_some_and(|at| at <= second))
        });
        self.stale.extend(unfinished.map(|(namespace, _)| namespace.clone()));
        if self.retry.is_due() {
            self.stale.extend(self.failed.keys().cloned());
        }
    }

    /// Passes over a namespace that the caches lack, whose Secrets and workloads would seem deleted.
    async fn assess(&mut self, namespace: &Arc<str>, workloads: &Workloads) -> Result<(), StateError> {
        let cluster = self.cluster.clone();
        let if_listed = async {
            OptionFuture::from(
                is_listed(&cluster, workloads, namespace).then(|| self.assess_listed(namespace, workloads)),
            )
            .await
        };
        cluster.ledger.unless_suspended(namespace, if_listed).await.flatten().unwrap_or_else(|| {
            self.tenants.remove(namespace);
            self.unlisted.insert(namespace.clone());
            Ok(())
        })
    }

    async fn assess_listed(&mut self, namespace: &Arc<str>, workloads: &Workloads) -> Result<(), StateError> {
        let mut tenant = match self.tenants.remove(namespace) {
            Some(tenant) => tenant,
            None => Tenant::new(ReloadState::load(&self.cluster, namespace).await?),
        };
        let opted_in = workloads.opted_in(namespace, self.settings.reloader_annotation);
        let assessed = tenant
            .assess(&self.cluster, &self.config_maps, namespace, opted_in, self.settings.debounce)
            .await;
        if assessed.is_err() || !tenant.workloads.is_empty() {
            self.tenants.insert(namespace.clone(), tenant);
        }
        assessed
    }

    /// One turn of each namespace, as far as the limit allows. Says whether a namespace has failed.
    async fn restart_those_due(&mut self, workloads: &Workloads, cx: &mut Context) -> bool {
        let (now, second) = (Instant::now(), Timestamp::now().as_second());
        let rollouts: Vec<_> = self.tenants.values().flat_map(|tenant| tenant.rollouts(second)).collect();
        let mut rolling = rollouts.len();
        let (mut next, mut taken) = (Vec::new(), BTreeMap::<_, usize>::new());
        let mut places: BTreeMap<_, _> = self
            .sound()
            .map(|(namespace, tenant)| (namespace.clone(), tenant.rollouts(second).count()))
            .collect();
        // A namespace that has fewer rollouts goes first, and within one the oldest change.
        let mut queue = BTreeSet::new();
        for (namespace, tenant) in self.sound() {
            let own: BTreeSet<_> = (tenant.workloads.iter().enumerate())
                .filter_map(|(index, workload)| Some((tenant.pending.get(workload.uid())?.due, index)))
                .collect();
            let ranks = places.get(namespace).copied().unwrap_or_default()..;
            queue.extend(ranks.zip(own).map(|(rank, (due, index))| (rank, due, namespace.clone(), index)));
        }
        for (_, due, namespace, index) in queue {
            let Some(tenant) = self.tenants.get(&namespace) else { continue };
            let Some(workload) = tenant.workloads.get(index).cloned() else { continue };
            // One that is rolling on our account already has its place.
            let has_place = workload.pods.rolling
                && tenant.state.entries.get(workload.uid()).is_some_and(|entry| second < entry.counts_until);
            let needs_place = workload.pods.disruptable && !has_place;
            let own = places.entry(namespace.clone()).or_default();
            if now < due {
                next.push(due - now);
            } else if needs_place && !has_room(self.settings.max_rollouts, rolling, *own) {
                next.extend(rollouts.iter().map(|until| Duration::from_secs(until.abs_diff(second))).min());
            } else if taken.get(&namespace) == Some(&PER_TURN) {
                next.push(Duration::ZERO);
            } else {
                *taken.entry(namespace.clone()).or_default() += 1;
                match self.restart(&namespace, &workload, has_place, workloads, cx).await {
                    Some(delay) => next.push(delay),
                    None if needs_place => (rolling, *own) = (rolling + 1, *own + 1),
                    None => {}
                }
            }
        }
        // Assessing again saves the state, and shows the new rollouts as in progress.
        let mut failed = false;
        for namespace in taken.into_keys() {
            if let Err(error) = self.assess(&namespace, workloads).await {
                self.failed.insert(namespace, error.to_string());
                failed = true;
            }
        }
        for (_, tenant) in self.tenants.iter().filter(|(namespace, _)| !self.failed.contains_key(*namespace))
        {
            let overdue_in = tenant.overdue_at().map(|at| at.saturating_sub(second).try_into().unwrap_or(0));
            next.extend(tenant.has_more.then_some(0).or(overdue_in).map(Duration::from_secs));
        }
        match next.into_iter().min() {
            Some(delay) => cx.wake_after("restart", delay),
            None => cx.cancel_timer("restart"),
        }
        failed
    }

    /// The namespaces whose pending restarts are up to date.
    fn sound(&self) -> impl Iterator<Item = (&Arc<str>, &Tenant)> {
        self.tenants.iter().filter(|(namespace, tenant)| {
            !self.failed.contains_key(*namespace)
                && !tenant.has_more
                && !self.out_of_date.contains(*namespace)
        })
    }

    /// If the workload's stamp is refused, gives the time until the next try.
    async fn restart(
        &mut self,
        namespace: &str,
        workload: &Workload,
        has_place: bool,
        workloads: &Workloads,
        cx: &mut Context,
    ) -> Option<Duration> {
        let tenant = self.tenants.get_mut(namespace)?;
        let pending = tenant.pending.get_mut(workload.uid())?;
        let (restart, events, about) = (&pending.restart, &self.cluster.events, workload.reference.clone());
        let causes = &restart.causes;
        let timeout = i64::try_from(self.settings.rollout_timeout.as_secs()).unwrap_or(i64::MAX);
        let deadline = Timestamp::now().as_second().saturating_add(timeout);
        let (notice, rollout) = progress::begin(workload, &restart.stamp, causes, deadline);
        if workload.stamp.as_ref() != Some(&restart.stamp) {
            if let Err(error) = workloads.stamp(&self.cluster.client, workload, &restart.stamp).await {
                // An admission policy may refuse this one workload for good.
                let note = format!("cannot restart for the change of {causes}: {error}");
                if !pending.retry.is_failing() {
                    events.publish(about, EventType::Warning, reasons::API_ERROR, &note).await;
                }
                record_sync("Reload", reasons::API_ERROR, cx.busy_for());
                let delay = pending.retry.next_delay();
                pending.due = Instant::now() + delay;
                return Some(delay);
            }
            record_sync("Reload", reasons::RELOADED, cx.busy_for());
            tracing::info!("{namespace}/{}: {}", about.name.as_deref().unwrap_or_default(), notice.note);
            events.publish(about, notice.type_, notice.reason, &notice.note).await;
        }
        let mut entry = restart.entry.clone();
        // A place is not renewed, or a stuck rollout whose Secret keeps changing would hold it for good.
        let until = if has_place { entry.counts_until } else { deadline };
        entry.counts_until = if workload.pods.disruptable { until } else { 0 };
        entry.rollout = rollout;
        tenant.pending.remove(workload.uid());
        tenant.state.entries.insert(workload.uid().to_owned(), entry);
        None
    }
}
