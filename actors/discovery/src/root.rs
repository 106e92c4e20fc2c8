//! The root of the tree.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use hsm_proto::discovery::Selectors;
use hsm_proto::tls::TlsFiles;
use hsm_supervisor::{Child, Inspector, Worker};

use crate::findings::Findings;
use crate::{Host, device_plugin, grpc, health, scanner, uevents};

#[derive(Clone, Debug)]
pub struct Settings {
    /// The namespace and name of the HSMDevice, from which the extended resources are named.
    pub namespace: String,
    pub device: String,
    pub selectors: Selectors,
    pub host: Host,
    pub scan_interval: Duration,
    /// The kubelet's `device-plugins` directory.
    pub plugin_directory: PathBuf,
    /// An agent's access to a `devicePath` device node: some of `r`, `w` and `m`.
    pub device_permissions: String,
    pub grpc_address: SocketAddr,
    pub health_address: SocketAddr,
    pub tls: Option<TlsFiles>,
}

/// What every actor of the tree holds.
pub(crate) struct Shared {
    pub settings: Settings,
    pub findings: Findings,
    pub inspector: Inspector,
}

/// The root, to be started with the same `inspector`.
pub fn tree(settings: Settings, inspector: Inspector) -> Child<Infallible> {
    let shared = Arc::new(Shared { settings, findings: Findings::default(), inspector });
    let children = vec![
        actor("scanner", &shared, scanner::ScannerActor::new).at(&shared.findings.scanner),
        // It only makes scans prompter, so its failures never end the process.
        uevents::child(shared.findings.scanner.waker()).budget(None),
        actor("device-plugin", &shared, device_plugin::DevicePlugin::new),
        grpc::child(&shared),
        health::child(&shared),
    ];
    Child::group("discovery", children)
}

fn actor<W: Worker>(name: &str, shared: &Arc<Shared>, make: fn(Arc<Shared>) -> W) -> Child<W::Message> {
    let shared = shared.clone();
    Child::new(name, move || make(shared.clone()))
}
