//! The actor of one SecretReplica.

use hsm_crds::names::annotations;
use hsm_crds::{SecretReplica, SecretReplicaStatus, reasons, time};
use hsm_supervisor::Context;
use jiff::Timestamp;
use kube::ResourceExt;

use super::plan::{self, Source, Step};
use super::source::{self, Reader};
use crate::kube::{Cache, Key};
use crate::shared::driver::{Inputs, Kind, Pass};
use crate::shared::ownership::Holder;
use crate::shared::problem::{Failure, Problem, Verdict};
use crate::shared::secret_writer::{Owner, SecretWriter, TargetSecret, Withdrawal, footprint};
use crate::shared::{Cluster, heavy};

pub struct Replica {
    cluster: Cluster,
    source: Reader,
    writer: SecretWriter,
}

impl Replica {
    pub fn new(cluster: &Cluster) -> Self {
        Self { cluster: cluster.clone(), source: Reader::default(), writer: SecretWriter::default() }
    }

    /// The default instance may not know its Deployment's name, so any in its namespace can stand it down.
    fn is_uninstalling(&self) -> bool {
        let settings = &self.cluster.settings;
        self.cluster.caches.own_deployments.list().iter().any(|(key, deployment)| {
            (settings.default_instance || *key.name == settings.instance)
                && deployment
                    .annotations()
                    .get(annotations::UNINSTALLING)
                    .is_some_and(|value| value == "true")
        })
    }
}

impl Kind for Replica {
    type Resource = SecretReplica;
    /// The copy, or why it is not to be written.
    type Observed = Result<Key, Problem>;

    fn cache(cluster: &Cluster) -> &Cache<SecretReplica> {
        &cluster.caches.replicas
    }

    fn observe(
        &mut self,
        resource: &SecretReplica,
        inputs: &mut Inputs,
        cx: &mut Context,
    ) -> Result<Self::Observed, &'static str> {
        let (caches, namespace) = (&self.cluster.caches, resource.namespace().unwrap_or_default());
        let (copy, input) = (
            Key::new(&namespace, resource.target_name()),
            source::local_input(&namespace, &resource.spec.source),
        );
        inputs.watch_all(&caches.own_deployments);
        inputs.get(&caches.secrets, &input);
        self.cluster.observe_secret(&copy, &Holder::of(resource), inputs);
        self.source.observe(inputs);
        inputs.note(caches.secrets.is_listed_in(&input.namespace));
        if !caches.own_deployments.is_listed() {
            return Err("Listing");
        }
        let observed = if self.is_uninstalling() {
            self.source.close(cx);
            Err(Problem::new(
                reasons::UNINSTALLING,
                "the operator is being uninstalled; the copy stays as it is",
            ))
        } else if input == copy {
            Err(Problem::new(
                reasons::INVALID_SPEC,
                "the copy would replace its own source or kubeconfig; set target.name",
            ))
        } else {
            Ok(copy)
        };
        inputs.note(&observed);
        Ok(observed)
    }

    async fn apply(
        &mut self,
        resource: &SecretReplica,
        copy: &Self::Observed,
        status: &mut SecretReplicaStatus,
        pass: &mut Pass<'_>,
    ) -> Result<Verdict, Failure> {
        let (cluster, copy) = (&self.cluster, copy.as_ref().map_err(Problem::clone)?);
        let source = self.source.read(cluster, &copy.namespace, &resource.spec.source, pass.cx).await?;
        if let Source::Present(content) = &source {
            heavy::declare(footprint(&content.data)).await;
        }
        let owner = Owner::of(resource).having_written(status.secret_ref.as_ref());
        let (target, existing) =
            (TargetSecret { cluster, secret: copy, owner: &owner }, cluster.caches.secrets.get(copy));
        let failure = |error| Failure::with_secret(&copy.name, &error);
        match plan::step(resource, &source, existing.as_ref().map(|copy| &copy.metadata)) {
            // So that a restart writes no status.
            Step::Wait => {
                pass.keeps_status = true;
                pass.cx.report().healthy("Connecting");
            }
            Step::Write(desired) => {
                let written = self.writer.write(&target, &desired).await.map_err(failure)?;
                pass.inputs.accept(
                    &cluster.caches.secrets,
                    copy,
                    written.reference.resource_version.as_deref(),
                );
                target.leave(status.secret_ref.as_ref()).await?;
                if written.changed || status.last_sync_time.is_none() {
                    status.last_sync_time = Some(time::to_api(Timestamp::now()));
                }
                status.secret_ref = Some(written.reference);
            }
            Step::Withdraw(problem) => {
                if target.withdraw(Withdrawal::SourceDeleted(None)).await.map_err(failure)? {
                    status.secret_ref = None;
                }
                return Err(problem.into());
            }
            Step::Leave(problem) => return Err(problem.into()),
        }
        Ok(Verdict::ready(reasons::IN_SYNC, ""))
    }
}
