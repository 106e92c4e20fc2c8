//! The manager's root: what also runs on a standby, then the watches, then all that acts on them.

use std::{convert::Infallible, sync::Arc, time::Duration};

use hsm_crds::names::pool_name;
use hsm_supervisor::{Child, Context, Outcome, Worker};

use crate::{
    kube::{Cache, Scope, Watchable},
    shared::PoolObjects,
    tree::{
        capabilities,
        lease::lease,
        manager::Manager,
        namespaces, pool,
        watch::watch,
        workloads::{Platform, workloads},
    },
};

/// Inside the 30 s that Kubernetes allows a pod by default.
const SHUTDOWN: Duration = Duration::from_secs(28);

/// `servers` makes the children that start first, and that also run on a standby.
pub fn root(
    manager: &Manager,
    servers: impl Fn() -> Vec<Child<Infallible>> + Send + Sync + 'static,
) -> Child<Infallible> {
    let manager = manager.clone();
    Child::new("manager", move || Root {
        manager: manager.clone(),
        servers: servers(),
        watches: Vec::new(),
        capabilities: None,
    })
    .stop_within(SHUTDOWN)
}

struct Root {
    manager: Manager,
    /// Until they are started.
    servers: Vec<Child<Infallible>>,
    /// For each watch, whether it has listed its kind.
    watches: Vec<Box<dyn Fn() -> bool + Send + Sync>>,
    capabilities: Option<capabilities::Running>,
}

impl Worker for Root {
    type Message = Infallible;

    async fn start(&mut self, cx: &mut Context) -> Outcome {
        let Manager { cluster, leadership, active, .. } = self.manager.clone();
        cx.keep([cluster.caches.devices.subscribe_all(cx.waker()), leadership.subscribe(cx.waker())]);
        for server in std::mem::take(&mut self.servers) {
            cx.spawn(server).await;
        }
        if let Some(candidate) = self.manager.candidate.clone() {
            cx.spawn(lease(&cluster.settings.namespace, candidate, leadership.clone())).await;
        }
        if let Platform::Pods(pods) = self.manager.platform.clone() {
            let expiries = self.manager.expiries.clone();
            cx.spawn(pods.certificates.clone().child(cluster.clone(), leadership.clone(), expiries)).await;
            let manager = self.manager.clone();
            let is_unused = Arc::new(move |device: &str, serial: &str| {
                manager.pool(device).is_some_and(|pool| pool.surely_lacks(serial))
            });
            cx.spawn(workloads(pods, cluster, leadership, active, cx.waker(), is_unused)).await;
        }
        Ok(())
    }

    async fn wake(&mut self, cx: &mut Context) -> Outcome {
        let manager = self.manager.clone();
        if manager.stands_by() {
            cx.report().healthy("Standby");
            return Ok(());
        }
        if self.watches.is_empty() {
            self.start_watches(cx).await;
        }
        // An actor that started sooner would take what is not listed yet for missing.
        if !self.watches.iter().all(|is_listed| is_listed()) {
            cx.report().healthy("Listing");
            return Ok(());
        }
        cx.report().healthy("Running");

        let devices = manager.caches.devices.list_in(&manager.settings.namespace);
        cx.retain_children("pool/", |pool| devices.iter().any(|(key, _)| pool_name(&key.name) == pool));
        for (key, _) in devices {
            let objects = PoolObjects { name: key.name, cluster: manager.cluster.clone() };
            cx.spawn(pool::pool(objects, manager.platform.clone(), manager.pools.clone())).await;
        }
        let capabilities = match &mut self.capabilities {
            Some(running) => running,
            none => none.insert(capabilities::Running::start(&manager, cx).await),
        };
        capabilities.follow(&manager, cx).await;
        manager.active.set(true);
        Ok(())
    }
}

impl Root {
    async fn start_watches(&mut self, cx: &mut Context) {
        let manager = self.manager.clone();
        let caches = &manager.caches;
        cx.spawn(namespaces::child(&manager)).await;
        self.watch(cx, &caches.devices, manager.watched()).await;
        self.watch(cx, &caches.pools, manager.at_home()).await;
        self.watch(cx, &caches.hsm_secrets, manager.watched()).await;
        self.watch(cx, &caches.secrets, manager.watched()).await;
        if manager.settings.watches_all() {
            self.watch(cx, &caches.namespaces, Scope::cluster(&manager.client)).await;
        }
    }

    async fn watch<K: Watchable>(&mut self, cx: &mut Context, cache: &Cache<K>, scope: Scope<K>) {
        cx.spawn(watch(cache, scope)).await;
        let (listing, waker) = (cache.clone(), cx.waker());
        cx.run(async move {
            listing.listed().await;
            waker.wake();
            Ok(())
        });
        let cache = cache.clone();
        self.watches.push(Box::new(move || cache.is_listed()));
    }
}

impl Drop for Root {
    fn drop(&mut self) {
        self.manager.active.set(false);
    }
}
