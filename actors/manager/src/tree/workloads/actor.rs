//! Watches the workloads once this manager leads, and removes agents that no token accounts for.

use std::{collections::HashMap, convert::Infallible, sync::Arc, time::Duration};

use hsm_crds::{DEFAULT_GRACE_PERIOD, names::labels};
use hsm_supervisor::{Child, Context, Outcome, Published, Waker, Worker};
use k8s_openapi::api::apps::v1::Deployment;
use kube::ResourceExt;
use tokio::time::Instant;

use super::{Workloads, observed, write};
use crate::{
    shared::{Cluster, PoolObjects},
    tree::{lease::Leadership, watch::watch},
};

/// Pools do not announce a token that they forget. A look costs no request.
const LOOK_INTERVAL: Duration = Duration::from_secs(30);

/// `is_unused` says of an HSMDevice and a serial whether that pool is sure that it has no such token.
/// `root` is woken until it has made the manager `active`.
pub fn workloads(
    workloads: Arc<Workloads>,
    cluster: Cluster,
    leadership: Leadership,
    active: Arc<Published<bool>>,
    root: Waker,
    is_unused: IsUnused,
) -> Child<Infallible> {
    Child::new("workloads", move || Sweeper {
        workloads: workloads.clone(),
        cluster: cluster.clone(),
        leadership: leadership.clone(),
        active: active.clone(),
        root: root.clone(),
        is_unused: is_unused.clone(),
        stray_since: HashMap::new(),
    })
}

type IsUnused = Arc<dyn Fn(&str, &str) -> bool + Send + Sync>;

struct Sweeper {
    workloads: Arc<Workloads>,
    cluster: Cluster,
    leadership: Leadership,
    active: Arc<Published<bool>>,
    root: Waker,
    is_unused: IsUnused,
    /// By the Deployment's uid.
    stray_since: HashMap<Option<String>, Instant>,
}

impl Worker for Sweeper {
    type Message = Infallible;

    async fn start(&mut self, cx: &mut Context) -> Outcome {
        cx.keep([
            self.leadership.subscribe(cx.waker()),
            self.workloads.daemon_sets.subscribe_all(cx.waker()),
            self.workloads.deployments.subscribe_all(cx.waker()),
            self.workloads.pods.subscribe_all(cx.waker()),
            self.active.subscribe(cx.waker()),
        ]);
        Ok(())
    }

    async fn wake(&mut self, cx: &mut Context) -> Outcome {
        let (workloads, cluster) = (&self.workloads, &self.cluster);
        if !self.leadership.is_leader() {
            cx.report().healthy("Standby");
            return Ok(());
        }
        // Workloads are watched whatever their labels, so that one whose labels were edited can be repaired.
        cx.spawn(watch(&workloads.daemon_sets, cluster.at_home())).await;
        cx.spawn(watch(&workloads.deployments, cluster.at_home())).await;
        cx.spawn(watch(&workloads.pods, cluster.at_home().labelled(labels::DEVICE))).await;
        if self.active.get() {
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
        let mut grace = DEFAULT_GRACE_PERIOD;
        if let Some(device) = device.filter(|device| self.cluster.device(device).is_some()) {
            // A pool retires the Go operator's agents itself.
            if !(self.is_unused)(device, &at.as_ref()?.serial) {
                return None;
            }
            grace = PoolObjects { name: device.as_str().into(), cluster: self.cluster.clone() }.grace();
        }
        Some(self.workloads.absence_timeout.unwrap_or(grace.saturating_mul(2)))
    }

    /// Says when to look again.
    async fn sweep(&mut self, cx: &Context) -> Duration {
        let (before, mut pause, mut problem) = (std::mem::take(&mut self.stray_since), LOOK_INTERVAL, None);
        for (key, agent) in self.workloads.deployments.matching(observed::is_agent) {
            let Some(timeout) = self.timeout(&agent) else { continue };
            let since = before.get(&agent.uid()).copied().unwrap_or_else(Instant::now);
            self.stray_since.insert(agent.uid(), since);
            if let Some(left) = timeout.checked_sub(since.elapsed()) {
                pause = pause.min(left);
            } else if let Err(error) =
                write::delete::<Deployment>(&self.cluster, &key.name, agent.uid()).await
            {
                problem = Some(format!("cannot remove the agent {}: {error}", key.name));
            }
        }
        match problem {
            Some(problem) => cx.report().troubled("Watching", problem),
            None => cx.report().healthy("Watching"),
        }
        pause
    }
}
