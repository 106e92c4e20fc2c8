//! Writing a resource's status, and the Events that go with it.

use hsm_crds::conditions::{self, Condition, READY};
use hsm_crds::reasons;
use hsm_supervisor::Context;
use jiff::Timestamp;
use kube::core::{ObjectMeta, object::HasStatus};
use serde::Serialize;

use crate::kube::{ApiError, Cache, Watchable, write_status};
use crate::shared::{Cluster, problem::Verdict};

/// What every kind's status has.
pub trait Status: Clone + Default + PartialEq + Serialize + Send + Sync + 'static {
    fn ready(&self) -> Option<&Condition>;
    fn conclude(&mut self, verdict: &Verdict, resource: &ObjectMeta);

    /// Puts the Ready condition into the actor's snapshot.
    fn show(&self, cx: &Context) {
        match self.ready() {
            Some(ready) if ready.status == "True" => cx.report().healthy(ready.reason.clone()),
            Some(ready) => cx.report().troubled(ready.reason.clone(), &*ready.message),
            None => {}
        }
    }
}

macro_rules! statuses {
    ($($status:ident),*) => {$(
        impl Status for hsm_crds::$status {
            fn ready(&self) -> Option<&Condition> {
                conditions::readiness(&self.conditions)
            }

            fn conclude(&mut self, Verdict { ready, reason, message }: &Verdict, resource: &ObjectMeta) {
                let generation = resource.generation;
                let ready = conditions::new(READY, *ready, reason, &**message, generation, Timestamp::now());
                conditions::set_readiness(&mut self.conditions, ready, resource);
                self.observed_generation = generation;
            }
        }
    )*};
}

statuses!(
    HSMDeviceStatus,
    HSMSecretStatus,
    HSMPushSecretStatus,
    ClusterGeneratorStatus,
    ClusterHSMSecretStatus,
    SecretReplicaStatus,
    SecretServiceStatus
);

/// Writes the status, and an Event if trouble began, changed its kind, or ended. Gives the new resourceVersion.
pub async fn publish<K>(
    cluster: &Cluster,
    cache: &Cache<K>,
    object: &K,
    status: &K::Status,
) -> Result<Option<String>, ApiError>
where
    K: Watchable + HasStatus<Status: Status>,
{
    let Some(revision) = write_status(&cluster.client, cache, object, status).await? else { return Ok(None) };
    let is_trouble = |ready: &&Condition| ready.status != "True" && ready.reason != reasons::PENDING;
    let before = object.status().and_then(Status::ready).filter(is_trouble).map(|ready| &ready.reason);
    match (before, status.ready()) {
        (_, Some(now)) if is_trouble(&now) && before != Some(&now.reason) => {
            cluster.events.warning(object, &now.reason, &now.message).await;
        }
        (Some(before), Some(now)) if now.status == "True" => {
            cluster.events.normal(object, reasons::RECOVERED, &format!("ready again after {before}")).await;
        }
        _ => {}
    }
    Ok(Some(revision))
}
