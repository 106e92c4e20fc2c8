//! Tells a writer that an HSMPushSecret would undo the write.

use std::sync::Arc;

use hsm_crds::{HSMPushSecret, HSMPushSecretStatus, UpdatePolicy, conditions};
use hsm_proto::Record;
use hsm_secrets::edit::{Body, Edit};

use super::AllowedPath;
use crate::{
    kube::Key,
    tree::api::{Api, error::Result},
};

/// Whether it copies a Secret here, and repairs what differs. One that holds is waiting for a person to write.
fn repairs(push: &HSMPushSecret) -> bool {
    let ready = push.status.as_ref().and_then(|status| conditions::readiness(&status.conditions));
    ready.is_some_and(|ready| ready.status == "True")
        && push.spec.update_policy != Some(UpdatePolicy::IfNotExists)
        && push.metadata.deletion_timestamp.is_none()
}

impl AllowedPath {
    /// The HSMPushSecrets whose destination this is.
    pub(super) fn pushes(&self) -> Vec<Arc<HSMPushSecret>> {
        let writes_here = |status: &HSMPushSecretStatus| {
            status.path.as_deref() == Some(self.path.as_str())
                && status.device.as_deref() == Some(&self.pool.name)
        };
        let pushes = &self.pool.cluster.caches.pushes;
        let found = pushes.matching(|push| push.status.as_ref().is_some_and(writes_here));
        found.into_iter().map(|(_, push)| push).collect()
    }

    /// Names the first key that the edit changes and a push would change back. It compares, so only for a reader.
    pub(super) async fn undone_by_a_push(&self, api: &Api, edit: &Edit) -> Result<Option<String>> {
        let mut pushes = self.pushes();
        pushes.retain(|push| repairs(push));
        if pushes.is_empty() || !self.caller_may_read(api).await? {
            return Ok(None);
        }
        // A failure is the write's to report.
        let record = self.pool.store.read(&self.path).await.ok().flatten();
        let body = edit.plan(record.as_ref().into(), false).ok().and_then(|plan| plan.body);
        let Some((old, body)) = record.as_ref().and_then(Record::content).zip(body) else { return Ok(None) };
        let is_changed = |key| old.data.get(key) != Body::content(&body).and_then(|new| new.data.get(key));
        let mut copied = old.owners.iter().filter(|(key, owner)| owner.generated_at == 0 && is_changed(*key));
        Ok(copied.find_map(|(key, owner)| {
            let push = pushes.iter().find(|push| Key::of(&***push).to_string() == owner.name)?;
            let source = &push.spec.push.secret.as_ref()?.secret_name;
            Some(format!(
                "HSMPushSecret {} copies the key {key} from Secret {source}, and changes it back; change that Secret \
                 instead, or delete the push first",
                owner.name
            ))
        }))
    }
}
