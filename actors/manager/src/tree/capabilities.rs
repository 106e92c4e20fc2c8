//! The capabilities that need no pool, each of which an installer can turn off.
//!
//! None holds up the root: a kind whose CRD or RBAC is missing shows as one failing watch.

use hsm_crds::{ClusterHSMSecret, SecretReplica, SecretService};
use hsm_supervisor::Context;

use super::watch::{watch, watch_as};
use super::{
    fan_out::FanOut, generators::Generator, reload, replica::Replica, service, service::Services, unbound,
};
use crate::kube::Scope;
use crate::shared::{Cluster, driver::Follower};

/// The root's part in running them.
pub(crate) struct Running {
    generators: Follower<Generator>,
    fan_outs: Follower<FanOut>,
    replicas: Follower<Replica>,
    services: Follower<Services>,
}

impl Running {
    pub async fn start(cluster: &Cluster, cx: &mut Context) -> Self {
        let (caches, enabled) = (&cluster.caches, &cluster.settings.capabilities);
        cx.spawn(watch(&caches.pushes, cluster.watched())).await;
        cx.spawn(unbound::child(cluster)).await;
        if cluster.settings.watches_all() {
            cx.spawn(watch(&caches.generators, Scope::cluster(&cluster.client))).await;
            if enabled.fan_out {
                cx.spawn(watch(&caches.fan_outs, Scope::cluster(&cluster.client))).await;
            }
        }
        if enabled.replicas {
            cx.spawn(watch(&caches.replicas, cluster.watched())).await;
            cx.spawn(watch_as("uninstall-notice", &caches.own_deployments, cluster.at_home())).await;
        }
        if enabled.services {
            cx.spawn(watch(&caches.secret_services, cluster.watched())).await;
            cx.spawn(watch(&caches.services, cluster.watched())).await;
            cx.spawn(watch(&caches.endpoint_slices, cluster.watched().labelled(&service::slice_selector())))
                .await;
        }
        if let Some(settings) = &enabled.reload {
            cx.spawn(reload::child(cluster, settings)).await;
        }
        Self {
            generators: Follower::new("generators", cluster, cx),
            fan_outs: Follower::new("fan-out", cluster, cx),
            replicas: Follower::new("replica", cluster, cx),
            services: Follower::new("service", cluster, cx),
        }
    }

    pub async fn follow(&mut self, cluster: &Cluster, cx: &mut Context) {
        let settings = &cluster.settings;
        self.generators.follow(cx, |_| true, cluster, |_| Generator).await;
        let serves = |it: &ClusterHSMSecret| settings.serves(it.spec.hsm_secret_spec.parent_ref.as_ref());
        self.fan_outs.follow(cx, serves, cluster, FanOut::new).await;
        let serves = |it: &SecretReplica| settings.serves(it.spec.parent_ref.as_ref());
        self.replicas.follow(cx, serves, cluster, Replica::new).await;
        let serves = |it: &SecretService| settings.serves(it.spec.parent_ref.as_ref());
        self.services.follow(cx, serves, cluster, Services::new).await;
    }
}
