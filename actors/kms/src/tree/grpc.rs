//! The `grpc` actor: Kubernetes' KMS v2 service.

use std::{convert::Infallible, os::unix::net::UnixListener, path::Path, sync::Arc, time::Duration};

use hsm_supervisor::{Child, Outcome};
use tokio_stream::wrappers::UnixListenerStream;
use tonic::{
    Request, Response, Status,
    transport::{Endpoint, Server},
};

use super::keyring::Source;
use crate::{
    OpenKeyring,
    key::MAX_PLAINTEXT_BYTES,
    snapshot,
    wire::{
        self,
        key_management_service_client::KeyManagementServiceClient,
        key_management_service_server::{KeyManagementService, KeyManagementServiceServer},
    },
};

/// A ciphertext and its annotations.
const MAX_REQUEST_BYTES: usize = 64 << 10;
const PATIENCE: Duration = Duration::from_secs(3);

type Answer<T> = Result<Response<T>, Status>;

pub fn child(socket: UnixListener, source: Arc<Source>) -> Child<Infallible> {
    Child::from_fn("grpc", move |cx| {
        let service = KeyManagementServiceServer::new(Service(source.clone()))
            .max_decoding_message_size(MAX_REQUEST_BYTES);
        let connections = UnixListenerStream::new(socket.try_clone()?.try_into()?);
        cx.run(async { Ok(Server::builder().serve_with_incoming(service, connections).await?) });
        cx.report().healthy("Serving");
        Ok(())
    })
}

/// What the plugin on that socket would tell the API server.
pub async fn ask(socket: &Path) -> Outcome<wire::StatusResponse> {
    let endpoint = Endpoint::from_shared(format!("unix://{}", std::path::absolute(socket)?.display()))?;
    let channel = endpoint.connect_timeout(PATIENCE).timeout(PATIENCE).connect().await?;
    Ok(KeyManagementServiceClient::new(channel).status(wire::StatusRequest {}).await?.into_inner())
}

struct Service(Arc<Source>);

impl Service {
    fn keyring(&self) -> Result<Arc<OpenKeyring>, Status> {
        self.0.served().map_err(Status::unavailable)
    }
}

#[tonic::async_trait]
impl KeyManagementService for Service {
    async fn status(&self, _: Request<wire::StatusRequest>) -> Answer<wire::StatusResponse> {
        let (healthz, key_id) = match self.0.served() {
            Ok(open) => ("ok".into(), open.keyring().current.clone()),
            Err(why) => (why, String::new()),
        };
        Ok(Response::new(wire::StatusResponse { version: "v2".into(), healthz, key_id }))
    }

    async fn encrypt(&self, request: Request<wire::EncryptRequest>) -> Answer<wire::EncryptResponse> {
        let (open, plaintext) = (self.keyring()?, &request.get_ref().plaintext);
        if plaintext.len() > MAX_PLAINTEXT_BYTES {
            return Err(Status::invalid_argument(format!(
                "a plaintext has at most {MAX_PLAINTEXT_BYTES} bytes"
            )));
        }
        let failed = || Status::internal("the current key does not work");
        let (key, wrapped) = open.key(&open.keyring().current).ok_or_else(failed)?;
        tracing::debug!(uid = request.get_ref().uid, key = key.id, "encrypt");
        Ok(Response::new(wire::EncryptResponse {
            ciphertext: key.encrypt(plaintext).ok_or_else(failed)?,
            key_id: key.id.clone(),
            annotations: [(snapshot::ANNOTATION.into(), snapshot::annotation(&wrapped.for_recovery))].into(),
        }))
    }

    async fn decrypt(&self, request: Request<wire::DecryptRequest>) -> Answer<wire::DecryptResponse> {
        let (mut open, request) = (self.keyring()?, request.into_inner());
        if open.key(&request.key_id).is_none() {
            // The file may have come within the last second. The actor reports one that is not sound.
            let source = self.0.clone();
            let _ = tokio::task::spawn_blocking(move || source.refresh()).await;
            open = self.keyring()?;
        }
        let (key, _) = open.key(&request.key_id).ok_or_else(|| {
            Status::not_found("this node's keyring lacks that key; copy the newest one here, or run `kms recover --snapshot`")
        })?;
        tracing::debug!(uid = request.uid, key = key.id, "decrypt");
        let plaintext = key
            .decrypt(&request.ciphertext)
            .ok_or_else(|| Status::invalid_argument("the ciphertext is damaged"))?;
        Ok(Response::new(wire::DecryptResponse { plaintext: plaintext.expose().into() }))
    }
}
