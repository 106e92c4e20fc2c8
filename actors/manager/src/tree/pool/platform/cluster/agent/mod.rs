//! One token's agent, as a Deployment.

mod plan;
#[cfg(test)]
mod tests;

use std::{
    convert::Infallible,
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use hsm_supervisor::{Child, Context, Outcome, Worker};
use jiff::Timestamp;
use k8s_openapi::api::{apps::v1::Deployment, core::v1::Pod};
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams, PostParams},
};
use serde::de::IgnoredAny;
use serde_json::json;

use self::plan::{Action, Observed, Outlook, Plan, ROUTINE_WAIT};
use super::{Shared, workloads::GATE, write};
use crate::{
    kube::{ApiError, RETRY, request},
    tree::pool::{
        Pool,
        platform::{Reach, Seat},
    },
};
use hsm_supervisor::Subscription;

/// After a kubelet has rejected a pod, how long only the scheduler places the next ones.
const CAUTION: Duration = Duration::from_secs(300);

pub fn agent(cluster: &Arc<Shared>, pool: &Pool, seat: &Arc<Seat>) -> Child<Infallible> {
    let (cluster, pool, seat) = (cluster.clone(), pool.clone(), seat.clone());
    let make = move || DeployedAgent {
        cluster: cluster.clone(),
        pool: pool.clone(),
        seat: seat.clone(),
        dialled: None,
        rejected_at: None,
        failures: 0,
        _inputs: Vec::new(),
    };
    Child::new("agent", make).budget(None)
}

struct DeployedAgent {
    cluster: Arc<Shared>,
    pool: Pool,
    seat: Arc<Seat>,
    /// The uid and address of the pod that the seat's channel leads to.
    dialled: Option<(String, SocketAddr)>,
    rejected_at: Option<Instant>,
    failures: usize,
    _inputs: Vec<Subscription>,
}

impl Worker for DeployedAgent {
    type Message = Infallible;

    async fn start(&mut self, cx: &mut Context) -> Outcome {
        self._inputs = vec![
            self.seat.wanted.subscribe(cx.waker()),
            self.pool.subscribe_device(cx.waker()),
            self.cluster.deployments.subscribe_all(cx.waker()),
            self.cluster.pods.subscribe_all(cx.waker()),
            self.cluster.offers.subscribe(cx.waker()),
        ];
        Ok(())
    }

    async fn wake(&mut self, cx: &mut Context) -> Outcome {
        let Some(device) = self.pool.device().filter(|device| device.metadata.deletion_timestamp.is_none())
        else {
            return Ok(());
        };
        let deployments: Vec<_> =
            self.cluster.deployments.list().into_iter().map(|(_, agent)| agent).collect();
        let Plan { actions, mut outlook } = plan::plan(&Observed {
            workloads: &self.cluster.settings.workloads,
            device: &device,
            serial: &self.seat.serial,
            wanted: &self.seat.wanted.get(),
            deployments: &deployments,
            pods: &self.cluster.pods_of(&self.pool.name),
            offers: &self.cluster.offers.read(|all| all.get(&self.pool.name).cloned().unwrap_or_default()),
            rejected: self.rejected_at.is_some_and(|at| at.elapsed() < CAUTION),
            now: Timestamp::now(),
        })?;
        if actions.iter().any(|action| matches!(action, Action::DeletePod(_))) {
            self.rejected_at = Some(Instant::now());
        }
        let mut problem = None;
        match self.perform(actions).await {
            Ok(()) => self.failures = 0,
            Err(error) => {
                cx.wake_after("retry", RETRY.delay(self.failures));
                self.failures += 1;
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
        let manager = &self.pool.manager;
        let pods = Api::<Pod>::namespaced(manager.client.clone(), &manager.settings.namespace);
        for action in actions {
            match action {
                Action::Put { existing, desired } => {
                    write::put(manager, &self.cluster.deployments, existing.as_deref(), &desired).await?;
                }
                Action::Delete(agent) => {
                    write::delete::<Deployment>(manager, &agent.name_any(), agent.uid()).await?
                }
                Action::DeletePod(pod) => {
                    write::delete::<Pod>(manager, &pod.name, Some(pod.uid.clone())).await?
                }
                Action::Bind(pod) => {
                    let (metadata, target) = (
                        json!({"name": pod.name, "uid": pod.uid}),
                        json!({"kind": "Node", "name": pod.node}),
                    );
                    let binding = json!({"apiVersion": "v1", "kind": "Binding", "metadata": metadata, "target": target});
                    let parameters = PostParams::default();
                    // If this fails, the scheduler gets there in its own time.
                    if let Err(error) = request(pods.create_subresource::<_, IgnoredAny>(
                        "binding",
                        &pod.name,
                        &parameters,
                        &binding,
                    ))
                    .await
                    {
                        tracing::debug!("did not bind the pod {}: {error}", pod.name);
                    }
                }
                Action::LiftGate(pod) => {
                    let patch = Patch::Strategic(
                        json!({"spec": {"schedulingGates": [{"name": GATE, "$patch": "delete"}]}}),
                    );
                    match request(pods.patch(&pod.name, &PatchParams::default(), &patch)).await {
                        Ok(lifted) => self.cluster.pods.record(lifted),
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
            Outlook::NoAgent | Outlook::Starting => self.seat.reach.set(Reach::NotYet),
            Outlook::Failing(why) => self.seat.reach.set(Reach::Failing(why)),
            Outlook::At { uid, address } => {
                self.dialled = Some((uid, address));
                if self.dialled != before {
                    let channel = self.cluster.settings.certificates.dialer().channel(address)?;
                    self.seat.reach.set(Reach::At(Arc::new(channel)));
                }
            }
        }
        Ok(())
    }
}
