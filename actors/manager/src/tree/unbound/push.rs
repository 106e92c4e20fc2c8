//! An HSMPushSecret whose HSMDevice does not exist, or is not clear.

use hsm_crds::{HSMPushSecret, HSMPushSecretStatus};
use hsm_supervisor::Context;

use crate::kube::Cache;
use crate::shared::Cluster;
use crate::shared::driver::{Inputs, Kind, Pass};
use crate::shared::problem::{Failure, Problem, Verdict};
use crate::tree::pool::push;

pub struct UnboundPush(Cluster);

impl UnboundPush {
    pub fn new(cluster: &Cluster) -> Self {
        Self(cluster.clone())
    }
}

fn is_overdue(resource: &HSMPushSecret) -> bool {
    resource.metadata.deletion_timestamp.is_some() && push::time_left(resource).is_zero()
}

impl Kind for UnboundPush {
    type Resource = HSMPushSecret;
    type Observed = Problem;

    fn cache(cluster: &Cluster) -> &Cache<HSMPushSecret> {
        &cluster.caches.pushes
    }

    fn observe(
        &mut self,
        resource: &HSMPushSecret,
        inputs: &mut Inputs,
        cx: &mut Context,
    ) -> Result<Problem, &'static str> {
        let is_overdue = is_overdue(resource);
        inputs.note(is_overdue);
        if resource.metadata.deletion_timestamp.is_some() && !is_overdue {
            cx.wake_after("give up", push::time_left(resource));
        }
        super::observe_binding(&self.0, resource.spec.device(), inputs)
    }

    async fn apply(
        &mut self,
        resource: &HSMPushSecret,
        problem: &Problem,
        _: &mut HSMPushSecretStatus,
        pass: &mut Pass<'_>,
    ) -> Result<Verdict, Failure> {
        if is_overdue(resource) {
            push::give_up(&self.0, resource, problem).await?;
            pass.keeps_status = true;
        }
        Err(problem.clone().into())
    }

    /// It has written nothing here, so it gets no finalizer that it lacks.
    fn finalizer(resource: &HSMPushSecret) -> Option<(&'static str, bool)> {
        let (name, wanted) = push::finalizer(resource);
        Some((name, wanted && resource.metadata.finalizers.iter().flatten().any(|held| held == name)))
    }
}
