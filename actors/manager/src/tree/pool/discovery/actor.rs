//! Keeps a pool's DaemonSet, and gathers the reports of its pods.

use std::{
    collections::{BTreeMap, BTreeSet, btree_map::Entry},
    convert::Infallible,
    net::SocketAddr,
    sync::Arc,
    time::Duration,
};

use hsm_crds::HSMDevice;
use hsm_store::Serial;
use hsm_supervisor::{Child, Context, Failure, Outcome, Published, Retry, Worker};
use k8s_openapi::api::apps::v1::DaemonSet;
use kube::ResourceExt;
use tokio::time::Instant;

use super::{
    NodeSurvey, Reach, Survey, local,
    plan::{self, Action},
    reports::{Latest, Reports},
};
use crate::{
    shared::PoolObjects,
    tree::workloads::{
        DISCOVERY, Offers, Platform, Workloads, daemon_set_name, go_agents,
        observed::{self, PodView},
        write,
    },
};

const AFTER_CONFLICT: Duration = Duration::from_millis(250);
/// After a start or during a rollout, how long a node has to report before its tokens count as missing.
const REPORT_DEADLINE: Duration = Duration::from_secs(25);

pub fn discovery(
    platform: &Platform,
    pool: PoolObjects,
    survey: Arc<Published<Survey>>,
    saved_members: Arc<Published<BTreeSet<Serial>>>,
) -> Child<Infallible> {
    let workloads = match platform.clone() {
        Platform::Pods(workloads) => workloads,
        Platform::Processes(local) => return local::discovery(local, pool, survey),
    };
    Child::new("discovery", move || Discovery {
        workloads: workloads.clone(),
        pool: pool.clone(),
        survey: survey.clone(),
        saved_members: saved_members.clone(),
        streams: BTreeMap::new(),
        live_pods: BTreeSet::new(),
        overdue_at: Instant::now() + REPORT_DEADLINE,
        retry: Retry::default(),
    })
}

struct Discovery {
    workloads: Arc<Workloads>,
    pool: PoolObjects,
    survey: Arc<Published<Survey>>,
    saved_members: Arc<Published<BTreeSet<Serial>>>,
    /// By the pod's uid and address.
    streams: BTreeMap<(String, SocketAddr), Reports>,
    live_pods: BTreeSet<String>,
    overdue_at: Instant,
    retry: Retry,
}

impl Worker for Discovery {
    type Message = Infallible;

    async fn start(&mut self, cx: &mut Context) -> Outcome {
        cx.keep([
            self.pool.subscribe_device(cx.waker()),
            self.saved_members.subscribe(cx.waker()),
            self.workloads.daemon_sets.subscribe_all(cx.waker()),
            self.workloads.deployments.subscribe_all(cx.waker()),
            self.workloads.pods.subscribe_all(cx.waker()),
        ]);
        Ok(())
    }

    async fn wake(&mut self, cx: &mut Context) -> Outcome {
        let Some(device) = self.pool.live_device() else {
            return Ok(());
        };
        let desired = self.workloads.manifests.daemon_set(&device)?;
        let problem = self.reconcile(&device, &desired, cx).await.err().map(|error| error.to_string());
        if problem.is_some() {
            self.retry.failed(cx);
        } else {
            self.retry.succeeded(cx);
        }

        let mut pods = self.workloads.pods_of(&self.pool.name);
        pods.retain(|pod| pod.component == DISCOVERY && !pod.finished);
        self.follow(&pods, cx)?;
        self.publish(&desired, &pods, problem, cx);
        Ok(())
    }
}

impl Discovery {
    fn daemon_set(&self) -> Option<Arc<DaemonSet>> {
        self.workloads.daemon_sets.get(&self.pool.cluster.home_key(&daemon_set_name(&self.pool.name)))
    }

    async fn reconcile(
        &mut self,
        device: &HSMDevice,
        desired: &DaemonSet,
        cx: &mut Context,
    ) -> Result<(), Failure> {
        let cluster = &self.pool.cluster;
        go_agents::retire(cluster, &self.workloads, &self.pool.name, &self.saved_members.get()).await?;
        let (name, existing) = (desired.name_any(), self.daemon_set());
        match plan::daemon_set(existing.as_deref(), desired, device) {
            Action::Keep => return Ok(()),
            Action::Refuse(why) => return Err(why.into()),
            Action::Delete { uid } => return Ok(write::delete::<DaemonSet>(cluster, &name, uid).await?),
            Action::Put => {}
        }
        match write::put(cluster, &self.workloads.daemon_sets, existing.as_deref(), desired).await {
            Ok(()) => self.overdue_at = Instant::now() + REPORT_DEADLINE,
            // The watch is about to bring the newer one.
            Err(error) if error.is_conflict() => cx.wake_after("conflict", AFTER_CONFLICT),
            Err(error) => return Err(format!("cannot write the DaemonSet {name}: {error}").into()),
        }
        Ok(())
    }

    fn follow(&mut self, pods: &[Arc<PodView>], cx: &Context) -> Outcome {
        let live: BTreeSet<_> = pods.iter().filter(|pod| pod.is_live()).map(|pod| pod.uid.clone()).collect();
        // A pod that is replaced in an orderly way has not lost its tokens.
        if !self.live_pods.is_subset(&live) {
            self.overdue_at = Instant::now() + REPORT_DEADLINE;
        }
        self.live_pods = live;

        let wanted: BTreeSet<_> =
            pods.iter().filter_map(|pod| Some((pod.uid.clone(), pod.address?))).collect();
        self.streams.retain(|key, _| wanted.contains(key));

        for key in wanted {
            if let Entry::Vacant(place) = self.streams.entry(key) {
                let channel = self.workloads.certificates.dialer().channel(place.key().1)?;
                place.insert(Reports::follow(channel, self.workloads.manifests.scan_interval, cx));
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
            match stream.map(|stream| stream.latest.get()).unwrap_or_default() {
                Latest::NotYet => node.error = pod.failure.clone().or(pod.unschedulable.clone()),
                Latest::Failed(why) => {
                    node.error = pod.is_live().then(|| format!("discovery does not answer: {why}"))
                }
                Latest::Report { report, offered } => {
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
        let problem =
            problem.or_else(|| (complete && nodes.is_empty()).then(|| plan::no_pods(desired, expected)));
        match &problem {
            Some(problem) => cx.report().troubled("Failing", problem),
            None => cx.report().healthy(if complete { "Following" } else { "Waiting" }),
        }

        let inherited = go_agents::serials(&self.workloads, &self.pool.name);
        self.workloads
            .offers
            .update(|all| all.insert(self.pool.name.clone(), offers.clone()) != Some(offers));
        self.survey.set(Survey {
            complete,
            expected,
            nodes: nodes.into_values().collect(),
            inherited,
            problem,
        });
    }
}

impl Drop for Discovery {
    fn drop(&mut self) {
        self.workloads.offers.update(|all| all.remove(&self.pool.name).is_some());
    }
}
