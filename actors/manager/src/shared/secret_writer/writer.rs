//! Carries out the plan's steps against the API server.

use hsm_crds::CreationPolicy;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::core::ObjectMeta;

use super::existing::{Existing, Shape, is_adopting};
use super::plan::{self, Step};
use super::target::{TargetSecret, without_values};
use super::{Data, Desired, Holder, SecretContent, WriteError, adoption, marks};
use crate::shared::rate::Limiter;

/// Room for a read, a release and a few lost races.
const MAX_STEPS: usize = 8;

#[derive(Clone)]
pub struct WrittenSecret {
    pub reference: ObjectReference,
    /// False if the Secret was as desired already.
    pub changed: bool,
    /// This write made the object, where there was none or another.
    pub is_new: bool,
    /// It is immutable, or took the place of one that was.
    pub involves_immutable: bool,
}

/// What an actor remembers of its Secret, so that it need not read it back.
#[derive(Default)]
pub struct SecretWriter {
    known: Option<Known>,
    repairs: Limiter,
    /// The copy that an Event has named, so that retries make no more Events.
    announced: Option<String>,
}

struct Known {
    uid: Option<String>,
    resource_version: Option<String>,
    /// `None` for a Secret that we only merge into.
    shape: Option<Shape>,
}

impl SecretWriter {
    /// Starts from what an earlier life of the actor left: this Secret, as it wrote it whole.
    pub fn resume(
        &mut self,
        meta: &ObjectMeta,
        holder: impl FnOnce() -> Holder,
        type_: &str,
        immutable: bool,
    ) {
        if self.known.is_none() && marks::holder(meta) == Some(holder()) {
            let shape = Some(Shape { type_: type_.to_owned(), immutable });
            self.known =
                Some(Known { uid: meta.uid.clone(), resource_version: meta.resource_version.clone(), shape });
        }
    }

    pub async fn write(
        &mut self,
        target: &TargetSecret<'_>,
        desired: &Desired,
    ) -> Result<WrittenSecret, WriteError> {
        let cached = target.cluster.caches.secrets.get(target.secret);
        let revision = cached.as_ref().and_then(|secret| secret.metadata.resource_version.as_ref());
        let untouched = self.known.as_ref().filter(|known| known.resource_version.as_ref() == revision);
        let is_repair = self.known.is_some() && untouched.is_none();
        let shape = untouched.and_then(|known| known.shape.clone());
        let mut existing = cached.map(|secret| self.existing(secret.metadata.clone(), shape, None));
        let is_active = |holder: &Holder| target.cluster.is_writing(holder, target.secret);
        let mut was_immutable = self
            .known
            .as_ref()
            .is_some_and(|known| known.shape.as_ref().is_some_and(|shape| shape.immutable));
        for _ in 0..MAX_STEPS {
            was_immutable |=
                existing.as_ref().and_then(|it| it.shape.as_ref()).is_some_and(|shape| shape.immutable);
            let step = plan::write(target.owner, desired, existing.as_ref(), &is_active)?;
            if is_repair && ![Step::Nothing, Step::Fetch].contains(&step) && !self.repairs.allows_repair() {
                return Err(WriteError::Contested);
            }
            let (step, frozen) = Box::pin(self.prepare(target, desired, step, existing.as_ref())).await?;
            let meta = existing.map(|existing| existing.meta).unwrap_or_default();
            if step == Step::Nothing {
                return self.settle(target, desired, meta, frozen, false).await;
            }
            let is_new = matches!(step, Step::Create(_) | Step::Recreate(_));
            match Box::pin(target.send(step, desired, &meta, frozen)).await {
                Ok(Some(secret)) => {
                    let SecretContent { meta, immutable, .. } = target.cluster.note_secret(secret);
                    let written = self.settle(target, desired, meta, immutable, true).await?;
                    return Ok(WrittenSecret {
                        is_new,
                        involves_immutable: immutable || was_immutable,
                        ..written
                    });
                }
                Err(error) if !error.is_conflict() && !error.is_not_found() => {
                    self.known.iter_mut().for_each(|known| known.resource_version = None);
                    return Err(without_values(error, &desired.data).into());
                }
                Ok(None) | Err(_) => {}
            }
            existing = target.cluster.read_secret(target.secret).await?.map(
                |SecretContent { meta, type_, immutable, data }| {
                    self.existing(meta, Some(Shape { type_, immutable }), Some(data))
                },
            );
        }
        Err(WriteError::Contested)
    }

    /// Does what must come before a step, so that the step loses nothing. Gives the step to take, and whether the
    /// Secret is to be immutable whatever the spec says.
    async fn prepare(
        &mut self,
        target: &TargetSecret<'_>,
        desired: &Desired,
        step: Step,
        existing: Option<&Existing>,
    ) -> Result<(Step, bool), WriteError> {
        let Some(existing) = existing else {
            let (meta, frozen) = target.recall(desired).await?;
            return Ok((Step::Create(meta), frozen));
        };
        let frozen = existing.shape.as_ref().is_some_and(|shape| shape.immutable);
        let is_owned = |meta: &ObjectMeta| marks::controller(meta) == Some(&target.owner.reference);
        let (whole, recreates) = match &step {
            Step::Update(meta) => (Some(meta), false),
            Step::Recreate(meta) => (Some(meta), true),
            Step::Merge => (None, false),
            _ => return Ok((step, frozen)),
        };
        if recreates || (whole.is_some_and(is_owned) && !is_owned(&existing.meta)) {
            target.confirm_owner().await?;
        }
        if let Some(data) = adoption::displaced(target.owner, desired, existing) {
            let copy = target.keep_copy(&data).await?;
            if self.announced.as_ref() != Some(&copy) {
                target.announce_copy(&copy).await;
                self.announced = Some(copy);
            }
        }
        if let Some(meta) = whole.filter(|_| is_adopting(target.owner, existing)) {
            target.begin_record(meta, frozen && !desired.immutable).await?;
        }
        let frozen = if recreates { target.recall(desired).await?.1 } else { frozen };
        Ok((step, frozen))
    }

    fn existing(&self, meta: ObjectMeta, shape: Option<Shape>, data: Option<Data>) -> Existing {
        let written_by_us =
            self.known.as_ref().is_some_and(|known| known.shape.is_some() && known.uid == meta.uid);
        Existing { meta, shape, data, written_by_us }
    }

    async fn settle(
        &mut self,
        target: &TargetSecret<'_>,
        desired: &Desired,
        meta: ObjectMeta,
        immutable: bool,
        changed: bool,
    ) -> Result<WrittenSecret, WriteError> {
        self.announced = None;
        self.known = Some(Known {
            uid: meta.uid.clone(),
            resource_version: meta.resource_version.clone(),
            shape: (desired.policy != CreationPolicy::Merge)
                .then(|| Shape { type_: desired.type_.clone(), immutable }),
        });
        Box::pin(target.update_record(desired, &meta)).await?;
        let reference = ObjectReference {
            api_version: Some("v1".to_owned()),
            kind: Some("Secret".to_owned()),
            namespace: Some(target.secret.namespace.to_string()),
            name: Some(target.secret.name.to_string()),
            uid: meta.uid,
            resource_version: meta.resource_version,
            field_path: None,
        };
        Ok(WrittenSecret { reference, changed, is_new: false, involves_immutable: immutable })
    }
}
