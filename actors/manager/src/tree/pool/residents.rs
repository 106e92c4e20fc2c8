//! Keeps under a pool one actor for each HSMSecret and HSMPushSecret that it serves.

use hsm_crds::{HSMPushSecret, HSMSecret, ParentRef};
use hsm_supervisor::Context;

use crate::tree::pool::Pool;
use crate::tree::pool::{push, secret};
use crate::tree::watch::Follower;

pub struct Residents {
    pool: Pool,
    secrets: Follower<HSMSecret>,
    pushes: Follower<HSMPushSecret>,
    /// Whether this pool serves the resources that name no device.
    is_default: bool,
}

impl Residents {
    pub fn new(pool: &Pool, cx: &Context) -> Self {
        let caches = &pool.manager.caches;
        Self {
            secrets: Follower::new("secret", &caches.hsm_secrets, cx),
            pushes: Follower::new("push", &caches.pushes, cx),
            is_default: false,
            pool: pool.clone(),
        }
    }

    /// Call it also when any HSMDevice has changed.
    pub async fn follow(&mut self, cx: &mut Context) {
        let (manager, device) = (&self.pool.manager, &self.pool.name);
        let is_default = manager.bind(None).is_ok_and(|name| name == *device);
        if std::mem::replace(&mut self.is_default, is_default) != is_default {
            self.secrets.reconsider_all();
            self.pushes.reconsider_all();
        }
        let serves = |parent: &Option<ParentRef>, named: Option<&str>| {
            manager.settings.serves(parent.as_ref()) && named.map_or(is_default, |name| name == &**device)
        };
        let pool = &self.pool;
        let wanted = |it: &HSMSecret| serves(&it.spec.parent_ref, it.spec.device());
        self.secrets
            .follow(cx, wanted, |name, key| {
                secret::child(name, key, pool.secrets.clone(), manager.turns.clone())
            })
            .await;
        let wanted = |it: &HSMPushSecret| serves(&it.spec.parent_ref, it.spec.device());
        self.pushes
            .follow(cx, wanted, |name, key| {
                push::child(name, key, pool.secrets.clone(), manager.turns.clone())
            })
            .await;
    }
}
