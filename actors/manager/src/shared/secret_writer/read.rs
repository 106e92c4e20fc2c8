//! Reading one Secret, and asking who wants to write one.

use hsm_crds::{HSMSecret, SecretReplica};
use k8s_openapi::api::core::v1::Secret;
use kube::core::{ObjectMeta, PartialObjectMetaExt};
use kube::{Api, Resource};

use crate::kube::Key;
use crate::kube::{ApiError, request};
use crate::shared::Cluster;
use crate::shared::secret_writer::{Data, Holder, writers_of};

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

impl Cluster {
    pub(crate) fn secrets_in(&self, namespace: &str) -> Api<Secret> {
        Api::namespaced(self.client.clone(), namespace)
    }

    /// The watch holds no values, so they are read when its metadata shows a change.
    pub(crate) async fn read_secret(&self, key: &Key) -> Result<Option<SecretContent>, ApiError> {
        Ok(request(self.secrets_in(&key.namespace).get_opt(&key.name))
            .await?
            .map(|secret| self.note_secret(secret)))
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

    /// All that decides what a writer may do with a Secret. A conflict ends when the other resource goes, which
    /// need not touch the Secret.
    pub(crate) fn secret_state(&self, key: &Key) -> Option<(Option<String>, Vec<bool>)> {
        let secret = self.caches.secrets.get(key)?;
        let writers = writers_of(&secret.metadata).map(|(holder, _)| self.is_writing(&holder, key));
        Some((secret.metadata.resource_version.clone(), writers.collect()))
    }

    /// Whether this resource exists and names the Secret as its target. In doubt it does.
    pub(crate) fn is_writing(&self, holder: &Holder, secret: &Key) -> bool {
        let key = Key::new(&secret.namespace, &holder.name);
        if holder.kind == HSMSecret::kind(&()) {
            !self.caches.hsm_secrets.is_listed()
                || self.caches.hsm_secrets.get(&key).is_some_and(|it| it.target_name() == &*secret.name)
        } else if holder.kind == SecretReplica::kind(&()) {
            !self.caches.replicas.is_listed()
                || self.caches.replicas.get(&key).is_some_and(|it| it.target_name() == &*secret.name)
        } else {
            true
        }
    }
}
