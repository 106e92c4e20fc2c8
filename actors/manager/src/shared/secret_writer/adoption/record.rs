//! The record of an adopted Secret's labels, annotations and immutability.

use hsm_crds::CreationPolicy;
use hsm_crds::names::labels;
use hsm_proto::Value;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::core::ObjectMeta;

use super::named_after;
use super::plan::Traits;
use crate::kube::Key;
use crate::kube::{post, request};
use crate::shared::Cluster;
use crate::shared::secret_writer::{Data, Desired, Owner, TargetSecret, WriteError, marks};

const KEY: &str = "metadata.json";

fn key_of(namespace: &str, owner: &Owner) -> Key {
    named_after(namespace, &owner.holder.name, &format!("adopted-{:.8}", owner.holder.tag()))
}

/// Whether this Secret of `owner`'s, taken for adopted, would not return as it is. It asks only the cache.
pub fn lacks_record(cluster: &Cluster, owner: &Owner, meta: &ObjectMeta) -> bool {
    let key = key_of(meta.namespace.as_deref().unwrap_or_default(), owner);
    cluster.caches.secrets.get(&key).is_none() && !Traits::of(meta, owner, false).is_empty()
}

#[derive(Default)]
struct Record {
    /// `None` if there is no record yet.
    meta: Option<ObjectMeta>,
    traits: Traits,
}

impl TargetSecret<'_> {
    /// What to create the Secret with, and whether it is immutable, if it was adopted.
    pub(in crate::shared::secret_writer) async fn recall(
        &self,
        desired: &Desired,
    ) -> Result<(ObjectMeta, bool), WriteError> {
        let traits = self.read_record().await?.traits;
        let immutable = traits.immutable;
        Ok((marks::marked(&traits.into_meta(), self.owner, desired), immutable))
    }

    /// Before an adoption. `meta` is what the Secret is about to get.
    pub(in crate::shared::secret_writer) async fn begin_record(
        &self,
        meta: &ObjectMeta,
        immutable: bool,
    ) -> Result<(), WriteError> {
        self.write_record(self.read_record().await?, Traits::of(meta, self.owner, immutable)).await
    }

    /// Follows later edits, so that a label that was taken off does not come back.
    pub(in crate::shared::secret_writer) async fn update_record(
        &self,
        desired: &Desired,
        meta: &ObjectMeta,
    ) -> Result<(), WriteError> {
        if desired.policy == CreationPolicy::Merge {
            return Ok(());
        }
        let record = self.read_record().await?;
        if record.meta.is_none() && !desired.policy.adopts() {
            return Ok(());
        }
        let traits = Traits::of(meta, self.owner, record.traits.immutable);
        self.write_record(record, traits).await
    }

    /// Costs no request for a Secret that has none.
    async fn read_record(&self) -> Result<Record, WriteError> {
        let key = key_of(&self.secret.namespace, self.owner);
        let is_record =
            |meta: &ObjectMeta| meta.labels.iter().any(|all| all.contains_key(labels::ADOPTION_RECORD));
        if !self.cluster.caches.secrets.get(&key).is_some_and(|cached| is_record(&cached.metadata)) {
            return Ok(Record::default());
        }
        let Some(found) = self.cluster.read_secret(&key).await?.filter(|found| is_record(&found.meta)) else {
            return Ok(Record::default());
        };
        let traits =
            found.data.get(KEY).and_then(|json| serde_json::from_slice::<Traits>(json.expose()).ok());
        // Its owner may have moved on to another Secret.
        let traits = traits.filter(|traits| traits.secret == *self.secret.name).unwrap_or_default();
        Ok(Record { meta: Some(found.meta), traits })
    }

    async fn write_record(&self, existing: Record, traits: Traits) -> Result<(), WriteError> {
        // It goes with its owner. It has no controller, or it would pass for the Secret that the owner writes.
        let reference =
            OwnerReference { controller: None, block_owner_deletion: None, ..self.owner.reference.clone() };
        let owners = Some(vec![reference]);
        let is_current = match &existing.meta {
            Some(meta) => meta.owner_references == owners && existing.traits == traits,
            None => traits.is_empty(),
        };
        if is_current {
            return Ok(());
        }
        let key = key_of(&self.secret.namespace, self.owner);
        let meta = ObjectMeta {
            labels: Some([(labels::ADOPTION_RECORD.to_owned(), "true".to_owned())].into()),
            owner_references: owners,
            ..existing.meta.clone().unwrap_or_default()
        };
        let data = Data::from([(KEY.to_owned(), Value::new(serde_json::json!(traits).to_string()))]);
        let record = TargetSecret { secret: &key, ..*self }.outgoing(meta, &data);
        let written = match existing.meta {
            Some(_) => request(self.api().replace(&key.name, &post(), &record.0)).await,
            None => request(self.api().create(&post(), &record.0)).await,
        };
        let written =
            written.map_err(|cause| WriteError::NotRecorded { name: key.name.to_string(), cause })?;
        self.cluster.note_secret(written);
        Ok(())
    }
}
