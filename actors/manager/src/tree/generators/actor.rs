//! The actor of one ClusterGenerator. Pushes use the generator; this only says whether they can.

use hsm_crds::{ClusterGenerator, ClusterGeneratorStatus, reasons};
use hsm_supervisor::Context;

use crate::kube::Cache;
use crate::shared::driver::{Inputs, Kind, Pass};
use crate::shared::problem::{Failure, Problem, Verdict};
use crate::shared::{Cluster, generator};

pub struct Generator;

impl Kind for Generator {
    type Resource = ClusterGenerator;
    type Observed = ();

    fn cache(cluster: &Cluster) -> &Cache<ClusterGenerator> {
        &cluster.caches.generators
    }

    fn observe(&mut self, _: &ClusterGenerator, _: &mut Inputs, _: &mut Context) -> Result<(), &'static str> {
        Ok(())
    }

    async fn apply(
        &mut self,
        resource: &ClusterGenerator,
        _: &(),
        _: &mut ClusterGeneratorStatus,
        _: &mut Pass<'_>,
    ) -> Result<Verdict, Failure> {
        generator::settings(resource).map_err(|why| Problem::new(reasons::INVALID_SPEC, why))?;
        Ok(Verdict::ready(reasons::READY, ""))
    }
}
