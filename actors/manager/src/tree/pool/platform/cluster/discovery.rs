//! One pool's discovery: its DaemonSet, the reports of its pods, and the retirement of the Go operator's agents.

use std::{
    collections::{BTreeMap, BTreeSet, btree_map::Entry},
    convert::Infallible,
    net::SocketAddr,
    sync::Arc,
    time::Duration,
};

use hsm_crds::{HSMDevice, names::labels};
use hsm_supervisor::{Child, Context, Failure, Outcome, Worker};
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use kube::ResourceExt;
use tokio::time::Instant;

use super::{
    Offers, Shared,
    observed::{self, PodView},
    reports::{Heard, Reports},
    workloads::{DISCOVERY, daemon_set_name, label_value},
    write,
};
use crate::{
    kube::RETRY,
    tree::pool::{
        Pool,
        platform::{NodeSurvey, Reach, Survey},
    },
};
use hsm_store::Serial;
use hsm_supervisor::Subscription;

/// After a start or during a rollout, how long a node has to report before its tokens count as missing.
const PATIENCE: Duration = Duration::from_secs(25);

pub fn discovery(cluster: &Arc<Shared>, pool: &Pool) -> Child<Infallible> {
    let (cluster, pool) = (cluster.clone(), pool.clone());
    Child::new("discovery", move || Discovery {
        cluster: cluster.clone(),
        pool: pool.clone(),
        streams: BTreeMap::new(),
        live_pods: BTreeSet::new(),
        overdue_at: Instant::now() + PATIENCE,
        failures: 0,
        _inputs: Vec::new(),
    })
}

struct Discovery {
    cluster: Arc<Shared>,
    pool: Pool,
    /// By the pod's uid and address.
    streams: BTreeMap<(String, SocketAddr), Reports>,
    live_pods: BTreeSet<String>,
    overdue_at: Instant,
    failures: usize,
    _inputs: Vec<Subscription>,
}

impl Worker for Discovery {
    type Message = Infallible;

    async fn start(&mut self, cx: &mut Context) -> Outcome {
        self._inputs = vec![
            self.pool.subscribe_device(cx.waker()),
            self.cluster.daemon_sets.subscribe_all(cx.waker()),
            self.cluster.deployments.subscribe_all(cx.waker()),
            self.cluster.pods.subscribe_all(cx.waker()),
        ];
        Ok(())
    }

    async fn wake(&mut self, cx: &mut Context) -> Outcome {
        let Some(device) = self.pool.device().filter(|device| device.metadata.deletion_timestamp.is_none())
        else {
            return Ok(());
        };
        let desired = self.cluster.settings.workloads.daemon_set(&device)?;
        let problem = self.reconcile(&device, &desired, cx).await.err().map(|error| error.to_string());
        if problem.is_some() {
            cx.wake_after("retry", RETRY.delay(self.failures));
        }
        self.failures = if problem.is_some() { self.failures + 1 } else { 0 };

        let mut pods = self.cluster.pods_of(&self.pool.name);
        pods.retain(|pod| pod.component == DISCOVERY && !pod.finished);
        self.follow(&pods, cx)?;
        self.publish(&desired, &pods, problem, cx);
        Ok(())
    }
}

impl Discovery {
    fn daemon_set(&self) -> Option<Arc<DaemonSet>> {
        self.cluster.daemon_sets.get(&self.pool.manager.home_key(&daemon_set_name(&self.pool.name)))
    }

    /// The Go operator's agents for this device, each with its serial if it says.
    fn inherited_agents(&self) -> Vec<(Arc<Deployment>, Option<Serial>)> {
        let device = label_value(&self.pool.name);
        let all = self.cluster.deployments.list().into_iter().map(|(_, deployment)| deployment);
        all.filter(|agent| observed::is_agent(agent) && observed::placement(agent).is_none())
            .filter(|agent| agent.labels().get(labels::DEVICE) == Some(&device))
            .map(|agent| {
                let serial = agent.labels().get(labels::SERIAL_NUMBER).filter(|serial| !serial.is_empty());
                (agent.clone(), serial.map(|serial| serial.as_str().into()))
            })
            .collect()
    }

    async fn reconcile(
        &mut self,
        device: &HSMDevice,
        desired: &DaemonSet,
        cx: &mut Context,
    ) -> Result<(), Failure> {
        let manager = &self.pool.manager;
        for (agent, serial) in self.inherited_agents() {
            // Until then, that Deployment is the only proof that the token was trusted.
            if serial.is_none_or(|serial| self.pool.has_saved_admission(&serial)) {
                write::delete::<Deployment>(manager, &agent.name_any(), agent.uid()).await?;
            } else {
                cx.wake_after("admission", RETRY.first);
            }
        }
        let (name, existing) = (desired.name_any(), self.daemon_set());
        let selector = |set: &DaemonSet| set.spec.as_ref().map(|spec| spec.selector.clone());
        if let Some(existing) = existing.as_deref() {
            let labelled =
                desired.labels().iter().all(|(label, value)| existing.labels().get(label) == Some(value));
            if !labelled
                && !existing
                    .owner_references()
                    .iter()
                    .any(|owner| Some(&owner.uid) == device.metadata.uid.as_ref())
            {
                return Err(
                    format!("the DaemonSet {name} is not ours: delete it, or rename the HSMDevice").into()
                );
            } else if selector(existing) != selector(desired) {
                return Ok(write::delete::<DaemonSet>(manager, &name, existing.uid()).await?);
            } else if write::is_current(existing, desired) || existing.metadata.deletion_timestamp.is_some() {
                return Ok(());
            }
        }
        match write::put(manager, &self.cluster.daemon_sets, existing.as_deref(), desired).await {
            Ok(()) => self.overdue_at = Instant::now() + PATIENCE,
            // The watch is about to bring the newer one.
            Err(error) if error.is_conflict() => cx.wake_after("retry", RETRY.first),
            Err(error) => return Err(format!("cannot write the DaemonSet {name}: {error}").into()),
        }
        Ok(())
    }

    fn follow(&mut self, pods: &[Arc<PodView>], cx: &Context) -> Outcome {
        let live: BTreeSet<_> = pods.iter().filter(|pod| pod.is_live()).map(|pod| pod.uid.clone()).collect();
        // A pod that is replaced in an orderly way has not lost its tokens.
        if !self.live_pods.is_subset(&live) {
            self.overdue_at = Instant::now() + PATIENCE;
        }
        self.live_pods = live;

        let wanted: BTreeSet<_> =
            pods.iter().filter_map(|pod| Some((pod.uid.clone(), pod.address?))).collect();
        self.streams.retain(|key, _| wanted.contains(key));
        let settings = &self.cluster.settings;
        for key in wanted {
            if let Entry::Vacant(place) = self.streams.entry(key) {
                let channel = settings.certificates.dialer().channel(place.key().1)?;
                place.insert(Reports::follow(channel, settings.workloads.scan_interval, cx));
            }
        }
        Ok(())
    }

    fn publish(&self, desired: &DaemonSet, pods: &[Arc<PodView>], problem: Option<String>, cx: &mut Context) {
        let revision = desired.spec.as_ref().and_then(|spec| observed::revision(&spec.template));
        let (mut nodes, mut offers) = (BTreeMap::new(), Offers::new());
        let mut pods = pods.to_vec();
        // Of two pods on a node, the newer counts.
        pods.sort_by_key(|pod| (pod.is_live(), pod.created));
        for pod in pods {
            let stream = pod.address.and_then(|address| self.streams.get(&(pod.uid.clone(), address)));
            let mut node =
                NodeSurvey { node: pod.node.clone(), pod: pod.name.clone(), ..NodeSurvey::default() };
            match stream.map(|stream| stream.heard.get()).unwrap_or_default() {
                Heard::NotYet => node.error = pod.failure.clone().or(pod.unschedulable.clone()),
                Heard::Silence(why) => {
                    node.error = pod.is_live().then(|| format!("discovery does not answer: {why}"))
                }
                Heard::Report { report, offered } => {
                    node.report = Some(report);
                    node.reach = stream.map_or(Reach::NotYet, |stream| Reach::At(stream.channel.clone()));
                    if pod.is_live() && pod.revision.as_ref() == revision {
                        offers.insert(pod.node.clone(), offered);
                    }
                }
            }
            nodes.insert(pod.node.clone(), node);
        }

        let existing = self.daemon_set();
        let status =
            existing.as_deref().and_then(|set| Some((set.status.as_ref()?, set.metadata.generation)));
        let counted = status.is_some_and(|(status, generation)| status.observed_generation >= generation);
        let expected =
            status.and_then(|(status, _)| status.desired_number_scheduled.try_into().ok()).unwrap_or(0);
        let reporting = nodes.values().filter(|node| node.report.is_some()).count();
        let wait = self.overdue_at.saturating_duration_since(Instant::now());
        let complete = (counted && reporting >= expected) || wait.is_zero();
        if !complete {
            cx.wake_after("overdue", wait);
        }
        let problem = problem.or_else(|| (complete && nodes.is_empty()).then(|| no_pods(desired, expected)));
        match &problem {
            Some(problem) => cx.report().troubled("Failing", problem),
            None => cx.report().healthy(if complete { "Following" } else { "Waiting" }),
        }

        let inherited = self.inherited_agents().into_iter().filter_map(|(_, serial)| serial).collect();
        self.cluster.offers.update(|all| all.insert(self.pool.name.clone(), offers.clone()) != Some(offers));
        self.pool.survey.set(Survey {
            complete,
            expected,
            nodes: nodes.into_values().collect(),
            inherited,
            problem,
        });
    }
}

fn no_pods(daemon_set: &DaemonSet, expected: usize) -> String {
    let (name, namespace) = (daemon_set.name_any(), daemon_set.namespace().unwrap_or_default());
    match expected {
        0 => format!(
            "no node is eligible for the DaemonSet {name}: check spec.nodeSelector and spec.tolerations"
        ),
        _ => format!(
            "the DaemonSet {name} has no pods: see its Events, and label the namespace {namespace} \
             pod-security.kubernetes.io/enforce=privileged"
        ),
    }
}

impl Drop for Discovery {
    fn drop(&mut self) {
        self.cluster.offers.update(|all| all.remove(&self.pool.name).is_some());
    }
}
