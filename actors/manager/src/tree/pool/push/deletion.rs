//! The end of a push that cannot clean up. No deletion waits on a token for good.

use std::time::Duration;

use hsm_crds::names::finalizers;
use hsm_crds::{HSMPushSecret, reasons, time};
use jiff::Timestamp;

use super::owner_name;
use crate::kube::ApiError;
use crate::shared::Cluster;
use crate::{kube::set_finalizer, shared::problem::Problem};

/// Its name, and whether the resource should have it.
pub fn finalizer(resource: &HSMPushSecret) -> (&'static str, bool) {
    (finalizers::PUSH, resource.spec.cleans_up())
}

/// Counted from the deletion itself, so a restart does not extend it.
pub fn time_left(resource: &HSMPushSecret) -> Duration {
    let began = resource.metadata.deletion_timestamp.as_ref().map_or_else(Timestamp::now, time::from_api);
    let waited = Duration::try_from(Timestamp::now().duration_since(began)).unwrap_or_default();
    resource.spec.clean_up_limit().saturating_sub(waited)
}

/// Says what stays on the token, and lets the resource go.
pub async fn give_up(cluster: &Cluster, resource: &HSMPushSecret, cause: &Problem) -> Result<(), ApiError> {
    let status = resource.status.clone().unwrap_or_default();
    let keys = if status.owned_keys.is_empty() {
        "any keys".to_owned()
    } else {
        format!("the keys {}", status.owned_keys.join(", "))
    };
    let note = format!(
        "HSMPushSecret {} is gone, and left {keys} at {}; remove them with `kubectl hsm delete`. The cause: {}",
        owner_name(resource),
        resource.destination_path(),
        cause.message,
    );
    tracing::warn!("{note}");
    // A namespace that is being deleted takes no Event, so the HSMDevice gets one too.
    let device = status.device.as_deref().or(resource.spec.device());
    if let Some(device) = device.and_then(|name| cluster.device(name)) {
        cluster.events.warning(&*device, reasons::KEYS_LEFT_BEHIND, &note).await;
    }
    cluster.events.warning(resource, reasons::KEYS_LEFT_BEHIND, &note).await;
    set_finalizer(&cluster.client, &cluster.caches.pushes, resource, finalizers::PUSH, false).await
}
