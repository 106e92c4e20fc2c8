//! Takes etcd back to its snapshot under running managers, and then follows the runbook.

use hsm_crds::{names::annotations, reasons};
use hsm_harness::{ControlPlane, condition, eventually_within, resource};
use hsm_supervisor::Outcome;
use k8s_openapi::api::core::v1::Secret;
use serde_json::json;

use crate::{
    history::{self, Event},
    layout::{APPS, Item},
    observer::data_of,
    world::{PATIENCE, World},
    writers,
};

/// The control plane's script blocks until it is done.
pub async fn with_plane(world: &World, act: fn(&ControlPlane)) {
    let plane = world.plane.clone();
    tokio::task::spawn_blocking(move || act(&plane)).await.unwrap();
}

pub async fn restore_etcd(world: &World) {
    world.secrets.is_paused.send_replace(true);
    with_plane(world, ControlPlane::restore_etcd).await;
    world.history.record(Event::Rewind);
    world.secrets.is_paused.send_replace(false);

    let manifests = Vec::from_iter(world.sealed.lock().values().map(|(manifest, _)| manifest.clone()));
    for manifest in manifests {
        world.apply(&manifest).await;
    }
    for item in Item::all().filter(|item| item.is_pushed()) {
        eventually_within(PATIENCE, "a push has seen its old source", async || {
            has_decided(world, item).await
        })
        .await;
        while writers::write(world, item, false).await != history::Outcome::Acknowledged(None) {}
        let annotation = json!({"metadata": {"annotations": {annotations::FORCE_SYNC: "after the restore"}}});
        world.cluster.patch(&resource("HSMPushSecret", APPS, &item.name()), annotation).await;
    }
}

/// It holds, or the token has the source's values. If it has pushed old ones, the path's versions will show that.
async fn has_decided(world: &World, item: Item) -> Outcome {
    let source = data_of(&world.cluster.api::<Secret>(APPS).get(&item.source()).await?);
    let stored = world.api.read(world.managers.leader(), &item.path()).await?;
    let push = world.cluster.get(&resource("HSMPushSecret", APPS, &item.name())).await.ok_or("no push")?;
    let ready = condition(&push, "Ready");
    match stored.is_some_and(|held| held.data == source) || ready["reason"] == reasons::SOURCE_NOT_NEWER {
        true => Ok(()),
        false => Err(format!("{item} says {ready}").into()),
    }
}
