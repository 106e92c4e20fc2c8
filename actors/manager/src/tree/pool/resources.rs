//! Keeps under a pool one actor for each HSMSecret and HSMPushSecret that it serves.

use std::sync::Arc;

use hsm_crds::{HSMPushSecret, HSMSecret, ParentRef};
use hsm_supervisor::Context;

use super::{push, secret};
use crate::shared::{driver::Turns, secret_store::SecretStore};
use crate::tree::watch::Follower;

pub struct ResourceActors {
    store: SecretStore,
    turns: Arc<Turns>,
    secrets: Follower<HSMSecret>,
    pushes: Follower<HSMPushSecret>,
    /// Whether this pool serves the resources that name no device.
    is_default: bool,
}

impl ResourceActors {
    pub fn new(store: SecretStore, turns: Arc<Turns>, cx: &Context) -> Self {
        let caches = &store.cluster.caches;
        Self {
            secrets: Follower::new("secret", &caches.hsm_secrets, cx),
            pushes: Follower::new("push", &caches.pushes, cx),
            is_default: false,
            store,
            turns,
        }
    }

    /// Call it also when any HSMDevice has changed.
    pub async fn follow(&mut self, cx: &mut Context) {
        let (cluster, device) = (&self.store.cluster, &self.store.name);
        let is_default = cluster.bind(None).is_ok_and(|name| name == *device);
        if std::mem::replace(&mut self.is_default, is_default) != is_default {
            self.secrets.reconsider_all();
            self.pushes.reconsider_all();
        }
        let serves = |parent: &Option<ParentRef>, named: Option<&str>| {
            cluster.settings.serves(parent.as_ref()) && named.map_or(is_default, |name| name == &**device)
        };
        let (store, turns) = (&self.store, &self.turns);
        let wanted = |it: &HSMSecret| serves(&it.spec.parent_ref, it.spec.device());
        self.secrets
            .follow(cx, wanted, |name, key| secret::child(name, key, store.clone(), turns.clone()))
            .await;
        let wanted = |it: &HSMPushSecret| serves(&it.spec.parent_ref, it.spec.device());
        self.pushes
            .follow(cx, wanted, |name, key| push::child(name, key, store.clone(), turns.clone()))
            .await;
    }
}
