//! One token's socket, and its registration with the kubelet.
//!
//! A kubelet that starts deletes every plugin's socket and waits to be told again. So the test of being
//! registered is that the kubelet is listening to our device list.

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use hsm_proto::naming::{resource_name, short_hash};
use hsm_supervisor::{Context, Failure, Outcome, Task, Worker, describe};
use tokio::net::UnixListener;
use tokio::time::Instant;
use tokio_stream::wrappers::UnixListenerStream;
use tonic::transport::Server;

use super::api::RegisterRequest;
use super::api::device_plugin_server::DevicePluginServer;
use super::api::registration_client::RegistrationClient;
use super::service::{OPTIONS, Presence, Service};
use super::wake_on_scans;
use crate::root::Shared;

const RETRY: Duration = Duration::from_millis(500);
/// How long the kubelet has to answer, and then to start listening.
const KUBELET_LIMIT: Duration = Duration::from_secs(10);

pub(super) struct Endpoint {
    shared: Arc<Shared>,
    serial: String,
    resource: String,
    /// Each receiver is a device list that the kubelet is listening to.
    presence: Presence,
    server: Option<Task>,
    /// When to register, if the kubelet is not listening by then.
    next_attempt: Instant,
}

impl Endpoint {
    pub fn new(shared: Arc<Shared>, serial: String) -> Self {
        let resource = resource_name(&shared.settings.namespace, &shared.settings.device, &serial);
        Self {
            shared,
            serial,
            resource,
            presence: Presence::default(),
            server: None,
            next_attempt: Instant::now(),
        }
    }

    /// Short, as a socket's whole path must fit in 107 bytes.
    fn socket_name(&self) -> String {
        format!("hsm-{}.sock", short_hash(&self.resource, 16))
    }

    fn socket(&self) -> PathBuf {
        self.shared.settings.plugin_directory.join(self.socket_name())
    }

    async fn register(&mut self, cx: &Context) -> Result<(), Failure> {
        let kubelet = self.shared.settings.plugin_directory.join("kubelet.sock");
        let kubelet = tonic::transport::Endpoint::from_shared(format!("unix://{}", kubelet.display()))?;
        let kubelet = kubelet.connect_timeout(KUBELET_LIMIT).timeout(KUBELET_LIMIT).connect().await?;

        // Only now: a kubelet that answers has finished deleting sockets.
        std::fs::remove_file(self.socket()).ok();
        let connections = UnixListenerStream::new(UnixListener::bind(self.socket())?);
        let service = Service {
            shared: self.shared.clone(),
            serial: self.serial.clone(),
            presence: self.presence.clone(),
            endpoint: cx.waker(),
        };
        let serving =
            Server::builder().add_service(DevicePluginServer::new(service)).serve_with_incoming(connections);
        self.server = Some(cx.task(async { Ok(serving.await?) }));

        let request = RegisterRequest {
            version: "v1beta1".into(),
            endpoint: self.socket_name(),
            resource_name: self.resource.clone(),
            options: Some(OPTIONS),
        };
        RegistrationClient::new(kubelet).register(request).await?;
        Ok(())
    }
}

impl Worker for Endpoint {
    type Message = Infallible;

    async fn start(&mut self, cx: &mut Context) -> Outcome {
        cx.run(wake_on_scans(self.shared.clone(), cx.waker()));
        Ok(())
    }

    async fn wake(&mut self, cx: &mut Context) -> Outcome {
        let present = self.shared.findings.attachment(&self.serial).is_some();
        self.presence.send_if_modified(|was| was.replace(present) != Some(present));
        let listening = self.presence.receiver_count() > 0 && self.socket().exists();
        self.shared.findings.set_offered(&self.serial, listening && present);
        if listening {
            cx.report().healthy(if present { "Offered" } else { "Absent" });
            cx.cancel_timer("register");
            self.next_attempt = Instant::now();
            return Ok(());
        }
        if Instant::now() >= self.next_attempt {
            let outcome = self.register(cx).await;
            self.next_attempt = Instant::now() + if outcome.is_ok() { KUBELET_LIMIT } else { RETRY };
            if let Err(error) = outcome {
                let directory = self.shared.settings.plugin_directory.display();
                let problem =
                    format!("cannot register with the kubelet in {directory}: {}", describe(&*error));
                cx.report().troubled("Registering", problem);
            }
        }
        cx.wake_after("register", self.next_attempt.saturating_duration_since(Instant::now()));
        Ok(())
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        self.shared.findings.set_offered(&self.serial, false);
        self.presence.send_replace(None);
        std::fs::remove_file(self.socket()).ok();
    }
}
