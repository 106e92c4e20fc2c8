//! The requests about one Secret.

use base64::prelude::{BASE64_STANDARD, Engine};
use hsm_crds::names;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::{ObjectReference, Secret};
use kube::Api;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use kube::core::ObjectMeta;
use zeroize::Zeroize;

use super::plan::{self, Removal, Step, Withdrawal};
use super::{Data, Desired, Owner, Refusal, WriteError, marks};
use crate::kube::{ApiError, Key, owner_stands, post, quota, request};
use crate::shared::{Cluster, problem::Failure};

/// A shorter value turns up in any sentence by chance.
const MIN_TELLING_BYTES: usize = 4;

/// One Secret, and the resource that wants it.
pub struct TargetSecret<'a> {
    pub cluster: &'a Cluster,
    pub secret: &'a Key,
    pub owner: &'a Owner,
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

    pub(super) async fn confirm_owner(&self) -> Result<(), WriteError> {
        let stands =
            owner_stands(&self.cluster.client, &self.secret.namespace, &self.owner.reference).await?;
        if stands { Ok(()) } else { Err(Refusal::OwnerLeaving.into()) }
    }

    /// Gives the Secret as written, or `None` if the step leads on to another.
    pub(super) async fn send(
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
        let (api, parameters) = (self.api(), post());
        quota::clears_replacement(
            request(api.create(&PostParams { dry_run: true, ..post() }, &new.0)).await,
        )?;
        self.delete(old).await?;
        quota::create_in_place(|| request(api.create(&parameters, &new.0))).await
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
