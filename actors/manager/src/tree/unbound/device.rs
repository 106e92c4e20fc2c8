//! An HSMDevice outside the operator's namespace.

use hsm_crds::{HSMDevice, HSMDeviceStatus, reasons};
use hsm_supervisor::Context;

use crate::kube::Cache;
use crate::shared::Cluster;
use crate::shared::driver::{Inputs, Kind, Pass, Status};
use crate::shared::problem::{Failure, Problem, Verdict};

pub struct Misplaced(Cluster);

impl Misplaced {
    pub fn new(cluster: &Cluster) -> Self {
        Self(cluster.clone())
    }

    /// One that has a status of this generation may be another instance's, which is not to be argued with.
    pub fn is_for(device: &HSMDevice, cluster: &Cluster) -> bool {
        let is_unanswered = device.status.as_ref().and_then(Status::ready).is_none_or(|ready| {
            ready.reason == reasons::WRONG_NAMESPACE
                && ready.observed_generation != device.metadata.generation
        });
        is_unanswered && device.metadata.namespace.as_ref() != Some(&cluster.settings.namespace)
    }
}

impl Kind for Misplaced {
    type Resource = HSMDevice;
    type Observed = ();

    fn cache(cluster: &Cluster) -> &Cache<HSMDevice> {
        &cluster.caches.devices
    }

    fn observe(&mut self, device: &HSMDevice, _: &mut Inputs, _: &mut Context) -> Result<(), &'static str> {
        Self::is_for(device, &self.0).then_some(()).ok_or("Answered")
    }

    async fn apply(
        &mut self,
        _: &HSMDevice,
        _: &(),
        _: &mut HSMDeviceStatus,
        _: &mut Pass<'_>,
    ) -> Result<Verdict, Failure> {
        let home = &self.0.settings.namespace;
        let message =
            format!("HSMDevices are honoured only in the operator's namespace; move this one to {home}");
        Err(Problem::new(reasons::WRONG_NAMESPACE, message).into())
    }
}
