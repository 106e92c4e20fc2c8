//! The whole tree against the kubelet's side of the protocol. The cluster test repeats this with real kubelets.

use std::fs;
use std::path::{Path, PathBuf};

use hsm_proto::discovery::{Selectors, TOKEN_DIRECTORY};
use hsm_proto::naming::resource_name;
use hsm_supervisor::{Inspector, Tree};
use tokio::net::UnixListener;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio_stream::wrappers::UnixListenerStream;
use tonic::transport::{Channel, Server};
use tonic::{Code, Request, Response, Status, Streaming};

use super::api::device_plugin_client::DevicePluginClient;
use super::api::registration_server::{Registration, RegistrationServer};
use super::api::{AllocateRequest, DeviceIds, DeviceList, Empty, Mount, RegisterRequest};
use super::*;
use crate::{Host, Settings};

struct Registry(mpsc::UnboundedSender<RegisterRequest>);

#[tonic::async_trait]
impl Registration for Registry {
    async fn register(&self, request: Request<RegisterRequest>) -> Result<Response<Empty>, Status> {
        self.0.send(request.into_inner()).ok();
        Ok(Response::new(Empty {}))
    }
}

struct Kubelet {
    directory: PathBuf,
    registrations: mpsc::UnboundedReceiver<RegisterRequest>,
    server: JoinHandle<Result<(), tonic::transport::Error>>,
}

struct Plugin {
    resource: String,
    client: DevicePluginClient<Channel>,
    lists: Streaming<DeviceList>,
}

impl Kubelet {
    fn start(directory: &Path) -> Self {
        fs::remove_dir_all(directory).ok();
        fs::create_dir_all(directory).unwrap();
        let (sender, registrations) = mpsc::unbounded_channel();
        let connections =
            UnixListenerStream::new(UnixListener::bind(directory.join("kubelet.sock")).unwrap());
        let serving =
            Server::builder().serve_with_incoming(RegistrationServer::new(Registry(sender)), connections);
        Self { directory: directory.into(), registrations, server: tokio::spawn(serving) }
    }

    async fn next_plugin(&mut self) -> Plugin {
        let request = self.registrations.recv().await.unwrap();
        assert_eq!(request.version, "v1beta1");
        let socket = format!("unix://{}", self.directory.join(request.endpoint).display());
        let mut client = DevicePluginClient::connect(socket).await.unwrap();
        let lists = client.list_and_watch(Empty {}).await.unwrap().into_inner();
        Plugin { resource: request.resource_name, client, lists }
    }
}

impl Plugin {
    async fn health(&mut self) -> String {
        self.lists.message().await.unwrap().unwrap().devices.remove(0).health
    }

    async fn allocate(&mut self) -> Result<Vec<Mount>, Code> {
        let reply = self.client.allocate(AllocateRequest { containers: vec![DeviceIds::default()] }).await;
        reply.map(|reply| reply.into_inner().containers.remove(0).mounts).map_err(|status| status.code())
    }
}

async fn start_tree(root: &Path) -> Tree {
    let settings = Settings {
        namespace: "ns".into(),
        device: "lab".into(),
        selectors: Selectors { device_path: Some("/tokens/*".into()), ..Selectors::default() },
        host: Host { root: root.into(), ..Host::local("n1") },
        // Never, so that only a fresh scan can explain a fresh answer.
        scan_interval: Duration::from_secs(3600),
        plugin_directory: root.join("plugins"),
        device_permissions: "rw".into(),
        grpc_address: ([127, 0, 0, 1], 0).into(),
        health_address: ([127, 0, 0, 1], 0).into(),
        tls: None,
    };
    let inspector = Inspector::default();
    Tree::start(crate::tree(settings, inspector.clone()), &inspector).await.unwrap()
}

#[tokio::test]
async fn each_token_is_its_own_resource_through_absence_and_a_kubelet_restart() {
    let root = tempfile::tempdir().unwrap();
    let path = |relative| root.path().join(relative);
    let mount =
        |host_path: &str| vec![Mount { container_path: TOKEN_DIRECTORY.into(), host_path: host_path.into() }];
    let story = async {
        fs::create_dir_all(path("tokens/a")).unwrap();
        let _tree = start_tree(root.path()).await;
        let mut kubelet = Kubelet::start(&path("plugins"));
        let mut a = kubelet.next_plugin().await;
        assert_eq!((a.health().await, &a.resource), ("Healthy".into(), &resource_name("ns", "lab", "a")));

        fs::create_dir(path("tokens/b")).unwrap();
        assert_eq!(a.allocate().await, Ok(mount("/tokens/a")));
        let mut b = kubelet.next_plugin().await;
        assert_eq!(b.allocate().await, Ok(mount("/tokens/b")));

        fs::remove_dir(path("tokens/a")).unwrap();
        let start = a.client.pre_start_container(DeviceIds::default()).await;
        assert_eq!(start.unwrap_err().code(), Code::FailedPrecondition);
        assert_eq!(
            (a.allocate().await, a.health().await),
            (Err(Code::FailedPrecondition), "Unhealthy".into())
        );

        kubelet.server.abort();
        let mut kubelet = Kubelet::start(&path("plugins"));
        let expected =
            HashMap::from([(a.resource.clone(), "Unhealthy".into()), (b.resource.clone(), "Healthy".into())]);
        drop((a, b));
        let (mut first, mut second) = (kubelet.next_plugin().await, kubelet.next_plugin().await);
        let health = [(first.health().await, first.resource), (second.health().await, second.resource)];
        assert_eq!(HashMap::from(health.map(|(health, resource)| (resource, health))), expected);
    };
    tokio::time::timeout(Duration::from_secs(120), story).await.unwrap();
}
