//! Carries out the plan's steps against the API server.

use base64::prelude::{BASE64_STANDARD, Engine};
use hsm_crds::{CreationPolicy, names, reasons};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::{ObjectReference, Secret};
use kube::Api;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use kube::core::ObjectMeta;
use zeroize::Zeroize;

use super::plan::{self, Existing, Removal, Shape, Step, Withdrawal};
use super::{Data, Desired, Holder, Owner, Refusal, adoption, marks};
use crate::kube::Key;
use crate::kube::{ApiError, owner_stands, post, request};
use crate::shared::Cluster;
use crate::shared::problem::Problem;
use crate::shared::{problem::Failure, rate::Limiter, secret_writer::SecretContent};

/// Room for a read, a release and a few lost races.
const MAX_STEPS: usize = 8;
/// A shorter value turns up in any sentence by chance.
const MIN_TELLING_BYTES: usize = 4;

#[derive(Debug, thiserror::Error)]
pub enum WriteError {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error("something else keeps changing it, so repairs are slowed down; its managedFields say what")]
    Contested,
    #[error(
        "it is left as it is, since the values that would be replaced cannot be kept in Secret {name}: {cause}"
    )]
    NotCopied { name: String, cause: ApiError },
    #[error(
        "it is left as it is, since it has {0} copies of replaced values already; delete those that nothing needs, \
         which have the label hsm.j5t.io/replaced-data"
    )]
    TooManyCopies(usize),
    #[error("its labels and annotations cannot be recorded in Secret {name}: {cause}")]
    NotRecorded { name: String, cause: ApiError },
}

impl WriteError {
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Refused(refusal) => refusal.reason(),
            Self::Api(_) | Self::NotCopied { .. } | Self::NotRecorded { .. } => reasons::API_ERROR,
            Self::Contested | Self::TooManyCopies(_) => reasons::SECRET_CONFLICT,
        }
    }

    /// Whether the same attempt may succeed later.
    pub fn is_transient(&self) -> bool {
        !matches!(self, Self::Refused(_))
    }
}

impl Failure {
    pub fn with_secret(name: &str, error: &WriteError) -> Self {
        Self {
            problem: Problem::new(error.reason(), format!("Secret {name}: {error}")),
            transient: error.is_transient(),
        }
    }
}

/// One Secret, and the resource that wants it.
pub struct TargetSecret<'a> {
    pub cluster: &'a Cluster,
    pub secret: &'a Key,
    pub owner: &'a Owner,
}

#[derive(Clone)]
pub struct WrittenSecret {
    pub reference: ObjectReference,
    /// False if the Secret was as desired already.
    pub changed: bool,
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
        for _ in 0..MAX_STEPS {
            let step = plan::write(target.owner, desired, existing.as_ref(), &is_active)?;
            if is_repair && ![Step::Nothing, Step::Fetch].contains(&step) && !self.repairs.allows_repair() {
                return Err(WriteError::Contested);
            }
            let (step, frozen) = Box::pin(self.prepare(target, desired, step, existing.as_ref())).await?;
            let meta = existing.map(|existing| existing.meta).unwrap_or_default();
            if step == Step::Nothing {
                return self.settle(target, desired, meta, frozen, false).await;
            }
            match Box::pin(target.send(step, desired, &meta, frozen)).await {
                Ok(Some(secret)) => {
                    let SecretContent { meta, immutable, .. } = target.cluster.note_secret(secret);
                    return self.settle(target, desired, meta, immutable, true).await;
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
        if let Some(meta) = whole.filter(|_| adoption::is_adopting(target.owner, existing)) {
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
        Ok(WrittenSecret { reference, changed })
    }
}

impl TargetSecret<'_> {
    /// Deletes the Secret, or takes the owner's keys out of it, if the plan allows. Says whether it did.
    pub async fn withdraw(&self, why: Withdrawal<'_>) -> Result<bool, WriteError> {
        let Some(cached) = self.cluster.caches.secrets.get(self.secret) else { return Ok(false) };
        let meta = &cached.metadata;
        let removal = plan::withdraw(self.owner, meta, why)?;
        if removal != Removal::Nothing {
            self.confirm_owner().await?;
        }
        let done = match removal {
            Removal::Nothing => return Ok(false),
            Removal::Delete => self.delete(meta).await,
            Removal::Unmerge => {
                let emptied = self.apply(self.outgoing(identity(meta), &Data::new())).await;
                emptied.map(|secret| drop(self.cluster.note_secret(secret)))
            }
        };
        match done {
            Err(error) if !error.is_not_found() => Err(error.into()),
            _ => Ok(true),
        }
    }

    /// Withdraws from the Secret that status names, if the owner has since moved on to this one.
    pub async fn leave(&self, earlier: Option<&ObjectReference>) -> Result<(), Failure> {
        let earlier = earlier
            .and_then(|reference| reference.name.as_deref())
            .filter(|name| *name != &*self.secret.name);
        let Some(name) = earlier else { return Ok(()) };
        let target = TargetSecret { secret: &Key::new(&self.secret.namespace, name), ..*self };
        Box::pin(target.withdraw(Withdrawal::Renamed))
            .await
            .map(drop)
            .map_err(|error| Failure::with_secret(name, &error))
    }

    async fn confirm_owner(&self) -> Result<(), WriteError> {
        let stands =
            owner_stands(&self.cluster.client, &self.secret.namespace, &self.owner.reference).await?;
        if stands { Ok(()) } else { Err(Refusal::OwnerLeaving.into()) }
    }

    /// Gives the Secret as written, or `None` if the step leads on to another.
    async fn send(
        &self,
        step: Step,
        desired: &Desired,
        existing: &ObjectMeta,
        frozen: bool,
    ) -> Result<Option<Secret>, ApiError> {
        let (api, name) = (self.api(), &*self.secret.name);
        let immutable = desired.immutable || frozen;
        let whole = |meta| {
            let mut secret = self.outgoing(meta, &desired.data);
            (secret.0.type_, secret.0.immutable) = (Some(desired.type_.clone()), immutable.then_some(true));
            secret
        };
        let written = match step {
            Step::Nothing | Step::Fetch => return Ok(None),
            Step::Create(meta) => request(api.create(&post(), &whole(meta).0)).await,
            Step::Update(meta) => request(api.replace(name, &post(), &whole(meta).0)).await,
            Step::Recreate(ObjectMeta { labels, annotations, owner_references, .. }) => {
                let meta = ObjectMeta { labels, annotations, owner_references, ..ObjectMeta::default() };
                Box::pin(self.recreate(existing, whole(meta))).await
            }
            Step::Release(meta) => {
                let mut secret = Outgoing(request(api.get(name)).await?);
                secret.0.metadata = meta;
                self.cluster.note_secret(request(api.replace(name, &post(), &secret.0)).await?);
                return Ok(None);
            }
            Step::Merge => {
                let annotations = Some(marks::merge_annotations(self.owner, desired));
                let meta =
                    ObjectMeta { labels: Some(desired.labels.clone()), annotations, ..identity(existing) };
                self.apply(self.outgoing(meta, &desired.data)).await
            }
        };
        written.map(Some)
    }

    async fn recreate(&self, old: &ObjectMeta, new: Outgoing) -> Result<Secret, ApiError> {
        // Validation and admission come before the name is found taken, so that error means the new one will do.
        match request(self.api().create(&PostParams { dry_run: true, ..post() }, &new.0)).await {
            Err(error) if !error.is_conflict() => return Err(error),
            _ => self.delete(old).await?,
        }
        request(self.api().create(&post(), &new.0)).await
    }

    async fn apply(&self, secret: Outgoing) -> Result<Secret, ApiError> {
        let parameters =
            PatchParams::apply(&format!("{}-{}", names::OPERATOR, self.owner.holder.tag())).force();
        request(self.api().patch(&self.secret.name, &parameters, &Patch::Apply(&secret.0))).await
    }

    async fn delete(&self, meta: &ObjectMeta) -> Result<(), ApiError> {
        let preconditions =
            Preconditions { uid: meta.uid.clone(), resource_version: meta.resource_version.clone() };
        request(self.api().delete(&self.secret.name, &DeleteParams::default().preconditions(preconditions)))
            .await
            .map(drop)
    }

    pub(super) fn api(&self) -> Api<Secret> {
        self.cluster.secrets_in(&self.secret.namespace)
    }

    pub(super) fn outgoing(&self, meta: ObjectMeta, data: &Data) -> Outgoing {
        let bytes = data.iter().map(|(key, value)| (key.clone(), ByteString(value.expose().to_vec())));
        let metadata = ObjectMeta { name: Some(self.secret.name.to_string()), ..meta };
        Outgoing(Secret { metadata, data: (!data.is_empty()).then(|| bytes.collect()), ..Secret::default() })
    }
}

/// A Secret on its way out, whose values are zeroed afterwards.
pub(super) struct Outgoing(pub Secret);

impl Drop for Outgoing {
    fn drop(&mut self) {
        self.0.data.iter_mut().flatten().for_each(|(_, bytes)| bytes.0.zeroize());
    }
}

/// As preconditions: they keep an apply from creating the Secret, or from acting on one we have not seen.
fn identity(meta: &ObjectMeta) -> ObjectMeta {
    ObjectMeta {
        uid: meta.uid.clone(),
        resource_version: meta.resource_version.clone(),
        ..ObjectMeta::default()
    }
}

/// An admission webhook can quote what it refused.
pub(super) fn without_values(mut error: ApiError, data: &Data) -> ApiError {
    if let ApiError::Refused { message, .. } = &mut error {
        let quoted = data.values().filter(|value| value.len() >= MIN_TELLING_BYTES).any(|value| {
            let text = String::from_utf8_lossy(value.expose().trim_ascii());
            (!text.is_empty() && message.contains(&*text))
                || message.contains(&BASE64_STANDARD.encode(value.expose()))
        });
        if quoted {
            *message = "its words are withheld, since they contain one of the Secret's values".to_owned();
        }
    }
    error
}

#[cfg(test)]
mod tests {
    use hsm_proto::Value;

    use super::*;

    #[test]
    fn a_message_that_quotes_a_value_is_withheld() {
        let data = Data::from([("a".into(), Value::new("canary\n")), ("b".into(), Value::new("no"))]);
        for (message, kept) in
            [("canary is weak", false), ("Y2FuYXJ5Cg== is weak", false), ("no quota left", true)]
        {
            let error = ApiError::Refused { code: 403, reason: String::new(), message: message.into() };
            assert_eq!(without_values(error, &data).to_string().contains(message), kept);
        }
    }
}
