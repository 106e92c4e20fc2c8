//! Watches the workloads once this replica leads, and removes agents that no token accounts for.

use std::{collections::HashMap, convert::Infallible, sync::Arc, time::Duration};

use hsm_crds::{DEFAULT_GRACE_PERIOD, names::labels};
use hsm_supervisor::{Child, Context, Outcome, Waker, Worker};
use k8s_openapi::api::apps::v1::Deployment;
use kube::ResourceExt;
use tokio::time::Instant;

use super::{Shared, observed, write};
use crate::{
    kube::RETRY,
    tree::{Manager, watch::watch},
};
use hsm_supervisor::Subscription;

/// Pools do not announce a token that they forget. A look costs no request.
const LOOK_INTERVAL: Duration = Duration::from_secs(30);

pub fn sweeper(cluster: &Arc<Shared>, manager: &Manager, root: Waker) -> Child<Infallible> {
    let (cluster, manager) = (cluster.clone(), manager.clone());
    Child::new("workloads", move || Sweeper {
        cluster: cluster.clone(),
        manager: manager.clone(),
        root: root.clone(),
        stray_since: HashMap::new(),
        _inputs: Vec::new(),
    })
}

struct Sweeper {
    cluster: Arc<Shared>,
    manager: Manager,
    root: Waker,
    /// By the Deployment's uid.
    stray_since: HashMap<Option<String>, Instant>,
    _inputs: Vec<Subscription>,
}

impl Worker for Sweeper {
    type Message = Infallible;

    async fn start(&mut self, cx: &mut Context) -> Outcome {
        self._inputs = vec![
            self.cluster.settings.leadership.subscribe(cx.waker()),
            self.cluster.daemon_sets.subscribe_all(cx.waker()),
            self.cluster.deployments.subscribe_all(cx.waker()),
            self.cluster.pods.subscribe_all(cx.waker()),
            self.manager.active.subscribe(cx.waker()),
        ];
        Ok(())
    }

    async fn wake(&mut self, cx: &mut Context) -> Outcome {
        let (cluster, manager) = (&self.cluster, &self.manager);
        if !cluster.settings.leadership.is_leader() {
            cx.report().healthy("Standby");
            return Ok(());
        }
        // Workloads are watched whatever their labels, so that one whose labels were edited can be repaired.
        cx.spawn(watch(&cluster.daemon_sets, manager.at_home())).await;
        cx.spawn(watch(&cluster.deployments, manager.at_home())).await;
        cx.spawn(watch(&cluster.pods, manager.at_home().labelled(labels::DEVICE))).await;
        if manager.active.get() {
            let pause = self.sweep(cx).await;
            cx.wake_after("sweep", pause);
        } else {
            cx.report().healthy("Listing");
            self.root.wake();
        }
        Ok(())
    }
}

impl Sweeper {
    /// How long a stray agent is left, or none if it is not one.
    fn timeout(&self, agent: &Deployment) -> Option<Duration> {
        let at = observed::placement(agent);
        let device = at.as_ref().map(|at| &at.device).or(agent.labels().get(labels::DEVICE));
        let mut grace = None;
        if let Some(device) = device.filter(|device| self.manager.device(device).is_some()) {
            // A pool that is not running cannot say, and one that is retires the Go operator's agents itself.
            let (pool, serial) = (self.manager.pool(device)?, &at.as_ref()?.serial);
            if pool.tokens.read(|tokens| tokens.contains_key(serial.as_str()))
                || !pool.survey.read(|survey| survey.complete)
            {
                return None;
            }
            grace = pool.resource().and_then(|pool| pool.spec.grace().ok());
        }
        Some(
            self.cluster
                .settings
                .absence_timeout
                .unwrap_or(grace.unwrap_or(DEFAULT_GRACE_PERIOD).saturating_mul(2)),
        )
    }

    /// Says when to look again.
    async fn sweep(&mut self, cx: &Context) -> Duration {
        let (before, mut pause, mut problem) = (std::mem::take(&mut self.stray_since), LOOK_INTERVAL, None);
        for (key, agent) in self.cluster.deployments.list() {
            let Some(timeout) = observed::is_agent(&agent).then(|| self.timeout(&agent)).flatten() else {
                continue;
            };
            let since = before.get(&agent.uid()).copied().unwrap_or_else(Instant::now);
            self.stray_since.insert(agent.uid(), since);
            if let Some(left) = timeout.checked_sub(since.elapsed()) {
                pause = pause.min(left);
            } else if let Err(error) =
                write::delete::<Deployment>(&self.manager, &key.name, agent.uid()).await
            {
                (pause, problem) = (
                    pause.min(RETRY.longest),
                    Some(format!("cannot remove the agent {}: {error}", key.name)),
                );
            }
        }
        match problem {
            Some(problem) => cx.report().troubled("Watching", problem),
            None => cx.report().healthy("Watching"),
        }
        pause
    }
}
