//! The handle to the cluster: its client, its Events and the caches of its objects.

use std::{ops::Deref, sync::Arc};

use hsm_crds::{
    ClusterGenerator, ClusterHSMSecret, HSMDevice, HSMPool, HSMPushSecret, HSMSecret, SecretReplica,
    SecretService, names::annotations, reasons,
};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{Namespace, Secret, Service},
    discovery::v1::EndpointSlice,
};
use kube::{
    Client, Resource,
    core::{NamespaceResourceScope, PartialObjectMeta},
};
use parking_lot::RwLock;

use super::{Settings, fair::Fair, heavy::HeavyPermits, ownership};
use crate::kube::{Cache, Events, Footprint, Key, Ledger, Scope, Watchable, trim};

/// What a resource's actor holds, with its timers and subscriptions.
const ACTOR_BYTES: usize = 7 << 10;

pub struct Caches {
    pub devices: Cache<HSMDevice>,
    pub pools: Cache<HSMPool>,
    pub hsm_secrets: Cache<HSMSecret>,
    /// Every watched Secret, without its data.
    pub secrets: Cache<PartialObjectMeta<Secret>>,
    /// Stays empty unless all namespaces are watched.
    pub namespaces: Cache<PartialObjectMeta<Namespace>>,
    pub pushes: Cache<HSMPushSecret>,
    pub generators: Cache<ClusterGenerator>,
    pub fan_outs: Cache<ClusterHSMSecret>,
    pub replicas: Cache<SecretReplica>,
    pub secret_services: Cache<SecretService>,
    pub(crate) own_deployments: Cache<PartialObjectMeta<Deployment>>,
    /// `None` for a Service that is not a SecretService's.
    pub(crate) services: Cache<Service, Option<Box<Service>>>,
    /// Only ours.
    pub(crate) endpoint_slices: Cache<EndpointSlice>,
}

/// Why a resource matches no pool.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Unbound {
    #[error("there is no HSMDevice in namespace {0}; create one there")]
    NoDevice(String),
    #[error("there is no HSMDevice {name} in namespace {namespace}; create it, or name another")]
    NotFound { name: String, namespace: String },
    #[error(
        "several HSMDevices could be meant ({}); name one, or annotate exactly one {}: \"true\"",
        .0.join(", "),
        annotations::DEFAULT_DEVICE
    )]
    Ambiguous(Vec<String>),
}

impl Unbound {
    pub fn reason(&self) -> &'static str {
        match self {
            Self::NoDevice(_) | Self::NotFound { .. } => reasons::DEVICE_NOT_FOUND,
            Self::Ambiguous(_) => reasons::DEVICE_AMBIGUOUS,
        }
    }
}

/// Answers [`Cluster::restarted_by`].
pub(crate) type WorkloadFinder = Box<dyn Fn(&Key) -> Option<Vec<String>> + Send + Sync>;

pub struct Shared {
    pub settings: Settings,
    pub client: Client,
    pub events: Events,
    pub caches: Caches,
    pub ledger: Arc<Ledger>,
    pub(crate) heavy_passes: HeavyPermits,
    pub(crate) heavy_pushes: HeavyPermits,
    /// Set by the actor that restarts workloads, which has their caches.
    pub(crate) workload_finder: RwLock<Option<WorkloadFinder>>,
}

/// Cloning is cheap.
#[derive(Clone)]
pub struct Cluster(Arc<Shared>);

impl Deref for Cluster {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

/// The cache of a kind whose objects each get an actor.
fn resources<K: Watchable + serde::Serialize>(ledger: &Arc<Ledger>) -> Cache<K> {
    Cache::charged(ledger, trim::object, |resource| ACTOR_BYTES + Footprint::of(resource))
}

impl Cluster {
    pub fn new(mut settings: Settings, client: Client) -> Self {
        if !settings.watches_all() {
            settings.watch_namespaces.push(settings.namespace.clone());
            settings.watch_namespaces.sort();
            settings.watch_namespaces.dedup();
        }
        let ledger = Ledger::new(settings.allowance(), &settings.namespace);
        let caches = Caches {
            devices: resources(&ledger),
            pools: Cache::default(),
            hsm_secrets: resources(&ledger),
            secrets: Cache::packed(&ledger, trim::secret, Footprint::of),
            namespaces: Cache::projecting(trim::namespace),
            pushes: resources(&ledger),
            generators: Cache::default(),
            fan_outs: Cache::default(),
            replicas: resources(&ledger),
            secret_services: resources(&ledger),
            own_deployments: Cache::default(),
            services: Cache::charged(&ledger, ownership::project_service, Footprint::of),
            endpoint_slices: Cache::charged(&ledger, trim::object, Footprint::of),
        };
        // A namespace can have two, one of them urgent.
        let [heavy_passes, heavy_pushes] = [3; 2].map(|total| Arc::new(Fair::new(total, 1)));
        let events = Events::new(client.clone());
        Self(Arc::new(Shared {
            settings,
            client,
            events,
            caches,
            ledger,
            heavy_passes,
            heavy_pushes,
            workload_finder: RwLock::default(),
        }))
    }

    /// The namespaces that this instance serves.
    pub fn watched<K: Watchable + Resource<Scope = NamespaceResourceScope>>(&self) -> Scope<K> {
        Scope::namespaces(&self.client, &self.settings.watch_namespaces)
            .needing_only(&self.settings.namespace)
    }

    /// Whether the caches have that namespace's Secrets and HSMSecrets. Otherwise their absence proves nothing.
    pub fn knows(&self, namespace: &str) -> bool {
        self.caches.secrets.is_listed_in(namespace) && self.caches.hsm_secrets.is_listed_in(namespace)
    }

    /// The namespaces that this instance should serve, and does not know.
    pub fn unknown_namespaces(&self) -> Vec<String> {
        let mut all = self.settings.watch_namespaces.clone();
        all.extend(self.caches.namespaces.list().iter().map(|(key, _)| key.name.to_string()));
        all.retain(|namespace| !self.knows(namespace));
        all
    }

    /// The workloads that restart for a Secret, as `Kind/name`; `None` while that is off or not known.
    pub fn restarted_by(&self, secret: &Key) -> Option<Vec<String>> {
        self.workload_finder.read().as_ref()?(secret)
    }

    /// The operator's namespace alone.
    pub fn at_home<K: Watchable + Resource<Scope = NamespaceResourceScope>>(&self) -> Scope<K> {
        Scope::namespaces(&self.client, std::slice::from_ref(&self.settings.namespace))
    }

    /// The key of an object in the operator's namespace.
    pub fn home_key(&self, name: &str) -> Key {
        Key::new(&self.settings.namespace, name)
    }

    pub fn device(&self, name: &str) -> Option<Arc<HSMDevice>> {
        self.caches.devices.get(&self.home_key(name))
    }

    /// The name of the HSMDevice that a `deviceRef` means.
    pub fn bind(&self, device_ref: Option<&str>) -> Result<Arc<str>, Unbound> {
        let namespace = &self.settings.namespace;
        if let Some(name) = device_ref {
            let missing = || Unbound::NotFound { name: name.into(), namespace: namespace.clone() };
            return self.device(name).map(|_| name.into()).ok_or_else(missing);
        }
        let devices = self.caches.devices.list_in(namespace);
        let marked: Vec<_> = devices.iter().filter(|(_, device)| device.is_default()).collect();
        match (&devices[..], &marked[..]) {
            ([], _) => Err(Unbound::NoDevice(namespace.clone())),
            ([(only, _)], _) | (_, [(only, _)]) => Ok(only.name.clone()),
            _ => Err(Unbound::Ambiguous(devices.iter().map(|(key, _)| key.name.to_string()).collect())),
        }
    }
}
