//! The root of the tree.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use hsm_proto::discovery::Selectors;
use hsm_proto::tls::TlsFiles;
use hsm_supervisor::{Child, Context, Inspector, Outcome, Worker};

use crate::findings::Findings;
use crate::{Host, health, plugin, scanner, server, uevents};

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
    Child::new("discovery", move || Root(shared.clone()))
}

struct Root(Arc<Shared>);

impl Root {
    fn child<W: Worker>(&self, name: &str, make: fn(Arc<Shared>) -> W) -> Child<W::Message> {
        let shared = self.0.clone();
        Child::new(name, move || make(shared.clone()))
    }
}

impl Worker for Root {
    type Message = Infallible;

    async fn start(&mut self, cx: &mut Context) -> Outcome {
        cx.spawn(self.child("scanner", scanner::ScannerActor::new).at(&self.0.findings.scanner)).await;
        // Only a shortcut, so the tree does without it for as long as it must.
        cx.spawn(self.child("uevents", uevents::Uevents).budget(None)).await;
        cx.spawn(self.child("device-plugin", plugin::DevicePlugin::new)).await;
        cx.spawn(self.child("grpc", server::Server)).await;
        cx.spawn(self.child("health", health::Health)).await;
        Ok(())
    }
}
