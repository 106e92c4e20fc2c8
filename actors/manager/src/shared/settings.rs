//! What the installer has chosen.

use std::time::Duration;

use hsm_crds::ParentRef;
use http::Uri;
pub use ipnet::IpNet;

/// The program itself, and the most that connections, requests, passes and template sandboxes take together.
const WORKING_BYTES: usize = 192 << 20;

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
    /// The bytes at which the kernel ends this process.
    pub memory_limit: Option<usize>,
}

impl Settings {
    /// The bytes that the namespaces' objects may take together. Under a small limit they still get three eighths.
    pub fn allowance(&self) -> usize {
        self.memory_limit.map_or(usize::MAX, |limit| limit - WORKING_BYTES.min(limit / 8 * 5))
    }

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

/// The features that need no pool, each of which can be turned off.
#[derive(Debug, Clone, Default)]
pub struct Capabilities {
    pub reload: Option<ReloadSettings>,
    pub fan_out: bool,
    pub replicas: bool,
    /// The only servers that a SecretReplica's kubeconfig may name.
    pub allowed_hubs: Vec<HubServer>,
    pub services: bool,
    /// The only addresses that a SecretService may point at. None means any.
    pub allowed_ranges: Vec<IpNet>,
}

#[derive(Debug, Clone)]
pub struct ReloadSettings {
    /// Whether Reloader's annotation opts a workload in.
    pub reloader_annotation: bool,
    /// How long a workload's Secrets must stay unchanged, so that changes made together restart it once.
    pub debounce: Duration,
    pub max_rollouts: usize,
    /// After this a stuck rollout no longer holds up the others.
    pub rollout_timeout: Duration,
}

/// A hub's address, in the form in which two are compared.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HubServer(pub(crate) Uri);

impl std::str::FromStr for HubServer {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let canonical = || {
            let url: Uri = text.parse().ok().filter(|_| !text.contains(['@', '?', '#']))?;
            let host = url.host().filter(|_| url.scheme_str() == Some("https"))?.to_ascii_lowercase();
            let port = if url.authority()?.as_str().len() == host.len() { 443 } else { url.port_u16()? };
            format!("https://{host}:{port}{}", url.path().trim_end_matches('/')).parse().ok()
        };
        canonical().map(Self).ok_or("it is not an https:// URL")
    }
}
