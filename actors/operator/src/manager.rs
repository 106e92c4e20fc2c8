//! What all of the manager's actors share, and what the REST API sees of them.

use std::{collections::BTreeMap, ops::Deref, sync::Arc};

use hsm_crds::{
    ClusterGenerator, ClusterHSMSecret, HSMDevice, HSMPool, HSMPushSecret, HSMSecret, ParentRef,
    SecretReplica, SecretService, names::annotations, reasons,
};
use hsm_supervisor::Inspector;
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{Namespace, Secret, Service},
    discovery::v1::EndpointSlice,
};
use kube::{
    Client, Resource,
    core::{NamespaceResourceScope, PartialObjectMeta},
};

use crate::{
    capabilities::Capabilities,
    kubernetes::Events,
    platform::Platform,
    pool::Pool,
    reconcile::Turns,
    signal::Published,
    watch::{Cache, Key, Scope, Watchable, trim},
};

#[derive(Debug, Clone)]
pub struct Settings {
    /// The operator's own, where HSMDevices are honoured.
    pub namespace: String,
    /// What a `parentRef` calls this instance.
    pub instance: String,
    /// Whether it also serves resources without a `parentRef`.
    pub default_instance: bool,
    /// None means all.
    pub watch_namespaces: Vec<String>,
    pub capabilities: Capabilities,
}

impl Settings {
    pub fn serves(&self, parent: Option<&ParentRef>) -> bool {
        parent.map_or(self.default_instance, |parent| parent.names(&self.instance, &self.namespace))
    }

    pub fn watches(&self, namespace: &str) -> bool {
        self.watches_all() || self.watch_namespaces.iter().any(|watched| watched == namespace)
    }

    pub fn watches_all(&self) -> bool {
        self.watch_namespaces.is_empty()
    }
}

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

pub struct Shared {
    pub settings: Settings,
    pub client: Client,
    pub events: Events,
    pub caches: Caches,
    pub inspector: Inspector,
    /// The pools that are running, by the name of their HSMDevice.
    pub pools: Published<BTreeMap<Arc<str>, Pool>>,
    /// Whether this replica acts, and has listed all that it watches.
    pub active: Published<bool>,
    pub(crate) turns: Turns,
    pub(crate) platform: Box<dyn Platform>,
}

/// Cloning is cheap.
#[derive(Clone)]
pub struct Manager(Arc<Shared>);

impl Deref for Manager {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

impl Manager {
    pub fn new(mut settings: Settings, client: Client, platform: impl Platform) -> Self {
        if !settings.watches_all() {
            settings.watch_namespaces.push(settings.namespace.clone());
            settings.watch_namespaces.sort();
            settings.watch_namespaces.dedup();
        }
        let caches = Caches {
            devices: Cache::default(),
            pools: Cache::default(),
            hsm_secrets: Cache::default(),
            secrets: Cache::projecting(trim::secret),
            namespaces: Cache::default(),
            pushes: Cache::default(),
            generators: Cache::default(),
            fan_outs: Cache::default(),
            replicas: Cache::default(),
            secret_services: Cache::default(),
            own_deployments: Cache::default(),
            services: Cache::projecting(crate::service::project_service),
            endpoint_slices: Cache::default(),
        };
        Self(Arc::new(Shared {
            settings,
            events: Events::new(client.clone()),
            client,
            caches,
            inspector: Inspector::default(),
            pools: Published::default(),
            active: Published::default(),
            turns: Turns::default(),
            platform: Box::new(platform),
        }))
    }

    pub fn stands_by(&self) -> bool {
        !self.platform.may_act()
    }

    /// It acts, or stands by to.
    pub fn is_ready(&self) -> bool {
        self.active.get() || !self.platform.may_act()
    }

    /// The namespaces that this instance serves.
    pub fn watched<K: Watchable + Resource<Scope = NamespaceResourceScope>>(&self) -> Scope<K> {
        Scope::namespaces(&self.client, &self.settings.watch_namespaces)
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

    /// The running pool of that HSMDevice.
    pub fn pool(&self, device: &str) -> Option<Pool> {
        self.pools.read(|pools| pools.get(device).cloned())
    }
}
