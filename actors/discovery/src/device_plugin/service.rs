//! What the kubelet asks about one token.

use std::sync::Arc;

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use hsm_proto::discovery::{Attachment, TOKEN_DIRECTORY};
use hsm_supervisor::Waker;
use tokio::sync::watch;
use tonic::{Request, Response, Status};

use super::api::device_plugin_server::DevicePlugin;
use super::api::{
    AllocateReply, AllocateRequest, Device, DeviceIds, DeviceList, DeviceNode, Empty, Grant, Mount, Options,
};
use crate::root::Shared;

pub(super) const OPTIONS: Options = Options { pre_start_required: true };

/// Each resource has one device. Its id never changes, so the kubelet never grants it twice.
const DEVICE_ID: &str = "token";

/// Whether the token is there, for as long as its endpoint lives.
pub(super) type Presence = watch::Sender<Option<bool>>;

pub(super) struct Service {
    pub shared: Arc<Shared>,
    pub serial: String,
    pub presence: Presence,
    pub endpoint: Waker,
}

/// A device list that the kubelet is listening to. The endpoint learns when it starts and ends.
struct Listener {
    presence: Option<watch::Receiver<Option<bool>>>,
    endpoint: Waker,
}

impl Listener {
    async fn next(&mut self) -> Option<DeviceList> {
        let presence = self.presence.as_mut()?;
        presence.changed().await.ok()?;
        let health = if (*presence.borrow_and_update())? { "Healthy" } else { "Unhealthy" };
        Some(DeviceList { devices: vec![Device { id: DEVICE_ID.into(), health: health.into() }] })
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.presence = None;
        self.endpoint.wake();
    }
}

impl Service {
    async fn attachment(&self) -> Result<Attachment, Status> {
        let absent =
            || Status::failed_precondition(format!("the token {:?} is not on this node", self.serial));
        self.shared.findings.attachment_now(&self.serial).await.ok_or_else(absent)
    }
}

#[tonic::async_trait]
impl DevicePlugin for Service {
    type ListAndWatchStream = BoxStream<'static, Result<DeviceList, Status>>;

    async fn get_device_plugin_options(&self, _: Request<Empty>) -> Result<Response<Options>, Status> {
        Ok(Response::new(OPTIONS))
    }

    async fn list_and_watch(&self, _: Request<Empty>) -> Result<Response<Self::ListAndWatchStream>, Status> {
        let mut presence = self.presence.subscribe();
        presence.mark_changed();
        let listener = Listener { presence: Some(presence), endpoint: self.endpoint.clone() };
        self.endpoint.wake();
        let lists =
            stream::unfold(listener, |mut listener| async { Some((Ok(listener.next().await?), listener)) });
        Ok(Response::new(lists.boxed()))
    }

    async fn allocate(&self, request: Request<AllocateRequest>) -> Result<Response<AllocateReply>, Status> {
        let grant = grant(self.attachment().await?, &self.shared.settings.device_permissions);
        Ok(Response::new(AllocateReply { containers: vec![grant; request.get_ref().containers.len()] }))
    }

    /// The runtime would create a missing token directory, which would then look like a blank token.
    async fn pre_start_container(&self, _: Request<DeviceIds>) -> Result<Response<Empty>, Status> {
        self.attachment().await.map(|_| Response::new(Empty {}))
    }
}

fn grant(attachment: Attachment, permissions: &str) -> Grant {
    let node = |path: String, permissions: &str| Grant {
        devices: vec![DeviceNode {
            container_path: path.clone(),
            host_path: path,
            permissions: permissions.into(),
        }],
        mounts: Vec::new(),
    };
    match attachment {
        Attachment::Tpm { path, .. } if path.is_empty() => Grant::default(),
        Attachment::Usb { path } | Attachment::Tpm { path, .. } => node(path, "rw"),
        Attachment::DeviceNode { path, .. } => node(path, permissions),
        Attachment::Directory { path, .. } => Grant {
            mounts: vec![Mount { container_path: TOKEN_DIRECTORY.into(), host_path: path }],
            devices: Vec::new(),
        },
        Attachment::Static => Grant::default(),
    }
}
