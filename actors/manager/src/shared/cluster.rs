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

use super::{Settings, ownership};
use crate::kube::{Cache, Events, Key, Scope, Watchable, trim};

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

impl Cluster {
    pub fn new(mut settings: Settings, client: Client) -> Self {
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
            services: Cache::projecting(ownership::project_service),
            endpoint_slices: Cache::default(),
        };
        Self(Arc::new(Shared { settings, events: Events::new(client.clone()), client, caches }))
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
}
