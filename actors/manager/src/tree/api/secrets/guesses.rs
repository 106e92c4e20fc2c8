//! Keeps a caller who may write a secret, but not read it, from testing guesses at its values.

use std::sync::Arc;

use crate::shared::access::Verb;
use axum::http::StatusCode;
use hsm_crds::HSMPushSecret;
use hsm_proto::Record;
use hsm_secrets::edit::KeyEdit;

use super::AllowedPath;
use crate::tree::api::{
    Api,
    auth::{Caller, Right},
    error::{ApiError, Result},
};

impl AllowedPath {
    pub(super) fn reading(&self) -> Right {
        Right::values("get", &self.namespace, self.path.as_str())
    }

    /// Only then may the outcome of a write depend on the values that are stored.
    pub(super) async fn caller_may_read(&self, api: &Api) -> Result<bool> {
        let granted = self.pool.secrets.may(&self.device, &self.namespace, Verb::Read, &self.path).is_ok();
        Ok(granted && api.guard.reviewer.allows_cached(&self.caller, self.reading()).await?)
    }

    /// A push undoes a wrong guess at a key that it copies, and leaves a right one. The version would tell which.
    pub(super) fn refuse_pushed_keys(&self, edit: &KeyEdit) -> Result<()> {
        let pushes = self.pushes();
        let copied = |push: &HSMPushSecret, key: &str| {
            let Some(status) = &push.status else { return false };
            let spec = &push.spec.push;
            spec.secret.is_some()
                && status.owned_keys.iter().chain(&status.foreign_keys).any(|pushed| pushed == key)
                && spec.generators.iter().all(|generated| generated.destination_secret_name != key)
        };
        match edit.keys_set().find(|key| pushes.iter().any(|push| copied(push, key.as_str()))) {
            None => Ok(()),
            Some(key) => {
                let denied = self.reading().denied_to(&self.caller);
                let message = format!(
                    "an HSMPushSecret maintains the key {key}, so change its source. Writing it here takes the \
                     right to read it too: {denied}"
                );
                Err(ApiError::new(StatusCode::FORBIDDEN, denied.code, message))
            }
        }
    }
}

/// A restore says whether each record equals what is stored, so the caller must be able to read what is.
pub async fn check_restore(api: &Api, caller: &Arc<Caller>, stored: &[&Record]) -> Result<()> {
    let reviewer = &api.guard.reviewer;
    if stored.is_empty() || reviewer.allows(caller, Right::admin("get", api.namespace(), "backup")).await? {
        return Ok(());
    }
    for record in stored {
        let namespace = record.path().namespace().unwrap_or(api.namespace());
        reviewer.require(caller, Right::values("get", namespace, record.path().as_str())).await?;
    }
    Ok(())
}
