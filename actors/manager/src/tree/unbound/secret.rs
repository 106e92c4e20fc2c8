//! An HSMSecret whose HSMDevice does not exist, or is not clear.

use std::time::Duration;

use hsm_crds::{HSMSecret, HSMSecretStatus};
use hsm_supervisor::Context;

use crate::kube::Cache;
use crate::shared::Cluster;
use crate::shared::driver::{Inputs, Kind, Pass};
use crate::shared::problem::{Failure, Problem, Verdict};
use crate::tree::pool::secret::{SecretSync, summarize};

pub struct UnboundSecret(Cluster);

impl UnboundSecret {
    pub fn new(cluster: &Cluster) -> Self {
        Self(cluster.clone())
    }
}

impl Kind for UnboundSecret {
    type Resource = HSMSecret;
    type Observed = Problem;

    fn cache(cluster: &Cluster) -> &Cache<HSMSecret> {
        &cluster.caches.hsm_secrets
    }

    fn observe(
        &mut self,
        resource: &HSMSecret,
        inputs: &mut Inputs,
        _: &mut Context,
    ) -> Result<Problem, &'static str> {
        super::observe_binding(&self.0, resource.spec.device(), inputs)
    }

    async fn apply(
        &mut self,
        _: &HSMSecret,
        problem: &Problem,
        _: &mut HSMSecretStatus,
        _: &mut Pass<'_>,
    ) -> Result<Verdict, Failure> {
        Err(problem.clone().into())
    }

    fn describe(&self, resource: &HSMSecret, _: &Problem, status: &mut HSMSecretStatus) -> Duration {
        status.device_sync_status.clear();
        status.primary_device = None;
        status.hsm_checksum = None;
        summarize(status, resource);
        Duration::ZERO
    }

    fn finalizer(resource: &HSMSecret) -> Option<(&'static str, bool)> {
        SecretSync::finalizer(resource)
    }
}
