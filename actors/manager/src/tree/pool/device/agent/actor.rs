//! One token's agent, as a Deployment.

use std::{
    convert::Infallible,
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use hsm_supervisor::{Child, Context, Outcome, Retry, Worker};
use jiff::Timestamp;
use k8s_openapi::api::{apps::v1::Deployment, core::v1::Pod};
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams, PostParams},
};
use serde::de::IgnoredAny;
use serde_json::json;

use super::{
    Control, local,
    plan::{self, Action, Observed, Outlook, Plan, ROUTINE_WAIT},
};
use crate::{
    kube::{ApiError, request},
    shared::PoolObjects,
    tree::{
        pool::discovery::Reach,
        workloads::{GATE, Platform, Workloads, write},
    },
};

/// After a kubelet has rejected a pod, how long only the scheduler places the next ones.
const NO_BINDING_FOR: Duration = Duration::from_secs(300);

pub fn agent(platform: &Platform, pool: PoolObjects, control: Arc<Control>) -> Child<Infallible> {
    let workloads = match platform.clone() {
        Platform::Pods(workloads) => workloads,
        Platform::Processes(local) => return local::agent(local, pool, control),
    };
    let make = move || DeployedAgent {
        workloads: workloads.clone(),
        pool: pool.clone(),
        control: control.clone(),
        dialled: None,
        rejected_at: None,
        retry: Retry::default(),
    };
    Child::new("agent", make).budget(None)
}

struct DeployedAgent {
    workloads: Arc<Workloads>,
    pool: PoolObjects,
    control: Arc<Control>,
    /// The uid and address of the pod that the published channel leads to.
    dialled: Option<(String, SocketAddr)>,
    rejected_at: Option<Instant>,
    retry: Retry,
}

impl Worker for DeployedAgent {
    type Message = Infallible;

    async fn start(&mut self, cx: &mut Context) -> Outcome {
        cx.keep([
            self.control.wanted.subscribe(cx.waker()),
            self.pool.subscribe_device(cx.waker()),
            self.workloads.deployments.subscribe_all(cx.waker()),
            self.workloads.pods.subscribe_all(cx.waker()),
            self.workloads.offers.subscribe(cx.waker()),
        ]);
        Ok(())
    }

    async fn wake(&mut self, cx: &mut Context) -> Outcome {
        let Some(device) = self.pool.live_device() else {
            return Ok(());
        };
        let deployments: Vec<_> =
            self.workloads.deployments.list().into_iter().map(|(_, agent)| agent).collect();
        let Plan { actions, mut outlook } = plan::plan(&Observed {
            manifests: &self.workloads.manifests,
            device: &device,
            serial: &self.control.serial,
            wanted: &self.control.wanted.get(),
            deployments: &deployments,
            pods: &self.workloads.pods_of(&self.pool.name),
            offers: &self.workloads.offers.read(|all| all.get(&self.pool.name).cloned().unwrap_or_default()),
            rejected: self.rejected_at.is_some_and(|at| at.elapsed() < NO_BINDING_FOR),
            now: Timestamp::now(),
        })?;
        if actions.iter().any(|action| matches!(action, Action::DeletePod(_))) {
            self.rejected_at = Some(Instant::now());
        }
        let mut problem = None;
        match self.perform(actions).await {
            Ok(()) => self.retry.succeeded(cx),
            Err(error) => {
                self.retry.failed(cx);
                // After a conflict, the watch brings the newer state.
                problem = (!error.is_conflict()).then(|| format!("cannot place its agent: {error}"));
            }
        }
        match (&outlook, &problem) {
            (Outlook::At { .. }, Some(problem)) => cx.report().troubled("Running", problem),
            (Outlook::At { .. }, None) => cx.report().healthy("Running"),
            (_, Some(problem)) | (Outlook::Failing(problem), _) => {
                cx.report().troubled("Failing", problem);
                outlook = Outlook::Failing(problem.clone());
            }
            (Outlook::NoAgent, None) => cx.report().healthy("NotRunning"),
            (Outlook::Starting, None) => {
                cx.report().healthy("Starting");
                cx.wake_after("patience", ROUTINE_WAIT / 3);
            }
        }
        self.announce(outlook)
    }
}

impl DeployedAgent {
    async fn perform(&self, actions: Vec<Action>) -> Result<(), ApiError> {
        let cluster = &self.pool.cluster;
        let pods = Api::<Pod>::namespaced(cluster.client.clone(), &cluster.settings.namespace);
        for action in actions {
            match action {
                Action::Put { existing, desired } => {
                    write::put(cluster, &self.workloads.deployments, existing.as_deref(), &desired).await?;
                }
                Action::Delete(agent) => {
                    write::delete::<Deployment>(cluster, &agent.name_any(), agent.uid()).await?
                }
                Action::DeletePod(pod) => {
                    write::delete::<Pod>(cluster, &pod.name, Some(pod.uid.clone())).await?
                }
                Action::Bind(pod) => {
                    let binding = json!({
                        "apiVersion": "v1",
                        "kind": "Binding",
                        "metadata": {"name": pod.name, "uid": pod.uid},
                        "target": {"kind": "Node", "name": pod.node},
                    });
                    let parameters = PostParams::default();
                    let bind =
                        pods.create_subresource::<_, IgnoredAny>("binding", &pod.name, &parameters, &binding);
                    // If this fails, the scheduler gets there in its own time.
                    if let Err(error) = request(bind).await {
                        tracing::debug!("did not bind the pod {}: {error}", pod.name);
                    }
                }
                Action::LiftGate(pod) => {
                    let patch = Patch::Strategic(
                        json!({"spec": {"schedulingGates": [{"name": GATE, "$patch": "delete"}]}}),
                    );
                    match request(pods.patch(&pod.name, &PatchParams::default(), &patch)).await {
                        Ok(lifted) => self.workloads.pods.record(lifted),
                        Err(error) if error.is_not_found() => {}
                        Err(error) => return Err(error),
                    }
                }
            }
        }
        Ok(())
    }

    fn announce(&mut self, outlook: Outlook) -> Outcome {
        let before = self.dialled.take();
        match outlook {
            Outlook::NoAgent | Outlook::Starting => self.control.reach.set(Reach::NotYet),
            Outlook::Failing(why) => self.control.reach.set(Reach::Failing(why)),
            Outlook::At { uid, address } => {
                self.dialled = Some((uid, address));
                if self.dialled != before {
                    let channel = self.workloads.certificates.dialer().channel(address)?;
                    self.control.reach.set(Reach::At(Arc::new(channel)));
                }
            }
        }
        Ok(())
    }
}
