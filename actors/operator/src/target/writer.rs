//! Carries out the plan's steps against the API server.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use hsm_crds::{CreationPolicy, names, reasons};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::{ObjectReference, Secret};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use kube::{Api, Client};
use zeroize::Zeroize;

use super::plan::{self, Existing, IsActive, Removal, Shape, Step, Withdrawal};
use super::{Data, Desired, Owner, Refusal, marks, take_data};

/// kube has no deadline of its own, and a stuck request would hold one of the few turns.
const DEADLINE: Duration = Duration::from_secs(60);
/// Room for a read, a release and a few lost races.
const MAX_STEPS: usize = 8;
/// A shorter value turns up in any sentence by chance.
const MIN_TELLING_BYTES: usize = 4;

#[derive(Debug, thiserror::Error)]
pub enum WriteError {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("cannot {action} the Secret: {cause}")]
    Api { action: &'static str, cause: String },
}

impl WriteError {
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Refused(refusal) => refusal.reason(),
            Self::Api { .. } => reasons::API_ERROR,
        }
    }
}

/// One Secret, and what is known around it without asking.
pub struct Site<'a> {
    pub client: &'a Client,
    pub namespace: &'a str,
    pub name: &'a str,
    pub owner: &'a Owner,
    /// From the watch, so it may lag.
    pub cached: Option<&'a ObjectMeta>,
    pub is_active: IsActive<'a>,
}

pub struct Written {
    pub reference: ObjectReference,
    /// False if the Secret was as desired already.
    pub changed: bool,
}

/// What an actor remembers of its Secret, so that it need not read it back.
#[derive(Default)]
pub struct Target {
    known: Option<Known>,
}

struct Known {
    uid: String,
    resource_version: String,
    /// `None` for a Secret that we only merge into.
    shape: Option<Shape>,
}

/// The API server's message, or `None` where the Secret is not as we believed.
type Failed = Option<String>;

impl Target {
    pub async fn write(&mut self, site: &Site<'_>, desired: &Desired) -> Result<Written, WriteError> {
        let existing = site.cached.map(|meta| {
            let known = self
                .known
                .as_ref()
                .filter(|known| Some(&known.resource_version) == meta.resource_version.as_ref());
            self.existing(meta.clone(), known.and_then(|known| known.shape.clone()), None)
        });
        let timed_out =
            |_| Err(WriteError::Api { action: "write", cause: "the API server did not answer".into() });
        tokio::time::timeout(DEADLINE, self.converge(site, desired, existing)).await.unwrap_or_else(timed_out)
    }

    async fn converge(
        &mut self,
        site: &Site<'_>,
        desired: &Desired,
        mut existing: Option<Existing>,
    ) -> Result<Written, WriteError> {
        let api = site.api();
        for _ in 0..MAX_STEPS {
            let frozen =
                existing.as_ref().and_then(|e| e.shape.as_ref()).is_some_and(|shape| shape.immutable);
            let whole =
                |meta, immutable| Outgoing::new(site, meta, &desired.data).shaped(&desired.type_, immutable);
            let (action, sent) = match plan::write(site.owner, desired, existing.as_ref(), site.is_active)? {
                Step::Nothing => {
                    let meta = existing.map(|existing| existing.meta).unwrap_or_default();
                    return Ok(self.settle(site, desired, meta, frozen, false));
                }
                Step::Fetch => ("read", Err(None)),
                Step::Create(meta) => {
                    ("create", api.create(&post(), &whole(meta, desired.immutable).0).await.map_err(failed))
                }
                Step::Update(meta) => {
                    let secret = whole(meta, desired.immutable || frozen);
                    ("update", api.replace(site.name, &post(), &secret.0).await.map_err(failed))
                }
                Step::Recreate(meta) => ("recreate", recreate(&api, whole(meta, desired.immutable)).await),
                Step::Release(meta) => ("release", release(&api, site.name, meta).await.and(Err(None))),
                Step::Merge => {
                    let mut meta =
                        existing.as_ref().map(|existing| identity(&existing.meta)).unwrap_or_default();
                    meta.labels = Some(desired.labels.clone());
                    meta.annotations = Some(marks::merge_annotations(site.owner, desired));
                    ("merge into", apply(site, Outgoing::new(site, meta, &desired.data)).await)
                }
            };
            match sent {
                Ok(mut secret) => {
                    drop(take_data(&mut secret));
                    return Ok(self.settle(
                        site,
                        desired,
                        secret.metadata,
                        secret.immutable == Some(true),
                        true,
                    ));
                }
                Err(Some(cause)) => {
                    return Err(WriteError::Api { action, cause: without_values(cause, &desired.data) });
                }
                Err(None) => existing = self.fetch(&api, site.name).await?,
            }
        }
        Err(WriteError::Api { action: "write", cause: "something else keeps changing it".into() })
    }

    /// Deletes the Secret, or takes the owner's keys out of it, if the plan allows.
    pub async fn withdraw(site: &Site<'_>, why: Withdrawal<'_>) -> Result<(), WriteError> {
        let failure = |cause| WriteError::Api { action: "remove", cause };
        let work = async {
            let api = site.api();
            // The watch may not show a Secret that was only just written, and nothing would ask again.
            let Some(secret) =
                api.get_metadata_opt(site.name).await.map_err(|error| failure(describe(&error)))?
            else {
                return Ok(());
            };
            let meta = secret.metadata;
            let done = match plan::withdraw(site.owner, &meta, why)? {
                Removal::Nothing => Ok(()),
                Removal::Delete => delete(&api, site.name, &meta).await,
                Removal::Unmerge => apply(site, Outgoing::new(site, identity(&meta), &Data::new()))
                    .await
                    .map(|mut secret| drop(take_data(&mut secret))),
            };
            done.map_err(|cause| failure(cause.unwrap_or_else(|| "it changed meanwhile".into())))
        };
        tokio::time::timeout(DEADLINE, work)
            .await
            .unwrap_or_else(|_| Err(failure("the API server did not answer".into())))
    }

    async fn fetch(&self, api: &Api<Secret>, name: &str) -> Result<Option<Existing>, WriteError> {
        let found = api
            .get_opt(name)
            .await
            .map_err(|error| WriteError::Api { action: "read", cause: describe(&error) })?;
        Ok(found.map(|mut secret| {
            let data = take_data(&mut secret);
            let shape =
                Shape { type_: secret.type_.unwrap_or_default(), immutable: secret.immutable == Some(true) };
            self.existing(secret.metadata, Some(shape), Some(data))
        }))
    }

    fn existing(&self, meta: ObjectMeta, shape: Option<Shape>, data: Option<Data>) -> Existing {
        let ours = |known: &Known| known.shape.is_some() && Some(&known.uid) == meta.uid.as_ref();
        Existing { written_by_us: self.known.as_ref().is_some_and(ours), meta, shape, data }
    }

    fn settle(
        &mut self,
        site: &Site<'_>,
        desired: &Desired,
        meta: ObjectMeta,
        immutable: bool,
        changed: bool,
    ) -> Written {
        self.known = Some(Known {
            uid: meta.uid.clone().unwrap_or_default(),
            resource_version: meta.resource_version.clone().unwrap_or_default(),
            shape: (desired.policy != CreationPolicy::Merge)
                .then(|| Shape { type_: desired.type_.clone(), immutable }),
        });
        let reference = ObjectReference {
            api_version: Some("v1".to_owned()),
            kind: Some("Secret".to_owned()),
            namespace: Some(site.namespace.to_owned()),
            name: Some(site.name.to_owned()),
            uid: meta.uid,
            resource_version: meta.resource_version,
            field_path: None,
        };
        Written { reference, changed }
    }
}

impl Site<'_> {
    fn api(&self) -> Api<Secret> {
        Api::namespaced(self.client.clone(), self.namespace)
    }
}

/// A Secret on its way out, whose values are zeroed afterwards.
struct Outgoing(Secret);

impl Outgoing {
    fn new(site: &Site<'_>, meta: ObjectMeta, data: &Data) -> Self {
        let data =
            data.iter().map(|(key, value)| (key.clone(), ByteString(value.expose().to_vec()))).collect();
        let metadata = ObjectMeta { name: Some(site.name.to_owned()), ..meta };
        Self(Secret {
            metadata,
            data: Some(data).filter(|data: &std::collections::BTreeMap<_, _>| !data.is_empty()),
            ..Secret::default()
        })
    }

    fn shaped(mut self, type_: &str, immutable: bool) -> Self {
        (self.0.type_, self.0.immutable) = (Some(type_.to_owned()), immutable.then_some(true));
        self
    }
}

impl Drop for Outgoing {
    fn drop(&mut self) {
        self.0.data.iter_mut().flatten().for_each(|(_, bytes)| bytes.0.zeroize());
    }
}

fn post() -> PostParams {
    PostParams { field_manager: Some(names::OPERATOR.to_owned()), dry_run: false }
}

/// As preconditions: they keep an apply from creating the Secret, or from acting on one we have not seen.
fn identity(meta: &ObjectMeta) -> ObjectMeta {
    ObjectMeta {
        uid: meta.uid.clone(),
        resource_version: meta.resource_version.clone(),
        ..ObjectMeta::default()
    }
}

async fn apply(site: &Site<'_>, secret: Outgoing) -> Result<Secret, Failed> {
    let manager = format!("{}-{}", names::OPERATOR, site.owner.holder.tag());
    site.api()
        .patch(site.name, &PatchParams::apply(&manager).force(), &Patch::Apply(&secret.0))
        .await
        .map_err(failed)
}

async fn delete(api: &Api<Secret>, name: &str, meta: &ObjectMeta) -> Result<(), Failed> {
    let preconditions =
        Preconditions { uid: meta.uid.clone(), resource_version: meta.resource_version.clone() };
    api.delete(name, &DeleteParams::default().preconditions(preconditions)).await.map(drop).map_err(failed)
}

async fn release(api: &Api<Secret>, name: &str, meta: ObjectMeta) -> Result<Secret, Failed> {
    let mut secret = Outgoing(api.get(name).await.map_err(failed)?);
    secret.0.metadata = meta;
    api.replace(name, &post(), &secret.0).await.map_err(failed)
}

async fn recreate(api: &Api<Secret>, mut secret: Outgoing) -> Result<Secret, Failed> {
    let old = std::mem::take(&mut secret.0.metadata);
    let name = old.name.clone().unwrap_or_default();
    let ObjectMeta { labels, annotations, owner_references, .. } = old.clone();
    secret.0.metadata =
        ObjectMeta { name: old.name.clone(), labels, annotations, owner_references, ..ObjectMeta::default() };
    // Validation and admission come before the name is found taken, so that error means the new one will do.
    if let Err(Some(cause)) =
        api.create(&PostParams { dry_run: true, ..post() }, &secret.0).await.map_err(failed)
    {
        return Err(Some(cause));
    }
    delete(api, &name, &old).await?;
    api.create(&post(), &secret.0).await.map_err(failed)
}

fn failed(error: kube::Error) -> Failed {
    match &error {
        kube::Error::Api(status) if matches!(status.code, 404 | 409) => None,
        _ => Some(describe(&error)),
    }
}

fn describe(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.clone(),
        kube::Error::SerdeError(_) => "the API server's answer is malformed".to_owned(),
        other => hsm_supervisor::describe(other),
    }
}

/// An admission webhook can quote what it refused.
fn without_values(message: String, data: &Data) -> String {
    let quoted = data.values().filter(|value| value.len() >= MIN_TELLING_BYTES).any(|value| {
        let text = String::from_utf8_lossy(value.expose().trim_ascii());
        (!text.is_empty() && message.contains(&*text))
            || message.contains(&BASE64_STANDARD.encode(value.expose()))
    });
    if quoted {
        "the API server refused it, in words that contain one of its values".to_owned()
    } else {
        message
    }
}

#[cfg(test)]
mod tests {
    use hsm_proto::Value;

    use super::*;

    #[test]
    fn a_message_that_quotes_a_value_is_withheld() {
        let data = Data::from([("a".into(), Value::new("canary\n")), ("b".into(), Value::new("no"))]);
        for message in ["denied: canary is weak", "denied: Y2FuYXJ5Cg== is weak"] {
            assert!(!without_values(message.into(), &data).contains("denied"));
        }
        assert_eq!(without_values("no quota left".into(), &data), "no quota left");
    }
}
