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
    Child::new("discovery", move || Root(shared.clone()))
}

struct Root(Arc<Shared>);

impl Root {
    fn child<W: Worker>(&self, name: &str, make: fn(Arc<Shared>) -> W) -> Child<W::Message> {
        let shared = self.0.clone();
        Child::new(name, move || make(shared.clone()))
    }

    fn server<F>(&self, name: &str, serve: fn(Arc<Shared>) -> F) -> Child<Infallible>
    where
        F: Future<Output = Outcome> + Send + 'static,
    {
        let shared = self.0.clone();
        Child::from_fn(name, move |cx| {
            cx.run(serve(shared.clone()));
            Ok(())
        })
    }
}

impl Worker for Root {
    type Message = Infallible;

    async fn start(&mut self, cx: &mut Context) -> Outcome {
        cx.spawn(self.child("scanner", scanner::ScannerActor::new).at(&self.0.findings.scanner)).await;
        // It only makes scans prompter, so its failures never end the process.
        cx.spawn(uevents::child(self.0.findings.scanner.waker()).budget(None)).await;
        cx.spawn(self.child("device-plugin", device_plugin::DevicePlugin::new)).await;
        cx.spawn(self.server("grpc", grpc::serve)).await;
        cx.spawn(self.server("health", health::serve)).await;
        Ok(())
    }
}
