//! The capabilities that need no pool, each of which an installer can turn off.
//!
//! None holds up the root: a kind whose CRD or RBAC is missing shows as one failing watch.

use hsm_crds::{ClusterHSMSecret, SecretReplica, SecretService};
use hsm_supervisor::Context;

use crate::tree::{Manager, fan_out, reload, replica, service, unbound};
use crate::{
    kube::Scope,
    tree::watch::{Follower, watch, watch_as},
};

/// The root's part in running them.
pub(crate) struct Running {
    fan_outs: Follower<ClusterHSMSecret>,
    replicas: Follower<SecretReplica>,
    services: Follower<SecretService>,
}

impl Running {
    pub async fn start(manager: &Manager, cx: &mut Context) -> Self {
        let (caches, enabled) = (&manager.caches, &manager.settings.capabilities);
        cx.spawn(watch(&caches.pushes, manager.watched())).await;
        cx.spawn(unbound::child(manager)).await;
        if manager.settings.watches_all() {
            cx.spawn(watch(&caches.generators, Scope::cluster(&manager.client))).await;
            cx.spawn(super::generators::child(manager)).await;
            if enabled.fan_out {
                cx.spawn(watch(&caches.fan_outs, Scope::cluster(&manager.client))).await;
            }
        }
        if enabled.replicas {
            cx.spawn(watch(&caches.replicas, manager.watched())).await;
            cx.spawn(watch_as("uninstall-notice", &caches.own_deployments, manager.at_home())).await;
        }
        if enabled.services {
            cx.spawn(watch(&caches.secret_services, manager.watched())).await;
            cx.spawn(watch(&caches.services, manager.watched())).await;
            cx.spawn(watch(&caches.endpoint_slices, manager.watched().labelled(&service::slice_selector())))
                .await;
        }
        if let Some(settings) = &enabled.reload {
            cx.spawn(reload::child(manager, settings)).await;
        }
        Self {
            fan_outs: Follower::new("fan-out", &caches.fan_outs, cx),
            replicas: Follower::new("replica", &caches.replicas, cx),
            services: Follower::new("service", &caches.secret_services, cx),
        }
    }

    pub async fn follow(&mut self, manager: &Manager, cx: &mut Context) {
        let settings = &manager.settings;
        let serves = |it: &ClusterHSMSecret| settings.serves(it.spec.hsm_secret_spec.parent_ref.as_ref());
        self.fan_outs.follow(cx, serves, |name, key| fan_out::child(name, key, manager)).await;
        let serves = |it: &SecretReplica| settings.serves(it.spec.parent_ref.as_ref());
        self.replicas.follow(cx, serves, |name, key| replica::child(name, key, manager)).await;
        let serves = |it: &SecretService| settings.serves(it.spec.parent_ref.as_ref());
        self.services.follow(cx, serves, |name, key| service::child(name, key, manager)).await;
    }
}
