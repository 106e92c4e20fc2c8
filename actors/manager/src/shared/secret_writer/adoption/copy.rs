//! The copy of data that a write is about to replace.

use hsm_crds::names::{annotations, labels};
use hsm_crds::reasons;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::core::ObjectMeta;
use kube::runtime::events::EventType;

use super::named_after;
use crate::kube::{ApiError, post, request};
use crate::shared::secret_writer::SecretContent;
use crate::shared::secret_writer::target::without_values;
use crate::shared::secret_writer::{Data, TargetSecret, WriteError};

/// A tool that keeps making the Secret anew, with new values, must not fill the namespace with copies.
const MAX_COPIES: usize = 20;

impl TargetSecret<'_> {
    /// Gives the name of a copy that holds `data`. Copies are numbered, so one from an earlier try is found again.
    pub(in crate::shared::secret_writer) async fn keep_copy(
        &self,
        data: &Data,
    ) -> Result<String, WriteError> {
        for number in 1..=MAX_COPIES {
            let key = named_after(&self.secret.namespace, &self.secret.name, &format!("replaced-{number}"));
            let name = key.name.to_string();
            match (TargetSecret { secret: &key, ..*self }).hold(&self.secret.name, data).await {
                Ok(true) => return Ok(name),
                Ok(false) => {}
                Err(error) => return Err(WriteError::NotCopied { name, cause: without_values(error, data) }),
            }
        }
        Err(WriteError::TooManyCopies(MAX_COPIES))
    }

    /// Makes this Secret the copy, unless its name is taken by anything else.
    async fn hold(&self, original: &str, data: &Data) -> Result<bool, ApiError> {
        if let Some(SecretContent { meta, data: held, .. }) = self.cluster.read_secret(self.secret).await? {
            let of = meta.annotations.as_ref().and_then(|all| all.get(annotations::REPLACED_IN));
            let lasts = meta.deletion_timestamp.is_none() && meta.owner_references.is_none();
            return Ok(lasts && of.is_some_and(|of| of == original) && held == *data);
        }
        // Opaque, and with none of the original's labels or annotations, so that no tool acts on it.
        let meta = ObjectMeta {
            labels: Some([(labels::REPLACED_DATA.to_owned(), "true".to_owned())].into()),
            annotations: Some([(annotations::REPLACED_IN.to_owned(), original.to_owned())].into()),
            ..ObjectMeta::default()
        };
        self.cluster.note_secret(request(self.api().create(&post(), &self.outgoing(meta, data).0)).await?);
        Ok(true)
    }

    pub(in crate::shared::secret_writer) async fn announce_copy(&self, copy: &str) {
        let owner = self.owner.reference.clone();
        let about = ObjectReference {
            api_version: Some(owner.api_version),
            kind: Some(owner.kind),
            namespace: Some(self.secret.namespace.to_string()),
            name: Some(owner.name),
            uid: Some(owner.uid),
            ..ObjectReference::default()
        };
        let note = format!(
            "Secret {} held values that its source does not have. They are kept in Secret {copy}; delete that once \
             nothing needs them",
            self.secret.name
        );
        tracing::info!(namespace = &*self.secret.namespace, "{note}");
        self.cluster.events.publish(about, EventType::Warning, reasons::REPLACED_DATA_KEPT, &note).await;
    }
}
