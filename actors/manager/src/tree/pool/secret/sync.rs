//! One pass of an HSMSecret: read the token, then write the Secret.

use hsm_crds::{DeletionPolicy, HSMDevice, HSMSecret, reasons};
use hsm_proto::{Record, SecretPath};

use super::plan::{self, Intent};
use super::render::render;
use super::status::SyncState;
use crate::kube::Key;
use crate::shared::problem::{Failure, Problem};
use crate::shared::secret_store::SecretStore;
use crate::shared::secret_writer::{Origin, Owner, SecretWriter, TargetSecret, Withdrawal};

pub struct Sync<'a> {
    pub pool: &'a SecretStore,
    pub resource: &'a HSMSecret,
    pub device: &'a HSMDevice,
    pub secret: &'a Key,
}

impl Sync<'_> {
    pub async fn run(&self, intent: &Intent, writer: &mut SecretWriter) -> Result<SyncState, Failure> {
        let earlier = self.resource.status.as_ref().and_then(|status| status.secret_ref.as_ref());
        let owner = Owner::of(self.resource).having_written(earlier);
        let target = TargetSecret { cluster: &self.pool.cluster, secret: self.secret, owner: &owner };
        let failure = |error| Failure::with_secret(&self.secret.name, &error);
        match intent {
            Intent::Sync(planned) => {
                let (origin, main, sources) = self.read(planned).await?;
                let desired = render(self.resource, origin.clone(), &main, &sources).await?;
                let written = writer.write(&target, &desired).await.map_err(failure)?;
                target.leave(earlier).await?;
                Ok(SyncState::Synced(Box::new(origin), Box::new(written)))
            }
            Intent::Withdraw(tombstone) => {
                // A read returns only what a crash cannot make the pool forget.
                self.read_one(&tombstone.path, true).await?;
                Box::pin(target.withdraw(Withdrawal::SourceDeleted(Some(tombstone))))
                    .await
                    .map_err(failure)?;
                Ok(SyncState::Withdrawn(Box::new(tombstone.clone())))
            }
            Intent::Wait => Ok(SyncState::Behind),
            Intent::Unavailable(problem) | Intent::Blocked(problem) => Err(problem.clone().into()),
        }
    }

    /// The records may be newer than planned, so the origin is made again from what was read.
    async fn read(&self, planned: &Origin) -> Result<(Origin, Record, Vec<Record>), Failure> {
        let main = self.read_one(&planned.path, false).await?;
        let deletes = self.resource.spec.deletion_policy == Some(DeletionPolicy::Delete);
        let mut sources = Vec::new();
        for path in self.resource.spec.sources.iter().filter_map(|source| source.path.parse().ok()) {
            sources.push(self.read_one(&path, deletes).await?);
        }
        let versions = sources.iter().map(|record| (record.path().clone(), record.version())).collect();
        let origin =
            plan::origin(self.device, self.pool.store.id(), planned.path.clone(), main.version(), versions);
        origin
            .follows(planned)
            .map_err(|regression| Failure::transient(Problem::new(reasons::STALE_TOKEN, regression)))?;
        Ok((origin, main, sources))
    }

    async fn read_one(&self, path: &SecretPath, may_be_deleted: bool) -> Result<Record, Failure> {
        let record = self.pool.store.read(path).await?;
        let gone = || Failure::transient(plan::deleted(path, false));
        record.filter(|record| may_be_deleted || !record.is_tombstone()).ok_or_else(gone)
    }
}
