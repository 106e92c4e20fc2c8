//! One pass of an HSMSecret: read the token, then write the Secret.

use std::collections::BTreeMap;

use hsm_crds::{DeletionPolicy, HSMDevice, HSMSecret, reasons};
use hsm_proto::{Record, SecretPath};

use super::plan::{self, Intent};
use super::render::Gathered;
use super::sealed::Opener;
use super::status::{SyncState, Synced};
use crate::kube::Key;
use crate::shared::problem::{Failure, Problem};
use crate::shared::secret_store::SecretStore;
use crate::shared::secret_writer::{Origin, Owner, SecretWriter, TargetSecret, Withdrawal};

pub struct Sync<'a> {
    pub pool: &'a SecretStore,
    pub resource: &'a HSMSecret,
    pub device: &'a HSMDevice,
    pub secret: &'a Key,
    /// For a resource with sealed values.
    pub opener: Option<&'a Opener>,
}

impl Sync<'_> {
    pub async fn run(&self, intent: &Intent, writer: &mut SecretWriter) -> Result<SyncState, Failure> {
        let earlier = self.resource.status.as_ref().and_then(|status| status.secret_ref.as_ref());
        let owner = Owner::of(self.resource).having_written(earlier);
        let target = TargetSecret { cluster: &self.pool.cluster, secret: self.secret, owner: &owner };
        let failure = |error| Failure::with_secret(&self.secret.name, &error);
        match intent {
            Intent::Sync(planned) => {
                let (spec, mut gathered, mut origin) = (&self.resource.spec, Gathered::default(), None);
                if let Some(planned) = planned {
                    origin = Some(self.read(planned, &mut gathered).await?);
                }
                let mut sealing_keys = Vec::new();
                if let Some(opener) = self.opener {
                    let opened = Box::pin(opener.open(self.resource)).await?;
                    let selectors = if spec.has_main_path() { &[][..] } else { &spec.keys };
                    gathered.add_content("sealed", &opened.content, selectors).await?;
                    sealing_keys = opened.keys;
                }
                let desired = gathered.render(self.resource, origin.clone()).await?;
                let written = writer.write(&target, &desired).await.map_err(failure)?;
                target.leave(earlier).await?;
                Ok(SyncState::Synced(Box::new(Synced { origin, written, sealing_keys })))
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
    async fn read(&self, planned: &Origin, gathered: &mut Gathered) -> Result<Origin, Failure> {
        let (spec, mut version) = (&self.resource.spec, None);
        if spec.has_main_path() {
            let main = self.read_one(&planned.path, false).await?;
            version = Some(main.version());
            gathered.add_main(main, &spec.keys).await?;
        }
        let (deletes, mut versions) = (spec.deletion_policy == Some(DeletionPolicy::Delete), BTreeMap::new());
        // One at a time, since all together could be 32 times what a Secret holds.
        for source in &spec.sources {
            let Ok(path) = source.path.parse() else { continue };
            let record = self.read_one(&path, deletes).await?;
            gathered.add(&record, &source.keys).await?;
            versions.insert(path, record.version());
        }
        let version = version.or_else(|| versions.remove(&planned.path)).unwrap_or(planned.version);
        let origin = plan::origin(self.device, self.pool.store.id(), planned.path.clone(), version, versions);
        origin
            .follows(planned)
            .map_err(|regression| Failure::transient(Problem::new(reasons::STALE_TOKEN, regression)))?;
        Ok(origin)
    }

    async fn read_one(&self, path: &SecretPath, may_be_deleted: bool) -> Result<Record, Failure> {
        let record = self.pool.read_in_pass(path).await?;
        let gone = || Failure::transient(plan::deleted(path, false));
        record.filter(|record| may_be_deleted || !record.is_tombstone()).ok_or_else(gone)
    }
}
