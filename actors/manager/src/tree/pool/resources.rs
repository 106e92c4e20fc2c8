//! Keeps under a pool one actor for each HSMSecret and HSMPushSecret that it serves.

use hsm_crds::{HSMPushSecret, HSMSecret, ParentRef};
use hsm_supervisor::Context;

use super::{push::Push, secret::SecretSync};
use crate::shared::{driver::Follower, secret_store::SecretStore};

pub struct ResourceActors {
    store: SecretStore,
    secrets: Follower<SecretSync>,
    pushes: Follower<Push>,
    /// Whether this pool serves the resources that name no device.
    is_default: bool,
}

impl ResourceActors {
    pub fn new(store: SecretStore, cx: &Context) -> Self {
        Self {
            secrets: Follower::new("secret", &store.cluster, cx),
            pushes: Follower::new("push", &store.cluster, cx),
            is_default: false,
            store,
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
        let wanted = |it: &HSMSecret| serves(&it.spec.parent_ref, it.spec.device());
        self.secrets.follow(cx, wanted, &self.store, SecretSync::new).await;
        let wanted = |it: &HSMPushSecret| serves(&it.spec.parent_ref, it.spec.device());
        self.pushes.follow(cx, wanted, &self.store, Push::new).await;
    }
}
