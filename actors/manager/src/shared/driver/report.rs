//! Writing a resource's status, and the Events that go with it.

use hsm_crds::conditions::{self, Condition, READY};
use hsm_crds::reasons;
use kube::core::object::HasStatus;
use serde::Serialize;

use crate::kube::{ApiError, Cache, Watchable, write_status};
use crate::shared::Cluster;

/// A status with a Ready condition.
pub trait Reported: Serialize + PartialEq {
    fn ready(&self) -> Option<&Condition>;
}

macro_rules! reported {
    ($($status:ident),*) => {$(
        impl Reported for hsm_crds::$status {
            fn ready(&self) -> Option<&Condition> {
                conditions::find(&self.conditions, READY)
            }
        }
    )*};
}

reported!(
    HSMSecretStatus,
    HSMPushSecretStatus,
    ClusterGeneratorStatus,
    ClusterHSMSecretStatus,
    SecretReplicaStatus,
    SecretServiceStatus
);

/// Writes the status if it differs, and an Event if trouble began, changed its kind, or ended.
pub async fn publish<K>(
    cluster: &Cluster,
    cache: &Cache<K>,
    object: &K,
    status: &K::Status,
) -> Result<(), ApiError>
where
    K: Watchable + HasStatus<Status: Reported>,
{
    if !write_status(&cluster.client, cache, object, status).await? {
        return Ok(());
    }
    let is_trouble = |ready: &&Condition| ready.status != "True" && ready.reason != reasons::PENDING;
    let before = object.status().and_then(Reported::ready).filter(is_trouble).map(|ready| &ready.reason);
    match (before, status.ready()) {
        (_, Some(now)) if is_trouble(&now) && before != Some(&now.reason) => {
            cluster.events.warning(object, &now.reason, &now.message).await;
        }
        (Some(before), Some(now)) if now.status == "True" => {
            cluster.events.normal(object, reasons::RECOVERED, &format!("ready again after {before}")).await;
        }
        _ => {}
    }
    Ok(())
}
