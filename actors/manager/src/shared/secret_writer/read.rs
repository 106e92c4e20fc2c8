//! Reading one Secret, and asking who wants to write one.

use futures::AsyncReadExt;
use hsm_crds::{HSMSecret, SecretReplica};
use k8s_openapi::api::core::v1::Secret;
use kube::core::{ObjectMeta, PartialObjectMetaExt, Request};
use kube::{Api, Resource};
use zeroize::Zeroizing;

use super::{Data, Origin, writers_of};
use crate::kube::Key;
use crate::kube::{ApiError, Footprint, request};
use crate::shared::{Cluster, heavy};
use crate::shared::{
    driver::Inputs,
    ownership::{Holder, controller},
};

/// A Secret, with its values in types that are zeroed on drop.
#[derive(Clone, Debug, PartialEq)]
pub struct SecretContent {
    pub meta: ObjectMeta,
    pub type_: String,
    pub immutable: bool,
    pub data: Data,
}

impl From<Secret> for SecretContent {
    fn from(secret: Secret) -> Self {
        let Secret { metadata, type_, immutable, data, .. } = secret;
        Self {
            meta: ObjectMeta { managed_fields: None, ..metadata },
            type_: type_.unwrap_or_default(),
            immutable: immutable == Some(true),
            data: data
                .into_iter()
                .flatten()
                .map(|(key, bytes)| (key, hsm_proto::Value::new(bytes.0)))
                .collect(),
        }
    }
}

/// The memory that a Secret's keys and values take.
pub fn footprint(data: &Data) -> usize {
    Footprint::of_entries(data.iter().map(|(key, value)| (key.len(), value.len())))
}

impl Cluster {
    pub(crate) fn secrets_in(&self, namespace: &str) -> Api<Secret> {
        Api::namespaced(self.client.clone(), namespace)
    }

    /// The watch holds no values, so they are read when its metadata shows a change.
    pub(crate) async fn read_secret(&self, key: &Key) -> Result<Option<SecretContent>, ApiError> {
        let collection = Request::new(Secret::url_path(&(), Some(&key.namespace)));
        let http = collection.get(&key.name, &Default::default()).map_err(kube::Error::BuildRequest)?;
        let most = if heavy::is_permitted() { u64::MAX } else { heavy::LARGE_BYTES as u64 + 1 };
        let mut json = Zeroizing::new(Vec::new());
        let read = async {
            let mut body = Box::pin(self.client.request_stream(http).await?).take(most);
            body.read_to_end(&mut json).await.map_err(kube::Error::ReadEvents)
        };
        match request(read).await {
            Err(error) if error.is_not_found() => return Ok(None),
            other => other?,
        };
        heavy::declare(Footprint::of_json(&json).bytes()).await;
        Ok(Some(self.note_secret(serde_json::from_slice(&json).map_err(|_| ApiError::Unparsable)?)))
    }

    /// Takes in the API server's reply, so that the next look at the cache is not behind it.
    pub(crate) fn note_secret(&self, secret: Secret) -> SecretContent {
        let content = SecretContent::from(secret);
        self.caches.secrets.record(content.meta.clone().into_response_partial());
        content
    }

    /// The resourceVersion of a Secret as last seen.
    pub(crate) fn secret_revision(&self, key: &Key) -> Option<String> {
        self.caches.secrets.get(key).and_then(|secret| secret.metadata.resource_version.clone())
    }

    /// Reads the Secret that `owner` writes. A conflict ends when the other resource goes, which need not touch the
    /// Secret, so the other writers are inputs too.
    pub(crate) fn observe_secret(&self, key: &Key, owner: &Holder, inputs: &mut Inputs) {
        let Some(secret) = inputs.get(&self.caches.secrets, key) else { return };
        for (rival, _) in writers_of(&secret.metadata).filter(|(writer, _)| writer != owner) {
            inputs.watch(&self.caches.hsm_secrets, &Key::new(&key.namespace, &rival.name));
            inputs.watch(&self.caches.replicas, &Key::new(&key.namespace, &rival.name));
            inputs.note(self.is_writing(&rival, key));
        }
    }

    /// Whether this resource exists and names the Secret as its target. In doubt it does.
    pub(crate) fn is_writing(&self, holder: &Holder, secret: &Key) -> bool {
        let is_replica = holder.kind == SecretReplica::kind(&());
        if is_replica && !self.settings.capabilities.replicas {
            // Nothing watches replicas then. An owner reference goes with its owner, so it shows one that exists.
            let secret = self.caches.secrets.get(secret);
            return secret
                .is_some_and(|it| controller(&it.metadata).is_some_and(|by| Holder::from(by) == *holder));
        }
        let is_listed = if is_replica {
            self.caches.replicas.is_listed_in(&secret.namespace)
        } else {
            holder.kind == HSMSecret::kind(&()) && self.knows(&secret.namespace)
        };
        !is_listed || self.target_of(holder, &secret.namespace).is_some_and(|(name, _)| name == *secret.name)
    }

    /// The resources of this instance that write the Secret now, and where each one's data came from.
    pub(crate) fn own_writers(&self, secret: &ObjectMeta) -> impl Iterator<Item = (Holder, Option<Origin>)> {
        writers_of(secret).filter(|(holder, _)| {
            let target = self.target_of(holder, secret.namespace.as_deref().unwrap_or_default());
            target.is_some_and(|(name, is_served)| is_served && Some(name) == secret.name)
        })
    }

    /// The name of the Secret that a resource writes, and whether this instance serves that resource.
    fn target_of(&self, holder: &Holder, namespace: &str) -> Option<(String, bool)> {
        let (key, settings) = (Key::new(namespace, &holder.name), &self.settings);
        if holder.kind == HSMSecret::kind(&()) {
            let resource = self.caches.hsm_secrets.get(&key)?;
            Some((resource.target_name().into(), settings.serves(resource.spec.parent_ref.as_ref())))
        } else {
            let resource =
                self.caches.replicas.get(&key).filter(|_| holder.kind == SecretReplica::kind(&()))?;
            Some((resource.target_name().into(), settings.serves(resource.spec.parent_ref.as_ref())))
        }
    }
}
